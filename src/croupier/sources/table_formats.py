"""Folders in which a log decides which Parquet files count: Delta tables, and others that must not be read as files."""

import contextlib
import json
import posixpath
import re
import tempfile
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from croupier.runtime.optional import require
from croupier.sources.storage import Storage, redacted

MARKERS = ("_delta_log", "_spark_metadata", ".hoodie", "metadata", "snapshot")
"""Table formats keep their logs in folders of these names."""

_REPAIR = "Export it to plain Parquet with its own tools, and read that."
# These change neither which rows a file has, nor what its columns are called.
_HARMLESS_FEATURES = {"columnMapping", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening"}
_FEATURE_NAMES = {"deletionVectors": "deletion vectors"}
_OTHER_FORMATS = {
    "an Iceberg": re.compile(r"(.*)/metadata/[^/]*\.metadata\.json(?:\.gz)?"),
    "a Paimon": re.compile(r"(.*)/snapshot/snapshot-\d+"),
    "a Lance": re.compile(r"(.*)/data/[^/]*\.lance"),
    "a DuckLake": re.compile(r"(.*)/ducklake-[-0-9a-f]{36}(?:-delete)?\.parquet"),
}


def current_files(storage: Storage, root: str, paths: list[str], markers: set[str], whole: bool) -> set[str]:
    """Return those of the files found under `root` that no table has removed.

    `markers` are the folders found there that are named as one of `MARKERS`. `whole` says that no glob chose the files.
    """
    kept = set(paths)
    for marker in sorted(markers | _markers_above(storage, root)):
        table, name = posixpath.split(marker)
        inside = {path for path in paths if path.startswith(f"{table}/")}
        if not inside:
            continue
        if name == "_delta_log":
            current = _delta_files(storage, table)
            if whole and (missing := {path for path in current - inside if path.startswith(f"{root}/")}):
                raise FileNotFoundError(
                    f"The Delta table {redacted(table)!r} has the file {redacted(min(missing))!r}, which is not there. "
                    "Restore it, or copy the whole table again."
                )
            kept -= inside - current
        elif name == "_spark_metadata":
            committed = _streamed_files(storage, marker)
            kept -= {path for path in inside if posixpath.basename(path) not in committed}
        elif name == ".hoodie":
            raise _refusal("a Hudi", table)
        else:
            _refuse_others([entry.path for entry in _entries(storage, marker)])
    _refuse_others(list(kept))
    return kept


def _markers_above(storage: Storage, root: str) -> set[str]:
    """Return the markers above `root`, since a partition, or a table's folder of data, has its log further up."""
    markers = set()
    while re.fullmatch(r".+=.*|data|bucket-\d+", posixpath.basename(root)):
        root = posixpath.dirname(root)
        if root and "=" not in posixpath.basename(root)[1:]:
            with contextlib.suppress(OSError):  # The caller may have no right to look there.
                infos = storage.system.get_file_info([posixpath.join(root, name) for name in MARKERS])
                markers |= {info.path for info in infos if info.type == fs.FileType.Directory}
    return markers


def _refusal(format: str, table: str) -> ValueError:
    return ValueError(
        f"{redacted(table)!r} is {format} table, whose files may hold rows that it has deleted or replaced. {_REPAIR}"
    )


def _refuse_others(paths: list[str]) -> None:
    for format, pattern in _OTHER_FORMATS.items():
        if match := next(filter(None, map(pattern.fullmatch, paths)), None):
            raise _refusal(format, match[1])


def _entries(storage: Storage, folder: str) -> list[fs.FileInfo]:
    return [info for info in storage.system.get_file_info(fs.FileSelector(folder, recursive=True)) if info.is_file]


def _contents(storage: Storage, path: str) -> bytes:
    with storage.system.open_input_stream(path, None) as stream:
        return bytes(stream.read())


def _streamed_files(storage: Storage, log: str) -> set[str]:
    """Return the names of the files that a Spark stream has committed. Tasks that failed leave others behind."""
    batches = [info.path for info in _entries(storage, log) if re.fullmatch(r"\d+(\.compact)?", info.base_name)]
    compacted = max((int(Path(path).stem) for path in batches if path.endswith(".compact")), default=0)
    needed = [path for path in batches if int(Path(path).stem) >= compacted]
    lines = (line for path in needed for line in _contents(storage, path).splitlines()[1:])
    return {unquote(posixpath.basename(json.loads(line)["path"])) for line in lines}


def _delta_files(storage: Storage, table: str) -> set[str]:
    """Return the files of a Delta table's latest version."""
    name = redacted(table)
    deltalake = require("deltalake", "delta", f"The Delta table {name!r}")
    with tempfile.TemporaryDirectory() as copy:
        if not storage.local:  # So deltalake needs no credentials of its own, and any file system will do.
            _copy_log(storage, f"{table}/_delta_log", Path(copy, "_delta_log"))
        try:
            delta = deltalake.DeltaTable(table if storage.local else copy)
            features = set(delta.protocol().reader_features or ()) - _HARMLESS_FEATURES
            if delta.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
                features.add("column mapping")
            if features:
                used = " and ".join(sorted(_FEATURE_NAMES.get(feature, feature) for feature in features))
                raise ValueError(f"The Delta table {name!r} uses {used}, which croupier cannot apply. {_REPAIR}")
            paths = list(map(unquote, pa.table(delta.get_add_actions())["path"].to_pylist()))
        except deltalake.exceptions.DeltaError as error:
            raise ValueError(f"Cannot read the log of the Delta table {name!r}: {error}. {_REPAIR}") from error
    keys = delta.metadata().partition_columns
    for path in paths:
        if re.match(r"/|\w+:/", path) or any(f"/{key}=" not in f"/{unquote(path)}" for key in keys):
            raise ValueError(
                f"The Delta table {name!r} keeps {redacted(path)!r} outside its own key=value folders. {_REPAIR}"
            )
    return {f"{table}/{path}" for path in paths}


def _copy_log(storage: Storage, log: str, target: Path) -> None:
    """Copy the latest checkpoint, and the commits from then on."""
    entries = {info.path[len(log) + 1 :]: info.path for info in _entries(storage, log)}
    pointer = entries.get("_last_checkpoint")
    first = json.loads(_contents(storage, pointer))["version"] if pointer else 0
    (target / "_sidecars").mkdir(parents=True)
    for name, path in entries.items():
        wanted = re.fullmatch(r"(\d{20})\.[\w.-]+|_sidecars/[\w-][\w.-]*", name)
        if wanted and int(wanted[1] or first) >= first:
            (target / name).write_bytes(_contents(storage, path))
