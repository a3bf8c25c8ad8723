"""`pad_sequences`."""

from typing import Any

import numpy as np

from croupier.rows.base import rows_of
from croupier.rows.collate import collate
from croupier.rows.ragged import Ragged
from croupier.runtime.arguments import whole
from croupier.runtime.memory import Array
from croupier.runtime.optional import is_instance, is_tensor


def pad_sequences(
    seqs: Any, *, length: int | None = None, multiple_of: int = 1, value: Any = 0, side: str = "right"
) -> tuple[Any, Any]:
    """Stack sequences of different lengths. Returns `(padded, lengths)`: tensors for tensors, else NumPy arrays.

    Args:
        seqs: lists, arrays or tensors; an Arrow array of lists; or a `Ragged`.
        length: what to pad to. By default the longest. A longer sequence is an error, and is never cut.
        multiple_of: round that length up to a multiple of this.
        value: what to pad with.
        side: "right" or "left".
    """
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'right' or 'left', but got {side!r}.")
    values, lengths = _flattened(seqs)
    longest = int(lengths.max(initial=0))
    width = longest if length is None else whole("length", length)
    if longest > width:
        raise ValueError(
            f"Sequence {lengths.argmax()} has {longest} items, more than length={width}. Cut it, or raise length."
        )
    width += -width % whole("multiple_of", multiple_of, 1)
    places = np.arange(width) if side == "right" else np.arange(width)[::-1]
    used, shape = places < lengths[:, None], (len(lengths), width, *values.shape[1:])
    tensors = is_tensor(values)
    try:
        padded: Any = values.new_full(shape, value) if tensors else np.full(shape, np.array(value, values.dtype))
        inexact = values.is_floating_point() if tensors else values.dtype.kind in "fc"
        fits = inexact or 0 in shape or bool(padded.reshape(-1)[0].item() == value)
    except (ValueError, OverflowError, RuntimeError):
        fits = False
    if not fits:
        raise ValueError(f"value is {value!r}, which the sequences' type, {values.dtype}, cannot hold. Choose another.")
    padded[values.new_tensor(used, dtype=bool) if tensors else used] = values
    return padded, padded.new_tensor(lengths, dtype=int) if tensors else lengths


def _flattened(seqs: Any) -> tuple[Any, Array]:
    """All items end to end, and each sequence's length."""
    if is_instance(seqs, "pyarrow", "Array", "ChunkedArray"):
        seqs = rows_of(seqs).numeric("seqs")
    if isinstance(seqs, Ragged):
        rows = rows_of(seqs)
        values, offsets = rows.part(0, rows.length)
        return values, np.diff(offsets.cpu().numpy() if is_tensor(offsets) else offsets)
    seqs = list(seqs)
    lengths = np.fromiter(map(len, seqs), np.int64, len(seqs))
    filled = [seq for seq in seqs if len(seq)] or seqs[:1]
    if filled and all(hasattr(seq, "dtype") for seq in filled):
        if len(forms := {(seq.dtype, tuple(seq.shape[1:])) for seq in filled}) > 1:
            raise TypeError(f"All sequences must have one dtype and item shape, but there are {forms}. Convert them.")
        return rows_of(filled[0]).join(filled), lengths
    items = [item for seq in filled for item in seq]
    values = collate(items) if items else np.empty(0, np.int64)
    return np.array(values, object) if isinstance(values, list) else values, lengths
