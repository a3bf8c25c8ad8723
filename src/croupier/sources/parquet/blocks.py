"""Decoding blocks of rows on all threads, within a budget."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from croupier.order.windows import COLUMN_READER_BYTES, Block, reader_allowance
from croupier.rows.arrow_types import has_text
from croupier.runtime.pool import is_closing
from croupier.runtime.threads import get_num_threads, parallel_map, threads_at_hand
from croupier.sources.parquet.files import CHUNK_FOOTER_BYTES
from croupier.sources.parquet.reader import CODE, GroupReader, OpenFile, passing, with_codes
from croupier.sources.parquet.schema import Columns
from croupier.sources.parquet.survey import Group, constant_width

if TYPE_CHECKING:
    from croupier.sources.parquet.filters import Filter

Sink = Callable[[int, int, tuple[str, ...], Any], None]
"""Takes the number of a block, a row's offset within it, some columns' names, and a batch of them from that row on."""

_LEAST_IN_FLIGHT = 8 << 20
TIGHT_MEMORY = 64 << 20
"""A budget up to this has nothing to spare."""
_MEMORY_FOR_EACH_THREAD = 64 << 20  # PyArrow's allocator holds up to a third of this for a thread, beyond what is used.
# Buffers for text come in many sizes, so each open column leaves this much of the heaps scattered, up to a limit.
_SCATTERED_BYTES, _MOST_SCATTERED_BYTES = 2 << 20, 48 << 20
_PAGE_ROWS = 1024  # PyArrow ends a page only after this many values, however long they are.
_BATCH_BYTES = 1 << 20  # A batch of this size is still in the cache when its sink gets it.
# But with many columns, each needs enough bytes to be worth its calls: as many of these as the budget allows.
_LEAST_COLUMN_BYTES, _MOST_COLUMN_BYTES = 1 << 16, 1 << 18


def release_heap(memory: int) -> None:
    """Return what this thread's heap keeps, unless the budget has room for all threads' peaks. It faults in again."""
    if memory < 4 * _MEMORY_FOR_EACH_THREAD * get_num_threads():
        pa.default_memory_pool().release_unused()


def _whole_squares(widths: Sequence[int], start: int, stop: int) -> int:
    """Where to end a bundle instead: columns of one width are packed eight at a time."""
    alike = [column for column in range(start, stop) if widths[column] == widths[stop - 1]]
    return stop if stop == len(widths) or len(alike) < 8 else alike[len(alike) // 8 * 8 - 1] + 1


def _reader_bytes(width: int, rows: int, text: bool) -> int:
    """What an open column holds: a page as stored, the same unpacked, and a dictionary."""
    page = max(COLUMN_READER_BYTES // 3, _PAGE_ROWS * width if text else 0)
    return 3 * min(page, width * rows)


class _Bundle(NamedTuple):
    """Columns of a row group that are read together."""

    schema: Any
    batch_rows: int
    held: int
    """The bytes that its reader holds."""
    width: int

    def held_as_rows(self, rows: int) -> float:
        """The bytes that decoded rows hold, with what the allocator wastes. Only long pages are worth that trade."""
        long_pages = self.held > len(self.schema) * (COLUMN_READER_BYTES + _MOST_COLUMN_BYTES)
        return 2 * self.width * (rows + self.batch_rows) if long_pages else math.inf


class BlockReader:
    """Reads one epoch's blocks. A row group whose next slice is yet to come stays open, as far as memory allows."""

    def __init__(
        self,
        columns: Columns,
        schema: Any,
        groups: Sequence[Group],
        where: "Filter | None",
        memory: int,
        coded: frozenset[str] = frozenset(),
    ) -> None:
        """The columns in `coded` come as dictionary arrays from the groups that store them so."""
        self._files = columns.files
        self._columns, self._schema, self._groups, self._where, self._coded = columns, schema, groups, where, coded
        self._widths = [constant_width(field.type) for field in schema]
        self._texts = [has_text(field.type) for field in schema]
        self._in_flight = max(min(memory // 5, (memory - TIGHT_MEMORY // 2) // 4), _LEAST_IN_FLIGHT)
        scattered = min(_SCATTERED_BYTES * len(schema), _MOST_SCATTERED_BYTES) if any(self._texts) else 0
        self._allowance = reader_allowance(memory - scattered)
        self._open: dict[tuple[int, int], GroupReader] = {}
        self._footers: dict[int, Any] = {}
        self._latest_footer: dict[int, Any] = {}
        self._footer_room = (memory - TIGHT_MEMORY) // 8
        self._memory = memory
        self._plans: dict[Any, list[_Bundle]] = {}
        self._threads = min(threads_at_hand(), max(2, memory // _MEMORY_FOR_EACH_THREAD))
        self.cancelled = False
        """Once this is set, `read` returns early, with its work unfinished."""

    def _bundles(self, group: Group) -> list[_Bundle]:
        stored = self._files.files[group.file].group_rows[group.number]
        key = stored, group.rows, group.sizes
        if key in self._plans:
            return self._plans[key]
        varying = iter(group.sizes)
        widths = [next(varying) // group.rows + 1 if width is None else width for width in self._widths]
        fields = list(self._schema)
        for column in map(self._schema.get_field_index, group.coded & self._coded):
            fields[column], widths[column] = with_codes(fields[column]), CODE.itemsize
        most = self._in_flight // self._threads
        each = min(max(most // (2 * len(widths)), _LEAST_COLUMN_BYTES), _MOST_COLUMN_BYTES)
        runs: list[range] = []
        held = [_reader_bytes(width, stored, text) + each for width, text in zip(widths, self._texts, strict=True)]
        start = 0
        while start < len(held):
            fitting = sum(1 for _ in itertools.takewhile(most.__ge__, itertools.accumulate(held[start:])))
            runs.append(range(start, _whole_squares(widths, start, start + max(1, fitting))))
            start = runs[-1].stop
        plan = []
        for run in runs:
            width = max(1, sum(widths[column] for column in run))
            rows = max(1, max(_BATCH_BYTES, len(run) * each) // width)
            plan.append(_Bundle(pa.schema([fields[c] for c in run]), rows, sum(held[c] for c in run), width))
        if not group.sizes and self._where is None:
            self._plans[key] = plan
        return plan

    def read(self, blocks: Sequence[Block], sink: Sink) -> None:
        """Pass every column of `blocks` to `sink`, from several threads. A column's batches come in order."""
        plans = [self._bundles(self._groups[block.group]) for block in blocks]
        kept = self._choose_kept(blocks, plans)
        largest = max((bundle.held for plan in plans for bundle in plan), default=1)
        threads = max(1, min(self._threads, max(self._in_flight, self._memory // 4) // largest))
        shares = -(-4 * threads // max(1, len(blocks))) if threads > 1 else 1
        jobs = [(b, share) for share in range(shares) for b, plan in enumerate(plans) if share < len(plan)]
        pending = iter(jobs)

        def work(_: int) -> None:
            for b, share in itertools.takewhile(lambda _: not self.cancelled, pending):
                self._read_bundles(b, blocks[b], list(enumerate(plans[b]))[share::shares], kept, sink)
            release_heap(self._memory)

        parallel_map(work, min(threads, len(jobs)))

    def read_all(self, blocks: Sequence[Block], sink: Sink) -> None:
        """`read`, for a caller that never cancels."""
        self.read(blocks, sink)
        if self.cancelled:
            raise RuntimeError("The process is exiting.")

    def _choose_kept(self, blocks: Sequence[Block], plans: list[list[_Bundle]]) -> dict[tuple[int, int], bool]:
        """The bundles that are kept after these blocks, and whether as decoded rows, where those take less than a
        reader. The others will be decoded from the top again."""
        wanted = {block.group for block in blocks}
        self._open = {key: entry for key, entry in self._open.items() if key[0] in wanted}
        going_on = [
            ((block.group, number), bundle.held, bundle.held_as_rows(left))
            for block, plan in zip(blocks, plans, strict=True)
            if (left := self._groups[block.group].rows - block.stop)
            for number, bundle in enumerate(plan)
        ]
        kept, room = {}, float(self._allowance)
        for key, held, rest in sorted(going_on, key=lambda entry: entry[0] not in self._open):
            if min(held, rest) <= room:
                kept[key] = rest < held
                room -= min(held, rest)
        return kept

    def _footer(self, index: int) -> Any:
        """A file's footer. Those of several row groups are kept while there is room, and so is the latest."""
        part = self._files.files[index]
        if part.footer is not None or len(part.group_rows) == 1:  # Opening the file for its rows reads it.
            return part.footer
        if (footer := self._latest_footer.get(index, self._footers.get(index))) is None:
            footer = self._files.footer(part)
            self._latest_footer = {index: footer}
            if self._footer_room > 0:
                self._footers[index] = footer
                self._footer_room -= footer.num_row_groups * footer.num_columns * CHUNK_FOOTER_BYTES
        return footer

    def _read_bundles(
        self, number: int, block: Block, bundles: list[Any], kept: dict[tuple[int, int], bool], sink: Sink
    ) -> None:
        group = self._groups[block.group]
        part = self._files.files[group.file]
        small = part.version.size // len(part.group_rows) <= self._in_flight and block.stop - block.start == group.rows
        footer, coded = self._footer(group.file), group.coded & self._coded
        shared = OpenFile(self._columns, group.file, small, footer, coded)
        mask = None
        for index, (schema, batch_rows, *_) in bundles:
            key = block.group, index
            reader = self._open.pop(key, None)
            if reader is None:
                if mask is None and self._where and group.rows < part.group_rows[group.number]:
                    plain = OpenFile(self._columns, group.file, small, footer) if coded else shared
                    mask = passing(plain, group.number, self._where.schema, self._where.expression)
                file = OpenFile(self._columns, group.file, False, footer, coded) if key in kept else shared
                reader = GroupReader(file, group.number, schema, batch_rows, mask)
            offset, names = 0, tuple(schema.names)
            for batch in reader.read(block.start, block.stop):
                if self.cancelled or is_closing():
                    self.cancelled = True  # An exception's traceback would keep the file and the window alive.
                    return
                sink(number, offset, names, batch)
                offset += len(batch)
            if key in kept:
                if kept[key]:
                    reader.decode_the_rest()
                self._open[key] = reader
        self._files.check_unchanged(part)
