"""The feed for a source of blocks: windows are read one ahead, and each is dealt in an order of its own."""

import bisect
import itertools
import weakref
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from croupier.loading.feeds.base import Epoch, Feed, Slab, SlabSizer
from croupier.loading.feeds.segments import Segment, slabs_of
from croupier.order.dealing import EpochPlan
from croupier.order.maps import Lookup
from croupier.order.seeds import fingerprint
from croupier.order.span import Order, Span
from croupier.order.windows import Block, Rule, WindowRule, row_order
from croupier.rows.base import Rows
from croupier.runtime.budget import LoaderBudget
from croupier.runtime.lazy import cached_property
from croupier.runtime.pool import TaskQueue
from croupier.runtime.prefetch import Prefetcher
from croupier.runtime.regions import RESERVE, Arena, OutOfRoom
from croupier.sources.base import Cancelled, Scan, WindowReader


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

    def __init__(self, scan: Scan, memory: int, interleave: int | None, tensors: bool, background: bool) -> None:
        self._arguments = scan, memory, interleave, tensors, background
        self.source, self._budget, self._interleave = scan.source(tensors), LoaderBudget(memory), interleave
        rows, sizes, _, _ = self.source.groups
        self.length, self.slab_room = int(rows.sum()), self._budget.slabs
        self.row_bytes, widest = int(sizes.sum()) // (self.length or 1), int((sizes // rows).max(initial=0))
        if widest > memory // 4:
            name = self.source.name_of(int((sizes // rows).argmax()))
            raise ValueError(
                f"memory must hold four rows, but is {memory} bytes, and {name!r} has rows of {widest}. Raise it."
            )
        self.rule = WindowRule(self.source.groups, memory, interleave)
        if interleave and not self.rule.fits and interleave > (most := self.rule.capacity // widest // 2):
            raise ValueError(
                f"interleave must be at most {most}, half a window's rows, but got {interleave}. Lower it, or "
                "raise memory."
            )
        self._queue = TaskQueue(1) if background else None
        self._only_window: Rows | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return WindowFeed, self._arguments

    @cached_property
    def _old_rule(self) -> Any:
        from croupier.migrations.parquet import OldRule

        return OldRule(self.source, self._budget.memory)

    @cached_property
    def _fingerprint(self) -> dict[str, Any]:
        own = {"memory": self._budget.memory, "interleave": self._interleave}
        return self.source.fingerprint() | own | {"footers": fingerprint(*self.source.groups[1:])}

    def fingerprint(self, rule: int) -> dict[str, Any]:
        return (self._fingerprint if rule > 1 else self._old_rule.fingerprint()) | {"length": self.length}

    def slabs(self, epoch: Epoch, plan: EpochPlan, batches_per_slab: SlabSizer) -> Generator[Slab, None, None]:
        if not plan.batches:
            return
        rule: Rule = self.rule if epoch.rule > 1 else self._old_rule
        windows = rule.windows(epoch.seed)
        starts = [0, *itertools.accumulate(sum(stop - start for _, start, stop in window) for window in windows)]
        first, last = plan.batch_range(0, 1), plan.batch_range(plan.batches - 1, 1)
        visits: dict[int, list[tuple[int, int]]] = {}  # For each window that this rank needs, its positions in it.
        for start, stop in plan.locate(first.start, last.start + last.size):
            for number in range(bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, stop)):
                offset = starts[number]
                visits.setdefault(number, []).append(
                    (max(start, offset) - offset, min(stop, starts[number + 1]) - offset)
                )
        numbers, ranges = list(visits), list(visits.values())
        orders = (row_order(rule, epoch.seed, n, starts[n + 1] - starts[n]) for n in numbers)
        reader = self.source.reader(
            [] if self._only_window and rule.fits else [windows[n] for n in numbers], self._budget
        )
        parts = self._parts(reader, [windows[number] for number in numbers], orders, ranges, rule.fits)
        ahead = _OneAhead(parts, self._queue)

        def segments() -> Iterator[Segment]:
            for part in ahead:
                for start, stop in ranges[part.number]:
                    if (start := max(start, part.start)) < (stop := min(stop, part.stop)):
                        position = starts[numbers[part.number]] + start
                        yield Segment(part.rows, part.order, start - part.start, stop - part.start, position)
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
        windows: list[list[Block]],
        orders: Iterator[Order],
        ranges: list[list[tuple[int, int]]],
        fits: bool,
    ) -> Iterator[_Part]:
        """Read each window whole. One that proves too large is read again for ever fewer of its positions at a time."""
        row_bytes = self.source.groups.sizes / self.source.groups.rows
        expected = max(int(sum(row_bytes[group] * (stop - start) for group, start, stop in own)) for own in windows)
        room = self._budget.only_window if fits else self._budget.window
        for number, (window, order) in enumerate(zip(windows, orders, strict=True)):
            length = step = sum(stop - start for _, start, stop in window)
            start, stop = 0, ranges[number][-1][1]
            while start < stop:
                if fits and self._only_window:
                    yield _Part(number, 0, length, self._only_window, order)
                    break
                end = length if step == length else min(stop, start + step)
                try:
                    arena = Arena(RESERVE, min(room, expected * 9 // 8), room if end - start > 1 else None)
                    parts = [_read(reader, arena, number, order, start, end, length)]
                except OutOfRoom:
                    start, step, room = max(start, ranges[number][0][0]), (end - start + 1) // 2, self._budget.window
                    continue
                except Cancelled:
                    return
                finally:
                    arena = None  # type: ignore[assignment]
                if fits and step == length:
                    self._only_window = parts[0].rows
                start = end
                yield parts.pop()


def _read(reader: WindowReader, arena: Arena, number: int, order: Order, start: int, stop: int, length: int) -> _Part:
    if stop - start == length:
        return _Part(number, 0, length, reader.read(number, arena), order)
    rows, chosen = Span(order, start, stop - start).array(), np.zeros(length, bool)
    chosen[rows], ranks = True, arena.empty(rows.shape, rows.dtype)
    ranks[rows.argsort()] = np.arange(len(rows))
    return _Part(number, start, stop, reader.read(number, arena, chosen), Lookup(ranks))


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
