"""Finding, naming and leaving out the rows on which the caller's code fails."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from croupier.loading.feeds.base import Slab
from croupier.rows.base import Rows, join, rows_of
from croupier.runtime.memory import Array

Make = Callable[[Rows, Array], Any]
"""This makes a finished batch of some rows."""


class Outcome(NamedTuple):
    """This is what became of one batch."""

    batches: tuple[Any, ...]
    """This holds the batch, unless no row is left."""
    failures: dict[int, str]
    """This has the error of each row that was left out, by its place in the batch."""


def without_failures(make: Make, rows: Rows, indices: Array) -> Outcome:
    """Make a batch again from the rows that do not fail alone. An error that no single row causes is raised."""
    failures: dict[int, str] = {}

    def each(call: Callable[[Array], Any], places: Iterable[int]) -> dict[int, Any]:
        results = {}
        for place in places:
            try:
                results[place] = call(indices[place : place + 1])
            except Exception as error:
                failures[place] = f"{error!r:.500}"
        return results

    if not (good := list(each(lambda one: make(rows, one) is None, range(len(indices))))):
        return Outcome((), failures)
    try:
        return Outcome((make(rows, indices[good]),), failures)
    except Exception:  # Reads that fail at random would fail again and again, so each row is now read only once.
        parts = [] if rows.pure else list(each(rows.take, good).values())
        if not parts or not all(type(part) is list for part in parts):
            raise
    return Outcome((make(rows_of(join(parts)), np.arange(len(parts))),), failures)


def first_failing(make: Make, rows: Rows, indices: Array) -> int | None:
    """Return the place of the first row that fails alone, if any does."""
    for place in range(len(indices)):
        try:
            make(rows, indices[place : place + 1])
        except Exception:
            return place
    return None


def note_rows[E: BaseException](error: E, slab: Slab, number: int, place: int | None = None) -> E:
    """Say in an error which batch of a slab it came from, or which row of that."""
    rows = slab.name_rows(number, place)
    error.add_note(f"The error came from the batch with {rows}." if place is None else f"The error came from {rows}.")
    return error
