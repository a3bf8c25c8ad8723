"""Labels, from arrays or columns, as class numbers."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from croupier.ops.unique import unique
from croupier.order.span import IN_ORDER, Span
from croupier.rows.base import Rows, rows_of
from croupier.runtime.memory import Array
from croupier.runtime.optional import is_instance, is_tensor


class Classes(NamedTuple):
    values: Array
    """The distinct labels are kept sorted."""
    codes: Array
    """A row's code is the index of its label in `values`, in the narrowest type."""
    counts: Array

    def names(self) -> list[Any]:
        return list(self.values) if self.values.dtype.kind in "mM" else self.values.tolist()

    def members(self) -> list[Array]:
        """Return the rows of each class, in order."""
        rows, ends = self.codes.argsort(kind="stable"), itertools.accumulate(self.counts.tolist(), initial=0)
        return [rows[start:stop] for start, stop in itertools.pairwise(ends)]


def _null(name: str, row: int) -> ValueError:
    return ValueError(f"{name} is null in row {row}. Give that row a value, or leave it out with subset or filtered.")


def _in_arrow(values: Any, name: str) -> Any:
    """Return values in Arrow, and refuse nulls. Arrow has one for all that pandas, Polars and Python call missing."""
    import pyarrow as pa

    if is_instance(values, "polars", "Series"):
        values = values.to_arrow()
    try:
        array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise TypeError(f"{name} must hold values of one type: {error}") from None
    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    if array.null_count:
        raise _null(name, int(np.argmax(array.is_null())))
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _is_foreign(values: Any) -> bool:
    return type(values) is not np.ndarray and any(
        is_instance(values, *kind)
        for kind in (("pyarrow", "Array", "ChunkedArray"), ("pandas", "Series", "Categorical"), ("polars", "Series"))
    )


def as_array(values: Any, name: str) -> Array:
    """Return any container of plain values as a NumPy array. Nulls and masked values are refused."""
    if type(values) is np.ndarray:
        return values
    if isinstance(values, Rows):
        values = values.batch(Span(IN_ORDER, 0, values.length))
    if is_tensor(values):
        values = values.detach().cpu()
        return (values.float() if values.is_floating_point() and values.element_size() < 4 else values).numpy()
    if np.ma.is_masked(values):
        raise _null(name, int(np.argmax(values.mask)))
    return _in_arrow(values, name).to_numpy(zero_copy_only=False) if _is_foreign(values) else np.asarray(values)


def classes_of(rows: Rows, labels: Any, name: str) -> Classes:
    """Find the classes of `labels`: a value for each row, or a column's name. Of several, each combination is one."""
    columns = _columns(rows, labels)
    return (
        _of_column(rows, labels, name) if columns is None else _combined([_of_column(rows, c, name) for c in columns])
    )


def _columns(rows: Rows, labels: Any) -> list[Any] | None:
    """Return the columns, or their names, if `labels` is a table of them."""
    if is_instance(labels, "pandas", "DataFrame"):
        return [column for _, column in labels.items()]
    if is_instance(labels, "polars", "DataFrame") or is_instance(labels, "pyarrow", "Table", "RecordBatch"):
        return list(labels.get_columns() if hasattr(labels, "get_columns") else labels.columns)
    if isinstance(labels, dict):
        return list(labels.values())
    if isinstance(labels, list | tuple) and labels and len(labels) != rows.length:
        named = all(isinstance(label, str) for label in labels) and len(set(labels)) == len(labels)
        return list(labels) if named or all(np.ndim(column) == 1 for column in labels) else None
    if isinstance(labels, list) and labels and isinstance(labels[0], tuple) and len(set(map(len, labels))) == 1:
        return list(map(list, zip(*labels, strict=True)))
    return None


def _combined(parts: list[Classes]) -> Classes:
    if len(parts) == 1:
        return parts[0]
    codes = np.column_stack([part.codes for part in parts])
    kinds, inverse, counts = unique(codes, axis=0, return_inverse=True, return_counts=True)
    names = [part.names() for part in parts]
    values = np.fromiter(
        (tuple(map(list.__getitem__, names, kind, strict=True)) for kind in kinds.tolist()), object, len(kinds)
    )
    return Classes(values, inverse.astype(np.min_scalar_type(len(kinds))), counts)


def _of_column(rows: Rows, labels: Any, name: str) -> Classes:
    if isinstance(labels, str | int):
        labels, name = rows.column(labels), f"{name}={labels!r}"
    if isinstance(labels, Rows):
        labels = labels.take(Span(IN_ORDER, 0, labels.length))
    if isinstance(labels, list | tuple) and len(labels) and not isinstance(labels[0], str):
        labels = rows_of(list(labels)).batch(Span(IN_ORDER, 0, len(labels)))
    if getattr(labels, "ndim", 1) == 2 and labels.shape[1] > 1:
        return _combined([_of_column(rows, labels[:, i], name) for i in range(labels.shape[1])])
    codes = None
    if _is_foreign(labels) or isinstance(labels, list | tuple) or getattr(labels, "dtype", None) == np.dtype(object):
        labels = _in_arrow(labels, name)
        if not str(labels.type).startswith(
            ("int", "uint", "null")
        ):  # Arrow hashes text far faster than NumPy sorts it.
            encoded = labels.dictionary_encode()
            labels, codes = encoded.dictionary, encoded.indices.to_numpy()
    values = as_array(labels, name)
    shape = values.shape if codes is None else codes.shape
    if shape != (rows.length,) and shape != (rows.length, 1):
        raise ValueError(f"{name} must have one value for each of the {rows.length} rows, but has shape {shape}.")
    distinct, inverse = unique(values.ravel(), return_inverse=True)
    if codes is not None:
        inverse = inverse[codes]
    counts = np.bincount(inverse, minlength=len(distinct))  # It would copy a narrower type to int64.
    inverse = inverse.astype(np.min_scalar_type(len(distinct)))
    if len(distinct) and distinct[-1] != distinct[-1]:
        raise _null(name, int(np.argmax(inverse)))
    return Classes(distinct, inverse, counts)
