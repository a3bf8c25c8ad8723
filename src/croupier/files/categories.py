"""Categorical columns in a shuffle's output, where the categories of all inputs meet in one row group."""

import graphlib
import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import types

from croupier.rows.arrow_types import types_in
from croupier.sources.parquet.schema import Columns
from croupier.sources.parquet.widening import with_codes_for


def united_categories(columns: Columns, field: Any) -> tuple[Any, Any]:
    """Return a field whose codes are wide enough for all its categories, and those, if they are to keep their order."""
    kinds = [kind for kind in types_in(field.type) if types.is_dictionary(kind)]
    ordered, lists, values = any(kind.ordered for kind in kinds), list[Any](), dict[Any, None]()
    for dictionaries in _dictionaries(columns, field.name) if kinds else ():
        if not lists or dictionaries != lists[-1]:
            lists = [*lists, dictionaries] if ordered else [dictionaries]
            values |= dict.fromkeys(value for dictionary in dictionaries for value in dictionary.to_pylist())
        if len(values) >= 2**16 and not ordered:
            break
    field = field.with_type(with_codes_for(field.type, len(values)))
    if not types.is_dictionary(field.type):
        if ordered and any(dictionaries != lists[0] for dictionaries in lists):
            raise ValueError(
                f"Column {field.name!r} has ordered categories within lists or structs, and they differ between row "
                "groups. Give them all the same categories, or store them as text."
            )
        return field, None
    if ordered:
        return field, pa.array(_common_order(field.name, [own.to_pylist() for (own,) in lists]), field.type.value_type)
    return field, pa.array(values, field.type.value_type) if len(values) <= 4096 else None


def _dictionaries(columns: Columns, name: str) -> Iterator[list[Any]]:
    """Yield the dictionaries within each batch of a column."""
    for number, file in enumerate(columns.files.files):
        for array in columns.files.arrays(file, file.layout.leaves[name]) if columns.is_stored(number, name) else ():
            if found := _dictionaries_in(array):
                yield found


def _dictionaries_in(array: Any) -> list[Any]:
    if types.is_dictionary(array.type):
        return [array.dictionary]
    children = array.flatten() if types.is_struct(array.type) else [array.values] if hasattr(array, "values") else []
    return [dictionary for child in children for dictionary in _dictionaries_in(child)]


def _common_order(name: str, orders: list[list[Any]]) -> list[Any]:
    sorter: graphlib.TopologicalSorter[Any] = graphlib.TopologicalSorter()
    for order in orders:
        for value in order[:1]:
            sorter.add(value)
        for earlier, later in itertools.pairwise(order):
            sorter.add(later, earlier)
    try:
        return list(sorter.static_order())
    except graphlib.CycleError as error:
        raise ValueError(
            f"Column {name!r} has ordered categories, and the inputs disagree on the order of {error.args[1][1:]}. "
            "Give them one order, or store them as text."
        ) from None
