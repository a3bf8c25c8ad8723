"""Text for a shuffle that writes Parquet. It is parsed once, and waits as tables until the types are settled."""

import bisect
import itertools
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from croupier.files.conversion.base import Parser, Seen, Survey, Unfit, merged
from croupier.files.conversion.delimited import CsvParser, names_in
from croupier.files.conversion.json_lines import JsonParser
from croupier.files.inputs import RECORD_BYTES, Piece, Progress, Scanned
from croupier.files.tasks import Tasks
from croupier.files.text_inputs import TextFiles, known_size
from croupier.files.writing.pages import Options
from croupier.files.writing.writer import ParquetWriter, empty_file
from croupier.kernels.cpu.parquet.tables import SNAPPY
from croupier.rows.arrow_types import offsets_of, types_in
from croupier.rows.tables import TableRows
from croupier.runtime.budget import ShuffleBudget
from croupier.runtime.memory import Allocator, BufferPool, MappedPool
from croupier.runtime.prefetch import one_ahead
from croupier.runtime.regions import Arena
from croupier.runtime.threads import parallel_map
from croupier.sources.listing import File, Listing
from croupier.sources.storage import redacted
from croupier.sources.text.dialect import TextFormat
from croupier.sources.text.reader import Chunk

_BLOCK_BYTES, _BATCH_BYTES = 1 << 22, 1 << 26
_FIRST_RECORDS = 256


class _Block(NamedTuple):
    """A block is a parsed table as an Arrow stream, which unlike the parser's own arrays has no room to spare."""

    stream: Any
    records: int
    leaves: int

    @classmethod
    def of(cls, table: Any, allocator: Allocator) -> _Block:
        def written(sink: Any) -> int:
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)
            return int(sink.tell())

        stream = pa.py_buffer(allocator.empty((written(pa.MockOutputStream()),), np.dtype(np.uint8)))
        written(pa.FixedSizeBufferWriter(stream))
        return cls(stream, len(table), _leaves(table.schema))

    @property
    def size(self) -> int:
        return len(self.stream) + RECORD_BYTES * self.records


class _Batch(NamedTuple):
    """A batch is some blocks that are read back together."""

    records: int
    size: int
    leaves: int
    """Each of its tables has at least this many fields, with those within others."""
    streams: list[Any] | Path


class _Parsed(NamedTuple):
    name: str
    parser: Any
    survey: Survey
    batches: list[_Batch]


class _Reader:
    """A reader parses files. It keeps their tables while all fit in `room`, and otherwise writes them to a folder."""

    def __init__(self, files: TextFiles, columns: list[str] | None, folder: Path, room: int) -> None:
        self._files, self._columns, self._folder, self._room = files, columns, folder, room
        self.survey: Survey = {}
        self.batches: list[_Batch] = []
        self._waiting, self._waiting_bytes, self._records = list[_Block](), 0, 0
        self._pool = MappedPool(2 * files.budget.parsed_chunk)

    def read(self, file: File, report: Callable[[int], None]) -> Parser | None:
        """Parse a file, and return its parser, unless it is an empty CSV."""
        name, format, budget = redacted(file.path), self._files.format, self._files.budget
        parser: Any = JsonParser(self._columns) if format.name == "jsonl" else None
        with self._files.reader(file) as reader:
            for chunk in one_ahead(reader.chunks(budget.parsed_chunk, BufferPool(budget.run))):
                start = 0
                if parser is None and len(chunk.records):
                    try:
                        names = names_in(chunk.records[0].as_py(), reader.dialect, format.header)
                    except Unfit as error:
                        raise ValueError(f"{name!r}, line {chunk.line_of(0)}: {error}.") from None
                    parser, start = CsvParser(self._columns, names, reader.dialect), int(format.header)
                    self.survey = merged(self.survey, {(own,): Seen() for own in parser.wanted})
                while start < len(chunk.records):
                    # Few records come first: they teach the parser, or show that there would be too many fields.
                    stop = min(len(chunk.records), start + max(_FIRST_RECORDS, self._records))
                    self._parse(parser, name, chunk, start, stop)
                    start, self._records = stop, self._records + stop - start
                report(chunk.size)
        return parser

    def _parse(self, parser: Parser, name: str, chunk: Chunk, start: int, stop: int) -> None:
        offsets, before = offsets_of(chunk.records), self.survey
        steps = np.arange(offsets[start], offsets[stop], min(_BLOCK_BYTES, self._files.budget.parsed_chunk // 4 + 1))
        blocks = list(itertools.pairwise(np.unique([*offsets.searchsorted(steps), stop]).tolist()))

        arena = Arena(self._pool, int(offsets[stop] - offsets[start]), None)

        def parsed(first: int, last: int) -> tuple[_Block, Survey] | Unfit:
            try:
                table, survey = parser.parse(chunk.records[first:last], before)
                return _Block.of(table, arena), survey
            except Unfit as error:
                return error
            finally:
                self._files.budget.trim()

        def checked(result: tuple[_Block, Survey] | Unfit) -> Survey | Unfit:
            """Return the survey with a block's added, if there are still types for it."""
            if isinstance(result, Unfit):
                return result
            try:
                if (survey := merged(self.survey, result[1])) != self.survey:
                    parser.schema(survey)
            except Unfit as error:
                return error
            return survey

        for (first, last), result in zip(blocks, parallel_map(lambda i: parsed(*blocks[i]), len(blocks)), strict=True):
            if isinstance(survey := checked(result), Unfit) or isinstance(result, Unfit):
                bad = bisect.bisect(
                    range(last - 1), False, first, key=lambda i: isinstance(checked(parsed(first, i + 1)), Unfit)
                )
                raise ValueError(f"{name!r}, line {chunk.line_of(bad)}: {checked(parsed(first, bad + 1))}.")
            self.survey = survey
            self._keep(result[0])

    def _keep(self, block: _Block) -> None:
        self._waiting.append(block)
        self._waiting_bytes += block.size
        if self._waiting_bytes > self._room:
            self._room = self._files.budget.table
            self.flush()

    def flush(self, kept: bool = False) -> None:
        """Make batches of the blocks that are waiting. They stay in memory if all have fitted, and are to be `kept`."""
        waiting, kept = deque(self._waiting), kept and not self.batches
        self._waiting, self._waiting_bytes = [], 0
        while waiting:
            blocks, size = list[_Block](), 0
            while waiting and size < min(self._files.budget.table, _BATCH_BYTES):
                blocks.append(waiting.popleft())
                size += blocks[-1].size
            streams, records, leaves = map(list, zip(*blocks, strict=True))
            self.batches.append(
                _Batch(sum(records), size, min(leaves), streams if kept else _saved(streams, self._folder))
            )


def _leaves(schema: Any) -> int:
    return sum(kind != pa.null() for field in schema for kind in types_in(field.type))


def _saved(streams: list[Any], folder: Path) -> Path:
    with (path := folder / uuid.uuid4().hex).open("wb") as file:
        file.writelines(streams)
    return path


def _conformed(parser: Parser, schema: Any, batch: _Batch) -> Iterator[Any]:
    if isinstance(batch.streams, Path):
        file, tables = pa.BufferReader(pa.py_buffer(np.fromfile(batch.streams, np.uint8))), []
        while file.tell() < file.size():
            tables.append(pa.ipc.open_stream(file).read_all())
    else:
        tables = [pa.ipc.open_stream(batch.streams.pop(0)).read_all() for _ in range(len(batch.streams))]
    yield from parallel_map(lambda i: parser.conformed(tables[i], schema), len(tables))


def _read_alone(
    files: TextFiles, columns: list[str] | None, folder: Path, report: Callable[[int], None], file: File
) -> _Parsed:
    parser = (reader := _Reader(files, columns, folder, files.budget.table)).read(file, report)
    reader.flush()
    return _Parsed(redacted(file.path), parser, reader.survey, reader.batches)


def scan_converted(
    listing: Listing,
    format: TextFormat,
    columns: list[str] | None,
    budget: ShuffleBudget,
    tasks: Tasks | None,
    folder: Path,
    progress: Progress,
) -> Scanned:
    """Parse text files, and settle their columns' types. `folder` is for the tables that do not fit in memory."""
    files, total = TextFiles(listing.storage, format, budget), known_size(listing)
    if tasks is None or any(file.size < 0 for file in listing.files):
        reader = _Reader(files, columns, folder, budget.memory if (total or 0) <= 2 * budget.memory else budget.table)
        parsers = [reader.read(file, lambda size: progress("Parsing", size, total)) for file in listing.files]
        reader.flush(kept=tasks is None)
        results = [_Parsed(redacted(file.path), own, {}, []) for file, own in zip(listing.files, parsers, strict=True)]
        results[-1] = results[-1]._replace(survey=reader.survey, batches=reader.batches)
    else:
        results = list(tasks.map(partial(_read_alone, files, columns, folder), listing.files))
    parser, schema = _settled(results, columns)
    batches, leaves = [batch for result in results for batch in result.batches], _leaves(schema)
    pieces = [
        Piece(
            own.records,
            own.size + 8 * own.records * max(0, leaves - own.leaves),
            partial(_conformed, parser, schema, own),
        )
        for own in batches
    ]
    writer = ParquetWriter(schema, empty_file(schema, options := Options(SNAPPY)), TableRows, options)
    return Scanned(pieces, writer, budget.row_group, leaves)


def _settled(results: Iterable[_Parsed], columns: list[str] | None) -> tuple[Parser, Any]:
    """Return a parser and the schema for all the files."""
    first, survey, schema = None, Survey(), pa.schema([])
    for result in results:
        first = first or (result if result.parser else None)
        if first is None:
            continue
        if isinstance(result.parser, CsvParser) and result.parser.names != first.parser.names:
            raise ValueError(
                f"{result.name!r} has the columns {result.parser.names!r:.200}, but {first.name!r} has "
                f"{first.parser.names!r:.200}. Give all inputs one header, or say that they have none."
            )
        try:
            schema = first.parser.schema(survey := merged(survey, result.survey))
        except Unfit as error:
            raise ValueError(f"With {result.name!r} beside the files before it, {error}.") from None
    if missing := [name for name in columns or () if name not in schema.names]:
        known = getattr(first and first.parser, "names", None)
        raise ValueError(
            f"The inputs have no column {missing[0]!r}. Choose from {f'{known!r:.500}' if known else 'their fields'}."
        )
    if first is None or not schema.names:
        raise ValueError(
            "The inputs have no fields, so Parquet would have no columns. Check that they are the right files."
        )
    return first.parser, pa.schema([schema.field(name) for name in columns or schema.names])
