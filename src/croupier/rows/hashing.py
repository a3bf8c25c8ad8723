"""The frozen hash of Arrow values, by which rows are split and ids are made. Stored states and models depend on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from croupier.kernels.cpu import hashing as kernels
from croupier.rows.arrow_types import is_number, is_text, plain_type, storage, view_of
from croupier.rows.numeric import as_dense
from croupier.rows.text_references import by_reference, references_in
from croupier.runtime.memory import Array, Holder

_AFTER_LENGTH_8 = 0x9E5651B0EF953636 - 2**64
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def hash_text(references: Array, reads_integers: bool = True) -> Array:
    """By default "7" counts as 7, since a partition's column turns from integers to text when one folder is none."""
    kernels.hash_text(references, reads_integers, out := np.empty(len(references), np.uint64))
    return out


def hash_integers(values: Array) -> Array:
    """An integer counts as its eight bytes, whatever its type."""
    words = np.ascontiguousarray(values, np.int64)
    kernels.hash_words(_AFTER_LENGTH_8, words, out := np.empty(len(words), np.uint64))
    return out


def chained(key: int, columns: Sequence[Array]) -> Array:
    """Return one hash for each row, of a key and the hashes of some columns."""
    state = np.zeros_like(columns[0])
    for column in columns:
        kernels.hash_words(key, (state ^ column).view(np.int64), state)
        key = 0
    return state


def hashes_of(array: Any) -> Array:
    """Return the hash of each plain value, which it keeps when its column is widened. A null's means nothing."""
    array = storage(array)
    kind = plain_type(array.type)
    if types.is_temporal(kind):
        unit = _NANOSECONDS[getattr(kind, "unit", "ms")] * (86_400_000 if types.is_date32(kind) else 1)
        return hash_integers(view_of(array, np.dtype(f"i{kind.byte_width}")) * np.int64(unit))
    if is_number(kind):
        values = as_dense(array, (), 0, "")
        if values.dtype.kind == "f":  # A whole number counts as an integer, as which other files may have it.
            values = values.astype(np.float64)
            whole = (values == np.floor(values)) & (np.abs(values) < 2**63)
            values = np.where(whole, np.where(whole, values, 0).astype(np.int64), values.view(np.int64))
        return hash_integers(values)
    if types.is_decimal(kind):
        texts = (f"{value or 0:f}" for value in array.to_pylist())
        array = pa.array([text.rstrip("0").rstrip(".") if "." in text else text for text in texts], pa.string())
    elif not is_text(kind):
        array = array.cast(pa.large_binary())
    references = references_in(by_reference(array, holder := Holder()))
    hashes = hash_text(references)
    del holder
    return hashes
