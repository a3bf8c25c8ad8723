"""Elements of any fixed-size kind as integers of the same order, and back."""

import functools
from typing import Any, NamedTuple

import numpy as np

from croupier.kernels.cpu import distinct as kernels
from croupier.runtime.memory import Array
from croupier.runtime.threads import parallel_ranges


class Coding(NamedTuple):
    """A coding says how the elements of a dtype are compared as integers."""

    integers: np.dtype[Any]
    """The elements' bits are viewed as this integer type."""
    bias: int = 0
    """An element, as int64, plus the bias is its key."""
    infinity: int = 0
    """For floats, infinity has these bits."""
    missing: int | None = None
    """`encode` turns NaN or NaT into this integer, which sorts last."""

    def encode(self, bits: Array) -> Array:
        if not self.infinity:
            return bits
        keys = np.empty(bits.shape, self.integers)
        flat, to = bits.reshape(-1), keys.reshape(-1)
        parallel_ranges(
            lambda a, b: kernels.float_keys(flat[a:b], self.missing or 0, self.infinity, to[a:b]), len(flat), 0.5
        )
        return keys

    def decode(self, values: Array, keys: Array, bits: Array) -> Array:
        """Undo `encode` on sorted, distinct values. Zero and NaN get the bits that they have where they first occur."""
        if self.infinity:
            places = (min(int(values.searchsorted(self.integers.type(0))), len(values) - 1), -1)
            shared = {at: kernels.find(keys, int(values[at])) for at in places if values[at] in (0, self.missing)}
            kernels.key_floats(values, self.missing or 0)
            for at, first in shared.items():
                values[at] = bits[first]
        return values


BFLOAT16 = Coding(np.dtype(np.int16), 0, 0x7F80, 0x7FFF)


@functools.cache
def coding_of(dtype: np.dtype[Any]) -> Coding | None:
    """Return a dtype's coding, or `None` if only NumPy can compare it."""
    if dtype.kind not in "biufmM" or dtype.itemsize > 8 or not dtype.isnative:
        return None
    signed = np.dtype(f"i{dtype.itemsize}")
    if dtype.kind == "f":
        return Coding(signed, 0, int(np.array(np.inf, dtype).view(signed)), int(np.iinfo(signed).max))
    if dtype.kind in "mM":
        return Coding(signed, -1, 0, -(2**63))
    if dtype.kind == "u" and dtype.itemsize == 8:
        return Coding(signed, -(2**63))
    return Coding(signed if dtype.kind == "i" else np.dtype(f"u{dtype.itemsize}"))
