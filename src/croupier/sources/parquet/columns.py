"""What each column of a batch will be. It is chosen once, for the whole data set."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from croupier.rows.arrow_types import plain_type
from croupier.rows.numeric import element_type, fill_value, is_spark_vector, needs_fill, numbers_in
from croupier.runtime.arguments import check_int
from croupier.sources.parquet.widening import exact_common_dtype


class Part(NamedTuple):
    """A part is a column of the files, as a part of a batch's column."""

    name: str
    dtype: np.dtype[Any] | None
    """Of its numbers, if it has nothing else."""
    shape: tuple[int, ...] | None
    """Of a row, if the column can be an array."""
    fill: Any


class Column(NamedTuple):
    """This describes a column of a batch."""

    name: str
    sources: tuple[Part, ...]
    dtype: np.dtype[Any] | None
    """`None` for an Arrow array."""
    shape: tuple[int, ...] = ()


class Selection:
    """A selection holds the `columns`, `shapes` and `fill_null` arguments."""

    def __init__(self, columns: Any, shapes: Any, fill_null: Any, everything: Sequence[str]) -> None:
        if columns is None:
            columns = everything
        if not isinstance(columns, Mapping):
            columns = [columns] if isinstance(columns, str) else list(columns)
            if len(set(columns)) < len(columns):
                raise ValueError(f"columns names {max(columns, key=columns.count)!r} twice. Name each column once.")
            columns = {name: name for name in columns}
        self.columns = {key: value if isinstance(value, str) else tuple(value) for key, value in columns.items()}
        if not self.columns or not all(map(len, (v for v in self.columns.values() if not isinstance(v, str)))):
            raise ValueError(f"columns must name at least one column in each entry, but got {columns!r:.80}.")
        self.names = list(dict.fromkeys(name for value in self.columns.values() for name in _names(value)))
        self._shapes = {
            name: tuple(check_int(f"shapes[{name!r}]", size, 1) for size in (shape if np.iterable(shape) else (shape,)))
            for name, shape in self._by_column("shapes", shapes or {}).items()
        }
        self._fills = self._by_column("fill_null", fill_null) if isinstance(fill_null, Mapping) else {}
        self._fill = None if isinstance(fill_null, Mapping) else fill_null

    def _by_column(self, argument: str, given: Any) -> dict[str, Any]:
        """Entries may name a column of the files, or one of the batch."""
        if not isinstance(given, Mapping):
            raise TypeError(f"{argument} must be a dict by column, but got {given!r:.80}.")
        found: dict[str, Any] = {}
        for key, value in given.items():
            if key not in self.names and key not in self.columns:
                raise ValueError(f"{argument} names {key!r}, which is not among the chosen columns. Correct the name.")
            found |= dict.fromkeys([key] if key in self.names else _names(self.columns[key]), value)
        return found

    def sources(self, schema: Any) -> dict[str, Part]:
        return {field.name: self._source(field) for field in schema}

    def _source(self, field: Any) -> Part:
        name, numbers = field.name, numbers_in(plain_type(field.type))
        shape = self._shapes.get(name)
        if shape is not None and is_spark_vector(field.type):
            numbers = numbers_in(field.type["values"].type)
        if shape is not None:
            levels = () if numbers is None else numbers.sizes
            if (
                not levels
                or len(levels) > len(shape)
                or (numbers and numbers.shape and math.prod(numbers.shape) != math.prod(shape))
            ):
                raise ValueError(f"shapes gives {name!r} the shape {shape}, which its type, {field.type}, cannot have.")
        numeric = numbers is not None or pa.types.is_decimal(element_type(field.type))
        fill = self._fills.get(name, self._fill if numeric else None)
        if fill is not None and not _holds(field.type, numbers, fill):
            raise ValueError(
                f"fill_null is {fill!r} for column {name!r}, whose type, {field.type}, cannot hold that exactly. "
                "Give a dict with a value for each column that needs one."
            )
        if numbers is None:
            return Part(name, None, None, fill)
        return Part(name, numbers.dtype, shape or numbers.shape, fill)

    def null_checks(self, schema: Any, tensors: bool) -> frozenset[str]:
        """The columns whose nulls, if there are any, decide what they become."""
        return frozenset(
            name
            for name, (_, dtype, shape, fill) in self.sources(schema).items()
            if dtype is not None and fill is None
            if (dtype.kind != "f" if shape is not None else tensors and _is_ragged(schema.field(name).type))
        )

    def resolve(self, schema: Any, nullable: frozenset[str], tensors: bool) -> list[Column]:
        if tensors and nullable:
            raise needs_fill(min(nullable))
        sources, resolved = self.sources(schema), []
        for key, value in self.columns.items():
            parts = tuple(sources[name] for name in _names(value))
            dtypes = {part.name: part.dtype for part in parts if part.shape is not None}
            if isinstance(value, str):
                dense = value in dtypes and value not in nullable
                resolved.append(Column(key, parts, dtypes[value] if dense else None, parts[0].shape or ()))
            else:
                resolved.append(_stacked(key, parts, dtypes, nullable, schema))
        return resolved


def _is_ragged(kind: Any) -> bool:
    numbers = numbers_in(kind)
    return numbers is not None and None not in numbers.sizes[1:]


def _names(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value


def _stacked(
    key: str, parts: tuple[Part, ...], dtypes: dict[str, Any], nullable: frozenset[str], schema: Any
) -> Column:
    for part in parts:
        if part.name not in dtypes:
            kind = schema.field(part.name).type
            raise ValueError(
                f"columns[{key!r}] cannot stack {part.name!r}, which is {kind}. Give it an entry of its own."
            )
        if part.name in nullable:
            raise needs_fill(part.name)
    # Without a type that holds all values, each is checked as it is read.
    dtype = exact_common_dtype(list(dtypes.values())) or np.dtype(np.float64)
    return Column(key, parts, dtype, (sum(math.prod(part.shape or ()) for part in parts),))


def _holds(kind: Any, numbers: Any, fill: Any) -> bool:
    try:
        if numbers is None:
            return bool(fill_value(element_type(kind), fill).is_valid)
        return isinstance(fill, int | float | np.number | np.bool_) and (
            numbers.dtype.kind == "f" or bool(numbers.dtype.type(fill) == fill)
        )
    except (TypeError, ValueError, ArithmeticError, NotImplementedError):
        return False
