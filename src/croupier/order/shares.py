"""Dividing whole numbers of rows in given proportions, with exact arithmetic."""

import itertools
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from croupier.runtime.memory import Array


def apportion(total: int, weights: Sequence[float]) -> list[int]:
    """Divide `total` by `weights` into shares, each within 1 of its due. Leftovers go to the largest remainders."""
    exact = [Fraction(str(float(weight))) for weight in weights]  # 0.7 means 7/10, not the float that is next to it.
    whole = sum(exact)
    dues = [total * weight / whole for weight in exact]
    shares = [int(due) for due in dues]
    for i in sorted(range(len(dues)), key=lambda i: shares[i] - dues[i])[: total - sum(shares)]:
        shares[i] += 1
    return shares


def quotas(counts: Array, sizes: Sequence[int]) -> Array:
    """Return how many rows of each class each split gets. Totals are exact, and each entry is within 1 of its due."""
    total = max(1, int(counts.sum()))
    products = np.outer(counts.astype(np.int64 if total < 2**31 else object), sizes)
    table, remainders = (products // total).astype(np.int64), (products % total).astype(np.int64)
    spare = counts - table.sum(axis=1)
    for split, size in enumerate(sizes):  # Classes with the most rows to place go first, so that none is left with any.
        chosen = np.lexsort((-remainders[:, split], -spare))[: size - table[:, split].sum()]
        table[chosen, split] += 1
        spare[chosen] -= 1
    return table


def lower_share(lower: int, total: int) -> int:
    """Return how many of 2**64 positions go to the lower half of an interleaving, which has `lower` of `total` rows."""
    return -(-lower * 2**64 // total)


def counts_among(lengths: Sequence[int], position: int) -> list[int]:
    """Return how many of the positions before one each range has, in the `Interleaving` of those that are not empty."""
    used, counts = [number for number, length in enumerate(lengths) if length], [0] * len(lengths)
    starts = list(itertools.accumulate((lengths[number] for number in used), initial=0))
    halves = [(0, len(used), position)] if position else []
    for low, high, count in halves:
        if high - low == 1:
            counts[used[low]] = count
            continue
        middle = (low + high) // 2
        lower = count * lower_share(starts[middle] - starts[low], starts[high] - starts[low]) >> 64
        halves += [(low, middle, lower), (middle, high, count - lower)]
    return counts
