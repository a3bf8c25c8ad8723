"""What a method finds, and the outputs that follow from it."""

from typing import Any, NamedTuple

import numpy as np

from croupier.kernels.cpu import distinct as kernels
from croupier.runtime.memory import Array, thread_rows
from croupier.runtime.threads import parallel_map, shares_of

NONE = np.empty(0, np.int64)
"""`NONE` stands for an output that a kernel is not to write."""


class Wanted(NamedTuple):
    first: bool = False
    inverse: bool = False
    counts: bool = False


INVERSE = Wanted(inverse=True)


class Uniques(NamedTuple):
    """`Uniques` holds the distinct values. Where an output is wanted but missing, `inverse` is there to derive it."""

    values: Array
    first: Any = None
    """Each value first occurs at this index."""
    inverse: Any = None
    counts: Any = None


def completed(uniques: Uniques, wanted: Wanted) -> Uniques:
    values, index, inverse, counts = uniques
    if wanted.first and index is None:
        index = np.empty(len(values), np.int64)
        kernels.first_places(inverse, index)
    if wanted.counts and counts is None:
        counts = counted(inverse, 0, len(values))
    return Uniques(values, index, inverse, counts)


def counted(x: Array, bias: int, keys: int) -> Array:
    """Count how often each key from 0 to `keys - 1` occurs. There must be no others."""
    shares = shares_of(len(x), 0.8, most_shares=max(1, len(x) // (8 * keys)))
    if len(shares) == 1:
        kernels.tally(x, bias, counts := np.zeros(keys, np.int64))
        return counts
    rows = thread_rows(len(shares), keys)
    parallel_map(lambda s: kernels.tally(x[slice(*shares[s])], bias, rows[s]), len(shares))
    return np.asarray(rows.sum(axis=0))


def appearance_order(inverse: Array, groups: int) -> Array:
    """Renumber `inverse`, in place, in the order in which groups first appear. Return where they do."""
    index = np.empty(groups + 1, np.int64)
    kernels.by_appearance(inverse, np.zeros(groups, np.uint32 if groups < 2**32 else np.int64), index)
    return index[:groups]
