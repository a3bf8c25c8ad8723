"""The arguments of `scan_parquet` that say what a batch's columns are."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from croupier.rows.arrow_types import plain_type
from croupier.rows.casts import checked_dtype
from croupier.rows.numeric import element_type, numbers_in
from croupier.runtime.arguments import check_int
from croupier.sources.parquet.columns import Request, common_dtype, holds, numbers_of
from croupier.sources.parquet.estimates import constant_width
from croupier.sources.parquet.schema import Columns
from croupier.sources.parquet.widening import with_codes_for


class Selection:
    """A selection has a request for each column of the files within each column of a batch."""

    def __init__(
        self,
        found: Columns,
        columns: Any = None,
        shapes: Any = None,
        fill_null: Any = None,
        dtypes: Any = None,
        encode: Any = None,
        row_index: Any = None,
    ) -> None:
        self.columns = _entries(found.names if columns is None else columns)
        self._pairs = [(key, name) for key, value in self.columns.items() for name in _names(value)]
        schema = found.schema(list(dict.fromkeys(name for _, name in self._pairs)))
        # Categories within lists and structs stay so in a batch, where those of many files meet.
        fields = (own.with_type(with_codes_for(own.type, 2**30)) if own.type.num_fields else own for own in schema)
        self.schema = pa.schema(fields, schema.metadata)
        sizes = {
            name: tuple(check_int(f"shapes[{name!r}]", size, 1) for size in (shape if np.iterable(shape) else (shape,)))
            for (_, name), shape in self._by_part("shapes", shapes).items()
        }
        by_column = isinstance(fill_null, Mapping)
        self._fills = {
            name: fill for (_, name), fill in self._by_part("fill_null", fill_null if by_column else None).items()
        }
        self._fill, self.encoders = None if by_column else fill_null, self._encoders(encode)
        casts = self._casts(dtypes)
        self.requests: dict[str, list[Request]] = {key: [] for key in self.columns}
        for key, name in self._pairs:
            own = sizes.get(name), self._fills.get(name), self._fill, casts.get(key), self.encoders.get((key, name))
            self.requests[key].append(
                Request(key, self.schema.field(name), not isinstance(self.columns[key], str), *own)
            )
        if row_index is not None:
            if not isinstance(row_index, str) or row_index in (*self.columns, *found.names):
                raise ValueError(f"row_index must be a name that no column has, but got {row_index!r}. Pass another.")
            found.row_index = row_index
            self.requests[row_index] = [Request(row_index, pa.field(row_index, pa.int64(), False), fill=0)]
        for requests in self.requests.values():
            for request in requests:
                request.part()

    def _by_part(self, argument: str, given: Any) -> dict[tuple[str, str], Any]:
        """Return a dict's values by the names in a batch and in the files. Its keys may be either."""
        if not isinstance(given := {} if given is None else given, Mapping):
            raise TypeError(f"{argument} must be a dict by column, but got {given!r:.80}.")
        found: dict[tuple[str, str], Any] = {}
        by_name: dict[str, list[tuple[str, str]]] = {}
        for pair in self._pairs if given else ():
            by_name.setdefault(pair[1], []).append(pair)
        for key, value in given.items():
            if key not in by_name and key not in self.columns:
                raise ValueError(
                    f"{argument} names {key!r}, which is not among the chosen columns. Choose it, or correct it."
                )
            found |= dict.fromkeys(by_name.get(key) or [(key, name) for name in _names(self.columns[key])], value)
        return found

    def _encoders(self, encode: Any) -> dict[tuple[str, str], Any]:
        encoders, made = {}, {}
        for (key, name), given in self._by_part("encode", encode).items():
            from croupier.rows.encoders import encoder_for

            if (kind := (id(given), element_type(self.schema.field(name).type))) not in made:
                made[kind] = encoder_for(name, kind[1], given)
            encoders[key, name] = made[kind]
        return encoders

    def _casts(self, dtypes: Any) -> dict[str, np.dtype[Any]]:
        """Return each cast by the name of a batch's column."""
        self._by_part("dtypes", dtypes)
        casts: dict[str, np.dtype[Any]] = {}
        for name, given in (dtypes or {}).items():
            keys = [name] if name in self.columns else [key for key, own in self.columns.items() if own == name]
            if not keys:
                stack = next(key for key, own in self._pairs if own == name)
                raise ValueError(f"dtypes names {name!r}, which is stacked into {stack!r}. Name that column.")
            casts |= dict.fromkeys(keys, checked_dtype(f"dtypes[{name!r}]", given))
        return casts

    def stored_name(self, column: str) -> str:
        """Return the name in the files of a batch's column. Any other name is taken for one in the files."""
        own = self.columns.get(column, column)
        return own if isinstance(own, str) else column

    def stored_fill(self, name: str) -> Any:
        """Return what replaces the nulls of a column of the files, before it is cast or encoded."""
        if name not in self.schema.names:
            return None
        kind = self.schema.field(name).type
        fill = self._fills.get(name, self._fill if numbers_in(kind) else None)
        return fill if fill is not None and holds(kind, numbers_in(kind), fill) else None

    def null_checks(self, form: str) -> list[Any]:
        """Return the fields whose nulls, if there are any, decide what they become."""
        requests = (request for requests in self.requests.values() for request in requests)
        return list({request.field.name: request.field for request in requests if request.minds_nulls(form)}.values())

    def widths(self) -> Iterator[tuple[Any, int | None]]:
        """Yield each field that is read, with the bytes that it counts as in each row, if that is constant.

        Orders depend on these, so they leave casts, encoding and the row index out of account.
        """
        for key in self.columns:
            requests = self.requests[key]
            numbers = [numbers_of(plain_type(request.field.type), request.shape) for request in requests]
            shapes = [own and (request.shape or own.shape) for request, own in zip(requests, numbers, strict=True)]
            dtypes = [own.dtype for own in numbers if own] if len(requests) > 1 else []
            common = common_dtype(dtypes) if dtypes else None
            for request, shape in zip(requests, shapes, strict=True):
                stacked = None if common is None or shape is None else math.prod(shape) * common.itemsize
                yield request.field, constant_width(request.field.type) if stacked is None else stacked


def _entries(columns: Any) -> dict[str, Any]:
    if not isinstance(columns, Mapping):
        columns = [columns] if isinstance(columns, str) else list(columns)
        if len(set(columns)) < len(columns):
            raise ValueError(f"columns names {max(columns, key=columns.count)!r} twice. Name each column once.")
        columns = {name: name for name in columns}
    entries = {key: value if isinstance(value, str) else tuple(value) for key, value in columns.items()}
    if not entries or not all(map(_names, entries.values())):
        raise ValueError(f"columns must name at least one column in each entry, but got {columns!r:.80}.")
    return entries


def _names(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value
