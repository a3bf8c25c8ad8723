"""The columns that `key=value` folders give."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

_NULL = "__HIVE_DEFAULT_PARTITION__"
_READINGS = (
    *(pa.int64(), pa.float64(), pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.bool_(), pa.string()),
)


def keys_and_values(folder: str) -> dict[str, str | None]:
    """Return what the `key=value` folders of a path say."""
    pairs = (name.split("=", 1) for name in folder.split("/") if "=" in name[1:])
    return {unquote(key): None if value == _NULL else unquote(value) for key, value in pairs}


def partition_columns(folders: Sequence[str]) -> dict[str, Any]:
    """Return each key's column as an Arrow array, with one value for each of `folders`.

    A column is int64 if each of its values is an integer in its one plain spelling, and else text, so that `01` and
    `1` stay distinct.
    """
    pairs, columns = list(map(keys_and_values, folders)), {}
    for key in dict.fromkeys(key for found in pairs for key in found):
        for found, folder in zip(pairs, folders, strict=True):
            if key not in found:
                raise ValueError(
                    f"Some files are in {key}=... folders, but those in {folder or '.'!r} are not. Move them, or pass "
                    "only the partitioned files."
                )
        values = [found[key] for found in pairs]
        integers = all(value is None or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) for value in values)
        columns[key] = pa.array(values, pa.string()).cast(pa.int64() if integers else pa.string())
    return columns


def readings(values: Any) -> list[Any]:
    """Return the types that a filter may take a column for: its own, then each that all its values can be read as."""
    kinds = [values.type]
    for kind in _READINGS:
        with contextlib.suppress(pa.ArrowException):
            kinds.append(values.cast(pa.string()).cast(kind).type)
    return list(dict.fromkeys(kinds))
