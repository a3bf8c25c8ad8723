"""A set of Parquet files: what their footers say."""

import difflib
import itertools
import posixpath
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from croupier.runtime.lazy import cached_property
from croupier.runtime.pool import Lanes
from croupier.runtime.threads import parallel_map, threads_at_hand
from croupier.sources import paths as listing
from croupier.sources.parquet.schema import common_field, partitions

T = TypeVar("T")

_RETRY_PAUSES = (0.0, 0.2, 1.0)
_REMOTE_REQUESTS = 16
CHUNK_FOOTER_BYTES = 1 << 10
"""About what a footer takes in memory for each column chunk."""
# Beyond this many chunks, short footers are read again when needed.
_KEPT_CHUNKS = 4096
_SHORT_FOOTER_GROUPS = 16
_NOT_DATA = (".md", ".txt", ".json", ".yaml", ".yml", ".crc", "_$folder$")


class Part(NamedTuple):
    """One file."""

    path: str
    size: int
    layout: int
    """Which of the set's distinct schemas it has."""
    group_rows: tuple[int, ...]
    footer: Any


def persistently(read: Callable[[], T], path: str) -> T:
    """Call `read`, again if the storage fails. An error names the file."""
    for pause in (*_RETRY_PAUSES, None):
        try:
            return read()
        except (OSError, pa.ArrowException) as error:
            passing = isinstance(error, OSError) and not isinstance(error, FileNotFoundError | PermissionError)
            if isinstance(error, MemoryError):
                raise
            if pause is None or not passing:
                kind = OSError if isinstance(error, OSError) else ValueError
                raise kind(f"Cannot read {path!r} as Parquet: {error}. Repair that file, or leave it out.") from error
            time.sleep(pause)
    raise AssertionError


def open_reader(stream: Any, **options: Any) -> Any:
    """What `pq.ParquetFile` wraps. That class indexes every column's path in Python each time a file is opened."""
    reader = pq.ParquetReader()
    reader.open(stream, arrow_extensions_enabled=True, **options)
    return reader


class ParquetFiles:
    """Parquet files in a given order, with one schema. Only their footers are read here."""

    def __init__(self, system: Any, files: Sequence[listing.File], root: str) -> None:
        self.system, self.root = system, root
        self.remote = not isinstance(system, fs.LocalFileSystem)
        self.layouts: list[tuple[Any, dict[str, list[int]]]] = []
        """Each distinct schema, with the leaf columns under each of its fields."""
        self._examples: dict[int, str] = {}
        self.parts: list[Part] = []
        self._chunks = 0
        together = 4 * _REMOTE_REQUESTS if self.remote else 4 * threads_at_hand()  # All their footers exist at once.
        for start in range(0, len(files), together):
            some = files[start : start + together]
            for file, opened in zip(some, self.each(self._open, some), strict=True):
                self._add(file, opened)
        self.partitions = partitions([posixpath.dirname(self.relative(part)) for part in self.parts])
        for name in [name for name in self.partitions if all(name in schema.names for schema, _ in self.layouts)]:
            del self.partitions[name]  # The files hold it themselves, with its true type.

    def each(self, read: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """`read` for each item: on all cores, or many more at a time where each waits for a network."""
        if not self.remote:
            return parallel_map(lambda i: read(items[i]), len(items))
        lanes = Lanes(_REMOTE_REQUESTS)
        return [task.result() for task in [lanes.submit(partial(read, item)) for item in items]]

    def _open(self, file: listing.File | Part) -> Any:
        def read() -> Any:
            with self.system.open_input_file(file.path) as stream:
                return open_reader(stream)

        return persistently(read, file.path)

    def _add(self, file: listing.File, opened: Any) -> None:
        schema, footer = opened.schema_arrow, opened.metadata
        layout = next((i for i in reversed(range(len(self.layouts))) if self.layouts[i][0].equals(schema)), None)
        if layout is None:
            leaves: dict[str, list[int]] = {}
            for index, path in enumerate(opened.column_paths):
                leaves.setdefault(path[0], []).append(index)
            layout = len(self.layouts)
            self.layouts.append((schema, leaves))
        rows = tuple(
            footer.row_group(i).num_rows for i in range(footer.num_row_groups)
        )  # The file's own total can lie.
        if any(rows):
            self._examples.setdefault(layout, file.path)
        self._chunks += len(rows) * footer.num_columns
        keep = self._chunks <= _KEPT_CHUNKS or len(rows) > _SHORT_FOOTER_GROUPS
        self.parts.append(Part(file.path, file.size, layout, rows, footer if keep else None))

    def footer(self, part: Part) -> Any:
        return part.footer if part.footer is not None else self._open(part).metadata

    def relative(self, part: Part) -> str:
        return part.path[len(self.root) :].lstrip("/")

    @cached_property
    def _schemas(self) -> list[tuple[Any, str]]:
        """Files with no rows have no say, unless all are empty."""
        return [(self.layouts[i][0], path) for i, path in (self._examples or {0: self.parts[0].path}).items()]

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*(name for schema, _ in self._schemas for name in schema.names), *self.partitions]))

    def schema(self, names: Sequence[str]) -> Any:
        """The common schema of some columns. Files that disagree on them are an error."""
        known = set(self.names)
        fields = []
        for name in names:
            if name not in known:
                close = difflib.get_close_matches(str(name), self.names, 3, 0.5)
                hint = f"Similar ones: {close}." if close else f"They are {self.names[:20]}."
                raise ValueError(f"There is no column {name!r} in {self.parts[0].path!r}. {hint}")
            if name in self.partitions:
                fields.append(pa.field(name, self.partitions[name].type))
            else:
                fields.append(common_field(name, self._schemas))
        return pa.schema(fields, metadata=self._schemas[0][0].metadata)


def is_data_file(path: str) -> bool:
    """In a folder, anything but notes may be Parquet: Hive and Athena write it with no extension."""
    return not path.lower().endswith(_NOT_DATA)


def open_files(paths: listing.Paths, filesystem: Any = None, *, sort: bool = True) -> ParquetFiles:
    system, resolved = listing.resolve(listing.as_list(paths), filesystem)
    roots, found = zip(*(listing.expand(system, path, is_data_file) for path in resolved), strict=True)
    files = [file for some in found for file in some]
    if sort:
        files.sort(key=listing.bytewise)
        for first, second in itertools.pairwise(files):
            if first == second:
                raise ValueError(f"{first.path!r} is named twice, so its rows would be dealt twice. Name it once.")
    levels = zip(*(root.split("/") for root in roots), strict=False)
    root = "/".join(names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, levels))
    while "=" in posixpath.basename(root)[1:]:  # Partition folders count even when the paths given start inside one.
        root = posixpath.dirname(root)
    return ParquetFiles(system, files, root)
