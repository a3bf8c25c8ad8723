"""What a method finds, and the outputs that follow from it."""

from typing import Any, NamedTuple

import numpy as np

from croupier.kernels.cpu import distinct as kernels
from croupier.runtime.memory import Array

NONE = np.empty(0, np.int64)
"""For an output that a kernel is not to write."""


class Wanted(NamedTuple):
    first: bool = False
    inverse: bool = False
    counts: bool = False


INVERSE = Wanted(inverse=True)


class Found(NamedTuple):
    """Distinct values. Where an output is wanted but missing, `inverse` is there to derive it from."""

    values: Array
    first: Any = None
    """Where each value first occurs."""
    inverse: Any = None
    counts: Any = None


def completed(found: Found, wanted: Wanted) -> Found:
    values, index, inverse, counts = found
    if wanted.first and index is None:
        index = np.empty(len(values), np.int64)
        kernels.first_places(inverse, index)
    if wanted.counts and counts is None:
        counts = np.zeros(len(values), np.int64)
        kernels.tally(inverse, counts)
    return Found(values, index, inverse, counts)


def appearance_order(inverse: Array, groups: int) -> Array:
    """Renumber `inverse`, in place, in the order in which groups first appear. Return where they do."""
    index = np.empty(groups + 1, np.int64)
    kernels.by_appearance(inverse, np.zeros(groups, np.uint32 if groups < 2**32 else np.int64), index)
    return index[:groups]
