"""What a shuffle reads: the common form of its inputs, and how they are found."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from croupier.rows.base import Rows
from croupier.runtime.memory import Memory
from croupier.sources import paths as listing
from croupier.sources.formats import FORMATS, kind_of

STANDARD = "-"

RECORD_BYTES = 48
"""What it takes to keep track of a record, beside its own bytes."""

Progress = Callable[[str, int, int | None], None]
"""Takes the name of a phase, how many more units of it are done, and how many it has."""
Mapper = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]


class Piece(NamedTuple):
    """Consecutive records, which a task can read by itself."""

    records: int
    size: int
    """In memory."""
    read: Callable[[], Iterator[Any]]
    """Yields the records as Arrow tables."""


class Writer(Protocol):
    """How tables of records become an output file."""

    def rows(self, table: Any) -> Rows:
        """A table of records, to be gathered for `encode`."""

    def encode(self, gathered: Any, memory: Memory) -> Any:
        """Some rows, ready to be written. Several threads call this at once."""

    def open(self, stream: Any, folder: Path) -> AbstractContextManager[Callable[[Any], object]]:
        """Start a file, and give the function that takes what was encoded. `folder` is for temporary files."""


class Scanned(NamedTuple):
    pieces: list[Piece]
    writer: Writer
    lot_bytes: int
    """How much should be encoded at a time."""
    columns: int = 1
    """Of the pieces' tables."""


class Found(NamedTuple):
    system: Any
    files: list[listing.File]
    """In order. A pipe has a size of -1."""
    format: str


def is_pipe(path: str) -> bool:
    return path == STANDARD or (os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path))


def find(inputs: listing.Paths, format: str | None, output: str) -> Found:
    format = format and format.lower()
    if format not in (None, *FORMATS):
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, but got {format!r}.")

    def is_data(path: str) -> bool:
        name = posixpath.basename(path).lower()
        notes = (".md", ".crc", *(".json", ".yaml", ".yml") * (format in (None, "parquet")))
        return not name.startswith(("readme", "license", "licence")) and not name.endswith(notes)

    given = listing.as_list(inputs)
    system, resolved = listing.resolve(given, None)
    files = [
        file
        for name, path in zip(given, resolved, strict=True)
        for file in ([listing.File(name, -1)] if is_pipe(name) else listing.expand(system, path, is_data)[1])
    ]
    named = {kind_of(file.path).format: file.path for file in reversed(files) if file.size >= 0}
    if format is None:
        if len(named) > 1:
            first, second, *_ = named.values()
            raise ValueError(
                f"The inputs must have one format, but there are {first!r} and {second!r}. Choose with a glob."
            )
        format = next(iter(named), None) or kind_of(output).format or (None if named else "lines")
        if format is None:
            raise ValueError(
                f"The extension of {files[0].path!r} names no format. Give the format: {', '.join(FORMATS)}."
            )
    wanted = kind_of(output).format
    if wanted not in (None, format, *named) and ("parquet" in (wanted, format) or "lines" not in (wanted, format)):
        raise ValueError(
            f"The output {output!r} is named as {wanted}, but the inputs are {format}. Records are not converted."
        )
    return Found(system, files, format)
