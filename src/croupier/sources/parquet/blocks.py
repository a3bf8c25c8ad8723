"""Reading windows of blocks into packed tables, on all threads and within a budget."""

import copy
import itertools
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from croupier.kernels.cpu.parquet import tables as t
from croupier.order.windows import Block
from croupier.rows.records import Packer, RecordLayout
from croupier.runtime.budget import LoaderBudget
from croupier.runtime.memory import Array
from croupier.runtime.pool import TaskQueue, is_closing
from croupier.runtime.regions import Arena, Heap
from croupier.runtime.threads import get_num_threads, serially
from croupier.sources.downloads import Downloads, Wanted
from croupier.sources.parquet.footers import page_counts
from croupier.sources.parquet.groups import GroupReader
from croupier.sources.parquet.packing import RowRange, Target, Unit, page_bytes, units_of
from croupier.sources.parquet.pages import PageCursor, PageIndex
from croupier.sources.parquet.survey import Survey
from croupier.sources.storage import REQUESTS

_MOST_ROUND_BYTES, _LEAST_ROUND_BYTES = 1 << 22, 1 << 19
_ROUNDS_IN_FLIGHT = 5  # A round's pages are held as stored, joined and decompressed, and their cells twice.
_LEAST_JOB_PAGES = 8
_MOST_HEAP_BYTES = 1 << 30


class Cancelled(Exception):
    """The reader was closed while it read."""


class _Job(NamedTuple):
    block: Block
    reader: GroupReader
    unit: Unit
    rows: RowRange
    size: int
    """It is expected to hold this many bytes of pages at a time."""
    goes_on: bool
    """Whether the next window starts where it stops."""


class BlockReader:
    """A block reader serves one pass over some windows. It keeps the pages that a window shares with the next."""

    def __init__(
        self,
        survey: Survey,
        layout: RecordLayout,
        targets: Sequence[Target],
        windows: Sequence[Sequence[Block]],
        budget: LoaderBudget,
    ) -> None:
        self._survey, self._layout, self._targets, self._windows, self._budget = (
            survey,
            layout,
            targets,
            windows,
            budget,
        )
        self._columns, self._storage = survey.columns, survey.columns.files.storage
        share = budget.decoding // (_ROUNDS_IN_FLIGHT * get_num_threads())
        self._round_bytes = min(max(share, _LEAST_ROUND_BYTES), _MOST_ROUND_BYTES)
        self._scratch = Heap(min(budget.decoding + budget.kept_pages, _MOST_HEAP_BYTES))
        self._units: dict[Any, list[Unit]] = {}
        self._parked: dict[tuple[int, int, Unit], PageCursor] = {}
        self._downloads: Downloads | None = None
        self._lock, self._closed = threading.Lock(), False
        entire = [self._is_entire(block) for window in windows for block in window]
        self._parking_room = budget.kept_pages // (1 if self._storage.local or not any(entire) else 2)
        if not self._storage.local and any(entire):
            self._downloads = Downloads(self._storage, self._wanted(), budget.kept_pages // (1 if all(entire) else 2))

    def close(self) -> None:
        self._closed = True
        if self._downloads:
            self._downloads.close()

    def _is_entire(self, block: Block) -> bool:
        return block.stop - block.start == self._survey.rows[block.group]

    def _wanted(self) -> Iterator[Wanted]:
        """Only for an entire row group does the footer say which bytes will be needed."""
        for block in filter(self._is_entire, itertools.chain(*self._windows)):
            reader = self._reader(block)
            own = reader.chunks[[leaf for unit in self._units_for(reader) for leaf in unit.leaves]]
            yield Wanted(block, reader.file.path, [(a, a + size) for a, size in own[:, :2].tolist()])

    def _reader(self, block: Block) -> GroupReader:
        return GroupReader(self._columns, self._survey.groups[block.group], self._scratch, self._round_bytes)

    def _units_for(self, reader: GroupReader) -> list[Unit]:
        key = id(reader.file.layout), self._columns.blank_in(reader.group.file), reader.rows.bit_length()
        if key not in self._units:
            with self._columns.files.naming(reader.file):
                self._units[key] = units_of(reader, self._layout, self._targets, 3 * self._round_bytes)
        return self._units[key]

    def read(self, number: int, arena: Arena, chosen: Array | None = None) -> Any:
        """Return a window's blocks end to end as a packed table, or the rows that the mask `chosen` picks."""
        blocks = self._windows[number]
        starts = list(itertools.accumulate((stop - start for _, start, stop in blocks), initial=0))
        packer = Packer(self._layout, starts[-1] if chosen is None else int(np.count_nonzero(chosen)), arena)
        masks = self._survey.masks([block.group for block in blocks])
        following = {block[:2] for window in self._windows[number + 1 : number + 2] for block in window}
        jobs, at = list[_Job](), 0
        for block, mask, start in zip(blocks, masks, starts, strict=False):
            rows = _stored_rows(block, mask, None if chosen is None else chosen[start:][: block.stop - block.start], at)
            at += rows.stop - rows.start if rows.chosen is None else int(np.count_nonzero(rows.chosen))
            if rows.start < rows.stop:
                jobs += self._jobs(block, rows, chosen is None and (block.group, block.stop) in following, len(blocks))
        self._run(jobs, packer)
        self._parked = {key: cursor for key, cursor in self._parked.items() if key[:2] in following}
        files = self._columns.files
        files.check_unchanged([files.files[i] for i in {self._survey.groups[block.group].file for block in blocks}])
        return packer.table()

    def _jobs(self, block: Block, rows: RowRange, goes_on: bool, blocks: int) -> Iterator[_Job]:
        """Yield a job for each unit, or several where the threads would otherwise have too few."""
        reader = self._reader(block)
        units, chunks = self._units_for(reader), reader.chunks
        share, wanted = (rows.stop - rows.start) / reader.rows, -(-2 * get_num_threads() // blocks)
        held = page_bytes(chunks, 0) if reader.file.version.size > self._round_bytes else None
        for unit in units:
            size, parts = 0 if held is None else int(held[unit.leaves].sum()), 1
            if wanted > 1 and len(units) < 2 * wanted and unit.leaves and self._storage.local:
                own = chunks[unit.leaves]
                pages, raw = page_counts(own)[own[:, t.CHUNK_RAW_SIZE].argmax()], own[:, t.CHUNK_RAW_SIZE].sum()
                parts = max(1, int(min(wanted, share * pages / _LEAST_JOB_PAGES, share * raw / self._round_bytes)))
            for part in _cut(rows, parts):
                yield _Job(block, reader, unit, part, size, goes_on and part.stop == rows.stop)

    def _run(self, jobs: list[_Job], packer: Packer) -> None:
        """Do the jobs on as many threads as the budget has room for. Those that wait for a store need no core."""
        each = max([_ROUNDS_IN_FLIGHT * self._round_bytes, *(job.size for job in jobs)])
        waiting = not self._storage.local and not all(self._is_entire(job.block) for job in jobs)
        threads = max(1, min(REQUESTS if waiting else get_num_threads(), self._budget.decoding // each, len(jobs)))
        left, pending, failed = Counter(job.block for job in jobs), iter(jobs), threading.Event()

        def work() -> None:
            try:
                for job in pending:
                    for _ in self._do(job, packer):
                        if self._closed or is_closing():
                            raise Cancelled
                        if failed.is_set():
                            return
                    with self._lock:
                        left[job.block] -= 1
                    if self._downloads and not left[job.block]:
                        self._downloads.release(job.block)
            except BaseException:
                failed.set()
                raise

        queue = TaskQueue(threads - 1)
        helpers = [queue.submit(partial(serially, work)) for _ in range(threads - 1)]
        try:
            serially(work)
        finally:
            for helper in helpers:
                helper.run()
                helper.wait()
        for helper in helpers:
            helper.result()

    def _do(self, job: _Job, packer: Packer) -> Iterator[None]:
        (block, _, unit, rows, _, goes_on), reader = job, copy.copy(job.reader)
        if self._downloads:
            reader.access = reader.access._replace(fetch=partial(self._downloads.read_into, block, reader.file.path))
        if unit.has_text and self._layout.by_reference and rows.chosen is None:
            reader.access = reader.access._replace(text_room=packer.arena)
        cursor = self._parked.get((*block[:2], unit))
        if cursor is not None and cursor.row <= rows.start < cursor.row + 1 + (rows.chosen is not None) * reader.rows:
            cursor = self._parked.pop((*block[:2], unit), None)
        else:
            cursor = None
        if cursor is None and unit.leaves:
            entire = rows.stop - rows.start == reader.rows
            cursor = reader.cursor(unit.leaves, unit.table, None if entire else self._index(block.group, unit))
        with self._columns.files.naming(reader.file):
            yield from unit.pack(reader, cursor, rows, packer)  # type: ignore[arg-type]
        if goes_on and cursor is not None:
            cursor.park(rows.stop, self._scratch)
            with self._lock:
                if cursor.nbytes + sum(other.nbytes for other in list(self._parked.values())) <= self._parking_room:
                    self._parked[block.group, block.stop, unit] = cursor

    def _index(self, group: int, unit: Unit) -> PageIndex:
        return self._survey.remembered((group, tuple(unit.leaves)), PageIndex)


def _stored_rows(block: Block, passing: Array | None, chosen: Array | None, at: int) -> RowRange:
    """Return the stored rows that a block stands for, given its group's bits for a filter and its own rows' mask."""
    if passing is None and chosen is None:
        return RowRange(block.start, block.stop, None, at)
    if passing is None:
        numbers = np.arange(block.start, block.stop)
    else:
        counts = np.bitwise_count(passing).cumsum(dtype=np.int64)
        first, last = counts.searchsorted([block.start, block.stop - 1], "right").tolist()
        numbers = 8 * first + np.flatnonzero(np.unpackbits(passing[first : last + 1]))
        numbers = numbers[block.start - (counts[first - 1] if first else 0) :][: block.stop - block.start]
    numbers = numbers if chosen is None else numbers[chosen]
    if not len(numbers):
        return RowRange(0, 0, None, at)
    mask = np.zeros(numbers[-1] + 1 - numbers[0], bool)
    mask[numbers - numbers[0]] = True
    return RowRange(int(numbers[0]), int(numbers[-1]) + 1, None if len(numbers) == len(mask) else mask, at)


def _cut(rows: RowRange, parts: int) -> Iterator[RowRange]:
    at, count = rows.at, rows.stop - rows.start
    for a, b in itertools.pairwise(count * part // parts for part in range(parts + 1)):
        chosen = None if rows.chosen is None else rows.chosen[a:b]
        yield RowRange(rows.start + a, rows.start + b, chosen, at)
        at += b - a if chosen is None else int(np.count_nonzero(chosen))
