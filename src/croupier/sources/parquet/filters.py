"""A scan's filter: the columns that it needs, and the row groups in which it cannot be true."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs

from croupier.rows.arrow_types import is_text
from croupier.runtime.memory import Array
from croupier.sources.parquet.expressions import Call, Path, fields_in, tree_of
from croupier.sources.parquet.partitions import readings
from croupier.sources.parquet.schema import Columns
from croupier.sources.parquet.statistics import Bounds, bounds_of

_MOST_READINGS = 256
_MIRRORED = {"less": "greater", "less_equal": "greater_equal", "greater": "less", "greater_equal": "less_equal"}
_MIRRORED |= {"equal": "equal", "not_equal": "not_equal"}


class _Outcomes(NamedTuple):
    """For each row group, whether an expression may be true for some row, and whether it may be false."""

    true: Any
    false: Any


_ANY = _Outcomes(np.True_, np.True_)


class Filter:
    """A filter is a PyArrow expression, bound to the columns of a set of files."""

    def __init__(self, expression: Any, columns: Columns) -> None:
        if not isinstance(expression, pc.Expression):
            raise TypeError(
                f"filter must be a PyArrow expression, such as pc.field('day') > 3, but got {expression!r:.80}."
            )
        self.expression, self._columns, self._tree = expression, columns, tree_of(expression)
        used = columns.names if self._tree is None else {path[0] for path in fields_in(self._tree)}
        columns.schema([name for name in used if isinstance(name, str)])  # A name that is unknown gets suggestions.
        self.schema = self._fitting(columns.schema([name for name in columns.names if name in used]))
        """The columns that it needs. A partition column has the type that the expression takes it for."""

    def _fitting(self, schema: Any) -> Any:
        partitions, first = self._columns.files.partitions, None
        choices = [
            [field.with_type(kind) for kind in readings(partitions[field.name])]
            if field.name in partitions
            else [field]
            for field in schema
        ]
        for fields in itertools.islice(itertools.product(*choices), _MOST_READINGS):
            try:
                return pa.Table.from_batches([], pa.schema(fields)).filter(self.expression).schema
            except pa.ArrowException as error:
                first = first or error
        raise ValueError(f"The filter {self.expression} does not fit the columns {self._columns.names[:20]}: {first}")

    def candidates(self, number: int) -> list[int]:
        """Return the row groups of a file that have rows, less those in which the filter is certainly not true."""
        file = self._columns.files.files[number]
        if not self._folders_may_pass(number):
            return []
        footer = self._columns.files.footer(file)

        @functools.cache
        def bounds(path: Path) -> Bounds | None:
            stored = self._columns.is_stored(number, path[0])
            return bounds_of(file, footer, path) if stored else None

        possible = _outcomes(self._tree, bounds).true & (np.array(file.group_rows, np.int64) > 0)
        return np.flatnonzero(possible).tolist()

    def _folders_may_pass(self, number: int) -> bool:
        """PyArrow puts the values of the partition columns into the expression, and computes what it then can."""
        import pyarrow.dataset as ds

        known = pc.scalar(True)
        for field in (field for field in self.schema if field.name in self._columns.files.partitions):
            value = self._columns.supplied(number, field, 0, 1)[0]
            known &= pc.field(field.name) == value if value.is_valid else pc.field(field.name).is_null()
        format, system = ds.ParquetFileFormat(), fs.LocalFileSystem()  # Nothing is opened.
        dataset = ds.FileSystemDataset([format.make_fragment("/", system, known)], self.schema, format, system)
        return any(True for _ in dataset.get_fragments(self.expression))


def _outcomes(node: Any, bounds_at: Callable[[Path], Bounds | None]) -> _Outcomes:
    """Work out what an expression may be. Whatever is not understood here may be anything.

    PyArrow's own pruning is not used, since it loses rows where a column or a literal is NaN.
    """
    if type(node) is tuple:  # A column of booleans.
        node = Call("equal", [node, pa.scalar(True)])
    if not isinstance(node, Call):
        return _ANY
    function, arguments = node.function.removesuffix("_kleene"), node.arguments
    if function in ("and", "or"):
        a, b = (_outcomes(argument, bounds_at) for argument in arguments)
        if function == "and":
            return _Outcomes(a.true & b.true, a.false | b.false)
        return _Outcomes(a.true | b.true, a.false & b.false)
    if function == "invert":
        return _Outcomes(*reversed(_outcomes(arguments[0], bounds_at)))
    if function in _MIRRORED and isinstance(arguments[0], pa.Scalar):
        function, arguments = _MIRRORED[function], arguments[::-1]
    on_field = arguments and type(arguments[0]) is tuple and all(isinstance(a, pa.Scalar) for a in arguments[1:])
    if not on_field or (bounds := bounds_at(arguments[0])) is None:
        return _ANY
    try:
        return _within(bounds, function, arguments[1:], node.options)
    except pa.ArrowException:
        return _ANY


def _within(bounds: Bounds, function: str, literals: list[Any], options: Any) -> _Outcomes:
    """Work out what a function of a field may be, given the field's bounds."""
    least, most, nulls, values = bounds.least, bounds.most, np.array(bounds.has_nulls), np.array(bounds.has_values)
    nan = values & pa.types.is_floating(least.type)

    def certainly(comparison: str, ends: Any, literal: Any, outcome: bool) -> Array:
        result = pc.call_function(comparison, [ends, literal])
        return np.array([value is outcome for value in result.to_pylist()], bool)

    def excludes(literal: Any) -> Array:
        return certainly("greater", least, literal, True) | certainly("less", most, literal, True)

    if function == "is_valid":
        return _Outcomes(values, nulls)
    if function == "is_null":
        return _Outcomes(nulls | nan, values)
    if function == "is_in" and _are_alike((wanted := options["value_set"].values).type, least.type):
        inside = (
            pc.any(pc.and_(pc.greater_equal(wanted, low), pc.less_equal(wanted, high))).as_py() or not low.is_valid
            for low, high in zip(least, most, strict=True)
        )
        return _Outcomes(nulls | nan | (values & np.fromiter(inside, bool)), np.True_)
    if function in ("equal", "not_equal"):
        constant = certainly("equal", least, literals[0], True) & certainly("equal", most, literals[0], True)
        equal, unequal = values & ~excludes(literals[0]), nan | (values & ~constant)
        return _Outcomes(equal, unequal) if function == "equal" else _Outcomes(unequal, equal)
    if function in _MIRRORED:  # It is true of some value only if it is of one bound, and of all if it is of the other.
        best, worst = (least, most) if function.startswith("less") else (most, least)
        never, always = certainly(function, best, literals[0], False), certainly(function, worst, literals[0], True)
        return _Outcomes(values & ~never, nan | (values & ~always))
    return _ANY


def _are_alike(a: Any, b: Any) -> bool:
    """Return whether `is_in` matches values of two types as a comparison does. It would parse text as numbers."""
    return a == b or all(map(pa.types.is_integer, (a, b))) or all(map(is_text, (a, b)))
