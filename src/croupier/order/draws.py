"""Draws with replacement, each a function of the seed and its position."""

from typing import Any

import numpy as np

from croupier.kernels.cpu import draws as kernels
from croupier.order.seeds import SeedTuple, derive_key, fingerprint
from croupier.order.span import Order
from croupier.runtime.memory import Array
from croupier.runtime.optional import is_tensor

_UNIFORM = np.empty((0, 2), np.int64)


def checked_weights(weights: Any, n: int, of: str = "row") -> Array:
    """Check that there is one valid weight for each of `n` things, and return them as a new float64 array."""
    values = np.asarray(weights.detach().cpu().double() if is_tensor(weights) else weights)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"weights must be real numbers, but got {values.dtype}. Convert them to float64.")
    if values.shape != (n,):
        raise ValueError(f"weights must hold one number for each {of}, shape ({n},), but has shape {values.shape}.")
    values = np.add(values, 0.0, dtype=np.float64)  # This also turns -0.0 into 0.0, for the fingerprint.
    if n and not (values.min() >= 0 and values.max() < np.inf):
        bad = int(np.argmin((values >= 0) & (values < np.inf)))
        raise ValueError(f"weights must be finite and not negative, but weights[{bad}] is {values[bad]}.")
    if n and not values.any():
        raise ValueError(f"weights are all zero, so nothing could be drawn. Give some {of} a positive weight.")
    return values


class Weights:
    """`Weights` holds the chances of `n` rows as an alias table, ready to be drawn from."""

    def __init__(self, weights: Any, n: int) -> None:
        values = checked_weights(weights, n)
        self.fingerprint = fingerprint(values)
        self.table = np.empty((n, 2), np.int64)
        if n:
            kernels.build_aliases(values, int(values.argmax()), self.table)


class Draws(Order):
    """`Draws` is an endless sequence of rows out of `n`, drawn independently: by `weights`, or else uniformly."""

    def __init__(self, n: int, seed: SeedTuple, weights: Weights | None = None) -> None:
        self._n, self._key = n, derive_key(b"draws", n, seed)
        self._table = _UNIFORM if weights is None else weights.table

    def apply(self, values: Array) -> None:
        kernels.draw(self._n, self._key, self._table, values)
