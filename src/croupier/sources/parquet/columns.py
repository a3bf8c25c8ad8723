"""What each column of a batch will be. It is chosen once, for the whole data set."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from croupier.rows.arrow_types import plain_type
from croupier.rows.casts import cast_flat, map_elements, with_element
from croupier.rows.numeric import Numbers, element_type, fill_value, is_spark_vector, needs_fill, numbers_in
from croupier.sources.parquet.widening import exact_common_dtype

_ID = np.dtype(np.int64)


class Part(NamedTuple):
    """A part is a column of the files, as a part of a batch's column."""

    field: Any
    kind: Any
    """This is its type once `convert` has been applied to what is read."""
    dtype: np.dtype[Any] | None
    """This is that of its numbers, if it has nothing else."""
    shape: tuple[int, ...] | None
    """This is that of a row, if the column can be an array."""
    fill: Any
    convert: Callable[[Any], Any] | None = None
    encoder: Any = None


class Column(NamedTuple):
    """This describes a column of a batch, as a window holds it."""

    name: str
    parts: tuple[Part, ...]
    dtype: np.dtype[Any] | None
    """This is `None` for an Arrow array."""
    shape: tuple[int, ...] = ()
    late: np.dtype[Any] | None = None
    """It is cast to this wider type only when it is gathered, so that it takes no more room in a window."""
    is_cast: bool = False
    """This says whether the caller has asked for `dtype`, which may then round."""

    @property
    def kind(self) -> Any:
        kind = self.parts[0].kind
        return kind.value_type if pa.types.is_dictionary(kind) else kind

    @property
    def delivered(self) -> Any:
        """This is an Arrow type with the values that a batch has, or the null type for stacked columns."""
        dtype = self.late or self.dtype
        kind = self.kind if dtype is None else with_element(self.kind, pa.from_numpy_dtype(dtype))
        return kind if len(self.parts) == 1 else pa.null()

    @property
    def stays_in_lists(self) -> bool:
        """Lists that become a matrix as they are do so only when they are gathered, which spares a copy."""
        return (
            len(self.parts) == 1
            and bool(self.shape)
            and bool(self.parts[0].shape)
            and self.dtype == self.parts[0].dtype
        )


class Request(NamedTuple):
    """A request has what the caller has asked of a column of the files, within the batch's column `key`."""

    key: str
    field: Any
    is_stacked: bool = False
    shape: tuple[int, ...] | None = None
    fill: Any = None
    fill_for_numbers: Any = None
    dtype: np.dtype[Any] | None = None
    encoder: Any = None

    def part(self, converts: bool = False) -> Part:
        """Return what it becomes. With `converts`, even numbers are cast while they are Arrow arrays."""
        name, kind, fill, convert = self.field.name, self.field.type, self.fill, None
        element, numbers = element_type(kind), numbers_of(plain_type(kind), self.shape)
        if self.encoder is not None:
            self._check_fill(kind, numbers, fill)
            fill = 0 if fill is None else self.encoder.encoded(pa.array([fill], element))[0].as_py()
            kind, convert = with_element(kind, pa.from_numpy_dtype(self.encoder.dtype)), self.encoder.encoded
        elif fill is None and (numbers or self.dtype is not None or pa.types.is_decimal(element)):
            fill = self.fill_for_numbers
        if self.dtype is not None and self.encoder is None:
            if not (numbers or pa.types.is_decimal(element) or pa.types.is_temporal(element)):
                raise TypeError(
                    f"dtypes can cast numbers, decimals and times, but {name!r} is {kind}. For text, use encode."
                )
            if converts or numbers is None or (fill is not None and not holds(kind, numbers, fill)):
                kind, convert = (
                    with_element(kind, pa.from_numpy_dtype(self.dtype)),
                    partial(cast_flat, self.dtype, self.key),
                )
        if convert is not None:  # A tensor keeps its shape, which the lists that store it do not show.
            own: Any = numbers_in(kind)
            numbers = own._replace(sizes=numbers.sizes) if numbers else own
        self._check_shape(numbers)
        self._check_fill(kind, numbers, fill)
        shape, dtype = (self.shape or numbers.shape, numbers.dtype) if numbers else (None, None)
        return Part(self.field, kind, dtype, shape, fill, convert and partial(map_elements, convert), self.encoder)

    def _check_shape(self, numbers: Numbers | None) -> None:
        shape, levels = self.shape, () if numbers is None else numbers.sizes
        if shape is not None and (
            not 0 < len(levels) <= len(shape)
            or (numbers and numbers.shape and math.prod(numbers.shape) != math.prod(shape))
        ):
            raise ValueError(
                f"shapes gives {self.field.name!r} the shape {shape}, which its type, {self.field.type}, cannot have."
            )

    def _check_fill(self, kind: Any, numbers: Numbers | None, fill: Any) -> None:
        if fill is not None and not holds(kind, numbers, fill):
            raise ValueError(
                f"fill_null is {fill!r} for column {self.field.name!r}, whose type, {kind}, cannot hold that exactly. "
                "Give a dict with a value for each column that needs one."
            )

    def keeps_nulls(self, form: str) -> bool:
        """Return whether it stays in Arrow whether or not it has nulls."""
        return form == "arrow" and not self.is_stacked and self.shape is None and self.part().fill is None

    def minds_nulls(self, form: str, converts: bool = False) -> bool:
        """Return whether a null would keep it from being an array or a tensor."""
        _, kind, dtype, shape, fill, _, _ = self.part(converts)
        if dtype is None or fill is not None or self.keeps_nulls(form):
            return False
        numbers: Any = numbers_in(kind)
        return dtype.kind != "f" if shape is not None else form == "tensors" and None not in numbers.sizes[1:]


def numbers_of(kind: Any, shape: tuple[int, ...] | None) -> Numbers | None:
    return numbers_in(kind["values"].type if shape is not None and is_spark_vector(kind) else kind)


def column_of(
    requests: Sequence[Request], nullable: Collection[str], form: str, in_arrow: bool = False, early: bool = False
) -> Column:
    """Return a batch's column. Another scan may need it to be `in_arrow`, or to be cast `early`, as it is read."""
    key, wanted, is_stacked = requests[0].key, requests[0].dtype, requests[0].is_stacked
    parts = []
    for request in requests:
        has_nulls = request.field.name in nullable and request.minds_nulls(form)
        converts = has_nulls and wanted is not None and wanted.kind == "f"  # A null then becomes NaN.
        parts.append(part := request.part(converts))
        if is_stacked and part.shape is None:
            raise ValueError(
                f"columns[{key!r}] cannot stack {part.field.name!r}, which is {part.field.type}. Give it an entry of "
                "its own, or make numbers of it with dtypes or encode."
            )
        if has_nulls and request.minds_nulls(form, converts):
            if is_stacked or form == "tensors":
                raise needs_fill(request.field.name)
            in_arrow = True
        in_arrow |= part.shape is None or request.keeps_nulls(form)
    if (first := parts[0]).dtype is None:
        return Column(key, (first,), None)
    own = common_dtype([part.dtype for part in parts])
    final = wanted or common_dtype([_ID if part.encoder else part.dtype for part in parts])
    is_late = final != own and ((final.itemsize > own.itemsize and not early) or bool(in_arrow and first.encoder))
    shape = (sum(math.prod(part.shape or ()) for part in parts),) if is_stacked else first.shape or ()
    if is_late:
        return Column(key, tuple(parts), None if in_arrow else own, shape, late=final)
    if in_arrow:
        return Column(key, (first if final == own else requests[0].part(converts=True),), None, shape)
    return Column(key, tuple(parts), final, shape, is_cast=wanted is not None)


def common_dtype(dtypes: Sequence[Any]) -> np.dtype[Any]:
    """Return the type of some stacked columns. If it does not hold all their values, each is checked as it is read."""
    return exact_common_dtype(dtypes) or np.dtype(np.float64)


def holds(kind: Any, numbers: Any, fill: Any) -> bool:
    try:
        if numbers is None:
            return bool(fill_value(element_type(kind), fill).is_valid)
        return isinstance(fill, int | float | np.number | np.bool_) and (
            numbers.dtype.kind == "f" or bool(numbers.dtype.type(fill) == fill)
        )
    except TypeError, ValueError, ArithmeticError, NotImplementedError:
        return False
