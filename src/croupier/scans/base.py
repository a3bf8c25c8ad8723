"""What a file format has to offer, for its data to be split, mixed and dealt."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Protocol

from croupier.order.windows import Block, GroupSizes
from croupier.rows.base import Rows
from croupier.runtime.budget import LoaderBudget
from croupier.runtime.memory import Array
from croupier.runtime.regions import Arena


class Cancelled(Exception):
    """A reader was closed while it read."""


class DamagedFile(ValueError):
    """Some of a file's bytes are not what its format allows."""


class WindowReader(Protocol):
    """A reader serves one pass, which reads its windows in their order."""

    def read(self, number: int, arena: Arena, chosen: Array | None = None) -> Rows:
        """Return a window's rows, block after block, or those that the mask `chosen` picks, in an arena's memory.

        The arena raises `OutOfRoom` at its limit. The feed then asks for the same window again, with fewer rows chosen.
        """

    def close(self) -> None:
        """Give up the work in progress, whose result nobody wants any more."""


class Decoder(Protocol):
    """A decoder reads several sources into one kind of batch. It numbers their row groups end to end."""

    def reader(self, windows: Sequence[Sequence[Block]], budget: LoaderBudget) -> WindowReader: ...


class Source(Protocol):
    """A source is a sequence of row groups, any range of whose rows can be read. It may have a filter."""

    schema: Any
    """This is the Arrow schema of the columns that are read."""

    @property
    def rows(self) -> Array:
        """These are the rows of each group."""

    @property
    def stored_rows(self) -> Array:
        """Reading a group takes as long as for this many rows."""

    @property
    def groups(self) -> GroupSizes: ...

    def decoder(self, sources: Sequence[Any], form: str) -> Decoder:
        """Return the decoder for sources of this format, or raise if their batches would differ.

        `form` is "arrays"; "tensors", for which a column of numbers must not have nulls; or "arrow", which keeps nulls.
        A window's `column` gives a column of lists as the window holds it.
        """

    def check_alike(self, sources: Sequence[Any]) -> dict[str, Any]:
        """Return the Arrow type of each of a batch's columns, or raise as `decoder` would. This reads no rows."""

    def list_counts(self, column: str) -> Array:
        """Return each group's elements in a column of lists, and its lists that have any, or -1 if that is unknown."""

    def column_type(self, column: str) -> Any:
        """Return the Arrow type of a column, by its name in a batch or else in the files."""

    def values(self, column: str, group: int) -> Iterator[Any]:
        """Yield a group's values of such a column as Arrow arrays."""

    def each[T](self, read: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Call `read` for each item, with as many threads as suit the storage."""

    def remembered[T](self, key: Hashable, make: Callable[[], T]) -> T:
        """Return the array that is remembered under a key, or make it. It is kept while the budget has room."""

    def fingerprint(self) -> dict[str, Any]:
        """Return what decides which rows there are and what they hold, by the names that a user would know it by."""

    def files(self) -> list[tuple[str, str]]:
        """Return the name and a fingerprint of each file that has rows."""

    def paths(self) -> list[str]: ...

    def name_of(self, group: int) -> str:
        """Return the name of the file that has a row group."""

    def place_of(self, group: int, row: int) -> tuple[str, int]:
        """Return the words for a row group, and the number that one of its rows has in the file's group."""

    def damaged_rows(self, group: int, start: int, stop: int) -> list[tuple[int, int]]:
        """Return the ranges among some rows of a group that lie in damaged pages, by their starts, if it can tell."""
