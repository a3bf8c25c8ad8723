"""Reading windows of blocks into packed tables, on all threads and within a budget."""

import contextlib
import copy
import itertools
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from croupier.kernels.cpu.parquet import tables as t
from croupier.order.chunks import ChunkIndex
from croupier.order.masks import mask_between, rows_ranked
from croupier.order.windows import Block
from croupier.rows.records import Packer, RecordLayout
from croupier.runtime.budget import LoaderBudget
from croupier.runtime.memory import Allocator, Array
from croupier.runtime.pool import SharedIterator, TaskQueue, is_closing
from croupier.runtime.regions import Arena, Heap, OutOfRoom
from croupier.runtime.threads import get_num_threads, serially
from croupier.scans.base import Cancelled
from croupier.sources.downloads import Downloads, Wanted
from croupier.sources.parquet.forecast import byte_ranges
from croupier.sources.parquet.groups import GroupReader
from croupier.sources.parquet.index import PageIndex
from croupier.sources.parquet.pages import PageCursor
from croupier.sources.parquet.survey import Survey
from croupier.sources.parquet.targets import RowRange, Target
from croupier.sources.parquet.units import Unit, Units, leaves_of, page_bytes
from croupier.sources.storage import REQUESTS

# A job holds a round's pages as stored and decompressed, and a strip of cells that is up to three times their size.
_MOST_ROUND_BYTES, _LEAST_ROUND_BYTES, _ROUNDS_IN_STRIP, _ROUNDS_IN_JOB = 1 << 23, 1 << 19, 3, 6
_LEAST_JOB_PAGES = 8
_MOST_HEAP_BYTES = 1 << 31


class _Job(NamedTuple):
    block: Block
    reader: GroupReader
    unit: Unit
    rows: RowRange
    goes_on: bool
    """This says whether the next window starts where it stops."""
    work: float = 0
    """It decodes about this many bytes."""
    held: int = 0
    """It is expected to hold this many bytes of pages at a time."""


class BlockReader:
    """A block reader serves one pass over some windows. It keeps the pages that a window shares with the next."""

    def __init__(
        self,
        origins: Sequence[tuple[Survey, Sequence[Target]]],
        layout: RecordLayout,
        windows: Sequence[Sequence[Block]],
        budget: LoaderBudget,
        pool: Allocator,
    ) -> None:
        """Blocks number the row groups of the surveys in `origins` end to end. `pool` gives the memory for decoding."""
        self._origins, self._layout, self._windows = origins, layout, windows
        self._groups = ChunkIndex([len(survey.groups) for survey, _ in origins])
        self._units: dict[Any, Units] = {}
        parks = not all(self._is_entire(block) for window in windows[:4] for block in window)
        self._room = budget.pages // 2 if len(windows) == 1 else budget.pages  # An only window may be larger.
        remote = any(not survey.columns.files.storage.local for survey, _ in origins) and any(windows)
        downloads = remote and any(self._forecast(block, False) for block in windows[0])
        fetching = self._room * (2 if parks else 3) // 4 if downloads else 0
        self._room, self._parking_room = self._room - fetching, 0
        share = self._room // (
            _ROUNDS_IN_JOB * get_num_threads() * (1 + parks) * (4 if remote and not downloads else 1)
        )
        self._round_bytes = min(max(share, _LEAST_ROUND_BYTES), _MOST_ROUND_BYTES // (1 + parks))
        self._scratch = Heap(pool, min(self._room, _MOST_HEAP_BYTES))
        self._parked: dict[tuple[int, int, int], tuple[PageCursor, int]] = {}  # By group, row, and table of leaves.
        self._lock, self._closed, self._parked_bytes = threading.Lock(), False, 0
        self._downloads = Downloads(map(self._wanted, range(len(windows))), fetching) if downloads else None

    def close(self) -> None:
        self._closed = True
        if self._downloads:
            self._downloads.close()

    def _is_entire(self, block: Block) -> bool:
        survey, _, group = self._origin(block)
        return bool(block.stop - block.start == survey.rows[group])

    def _origin(self, block: Block) -> tuple[Survey, Sequence[Target], int]:
        """Return a block's survey, its targets, and the number that its row group has there."""
        origin, group = self._groups.locate(block.group)
        return *self._origins[origin], group

    def _forecast(self, block: Block, continues: bool) -> dict[int, tuple[int, int]]:
        """Return the bytes that a block will need by leaf, or nothing if the footer cannot tell."""
        survey, targets, group = self._origin(block)
        reader, rows = GroupReader(survey.columns, survey.groups[group]), survey.rows[group]
        if survey.columns.files.storage.local:
            return {}
        if rows < reader.rows and not self._is_entire(block):  # The rows that pass a filter may lie anywhere.
            return {}
        names = {t.source.name for t in targets if survey.columns.is_stored(reader.group.file, t.source.name)}
        leaves = [leaf for name in names for leaf in reader.file.layout.leaves[name]]
        ranges = byte_ranges(reader.chunks[leaves], block.start / rows, block.stop / rows, continues)
        return {} if ranges is None else dict(zip(leaves, map(tuple, ranges.tolist()), strict=True))

    def _wanted(self, number: int) -> Iterator[Wanted]:
        ends = {(block.group, block.stop) for block in self._windows[number - 1]} if number else set()
        for block in self._windows[number]:
            reader, ranges = self._reader(block), self._forecast(block, block[:2] in ends)
            yield Wanted((number, block), reader.columns.files.storage, reader.file.path, ranges)

    def _reader(self, block: Block) -> GroupReader:
        survey, _, group = self._origin(block)
        return GroupReader(survey.columns, survey.groups[group], self._scratch, self._round_bytes)

    def _units_for(self, reader: GroupReader, targets: Sequence[Target]) -> Units:
        key = id(targets), reader.columns.way_to_read(reader.group.file), reader.rows.bit_length()
        if key not in self._units:
            with reader.columns.files.naming(reader.file):
                self._units[key] = Units(reader, self._layout, targets, _ROUNDS_IN_STRIP * self._round_bytes)
        return self._units[key]

    def read(self, number: int, arena: Arena, chosen: Array | None = None) -> Any:
        """Return a window's blocks end to end as a packed table, or the rows that the mask `chosen` picks."""
        blocks, self._number = self._windows[number], number
        if self._downloads:
            self._downloads.reach(number)
        starts = list(itertools.accumulate((stop - start for _, start, stop in blocks), initial=0))
        packer = Packer(self._layout, starts[-1] if chosen is None else int(np.count_nonzero(chosen)), arena)
        origins = [self._origin(block)[::2] for block in blocks]
        by_survey: dict[Survey, list[int]] = {}
        for survey, group in origins:
            by_survey.setdefault(survey, []).append(group)
        found = {survey: iter(survey.masks(groups)) for survey, groups in by_survey.items()}
        masks = [next(found[survey]) for survey, _ in origins]
        following = {block[:2] for window in self._windows[number + 1 : number + 2] for block in window}
        jobs, at = list[_Job](), 0
        for block, mask, start in zip(blocks, masks, starts, strict=False):
            rows = _stored_rows(block, mask, None if chosen is None else chosen[start:][: block.stop - block.start], at)
            at += rows.length
            if rows.start < rows.stop:
                jobs += self._jobs(block, rows, (block.group, block.stop) in following, len(blocks))
        self._run(jobs, packer)
        self._parked = {key: entry for key, entry in self._parked.items() if key[:2] in following}
        self._parked_bytes = sum(size for _, size in self._parked.values())
        for survey, groups in by_survey.items():
            files = survey.columns.files
            files.check_unchanged([files.files[number] for number in {survey.groups[group].file for group in groups}])
        return packer.table()

    def _jobs(self, block: Block, rows: RowRange, goes_on: bool, blocks: int) -> Iterator[_Job]:
        """Yield a job for each unit, or several where the threads would otherwise have too few."""
        reader = self._reader(block)
        all_units = self._units_for(reader, self._origin(block)[1])
        units = all_units.of(rows.stop - rows.start)
        if reader.file.version.size <= self._round_bytes:
            yield from (_Job(block, reader, unit, rows, goes_on) for unit in units)
            return
        share, wanted = (rows.stop - rows.start) / reader.rows, -(-3 * get_num_threads() // blocks)
        raw, pages = reader.chunks[:, [t.CHUNK_RAW_SIZE, t.CHUNK_PAGES]].T.tolist()
        held, total = page_bytes(reader.chunks, 0).tolist(), sum(raw[leaf] for leaf in all_units.leaves)
        for unit in units:
            bundles = [table[:, t.LEAF_NUMBER].tolist() for table in unit.tables] or [[]]
            size, parts = sum(raw[leaf] for bundle in bundles for leaf in bundle), 1
            if size and reader.columns.files.storage.local:
                most = share * pages[max(itertools.chain(*bundles), key=raw.__getitem__)] / _LEAST_JOB_PAGES
                parts = max(1, int(min(wanted * size / total + 0.5, most, share * size / self._round_bytes)))
            most_held = max(sum(held[leaf] for leaf in bundle) for bundle in bundles)
            for part in rows.cut(parts):
                yield _Job(
                    block, reader, unit, part, goes_on and part.stop == rows.stop, share * size / parts, most_held
                )

    def _run(self, jobs: list[_Job], packer: Packer) -> None:
        """Do the jobs on as many threads as the budget has room for. Those that wait for a store need no core."""
        each = max([_ROUNDS_IN_JOB * self._round_bytes, *(job.held for job in jobs)])
        blocks = {job.block for job in jobs if not job.reader.columns.files.storage.local}
        late = {block for block in blocks if not (self._downloads and self._forecast(block, False))}
        waiting = sum(job.block in late for job in jobs)
        room = self._room // 3 if waiting else self._room  # Fetching a page again costs more than decompressing it.
        threads = max(
            1,
            min(
                max(get_num_threads(), min(REQUESTS, waiting)),
                min(room, self._room - self._parked_bytes) // each,
                len(jobs),
            ),
        )
        self._parking_room = self._room - max(threads, min(get_num_threads(), self._room // each)) * each
        # Downloads come in the order of the blocks.
        jobs.sort(key=lambda job: (job.block not in late) if self._downloads else -job.work)
        pending, stops = SharedIterator(jobs), list[type[BaseException]]()

        def work() -> None:
            try:
                for job in pending:
                    for _ in self._do(job, packer):
                        if self._closed or is_closing():
                            stops.append(Cancelled)
                        if stops:
                            return
                    if self._downloads:
                        self._downloads.release((self._number, job.block), leaves_of([job.unit]))
            except OutOfRoom:  # A task would keep the error, and with it the window, until the next garbage collection.
                stops.append(OutOfRoom)
            except BaseException:
                stops.append(Cancelled)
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
        if stops:
            raise stops[0]

    def _do(self, job: _Job, packer: Packer) -> Iterator[None]:
        block, reader, rows, open_cursors = job.block, copy.copy(job.reader), job.rows, dict[int, PageCursor]()
        if self._downloads:
            reader.access = reader.access._replace(
                fetch=partial(self._downloads.read_into, (self._number, block), reader.access.fetch)
            )
        if job.unit.has_text and self._layout.by_reference and rows.chosen is None:
            reader.access = reader.access._replace(text_room=packer.arena)

        @contextlib.contextmanager
        def cursors(leaves: Array, stop: int) -> Iterator[PageCursor]:
            cursor = open_cursors.pop(id(leaves), None) or self._cursor(job, leaves)
            cursor.recoders = job.unit.recoders(leaves)
            yield cursor
            if len(job.unit.tables) > 1 if stop < rows.stop else job.goes_on:
                cursor.park(stop, self._scratch)
            if stop < rows.stop:
                open_cursors[id(leaves)] = cursor
            elif job.goes_on:
                with self._lock:
                    if self._parked_bytes + (size := cursor.nbytes) <= self._parking_room:
                        self._parked[block.group, block.stop, id(leaves)] = cursor, size
                        self._parked_bytes += size

        with reader.naming():
            yield from job.unit.pack(reader, cursors, rows, packer)

    def _cursor(self, job: _Job, leaves: Array) -> PageCursor:
        """Return the cursor that the window before has left for a job, or else a new one."""
        (group, start, _), rows, reader = job.block, job.rows, job.reader
        with self._lock:
            cursor, size = self._parked.get((group, start, id(leaves)), (None, 0))
            if cursor is not None and (
                cursor.row == rows.start or (cursor.row < rows.start and rows.chosen is not None)
            ):
                del self._parked[group, start, id(leaves)]
                self._parked_bytes -= size
                return cursor
        if rows.stop - rows.start == reader.rows:
            return reader.cursor(leaves)
        (survey, _, group), numbers = self._origin(job.block), leaves[:, t.LEAF_NUMBER].tobytes()
        key = group, numbers
        return reader.cursor(leaves, survey.remembered(key, partial(PageIndex, len(leaves))))


def _stored_rows(block: Block, passing: Array | None, chosen: Array | None, at: int) -> RowRange:
    """Return the stored rows that a block stands for, given its group's bits for a filter and its own rows' mask."""
    start, stop, mask = block.start, block.stop, chosen
    if passing is not None:
        start, last = rows_ranked(passing, [start, stop - 1])
        mask = mask_between(passing, start, stop := last + 1)
        if chosen is not None:
            mask[mask.copy()] = chosen
    if mask is None or not mask.any():
        return RowRange(start, stop if mask is None else start, None, at)
    first, last = int(mask.argmax()), len(mask) - int(mask[::-1].argmax())
    return RowRange(start + first, start + last, None if mask[first:last].all() else mask[first:last], at)
