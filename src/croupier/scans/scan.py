"""Scans, and those that are made of several."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from croupier.order.mixtures import Schedule
from croupier.order.seeds import SeedTuple
from croupier.order.shares import counts_among
from croupier.rows.kinds import NO_RANDOM_ACCESS
from croupier.runtime.arguments import check_int
from croupier.runtime.properties import cached_property
from croupier.scans.base import Source
from croupier.scans.choices import Choice, Section, length_of
from croupier.scans.cycles import cycled
from croupier.scans.tables import read_table
from croupier.scans.windows import is_mixed


class Scan:
    """A scan is rows of files that are read in blocks. A `Loader` deals it, and `concat`, `mix` and splits take it."""

    parts: Sequence[Scan] = ()
    """It is made of these."""
    seed_was_drawn = False
    needs_same_rows = False
    """This says whether other files would make rows repeat or change sides, even from one epoch to the next."""

    def __len__(self) -> int:
        """Return the number of rows in an epoch."""
        return sum(map(length_of, self.sections(0)))

    def __getitem__(self, at: Any) -> NoReturn:
        raise TypeError(f"{self!r} {NO_RANDOM_ACCESS}.")

    def head(self, n: int = 5) -> Any:
        """Return the first `n` rows as an Arrow table with a batch's columns. Of a mix, those are epoch 0's."""
        sections, n = self.sections(0), check_int("n", n)
        return read_table(self.sources(), sections if is_mixed(sections) else sliced(sections, 0, n), n)

    def read(self) -> Any:
        """Return all rows as an Arrow table with a batch's columns, in file order. Of a mix, those are epoch 0's."""
        return read_table(self.sources(), self.sections(0))

    @property
    def schema(self) -> Any:
        """These are the chosen columns of the files, with the types that they all share."""
        return self.sources()[0].schema

    @property
    def files(self) -> list[str]:
        """These are the paths of the files, in the order in which their rows count."""
        return [path for source in self.sources() for path in source.paths()]

    def walk(self) -> Iterator[Scan]:
        """Yield this scan, and all those that it is made of."""
        yield self
        for part in self.parts:
            yield from part.walk()

    def sources(self) -> list[Source]:
        return list({id(source): source for part in self.parts for source in part.sources()}.values())

    def sections(self, epoch: int) -> list[Section]:
        """Return the rows of an epoch."""
        raise NotImplementedError

    def reach(self) -> list[Choice]:
        """Return the rows that any epoch can have."""
        return [choice for section in self.sections(0) for choice in section]

    def cycled(self, start: int, stop: int, seed: SeedTuple, among: int) -> list[Choice]:
        """Return a range of the endless rows that it gives to a mix, in which it is one `among` so many."""
        choices = self.reach()
        bounds = _shared_out([choice.length for choice in choices], start, stop)
        return [
            own
            for number, a, b in bounds
            for own in cycled(choices[number], a, b, (*seed, number), among * len(choices))
        ]

    def changes(self, rows: int) -> tuple[int, ...]:
        """Return the changes of weights that have a say in the first so many of its endless rows."""
        return ()

    def order_inputs(self) -> tuple[Any, ...]:
        """Return its name, and the arguments that decide which rows of its parts it has."""
        raise NotImplementedError

    def __repr__(self) -> str:
        more = f", and {len(self.parts) - 3} more" * (len(self.parts) > 3)
        return f"{self.order_inputs()[0]}({', '.join(map(repr, self.parts[:3]))}{more})"


class SourceScan(Scan):
    """This is all the rows of one source."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def sources(self) -> list[Source]:
        return [self.source]

    def sections(self, epoch: int) -> list[Section]:
        return [[Choice.whole(self.source)]] if len(self.source.rows) else []

    def order_inputs(self) -> tuple[Any, ...]:
        return ("scan",)

    def __repr__(self) -> str:
        return repr(self.source)


class ChosenScan(Scan):
    """This is some rows of another scan's epoch 0, which are found when they are first needed."""

    def __init__(self, scan: Scan, choose: Callable[[], list[Section]], *order_inputs: Any) -> None:
        self.parts, self._choose, self._order_inputs = [scan], choose, order_inputs

    @cached_property
    def _sections(self) -> list[Section]:
        sections = ([choice for choice in section if len(choice.groups)] for section in self._choose())
        return [section for section in sections if section]

    def sections(self, epoch: int) -> list[Section]:
        return self._sections

    def order_inputs(self) -> tuple[Any, ...]:
        return self._order_inputs


class _JointScan(Scan):
    def __init__(self, parts: Sequence[Scan]) -> None:
        self.parts = parts
        if len(set(map(type, sources := self.sources()))) > 1:
            raise TypeError("Packed scans cannot be read together with others. Pack all of them.")
        sources[0].check_alike(sources)

    @cached_property
    def _lengths(self) -> list[int]:
        return list(map(len, self.parts))

    def reach(self) -> list[Choice]:
        return [choice for part in self.parts for choice in part.reach()]


class ConcatScan(_JointScan):
    def __len__(self) -> int:
        return sum(self._lengths)

    def sections(self, epoch: int) -> list[Section]:
        return [section for part in self.parts for section in part.sections(epoch)]

    def cycled(self, start: int, stop: int, seed: SeedTuple, among: int) -> list[Choice]:
        bounds, among = _shared_out(self._lengths, start, stop), among * len(self.parts)
        return [choice for number, a, b in bounds for choice in self.parts[number].cycled(a, b, (*seed, number), among)]

    def changes(self, rows: int) -> tuple[int, ...]:
        bounds = _shared_out(self._lengths, 0, rows)
        return tuple(value for number, _, stop in bounds for value in self.parts[number].changes(stop))

    def order_inputs(self) -> tuple[Any, ...]:
        return "concat", len(self.parts)


class MixScan(_JointScan):
    needs_same_rows = True

    def __init__(self, parts: Sequence[Scan], weights: Any, length: int | None, seed: SeedTuple, drawn: bool) -> None:
        super().__init__(parts)
        self._schedule = Schedule(weights, self._lengths, sum(self._lengths) if length is None else length)
        self._seed, self.seed_was_drawn = seed, drawn

    def __len__(self) -> int:
        return self._schedule.length

    def _given(self, rows: int) -> list[int]:
        return self._schedule.before(*divmod(rows, len(self) or 1))

    def sections(self, epoch: int) -> list[Section]:
        return [self.cycled(epoch * len(self), (epoch + 1) * len(self), (), 1)] if len(self) else []

    def cycled(self, start: int, stop: int, seed: SeedTuple, among: int) -> list[Choice]:
        """Its epochs follow each other, under its own seed."""
        among *= len(self.parts)
        bounds = enumerate(zip(self.parts, self._given(start), self._given(stop), strict=True))
        return [choice for number, (part, a, b) in bounds for choice in part.cycled(a, b, (*self._seed, number), among)]

    def changes(self, rows: int) -> tuple[int, ...]:
        inner = (part.changes(given) for part, given in zip(self.parts, self._given(rows), strict=True))
        return tuple(itertools.chain(self._schedule.changes((rows - 1) // (len(self) or 1)), *inner))

    def order_inputs(self) -> tuple[Any, ...]:
        return "mix", self._seed, tuple(self._schedule.counts(0))


def _shared_out(lengths: Sequence[int], start: int, stop: int) -> list[tuple[int, int, int]]:
    """Return the number and the range of each part, for a range of endless laps over parts that are spread evenly."""

    def given(position: int) -> list[int]:
        laps, rest = divmod(position, sum(lengths) or 1)
        return [laps * length + count for length, count in zip(lengths, counts_among(lengths, rest), strict=True)]

    return [(number, a, b) for number, (a, b) in enumerate(zip(given(start), given(stop), strict=True)) if a < b]


def sliced(sections: list[Section], start: int, stop: int) -> list[Section]:
    """Return the rows from `start` to `stop`."""
    kept: list[Section] = []
    for section in sections:
        length = length_of(section)
        bounds = _shared_out([choice.length for choice in section], max(start, 0), max(0, min(stop, length)))
        if start < length and (own := [part for number, a, b in bounds for part in section[number].between(a, b)]):
            kept.append(own)
        start, stop = start - length, stop - length
    return kept
