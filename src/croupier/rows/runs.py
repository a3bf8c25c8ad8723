"""Rows that are runs of varying length in a flat array: strings, lists, sparse rows."""

from typing import Any

import numpy as np

from croupier.kernels.cpu import columns as kernels
from croupier.rows.layout import row_cost
from croupier.runtime.memory import FRESH, Array, Memory, address
from croupier.runtime.threads import parallel_ranges


class Runs:
    """The chosen runs, given each one's (start, stop) as a row of `bounds`."""

    def __init__(self, bounds: Array, origins: Array | None = None, width: int = 1) -> None:
        """`origins` has the place of element 0 for each run, in units of which an element has `width`."""
        self.starts = np.zeros(len(bounds), np.int64) if origins is None else origins
        self.offsets = np.empty(len(bounds) + 1, np.int64)
        kernels.measure_runs(bounds, width, self.starts, self.offsets)
        self.total = int(self.offsets[-1])

    def indices(self) -> Array:
        """The index of each element of each run."""
        out = np.empty(self.total, np.int64)
        kernels.spell_runs(self.starts, self.offsets, out)
        return out

    def take(self, values: Array, memory: Memory = FRESH) -> Array:
        """The runs of a C-contiguous array, end to end."""
        return self.copy(self.starts * values.strides[0] + address(values), values.shape[1:], values.dtype, memory)

    def copy(self, places: Array, shape: tuple[int, ...], dtype: np.dtype[Any], memory: Memory) -> Array:
        """The runs that begin at the addresses `places`, end to end."""
        out = memory.empty((self.total, *shape), dtype)
        if out.nbytes:
            width, target, offsets = out.nbytes // self.total, address(out), self.offsets
            cost = 8 + row_cost(out.nbytes / len(places))
            parallel_ranges(
                lambda a, b: kernels.gather_runs(places[a:b], offsets[a:], width, target), len(places), cost
            )
        return out


def bounds_of(offsets: Array) -> Array:
    """Offsets as (start, stop) rows, with no copy."""
    return np.lib.stride_tricks.as_strided(offsets, (len(offsets) - 1, 2), offsets.strides * 2, writeable=False)
