"""A scan's documents, end to end, cut into rows of one size. Stored states depend on it.

Each entry of the scan's choices stands for a row group, which has the packed rows that start within its documents.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from croupier.order.windows import GroupSizes
from croupier.rows.documents import by_column
from croupier.rows.tokens import list_lengths, token_type
from croupier.runtime.memory import Array
from croupier.runtime.properties import cached_property
from croupier.scans.choices import Choice
from croupier.scans.contents import Piece
from croupier.scans.fingerprints import files_of, joined_fingerprint
from croupier.scans.packed_windows import DocumentRange, PackedDecoder, inner_of
from croupier.scans.scan import MixScan, Scan, SourceScan
from croupier.scans.windows import figures_of


class PackedScan(SourceScan):
    def __init__(self, scan: Scan, size: int, eos: Any) -> None:
        if any(isinstance(own, MixScan | PackedScan) for own in scan.walk()):
            raise TypeError(
                "packed cannot take a mix of scans, or what is packed already. Pack each source, and mix the results: "
                "the weights are then shares of the tokens."
            )
        super().__init__(source := PackedSource(scan, size, eos))
        self.parts, self._order_inputs = [scan], ("packed", size, *map(str, (source.eos or {}).values()))

    def order_inputs(self) -> tuple[Any, ...]:
        return self._order_inputs


class PackedSource:
    """This is the `Source` of packed rows."""

    def __init__(self, scan: Scan, size: int, eos: Any) -> None:
        self.scan, self.size, self.inner = scan, size, scan.sources()
        self.schema, first = self.inner[0].schema, self.inner[0]
        dtypes = {name: token_type(name, kind) for name, kind in first.check_alike(self.inner).items()}
        self._column = next(iter(dtypes))
        by_column("eos", 0, dtypes)
        self.eos = None if eos is None else by_column("eos", eos, dtypes)

    @cached_property
    def _entries(self) -> list[tuple[Choice, int]]:
        return [(choice, entry) for choice in self.scan.reach() for entry in range(len(choice.groups))]

    @cached_property
    def _firsts(self) -> Array:
        """This has the token at which each entry starts, and then where the last ends."""
        stated = {id(source): source.list_counts(self._column) for source in self.inner}

        def count(number: int) -> int:
            choice, entry = self._entries[number]
            tokens, documents = stated[id(choice.source)][group := choice.groups[entry]].tolist()
            is_whole = choice.stops[entry] - choice.starts[entry] == choice.source.rows[group]
            return (
                tokens + documents * (self.eos is not None) if is_whole and tokens >= 0 else int(self._ends(number)[-1])
            )

        return np.array([0, *self.each(count, range(len(self._entries)))], np.int64).cumsum()

    def _ends(self, number: int, first_row: bool = False) -> Array:
        """Return where each of an entry's documents ends, counted from its first token, after a 0.

        With `first_row`, it may stop once a row's tokens are covered, and so read only the first pages.
        """
        choice, entry = self._entries[number]
        first_row = first_row and choice.mask is None and not choice.starts[entry]

        def read() -> Array:
            parts = []
            for array in choice.source.values(self._column, int(choice.groups[entry])):
                parts.append(list_lengths(array))
                if first_row and sum(map(np.sum, parts)) >= self.size:
                    break
            lengths = choice.within(entry, np.concatenate(parts))
            ends = np.concatenate([[0], (lengths + (lengths > 0) * (self.eos is not None)).cumsum()])
            return ends.astype(np.uint32) if ends[-1] < 2**32 else ends

        return choice.source.remembered((self, number, first_row), read)

    @cached_property
    def _row_bounds(self) -> Array:
        return np.minimum(-(-self._firsts // self.size), self._firsts[-1] // self.size)

    @cached_property
    def _used(self) -> Array:
        """These are the entries in which some row starts."""
        return np.flatnonzero(np.diff(self._row_bounds))

    @cached_property
    def rows(self) -> Array:
        return np.diff(self._row_bounds)[self._used]

    @property
    def stored_rows(self) -> Array:
        return self.rows

    @cached_property
    def groups(self) -> GroupSizes:
        _, sizes, waste, slow = figures_of(self.scan.reach())
        used, ends = self._used, np.concatenate([[0], sizes.cumsum()])
        own = np.diff(np.append(ends[used], ends[-1]))  # Documents in which no row starts count for the group before.
        tokens = np.diff(np.append(self._firsts[used], self._firsts[-1]))
        scaled = (own.astype(object) * self.rows * self.size // tokens).astype(np.int64)
        return GroupSizes(self.rows, np.maximum(scaled, self.rows), waste[used], slow[used])

    def entries_of(self, start: int, stop: int) -> range:
        """Return the entries that have some of the tokens from `start` to `stop`."""
        return range(int(self._firsts.searchsorted(start, "right")) - 1, int(self._firsts.searchsorted(stop)))

    def tokens_of(self, group: int, start: int, stop: int) -> tuple[int, int]:
        first = int(self._row_bounds[self._used[group]])
        return (first + start) * self.size, (first + stop) * self.size

    def pieces(self, start: int, stop: int) -> tuple[list[Piece], int, int]:
        """Return the documents that have a range of tokens, their tokens before it, and all their tokens."""
        pieces, bounds = [], []
        for number in self.entries_of(start, stop):
            (choice, entry), (first, last) = self._entries[number], self._firsts[number : number + 2].tolist()
            a, b = 0, int(choice.stops[entry] - choice.starts[entry])
            if start - first >= self.size or stop < last:  # The documents before an entry's first row are just read.
                ends, wanted = self._ends(number, stop - first <= self.size), min(stop, last) - first
                if not wanted <= ends[-1] <= last - first:
                    raise self.miscounted(number)
                a, b = int(ends.searchsorted(max(0, start - first), "right")) - 1, int(ends.searchsorted(wanted))
                first, last = first + int(ends[a]), first + int(ends[b])
            pieces.append(Piece(choice, entry, a, b))
            bounds += [first, last]
        return pieces, start - bounds[0], bounds[-1] - bounds[0]

    def lengths(self, own: DocumentRange) -> Array:
        """Return the tokens in each of a range's documents."""
        numbers = self.entries_of(own.start, own.start + own.rows * self.size)
        parts = (self._ends(number)[a : b + 1] for number, (_, _, a, b) in zip(numbers, own.pieces, strict=True))
        return np.concatenate([np.diff(ends.astype(np.int64)) for ends in parts])

    def first_miscounted(self, own: DocumentRange) -> int:
        numbers = self.entries_of(own.start, own.start + own.rows * self.size)
        return next((n for n in numbers if self._ends(n)[-1] != self._firsts[n + 1] - self._firsts[n]), numbers[0])

    def miscounted(self, number: int) -> ValueError:
        choice, entry = self._entries[number]
        return ValueError(
            f"The footer of {choice.source.name_of(choice.groups[entry])!r} does not give the number of tokens in "
            f"{self._column!r}. Remove any null tokens, and write the file again."
        )

    def decoder(self, sources: Sequence[PackedSource], form: str) -> PackedDecoder:
        self.check_alike(sources)
        return PackedDecoder(sources)

    def check_alike(self, sources: Sequence[PackedSource]) -> dict[str, Any]:
        if len(kinds := {(source.size, source.eos is None) for source in sources}) > 1:
            raise TypeError(
                f"Packed scans must have one size, and all or none an eos, but the sizes are "
                f"{sorted(size for size, _ in kinds)}. Pack them alike."
            )
        return self.inner[0].check_alike(inner_of(sources))

    def column_type(self, column: str) -> Any:
        raise TypeError(
            "A packed row has no labels, since it has several documents. Split or group first, and then pack."
        )

    def values(self, column: str, group: int) -> Iterator[Any]:
        return self.column_type(column)

    def list_counts(self, column: str) -> Array:
        return self.column_type(column)

    def each[T](self, read: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        return self.inner[0].each(read, items)

    def remembered[T](self, key: Hashable, make: Callable[[], T]) -> T:
        return self.inner[0].remembered(key, make)

    def fingerprint(self) -> dict[str, Any]:
        return joined_fingerprint(self.inner)

    def files(self) -> list[tuple[str, str]]:
        return files_of(self.scan)

    def paths(self) -> list[str]:
        return self.scan.files

    def name_of(self, group: int) -> str:
        choice, entry = self._entries[self._used[group]]
        return choice.source.name_of(choice.groups[entry])

    def place_of(self, group: int, row: int) -> tuple[str, int]:
        choice, entry = self._entries[self._used[group]]
        return f"what is packed from {choice.source.place_of(int(choice.groups[entry]), 0)[0]}", row

    def damaged_rows(self, group: int, start: int, stop: int) -> list[tuple[int, int]]:
        return []  # The tokens in a damaged page cannot be counted, so neither can the rows after it be placed.

    def __repr__(self) -> str:
        return f"packed({self.scan!r}, {self.size})"
