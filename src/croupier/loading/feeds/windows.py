"""The feed for Parquet: windows are decoded one ahead, and each is dealt in an order of its own."""

import bisect
import itertools
import weakref
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any

from croupier.loading.codebook import MOST_ROWS
from croupier.loading.feeds.base import Feed, Slab, SlabSizer
from croupier.loading.feeds.segments import Segment, slabs_of
from croupier.loading.window import Layout, Window
from croupier.order.dealing import EpochPlan
from croupier.order.seeds import SeedTuple, fingerprint
from croupier.order.windows import Block, WindowRule
from croupier.runtime.memory import Allocator, MappedPool
from croupier.runtime.pool import Task, TaskQueue
from croupier.sources.parquet.blocks import TIGHT_MEMORY, BlockReader
from croupier.sources.parquet.columns import decoded_sizes
from croupier.sources.parquet.scan import ParquetScan
from croupier.sources.parquet.survey import mostly_coded


class ParquetFeed(Feed):
    length: int
    in_shares = True

    def __init__(self, scan: ParquetScan, memory: int, tensors: bool, background: bool) -> None:
        self._arguments = scan, memory, tensors, background
        self._scan, self.memory, self._background = scan, memory, background
        self.row_groups, nullable = scan.survey(scan.selection.null_checks(scan.schema, tensors))
        self.columns = scan.selection.resolve(scan.schema, nullable, tensors)
        self.sizes = sizes = decoded_sizes(scan.schema, self.row_groups, self.columns)
        rows = [group.rows for group in self.row_groups]
        self.length = sum(rows)
        self.row_bytes = sum(sizes) // (self.length or 1)
        if (widest := max((size // count for size, count in zip(sizes, rows, strict=True)), default=0)) > memory // 4:
            raise ValueError(
                f"memory must hold four rows, but is {memory} bytes, and rows have {widest}. Raise memory."
            )
        self.rule = WindowRule(rows, sizes, len(scan.schema), memory)
        self._coded = mostly_coded(self.row_groups) if min(self.length, memory // 8) <= MOST_ROWS else frozenset()
        self._layout = Layout(
            self.columns, self.row_bytes, {name: scan.schema.field(name).type for name in self._coded}
        )
        self.slab_room = 6 * max(memory // 64, min(memory // 40, (memory - TIGHT_MEMORY) // 24))
        files: list[tuple[Any, ...]] = [
            (scan.columns.files.relative(part), part.version.size, part.group_rows)
            for part in scan.columns.files.files
            if any(part.group_rows)
        ]
        passed = [group.passed for group in self.row_groups]
        self._order = {
            "files": fingerprint(*(fact for file in files for fact in file)),
            "columns": fingerprint(*itertools.chain(*scan.selection.columns.items())),
            "filter": fingerprint(*passed) if self.length < sum(sum(rows) for *_, rows in files) else None,
            "length": self.length,
            "decoded sizes": fingerprint(tuple(sizes)),
            "memory": memory,
        }
        self._queue = TaskQueue(1)
        self._only_window: Window | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ParquetFeed, self._arguments

    def fingerprint(self) -> dict[str, Any]:
        return self._order

    def slabs(
        self, seed: SeedTuple | None, epoch: int, plan: EpochPlan, batches_per_slab: SlabSizer
    ) -> Generator[Slab, None, None]:
        if not plan.batches:
            return
        windows = self.rule.windows(seed)
        starts = [0, *itertools.accumulate(sum(stop - start for _, start, stop in window) for window in windows)]
        first, last = plan.batch_range(0, 1), plan.batch_range(plan.batches - 1, 1)
        visits: dict[int, list[tuple[int, int]]] = {}
        for start, stop in plan.locate(first.start, last.start + last.size):
            for number in range(bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, stop)):
                visits.setdefault(number, []).append((max(start, starts[number]), min(stop, starts[number + 1])))
        scan = self._scan
        reader = BlockReader(scan.columns, scan.schema, self.row_groups, scan.filter, self.memory, self._coded)
        size = min(self.rule.capacity, sum(self.sizes)) * 9 // 8 if self._layout.in_arrow else 0
        room = max(b - a for a, b in itertools.pairwise(starts)), size
        memory = MappedPool(self.rule.capacity * 3 // 2)
        jobs = (partial(self._decode, reader, windows[number], room, memory) for number in visits)
        decoder = _Decoder(jobs, self._queue if self._background else None)

        def segments() -> Iterator[Segment]:
            for (number, ranges), window in zip(visits.items(), decoder, strict=True):
                order = self.rule.order(seed, number, window.length)
                for start, stop in ranges:
                    yield Segment(window, order, start - starts[number], stop - starts[number], start)

        try:
            for group in slabs_of(segments(), plan, batches_per_slab):
                yield group
                decoder.look_ahead()
        finally:
            reader.cancelled = True

    def _decode(self, reader: BlockReader, blocks: list[Block], room: tuple[int, int], allocator: Allocator) -> Window:
        if self._only_window is not None:
            return self._only_window
        window = Window(self._layout, [stop - start for _, start, stop in blocks], room, allocator)
        reader.read(blocks, window.store)
        if not reader.cancelled:  # An unfinished window is never closed, so nothing can be taken from it.
            window.close()
            if self.rule.fits:
                self._only_window = window
        return window


class _Decoder:
    """Yields windows, and decodes each while the one before is dealt. At most two exist at a time."""

    def __init__(self, jobs: Iterator[Callable[[], Window]], queue: TaskQueue | None) -> None:
        self._jobs, self._queue = jobs, queue
        self._next: Task[Window] | None = None
        self._recent: list[weakref.ref[Window]] = []

    def look_ahead(self) -> None:
        """Start on the next window, if nothing needs the one before the current one any more."""
        if self._next is None and self._queue and sum(ref() is not None for ref in self._recent) < 2:
            job = next(self._jobs, None)
            self._next = None if job is None else self._queue.submit(job)

    def __iter__(self) -> Iterator[Window]:
        while True:
            task, self._next = self._next, None
            job = task.result if task else next(self._jobs, None)
            if job is None:
                return
            window = job()
            self._recent = [*self._recent[-1:], weakref.ref(window)]
            del task, job
            yield window
