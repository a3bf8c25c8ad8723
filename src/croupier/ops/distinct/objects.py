"""Python strings and integers, as in a frame's column of labels. NumPy would sort them all, comparing in Python."""

import itertools

import numpy as np

from croupier.ops.distinct.results import Uniques, Wanted, completed
from croupier.runtime.memory import Array

_PLAIN = (str, bytes, int)  # For these, unlike floats or users' classes, hashing and sorting agree on what is equal.


def of_objects(x: Array, wanted: Wanted, in_order: bool) -> Uniques | None:
    """Find the uniques of a flat, non-empty array of objects, or return `None` unless all are of one plain type."""
    if type(x[0]) not in _PLAIN or set(map(type, items := x.tolist())) != {type(x[0])}:
        return None
    keys = sorted(set(items)) if in_order else dict.fromkeys(items)
    values = np.fromiter(keys, object, len(keys))
    if True not in wanted:
        return Uniques(values)
    rank_of = dict(zip(keys, itertools.count())).__getitem__
    return completed(Uniques(values, None, np.fromiter(map(rank_of, items), np.int64, len(items))), wanted)
