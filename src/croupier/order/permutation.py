"""The lazy permutation."""

import copy
from collections.abc import Iterator
from typing import Any, overload

import numpy as np

from croupier.kernels.cpu import order as kernels
from croupier.order.indices import checked_index, checked_indices
from croupier.order.seeds import Seed, SeedTuple, derive_key, plain_seed, seed_tuple
from croupier.order.span import Order, Span, index_array, through
from croupier.runtime.arguments import check_int
from croupier.runtime.memory import Array

MAX_LENGTH = 2**62


def _expanded(n: int, key: int) -> Array:
    """Return the array that defines an order for the kernels. Up to `TABLE_LIMIT` rows, it is the order itself."""
    spec = np.empty(n if n <= kernels.TABLE_LIMIT else kernels.ROUNDS, np.int64)
    kernels.expand(n, key, spec)
    return spec


class Permutation(Order):
    """A `Permutation` is `permutation(n, seed=seed)`, evaluated only where you look, in constant memory.

    `p[i]` is an int; `p[a:b]` and `p[indices]` are int64 arrays.

    Args:
        n: its length, up to 2**62.
        seed: a non-negative int or a tuple of them. `None` draws one.
    """

    def __init__(self, n: int, seed: Seed | None = None) -> None:
        self.n = check_int("n", n, 0, MAX_LENGTH)
        self.parts = seed_tuple(seed)
        self.key = derive_key(b"permutation", self.n, self.parts)
        self.spec = _expanded(self.n, self.key)
        self.inverted = False
        self.seed_was_drawn = seed is None

    @property
    def seed(self) -> int | SeedTuple:
        """Return the seed that was given, or drawn."""
        return plain_seed(self.parts)

    @property
    def inverse(self) -> Permutation:
        """Return the permutation that undoes this one: `p.inverse[p[i]] == i`."""
        inverse = copy.copy(self)
        inverse.inverted = not self.inverted
        if self.n <= kernels.TABLE_LIMIT:
            inverse.spec = np.empty_like(self.spec)
            inverse.spec[self.spec] = np.arange(self.n)
        return inverse

    def apply(self, values: Array) -> None:
        kernels.permute(self.n, self.spec, self.inverted, values)

    def write(self, start: int, run: int, stride: int, skip: int, out: Array) -> None:
        kernels.permute_runs(self.n, self.spec, self.inverted, start, run, stride, skip, out)

    def __len__(self) -> int:
        return self.n

    @overload
    def __getitem__(self, at: int | np.integer[Any]) -> int: ...
    @overload
    def __getitem__(self, at: Any) -> Array: ...
    def __getitem__(self, at: Any) -> int | Array:
        if isinstance(at, int | np.integer):
            one = np.array([checked_index(at, self.n)], np.int64)
            self.apply(one)
            return int(one[0])
        if isinstance(at, slice) and (places := range(self.n)[at]).step == 1:
            return Span(self, places.start, len(places)).array()
        wanted = checked_indices(at, self.n)
        return index_array(through(wanted.reshape(-1), self)).reshape(wanted.shape)

    def __iter__(self) -> Iterator[int]:
        for start in range(0, self.n, 4096):
            yield from self[start : start + 4096].tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Permutation) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"Permutation({self.n}, seed={self.seed})" + ".inverse" * self.inverted
