"""Text files for a shuffle: the counting pass, the pieces that it finds, and the writer."""

import contextlib
import math
import sys
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow.fs import LocalFileSystem

from croupier.files.inputs import RECORD_BYTES, Piece, Progress, Scanned
from croupier.files.tasks import Tasks
from croupier.rows.arrow import ArrowRows
from croupier.rows.arrow_types import offsets_of
from croupier.rows.base import Rows
from croupier.runtime.budget import ShuffleBudget
from croupier.runtime.memory import Allocator, Array, BufferPool
from croupier.runtime.threads import parallel_ranges
from croupier.sources.formats import kind_of
from croupier.sources.listing import STANDARD, File, Listing
from croupier.sources.storage import Storage, Version, redacted
from croupier.sources.text.dialect import SAMPLE_BYTES, Dialect, TextFormat, sniff
from croupier.sources.text.reader import SPARE_BYTES, TextReader

_MOST_CHUNK_BYTES = 1 << 23


class _Text(NamedTuple):
    """A `_Text` is what the counting pass found in one file."""

    name: str
    dialect: Dialect
    header: bytes | None
    pieces: list[Piece]


class TextFiles(NamedTuple):
    """This opens and reads the text files of one shuffle."""

    storage: Storage
    format: TextFormat
    budget: ShuffleBudget
    piece_bytes: float = math.inf

    def open(self, file: File) -> Any:
        if file.size < 0:
            return contextlib.nullcontext(sys.stdin.buffer) if file.path == STANDARD else open(file.path, "rb")
        compression = kind_of(file.path).compression
        return (
            self.storage.system.open_input_stream(file.path, compression)
            if compression
            else self.storage.system.open_input_file(file.path)
        )

    @contextlib.contextmanager
    def reader(self, file: File, version: Version | None = None) -> Iterator[TextReader]:
        """Give a reader that stands at a file's header or first record."""
        name, version = redacted(file.path), version or (self.storage.version(file.path) if file.size >= 0 else None)
        with _reading(self, file, version), self.open(file) as stream:
            dialect = sniff(sample := stream.read(SAMPLE_BYTES), name, self.format)
            yield TextReader(
                stream, name, dialect, self.budget.record, sample[dialect.start :], line=dialect.first_line
            )


def known_size(listing: Listing) -> int | None:
    """Return the bytes of all the text, unless some is compressed or comes from a pipe."""
    plain = all(file.size >= 0 and not kind_of(file.path).compression for file in listing.files)
    return sum(file.size for file in listing.files) if plain else None


def bytes_of(records: Any) -> Any:
    offsets = offsets_of(records)
    return records.buffers()[2][int(offsets[0]) : int(offsets[-1])]


def _size(records: Any) -> int:
    return len(bytes_of(records)) + RECORD_BYTES * len(records)


def _as_table(records: Any) -> Any:
    return pa.Table.from_arrays([records], ["record"])


def _read(
    job: TextFiles,
    file: File,
    version: Version | None,
    dialect: Dialect,
    line_end: bytes,
    start: int,
    skip: int,
    count: int,
) -> Iterator[Any]:
    """Yield `count` records as tables, after the first `skip` from byte `start` on."""
    with _reading(job, file, version), job.open(file) as stream:
        stream.seek(start) if stream.seekable() else stream.read(start)
        reader = TextReader(stream, redacted(file.path), dialect, job.budget.record + 2, line_end=line_end)
        for records, *_ in reader.chunks(job.budget.text_chunk, BufferPool(job.budget.idle)):
            wanted, skip = records[skip:][:count], max(0, skip - len(records))
            count -= len(wanted)
            yield _as_table(wanted)
            if not count:
                return
    raise _changed(file)


def _read_whole(job: TextFiles, file: File) -> Array:
    """Read a whole file on all threads, since faulting in fresh memory costs more than reading."""
    text = np.empty(file.size + SPARE_BYTES, np.uint8)

    def read(start: int, stop: int) -> None:
        with job.open(file) as stream:
            stream.seek(start)
            if stream.size() != file.size or stream.readinto(text[start:stop].data) < stop - start:
                raise _changed(file)

    parallel_ranges(read, file.size, 0.1)
    return text


def _changed(file: File) -> ValueError:
    return ValueError(f"{redacted(file.path)!r} has changed while it was read. Run again when nothing writes to it.")


class _Counter:
    """A counter counts files' records. While all fit in memory it keeps them, so that they are read only once."""

    def __init__(
        self,
        job: TextFiles,
        spool: Path | None = None,
        progress: Callable[[int], None] | None = None,
        room: int = 0,
    ) -> None:
        self._job, self._spool, self._progress, self._room = job, spool, progress, room
        self.kept: list[Any] | None = [] if room else None
        self._copies: list[tuple[Path, list[Any]]] = []  # A pipe cannot be read again, so it needs a copy.

    def count(self, file: File) -> _Text:
        job, name = self._job, redacted(file.path)
        version = job.storage.version(file.path) if file.size >= 0 else None
        with job.reader(file, version) as reader:
            dialect, offset = reader.dialect, reader.dialect.start
            header, parts, splittable = None, [[offset, 0, 0, 0]], file.size >= 0 and not kind_of(file.path).compression
            copy = self._start_copy() if file.size < 0 else None
            if splittable and self.kept is not None and SAMPLE_BYTES < file.size <= self._room:
                chunks = reader.all_chunks(_read_whole(job, file)[offset:], file.size - offset)
            else:
                chunks = reader.chunks(job.budget.text_chunk, BufferPool(job.budget.run))
            for records, size, _ in chunks:
                if splittable and parts[-1][3] > job.piece_bytes:
                    parts.append([offset, 0, 0, 0])
                if header is None and job.format.header and len(records):
                    header, records, parts[-1][1] = records[0].as_py(), records[1:], 1
                parts[-1][2:] = parts[-1][2] + len(records), parts[-1][3] + _size(records)
                offset += size
                self._keep(records, copy)
                if self._progress:
                    self._progress(size)
        if copy is not None:
            file, parts[0][:2], job = (
                File(copy[0].as_posix(), 0),
                (0, 0),
                job._replace(storage=Storage(LocalFileSystem())),
            )
        pieces = [
            Piece(count, size, partial(_read, job, file, version, dialect, reader.line_end, start, skip, count))
            for start, skip, count, size in parts
            if count
        ]
        return _Text(name, dialect, header, pieces)

    def _start_copy(self) -> tuple[Path, list[Any]]:
        assert self._spool is not None
        self._copies.append((self._spool / uuid.uuid4().hex, []))
        return self._copies[-1]

    def _keep(self, records: Any, copy: tuple[Path, list[Any]] | None) -> None:
        self._room -= _size(records)
        if copy is not None:
            copy[1].append(records)
        if self.kept is not None and self._room >= 0:
            self.kept.append(records)
            return
        self.kept = None
        for path, waiting in self._copies:
            if waiting:
                with path.open("ab") as stream:
                    stream.writelines(map(bytes_of, waiting))
                waiting.clear()


@contextlib.contextmanager
def _reading(job: TextFiles, file: File, version: Version | None) -> Iterator[None]:
    """Name the file in an error, and make sure afterwards that it is still the one that was counted."""
    try:
        yield
    except OSError as error:
        if error.errno is not None:
            raise
        raise OSError(redacted(f"Cannot read {file.path!r}: {error}. Repair that file, or leave it out.")) from None
    if version is not None:
        job.storage.check_unchanged(file.path, version)


def _count_alone(job: TextFiles, report: Callable[[int], None], file: File) -> _Text:
    return _Counter(job, progress=report).count(file)


class _Writer(NamedTuple):
    top: bytes

    def rows(self, table: Any) -> Rows:
        return ArrowRows(table.column(0), unchunk=True)

    def encode(self, gathered: Any, allocator: Allocator) -> Any:
        return bytes_of(gathered)

    def open(self, stream: Any, folder: Path) -> contextlib.nullcontext[Any]:
        stream.write(self.top)
        return contextlib.nullcontext(stream.write)


def scan_text(
    listing: Listing, format: TextFormat, budget: ShuffleBudget, tasks: Tasks | None, spool: Path, progress: Progress
) -> Scanned:
    """Count the records of text files, and cut them into pieces. `spool` is a folder for copies of pipes."""
    memory = budget.memory
    job = TextFiles(listing.storage, format, budget, math.inf if tasks is None else memory)
    total, known = sum(max(0, file.size) for file in listing.files), known_size(listing)
    counter = _Counter(job, spool, lambda size: progress("Counting", size, known), memory * (total <= memory))
    if tasks is None or total <= memory or any(file.size < 0 for file in listing.files):
        texts = [counter.count(file) for file in listing.files]
    else:
        texts = list(tasks.map(partial(_count_alone, job), listing.files))
    headed = [text for text in texts if text.header is not None]
    for text in headed:
        ours, first = ((each.header or b"").rstrip(b"\r\n") for each in (text, headed[0]))
        if ours != first:
            raise ValueError(
                f"{text.name!r} has the header {ours[:200].decode(errors='replace')!r}, but {headed[0].name!r} has "
                f"{first[:200].decode(errors='replace')!r}. Give all inputs one header, or say that they have none."
            )
    top = (b"" if format.name == "jsonl" else texts[0].dialect.bom) + ((headed[0].header or b"") if headed else b"")
    pieces = [piece for text in texts for piece in text.pieces]
    if pieces and (kept := counter.kept) is not None:
        pieces = [Piece(sum(map(len, kept)), sum(piece.size for piece in pieces), partial(map, _as_table, kept))]
    return Scanned(pieces, _Writer(top), min(budget.text_chunk, 1 << 22))
