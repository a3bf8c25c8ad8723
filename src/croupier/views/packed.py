"""`packed`: documents of tokens as rows of one size."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from croupier.order.maps import Progression
from croupier.order.span import IN_ORDER, Indices, Span
from croupier.rows.base import Rows, rows_of, walk
from croupier.rows.documents import CutRows, DocumentRows, FittedRows, by_column, ends_of
from croupier.rows.shortcuts import array_of
from croupier.rows.tokens import Tokens, common_lengths, tokens_in_arrow
from croupier.runtime.arguments import check_bool, check_int
from croupier.runtime.memory import FRESH, Allocator, Array
from croupier.runtime.optional import is_instance, is_tensor
from croupier.scans.packed import PackedScan
from croupier.scans.scan import Scan
from croupier.views.base import Computed, View
from croupier.views.padding import flattened_sequences
from croupier.views.subset import Subset

_IGNORED_LABEL = -100


class Packed(Computed):
    source: DocumentRows

    def __init__(self, source: DocumentRows, views: list[View], *order_inputs: Any) -> None:
        self._stand_on(source, source.length)
        self._order_inputs = *order_inputs, *(value for view in views for value in view.order_inputs())
        self.seed_was_drawn = any(view.seed_was_drawn for view in views)

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        return self.source.take(indices, allocator)

    def column(self, key: Any) -> Rows:
        return rows_of(self.take(Span(IN_ORDER, 0, self.length))).column(key)

    def signature(self) -> str:
        return rows_of(self.take(Span(IN_ORDER, 0, 0))).signature()

    def order_inputs(self) -> tuple[Any, ...]:
        return "packed", self.source.ends, *self._order_inputs

    def __repr__(self) -> str:
        return f"packed({len(self.source.ends) - 1} documents, {self.length} rows of {self.source.size})"


def packed(data: Any, size: int, *, eos: Any = None, split: bool = True, pad: Any = 0) -> Any:
    """Return a view whose rows have `size` tokens of documents, as a dict of their columns and of `"position_ids"`.

    Positions start at 0 with each document and with each row. Empty and null documents give nothing.

    Args:
        data: sequences of tokens, as a list, a `Ragged` or an Arrow array, whose column is then `"input_ids"`; or a
            table, dict, Dataset or scan whose columns are such lists, of equal lengths. A scan gives a scan.
        size: the tokens in a row.
        eos: the token that ends each document, or a dict of one for each column.
        split: cut the documents, end to end, into rows, and leave out a last part that fills none. Otherwise no
            document is cut: they are packed best-fit, and padded.
        pad: the token to pad with, or a dict of one for each column. Without a dict, a column named `"labels"` gets
            -100, which torch's losses ignore. Padding counts as one more document.
    """
    size, split = check_int("size", size, 1, 2**31 - 1), check_bool("split", split)
    if isinstance(data, Scan):
        if not split:
            raise TypeError("packed with split=False needs random access, which a scan lacks. Load it with .read().")
        return PackedScan(data, size, eos)
    found = {name: _documents(name, column) for name, column in _columns(data).items()}
    columns, lengths = (
        {name: own[0] for name, own in found.items()},
        common_lengths((n, own[1]) for n, own in found.items()),
    )
    dtypes, has_eos = {name: tokens.dtype for name, tokens in columns.items()}, eos is not None
    if not isinstance(pad, Mapping):
        pad = {name: _IGNORED_LABEL if name == "labels" else pad for name in dtypes}
    pad, eos = by_column("pad", 0 if split else pad, dtypes), by_column("eos", eos, dtypes) if has_eos else None
    ends, views = ends_of(lengths, has_eos), [rows for rows in _views_in(data) if isinstance(rows, View)]
    if split:
        return Packed(CutRows(columns, ends, size, eos, Progression(0, size), int(ends[-1]) // size), views, size)
    if len(lengths) and lengths.max() + has_eos > size and lengths.max():
        raise ValueError(
            f"Document {lengths.argmax()} has {lengths.max() + has_eos} tokens{' with its eos' * has_eos}, more than "
            f"size={size}. Cut it or leave it out, raise size, or pass split=True."
        )
    return Packed(FittedRows(columns, ends, size, eos, pad), views, size, "whole")


def _views_in(data: Any) -> Iterable[Rows]:
    return [
        rows
        for own in (data.values() if isinstance(data, dict) else [data])
        if isinstance(own, View)
        for rows in walk(own)
    ]


def _loaded(data: Any) -> Any:
    """Return a view's rows. Those that are consecutive need no copy."""
    if isinstance(data, Subset) and (start := data.order.shift) is not None:
        return data.source.part(start, start + data.length)
    return data.take(Span(IN_ORDER, 0, data.length)) if isinstance(data, View) else data


def _columns(data: Any) -> dict[str, Any]:
    data = _loaded(data)
    if is_instance(data, "datasets", "Dataset"):
        data = data.with_format("arrow", columns=data.format["columns"])[:]
    elif is_instance(data, "polars", "DataFrame", "Series"):
        data = data.to_arrow()
    if is_instance(data, "pyarrow", "Table", "RecordBatch"):
        return dict(zip(data.schema.names, data.columns, strict=True))
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        return {name: [row[name] for row in data] for name in data[0]}
    if isinstance(data, Mapping) or is_instance(data, "pandas", "DataFrame"):
        return {name: _loaded(column) for name, column in data.items()}
    return {"input_ids": data}


def _documents(name: str, column: Any) -> tuple[Tokens, Array]:
    if is_instance(column, "pyarrow", "Array", "ChunkedArray"):
        return tokens_in_arrow(name, column)
    try:
        sequences = column if hasattr(column, "offsets") else [() if own is None else own for own in column]
        values, lengths = flattened_sequences(sequences)
    except TypeError as error:
        raise TypeError(f"packed takes sequences of numbers, which {name!r} does not have: {error}") from None
    values = values.contiguous() if is_tensor(values) else np.ascontiguousarray(values)
    array = array_of(rows_of(values))
    if array is None or array.ndim != 1 or array.dtype.kind not in "biuf" or array.dtype.name not in str(values.dtype):
        raise TypeError(
            f"packed takes sequences of numbers on the CPU, with no nulls, but {name!r} has {values.dtype} items of "
            f"shape {tuple(values.shape[1:])}. Convert it, or leave it out."
        )
    return Tokens([values]), lengths
