"""`pad_sequences`."""

import itertools
import sys
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from croupier.kernels.cpu.columns import pad_runs
from croupier.rows.base import rows_of
from croupier.rows.collate import collate, flattened
from croupier.rows.layout import row_cost
from croupier.rows.ragged import Ragged
from croupier.rows.shortcuts import array_of, as_numeric
from croupier.runtime.arguments import check_int
from croupier.runtime.memory import Array, address
from croupier.runtime.optional import is_instance, is_tensor
from croupier.runtime.threads import parallel_ranges


def pad_sequences(
    seqs: Any,
    *,
    length: int | None = None,
    multiple_of: int = 1,
    value: Any = 0,
    side: str = "right",
    truncate: str | None = None,
    dtype: Any = None,
) -> tuple[Any, Any]:
    """Stack sequences of different lengths. Return `(padded, lengths)`: tensors for tensors, else NumPy arrays.

    Args:
        seqs: lists, arrays or tensors; an Arrow array of lists; or a `Ragged`.
        length: what to pad to. By default the longest. A longer sequence is an error, unless `truncate` is given.
        multiple_of: round that length up to a multiple of this.
        value: what to pad with.
        side: where to pad, "right" or "left".
        truncate: the side from which to cut a sequence that is longer than `length`. `lengths` are then those as cut.
        dtype: the type of the result, as NumPy's or torch's. An item that an integer type cannot hold is an error.
    """
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'right' or 'left', but got {side!r}.")
    if truncate is not None and (truncate not in ("left", "right") or length is None):
        raise ValueError(
            f"truncate must be 'right' or 'left', with a length to cut to, but got {truncate!r} and {length}."
        )
    values, lengths = flattened_sequences(seqs)
    if truncate is not None and lengths.max(initial=0) > (most := check_int("length", length)):
        cut, ends = np.minimum(lengths, most), lengths.cumsum()
        starts = ends - (cut if truncate == "left" else lengths)
        values, lengths = rows_of(values).take((starts - cut.cumsum() + cut).repeat(cut) + np.arange(cut.sum())), cut
    values = values if dtype is None else _as_type(values, dtype)
    tensors = is_tensor(values)
    longest = int(lengths.max(initial=0))
    width = longest if length is None else check_int("length", length)
    if longest > width:
        raise ValueError(
            f"Sequence {lengths.argmax()} has {longest} items, more than length={width}. Raise that, or pass truncate."
        )
    width += -width % check_int("multiple_of", multiple_of, 1)
    shape = min(1, len(lengths)), width, *values.shape[1:]
    try:
        blank: Any = (
            values.new_full(shape, value, device="cpu") if tensors else np.full(shape, np.array(value, values.dtype))
        )
        inexact = values.is_floating_point() if tensors else values.dtype.kind in "fc"
        fits = inexact or 0 in shape or bool(blank.reshape(-1)[0].item() == value)
    except ValueError, OverflowError, RuntimeError:
        fits = False
    if not fits:
        raise ValueError(f"value is {value!r}, which the sequences' type, {values.dtype}, cannot hold. Choose another.")
    padded = _padded(values, lengths, blank, side == "left")
    return padded, padded.new_tensor(lengths, dtype=int) if tensors else lengths


def _as_type(values: Any, dtype: Any) -> Any:
    try:
        name = str(dtype).removeprefix("torch.") if str(dtype).startswith("torch.") else np.dtype(dtype).name
        with np.errstate(invalid="ignore"):
            cast = values.to(getattr(sys.modules["torch"], name)) if is_tensor(values) else values.astype(name)
    except AttributeError, TypeError, ValueError:
        raise TypeError(f"dtype must be a type that {values.dtype} items can be cast to, but got {dtype!r}.") from None
    is_exact = "int" in name or name == "bool"
    if is_exact and (cast.double() != values.double() if is_tensor(values) else cast != values).any():
        raise ValueError(f"dtype is {name}, which cannot hold all the items. Choose a wider type.")
    return cast


def _padded(values: Any, lengths: Array, blank: Any, left: bool) -> Any:
    """Return each sequence padded in a row of its own. `blank` is one row of padding."""
    tensors, source, shape = is_tensor(values), rows_of(values), (len(lengths), *blank.shape[1:])
    padded: Any = values.new_empty(shape) if tensors else np.empty(shape, blank.dtype)
    if (plain := array_of(source)) is not None and lengths.sum() == source.length:
        array, width = np.ascontiguousarray(plain), source.row_bytes
        padding, target = (blank.data_ptr(), padded.data_ptr()) if tensors else (address(blank), address(padded))
        pitch = shape[1] * width

        def write(a: int, b: int) -> None:
            start = address(array) + (a and int(lengths[:a].sum())) * width
            pad_runs(start, lengths[a:b], width, padding, target + a * pitch, pitch, left)

        parallel_ranges(write, len(lengths), row_cost(pitch))
        return padded
    starts = np.arange(len(lengths)) * shape[1] + (shape[1] - lengths if left else 0) - (lengths.cumsum() - lengths)
    items: Any = padded.reshape(shape[0] * shape[1], *shape[2:])
    padded[:] = blank.to(values.device) if tensors else blank
    if not tensors:
        items[starts.repeat(lengths) + np.arange(len(values))] = values
        return padded
    from croupier.rows.tensors import scatter_runs

    scatter_runs(items, starts, lengths, values)
    return padded


def flattened_sequences(seqs: Any) -> tuple[Any, Array]:
    """Return all items end to end, and each sequence's length."""
    if is_instance(seqs, "pyarrow", "Array", "ChunkedArray"):
        seqs = as_numeric(seqs, "seqs")
    if isinstance(seqs, Ragged):
        rows = rows_of(seqs)
        values, offsets = rows.part(0, rows.length)
        return values, np.diff(offsets.cpu().numpy() if is_tensor(offsets) else offsets)
    seqs = list(seqs)
    kinds = set(map(type, seqs))
    if seqs and len(kinds) == 1 and is_tensor(seqs[0]):  # A tensor's len() is a Python function.
        lengths = np.fromiter(map(itemgetter(0), map(attrgetter("shape"), seqs)), np.int64, len(seqs))
    else:
        lengths = np.fromiter(map(len, seqs), np.int64, len(seqs))
    filled = seqs if lengths.all() else list(itertools.compress(seqs, lengths.tolist())) or seqs[:1]
    if filled and all(hasattr(kind, "dtype") for kind in (kinds if filled is seqs else set(map(type, filled)))):
        return _joined(filled), lengths
    items = flattened(filled)
    values = collate(items) if items else np.empty(0, np.int64)
    return np.array(values, object) if isinstance(values, list) else values, lengths


def _joined(seqs: list[Any]) -> Any:
    try:
        if len(set(map(attrgetter("dtype"), seqs))) == 1:
            return rows_of(seqs[0]).join(seqs)
    except ValueError, RuntimeError:
        if len({tuple(seq.shape[1:]) for seq in seqs}) == 1:
            raise
    signatures = {(seq.dtype, tuple(seq.shape[1:])) for seq in seqs}
    raise TypeError(f"All sequences must have one dtype and item shape, but there are {signatures}. Convert them.")
