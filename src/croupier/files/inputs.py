"""What a shuffle reads: what all its inputs have in common, and how they are found."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from croupier.rows.base import Rows
from croupier.runtime.memory import Allocator
from croupier.sources.formats import FORMATS, kind_of
from croupier.sources.listing import Listing, list_files
from croupier.sources.storage import Paths, redacted

RECORD_BYTES = 48
"""Keeping track of a record takes this many bytes, beside its own."""

Progress = Callable[[str, int, int | None], None]
"""A progress callback takes the name of a phase, how many more units of it are done, and how many it has."""


class Piece(NamedTuple):
    """A piece is a run of consecutive records that a task can read by itself."""

    records: int
    size: int
    """The records take this many bytes in memory."""
    read: Callable[[], Iterator[Any]]
    """Calling `read` yields the records as Arrow tables."""


class Writer(Protocol):
    """A writer turns tables of records into an output file."""

    def rows(self, table: Any) -> Rows:
        """Wrap a table of records, to be gathered for `encode`."""

    def encode(self, gathered: Any, allocator: Allocator) -> Any:
        """Return gathered rows, ready to be written. Several threads call this at once."""

    def open(self, stream: Any, folder: Path) -> AbstractContextManager[Callable[[Any], object]]:
        """Start a file, and give the function that takes what was encoded. `folder` is for temporary files."""


class Scanned(NamedTuple):
    pieces: list[Piece]
    writer: Writer
    chunk_bytes: int
    """About this many bytes should be encoded at a time."""
    columns: int = 1
    """The pieces' tables have this many columns."""


def find(inputs: Paths, format: str | None, output: str, to: str | None) -> tuple[Listing, str, str]:
    """Return the files to read, their format, and the output's."""
    format, to, wanted = format and format.lower(), to and to.lower(), kind_of(output).format
    if format not in (None, *FORMATS):
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, but got {format!r}.")
    listing = list_files(inputs, None, format, wanted or to)
    named = {kind_of(file.path).format for file in listing.files if file.size >= 0}
    format = listing.format or (None if named else "lines")
    if format is None:
        raise ValueError(
            f"The extension of {redacted(listing.files[0].path)!r} names no format. Give the format: "
            f"{', '.join(FORMATS)}."
        )
    if to not in (None, format, "parquet"):
        raise ValueError(f"Records are converted only to parquet, but the inputs are {format} and to is {to!r}.")
    if to and wanted not in (None, to):
        raise ValueError(f"The output {redacted(output)!r} is named as {wanted}, but to is {to!r}. Rename it.")
    if "parquet" in (to, wanted) and format in ("csv", "tsv", "jsonl"):
        return listing, format, "parquet"
    wanted = to or wanted
    if wanted not in (None, format, *named) and ("parquet" in (wanted, format) or "lines" not in (wanted, format)):
        raise ValueError(
            f"The output {redacted(output)!r} is named as {wanted}, but the inputs are {format}. Only CSV, TSV and "
            "JSON Lines are converted, and only to Parquet."
        )
    return listing, format, format
