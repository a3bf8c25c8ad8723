"""What the Loader needs of data that is read a block of rows at a time."""

from collections.abc import Sequence
from typing import Any, Protocol

from croupier.order.windows import Block, GroupSizes
from croupier.rows.base import Rows
from croupier.runtime.budget import LoaderBudget
from croupier.runtime.memory import Array
from croupier.runtime.regions import Arena


class Cancelled(Exception):
    """A reader was closed while it read."""


class WindowReader(Protocol):
    """A reader serves one pass, which reads its windows in their order."""

    def read(self, number: int, arena: Arena, chosen: Array | None = None) -> Rows:
        """Return a window's rows, block after block, or those that the mask `chosen` picks, in an arena's memory.

        The arena raises `OutOfRoom` at its limit. The feed then asks for the same window again, with fewer rows chosen.
        """

    def close(self) -> None:
        """Give up the work in progress, whose result nobody wants any more."""


class Source(Protocol):
    """A source is a sequence of row groups, any range of whose rows can be read."""

    schema: Any
    """This is the Arrow schema of the columns that are read."""
    groups: GroupSizes

    def fingerprint(self) -> dict[str, Any]:
        """Return what decides which rows there are, by the names that a user would know it by."""

    def name_of(self, group: int) -> str:
        """Return the name of the file that has a row group."""

    def reader(self, windows: Sequence[Sequence[Block]], budget: LoaderBudget) -> WindowReader: ...


class Scan:
    """A scan describes a source. A Loader that is given one deals it in windows."""

    def source(self, tensors: bool) -> Source:
        """Return the source. With `tensors`, a column of numbers that no tensor could hold is an error."""
        raise NotImplementedError
