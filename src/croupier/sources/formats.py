"""What a file's name says about its format and compression."""

import posixpath
from typing import NamedTuple

FORMATS = ("parquet", "csv", "tsv", "jsonl", "lines")

_BY_EXTENSION = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".parq": "parquet",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
}
_BY_EXTENSION |= {".jsonl": "jsonl", ".ndjson": "jsonl", ".txt": "lines", ".log": "lines"}
_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}


class Kind(NamedTuple):
    format: str | None
    compression: str | None
    suffix: str


def kind_of(path: str) -> Kind:
    stem, last = posixpath.splitext(path.lower())
    if last not in _COMPRESSIONS:
        return Kind(_BY_EXTENSION.get(last), None, last)
    inner = posixpath.splitext(stem)[1]
    return Kind(_BY_EXTENSION.get(inner), _COMPRESSIONS[last], inner + last)
