"""Reading the columns that decide which split or class a scan's rows belong to."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from croupier.runtime.memory import Array
from croupier.scans.base import Source
from croupier.scans.choices import Choice


def check_labels(sources: Sequence[Source], labels: Any, argument: str) -> tuple[str, ...]:
    """Return the names of the columns that an argument gives."""
    names = tuple(labels) if isinstance(labels, list | tuple) else (labels,)
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(
            f"For a scan, {argument} must be a column's name or a list of names, but got {type(labels).__name__}. "
            "Store the labels in the files, or load the rows with .read()."
        )
    for kind, name in ((source.column_type(name), name) for source in sources for name in names):
        if getattr(kind, "storage_type", kind).num_fields:
            raise TypeError(f"{argument} must name columns of plain values, but {name!r} is {kind}. Name another.")
    return names


def _per_row(choice: Choice, entry: int, column: str, convert: Callable[[Any], Array]) -> Array:
    """Return what `convert` makes of a column's Arrow arrays, for an entry's rows. A null or NaN there is an error."""
    from croupier.rows.numeric import missing

    group, parts, flags = int(choice.groups[entry]), [], []
    for array in choice.source.values(column, group):
        parts.append(convert(array))
        flags.append(missing(array))
    if any(own.any() for own in flags) and choice.within(entry, np.concatenate(flags)).any():
        raise ValueError(
            f"Column {column!r} has a null or NaN in {choice.source.name_of(group)!r}, so that row belongs nowhere. "
            f"Leave it out with filter=~pc.field({column!r}).is_null(True). A null in a chosen column can also get a "
            "value from fill_null."
        )
    return choice.within(entry, np.concatenate(parts))


def hashes_in(choice: Choice, entry: int, columns: tuple[str, ...], key: int) -> Array:
    """Return a hash of a key and some columns, for each of an entry's rows."""
    from croupier.rows.hashing import chained, hashes_of

    return chained(key, [_per_row(choice, entry, column, hashes_of) for column in columns])


class Labels(NamedTuple):
    values: list[Any]
    codes: Array
    """Each row has the index of its label in `values`."""

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + 64 * len(self.values)


def labels_in(choice: Choice, entry: int, columns: tuple[str, ...]) -> Labels:
    """Return the labels of an entry's rows. Those of several columns are tuples."""
    place = choice.groups[entry], choice.starts[entry], choice.stops[entry], choice.mask and choice.keys[entry]
    return choice.source.remembered((columns, choice.mask, *place), partial(_labels, choice, entry, columns))


def _labels(choice: Choice, entry: int, columns: tuple[str, ...]) -> Labels:
    values: list[Any] = [()]
    codes = np.zeros(1, np.int64)
    for column in columns:
        known: dict[Any, int] = {}
        own, names = _per_row(choice, entry, column, partial(_codes, known)), list(known)
        if len(values) > 1:
            used, codes = np.unique(codes * np.int64(len(names)) + own, return_inverse=True)
        else:
            present = np.bincount(own, minlength=len(names)) > 0
            used, codes = np.flatnonzero(present), own if present.all() else (present.cumsum() - 1)[own]
        values = [(*values[code // len(names)], names[code % len(names)]) for code in used.tolist()]
    values = values if len(columns) > 1 else [value for (value,) in values]
    return Labels(values, codes.astype(np.min_scalar_type(len(values))))


def _codes(known: dict[Any, int], array: Any) -> Array:
    coded = getattr(array, "storage", array).dictionary_encode(null_encoding="encode")
    numbers = np.array([known.setdefault(value, len(known)) for value in coded.dictionary.to_pylist()], np.int32)
    return numbers[coded.indices.to_numpy()]
