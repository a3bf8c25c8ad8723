"""What a file's name and first bytes say about its format, and which files in a folder are only notes."""

import io
import json
import posixpath
import re
from collections.abc import Mapping
from typing import NamedTuple

from croupier.sources.storage import Storage, redacted

FORMATS = ("parquet", "csv", "tsv", "jsonl", "lines")
UNFINISHED = "part-00000-unfinished"
"""A file with this name and the shards' extension lies among them on a store until they are all there."""

_EXTENSIONS = {
    "parquet": (".parquet", ".pq", ".parq"),
    "csv": (".csv",),
    "tsv": (".tsv", ".tab"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "lines": (".txt", ".log"),
}
_BY_EXTENSION = {extension: format for format, extensions in _EXTENSIONS.items() for extension in extensions}
_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
_NOTE = re.compile(
    r"(?:(?i:readme|licen[cs]e)|(?:README|LICEN[CS]E)[-_][\w.-]+?|NOTICE|COPYING|CITATION|CHANGELOG|AUTHORS)"
    r"(?i:\.txt|\.rst|\.html|\.pdf|\.cff)?|.*(?i:\.md|\.crc|_\$folder\$)"
)
_SETTINGS = (".json", ".yaml", ".yml")
_SIGNATURES = {
    b"\x1f\x8b": "gzip data",
    b"\x28\xb5\x2f\xfd": "zstd data",
    b"PK\x03\x04": "a zip file or a workbook",
    b"PAR1\x15": "Parquet",
    b"PARE": "encrypted Parquet",
    b"ARROW1\0": "an Arrow file",
    b"Obj\x01": "Avro",
    b"version https://git-lfs": "a Git LFS pointer",
}
_LONGEST_LINE = 1 << 24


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


def kind_by_magic(start: bytes) -> str | None:
    """Say what a file is, if its first bytes are those of a well-known kind."""
    return next((kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)), None)


def sort_out(
    storage: Storage, named: Mapping[str, bool], format: str | None, fallback: str | None
) -> tuple[str | None, set[str]]:
    """Return the format of some files, and those that are notes. `named` says which the caller named, as data."""
    if marker := next((path for path in named if posixpath.basename(path).startswith(UNFINISHED)), None):
        raise ValueError(
            f"{redacted(marker)!r} says that a shuffle has not finished writing this folder, so rows are missing. "
            "Wait for it, or run it again with --overwrite."
        )
    kinds = {path: kind_of(path) for path in named}
    notes = {path for path in named if not named[path] and _NOTE.fullmatch(posixpath.basename(path))}
    settings = {path for path in named if not named[path] and kinds[path].suffix in _SETTINGS}
    texts = {path for path in named if not named[path] and kinds[path].suffix == ".txt"}
    if format is None:
        voters = [path for path in named if path not in notes and path not in settings]
        if any(kinds[path].format == "parquet" for path in voters) or fallback == "parquet":
            voters = [path for path in voters if path not in texts] or voters
        if not voters:  # Spark names its JSON Lines `.json`, and a part may have just one line.
            voters = [path for path in named if kinds[path].suffix == ".json"]
        format = _one_format({kinds[path].format: path for path in reversed(voters)}) or fallback
        if format == "jsonl":
            settings -= {*voters, *(path for path in settings if _is_json_lines(storage, path))}
            vague = voters and all(kinds[path].suffix.split(".")[1:2] == ["json"] for path in voters)
            if vague and not any(_is_json_lines(storage, path) for path in voters):
                raise ValueError(
                    f"{redacted(voters[0])!r} does not have a JSON object on each of several lines, so it is not JSON "
                    "Lines. Write one record on each line, as with jq -c, or give the format."
                )
    elif format != "parquet":
        settings = set()
    own = {path for path in notes if kinds[path].format == format is not None}
    return format, (notes - own) | settings | (texts if format == "parquet" else set())


def _one_format(examples: dict[str | None, str]) -> str | None:
    if "parquet" in examples:  # Hive and Athena write it with no extension.
        examples.pop(None, None)
    if len(examples) > 1:
        first, second, *_ = map(redacted, examples.values())
        raise ValueError(
            f"The inputs must have one format, but there are {first!r} and {second!r}. Choose with a glob."
        )
    return next(iter(examples), None)


def _is_json_lines(storage: Storage, path: str) -> bool:
    """Return whether a file is JSON Lines. A file of settings has just one JSON value, on however many lines."""
    if kind_of(path).format != "jsonl":
        return False
    with io.BufferedReader(storage.system.open_input_stream(path, kind_of(path).compression)) as stream:
        lines = filter(bytes.strip, iter(lambda: stream.readline(_LONGEST_LINE), b""))
        try:
            json.loads(next(lines, b"").decode("utf-8-sig", "replace"), strict=False)
        except ValueError:
            return False
        return next(lines, None) is not None
