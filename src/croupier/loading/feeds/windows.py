"""The feed for a scan: windows are read one ahead, and each is dealt in an order of its own."""

import bisect
import itertools
import weakref
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from croupier.loading.feeds.base import Epoch, Feed, Slab, SlabSizer, check_seeds
from croupier.loading.feeds.damage import Salvager
from croupier.loading.feeds.places import Places
from croupier.loading.feeds.segments import Segment, slabs_of
from croupier.order.chunks import ChunkIndex
from croupier.order.dealing import EpochPlan
from croupier.order.maps import Lookup
from croupier.order.seeds import SeedTuple, fingerprint
from croupier.order.span import IN_ORDER, Order, Span, Then
from croupier.order.windows import Rule, row_order
from croupier.rows.base import Rows
from croupier.runtime.budget import LoaderBudget
from croupier.runtime.memory import Array
from croupier.runtime.pool import TaskQueue
from croupier.runtime.prefetch import Prefetcher
from croupier.runtime.properties import cached_property
from croupier.runtime.regions import RESERVE, Arena, OutOfRoom
from croupier.scans.base import Cancelled, DamagedFile, Source, WindowReader
from croupier.scans.fingerprints import files_of, fingerprint_of, views_of
from croupier.scans.scan import MixScan, Scan
from croupier.scans.windows import EpochWindows, Layout


class _Part(NamedTuple):
    """A part is the positions from `start` to `stop` of a window, which are in memory together."""

    number: int
    start: int
    stop: int
    rows: Rows
    order: Order
    """This gives the row for each of its positions, counted from `start`."""


class WindowFeed(Feed):
    length: int
    in_shares = reads_ahead = True

    def __init__(
        self, scan: Scan, memory: int, interleave: int | None, tensors: bool, background: bool, skips: bool
    ) -> None:
        self._arguments, self._skips = (scan, memory, interleave, tensors, background, skips), skips
        self._scan, self._budget, self._interleave, sources = scan, LoaderBudget(memory), interleave, scan.sources()
        self._decoder = sources[0].decoder(sources, "tensors" if tensors else "arrays")
        self._mixes, reach = any(isinstance(own, MixScan) for own in scan.walk()), scan.reach()
        self._layout = Layout(sources, reach, self._mixes, memory, interleave)
        self.rule, (rows, sizes, _, _) = self._layout.rule, self._layout.figures
        self.length, self.slab_room = len(scan), self._budget.slabs
        self.row_bytes, widest = int(sizes.sum()) // (int(rows.sum()) or 1), int((sizes // rows).max(initial=0))
        if widest > memory // 4:
            source, group = [(c.source, group) for c in reach for group in c.groups][int((sizes // rows).argmax())]
            raise ValueError(
                f"memory must hold four rows, but is {memory} bytes, and {source.name_of(group)!r} has rows of "
                f"{widest}. Raise it."
            )
        if interleave and not self.rule.fits and interleave > (most := self.rule.capacity // widest // 2):
            raise ValueError(
                f"interleave must be at most {most}, half a window's rows, but got {interleave}. Lower it, or "
                "raise memory."
            )
        self._queue = TaskQueue(1) if background else None
        self._only_window: tuple[Rows, Order | None] | None = None  # With its rows' places, if no epoch has others.

    def __reduce__(self) -> tuple[Any, ...]:
        return WindowFeed, self._arguments

    @cached_property
    def _old_rule(self) -> Any:
        from croupier.migrations.parquet import OldRule

        return OldRule(self._scan.sources()[0], self._budget.memory)

    @cached_property
    def _fingerprint(self) -> dict[str, Any]:
        own = {"memory": self._budget.memory, "interleave": self._interleave}
        return fingerprint_of(self._scan) | own | {"footers": fingerprint(*self._layout.figures[1:])}

    def fingerprint(self, rule: int, epoch: int) -> dict[str, Any]:
        if rule == 1 and not self._scan.parts:
            return self._old_rule.fingerprint() | {"length": self.length}
        changes = self._scan.changes((epoch + 1) * self.length) if self._mixes else ()
        return self._fingerprint | {"length": self.length} | ({"mix weights": fingerprint(changes)} if changes else {})

    def files(self) -> list[tuple[str, str]]:
        return files_of(self._scan)

    def views(self) -> list[tuple[str, str]]:
        return views_of(self._scan)

    def check_sharding(self) -> None:
        check_seeds(self._scan.walk())

    @cached_property
    def _groups(self) -> tuple[list[Source], ChunkIndex]:
        return (sources := self._scan.sources()), ChunkIndex([len(source.rows) for source in sources])

    def _locate(self, group: int) -> tuple[Source, int]:
        """Return the source that has one of the decoder's row groups, and the group's number there."""
        source, own = self._groups[1].locate(group)
        return self._groups[0][source], own

    def slabs(self, epoch: Epoch, plan: EpochPlan, batches_per_slab: SlabSizer) -> Generator[Slab]:
        if not plan.batches:
            return
        rule: Rule = self.rule if epoch.rule > 1 else self._old_rule
        windows = self._layout.epoch(self._scan.sections(epoch.number), epoch.seed, rule)
        starts = [0, *itertools.accumulate(windows.lengths)]
        first, last = plan.batch_range(0, 1), plan.batch_range(plan.batches - 1, 1)
        visits: dict[int, list[tuple[int, int]]] = {}  # For each window that this rank needs, its positions in it.
        for start, stop in plan.locate(first.start, last.start + last.size):
            for number in range(bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, stop)):
                offset = starts[number]
                visits.setdefault(number, []).append(
                    (max(start, offset) - offset, min(stop, starts[number + 1]) - offset)
                )
        numbers = [number for number in visits if windows.lengths[number]]
        ranges = [visits[number] for number in numbers]
        reader = self._decoder.reader(windows.blocks([] if self._only_window and rule.fits else numbers), self._budget)
        parts = self._parts(reader, windows, numbers, ranges, rule, epoch.seed)
        ahead, place_of = _OneAhead(parts, self._queue), Places(self._locate, windows, rule, epoch.seed)

        def segments() -> Iterator[Segment]:
            for part in ahead:
                for start, stop in ranges[part.number]:
                    if (start := max(start, part.start)) < (stop := min(stop, part.stop)):
                        position = starts[numbers[part.number]] + start
                        yield Segment(part.rows, part.order, start - part.start, stop - part.start, position, place_of)
                del part

        try:
            for slab in slabs_of(segments(), plan, batches_per_slab):
                yield slab
                del slab
                ahead.look_ahead()
        finally:
            reader.close()
            ahead.close()

    def _parts(
        self,
        reader: WindowReader,
        windows: EpochWindows,
        numbers: list[int],
        ranges: list[list[tuple[int, int]]],
        rule: Rule,
        seed: SeedTuple | None,
    ) -> Iterator[_Part]:
        """Read each window whole. One that proves too large is read again for ever fewer of its positions at a time."""
        room = self._budget.only_window if rule.fits else self._budget.window
        for turn, number in enumerate(numbers):
            contents, length = windows.contents(number), windows.lengths[number]
            rows, places = self._only_window if rule.fits and self._only_window else (None, None)
            kept, places = contents.rows() if places is None else (None, places)
            order = contents.order(None if seed is None else row_order(rule, seed, number, length))
            order = order if places is IN_ORDER else Then(order, places)
            if rows is not None:
                yield _Part(turn, 0, length, rows, order)
                return
            start, stop, step, own = 0, ranges[turn][-1][1], length, reader
            while start < stop:
                end = length if step == length else min(stop, start + step)
                try:
                    arena = Arena(RESERVE, min(room, windows.size * 9 // 8), room if end - start > 1 else None)
                    if step == length > 1:
                        parts = [_Part(turn, 0, length, own.read(turn, arena, kept), order)]
                    else:
                        parts = [_read_part(own, arena, turn, Span(order, start, end - start), contents.length, kept)]
                except OutOfRoom:
                    step = (min(end - start, contents.length) + 1) // 2
                    start, room = max(start, ranges[turn][0][0]), self._budget.window
                    continue
                except DamagedFile:
                    if not self._skips or own is not reader:
                        raise
                    own = Salvager(self._decoder, self._locate, contents.blocks, self._budget)
                    continue
                except Cancelled:
                    return
                finally:
                    arena = None  # type: ignore[assignment]
                if rule.fits and step == length > 1:
                    self._only_window = parts[0].rows, None if self._mixes else places
                start = end
                yield parts.pop()


def _read_part(reader: WindowReader, arena: Arena, turn: int, wanted: Span, length: int, kept: Array | None) -> _Part:
    """Read the rows at some positions of a window, whose blocks have `length` rows of which it has those `kept`."""
    rows, ranks = np.unique(wanted.array(), return_inverse=True)
    chosen, table = np.zeros(length, bool), arena.empty(ranks.shape, np.dtype(np.int64))
    chosen[rows if kept is None else np.flatnonzero(kept)[rows]], table[:] = True, ranks
    return _Part(turn, wanted.start, wanted.start + len(wanted), reader.read(turn, arena, chosen), Lookup(table))


class _OneAhead:
    """This yields parts, and reads each on a queue while the one before is dealt. At most two exist at a time."""

    def __init__(self, parts: Iterator[_Part], queue: TaskQueue | None) -> None:
        self._parts, self._recent = parts, list[weakref.ref[Rows]]()
        self._prefetcher = queue and Prefetcher(itertools.repeat(partial(next, parts, None)), queue, 0)

    def look_ahead(self) -> None:
        """Start on the next part, if nothing needs the one before the current one any more."""
        if self._prefetcher and sum(ref() is not None for ref in self._recent) < 2:
            self._prefetcher.start(1)

    def __iter__(self) -> Iterator[_Part]:
        for part in self._prefetcher or self._parts:
            if part is None:
                return
            self._recent, held = [*self._recent[-1:], weakref.ref(part.rows)], [part]
            del part
            yield held.pop()

    def close(self) -> None:
        if self._prefetcher:
            self._prefetcher.__exit__()
