"""Weighted draws with replacement, by the alias method. Stored states depend on them: see docs/order.md."""

from croupier.kernels.cpu.intrinsics import address_of, i64, prefetch, u64
from croupier.kernels.cpu.jit import kernel
from croupier.kernels.cpu.order import below, splitmix
from croupier.runtime.memory import Array

_CERTAIN = 1 << 53
_AHEAD = 24


@kernel
def build_aliases(weights: Array, heaviest: int, table: Array) -> None:
    """Give each row a chance (of 2**53) to keep a draw that lands on it, and a row that gets the draw otherwise.

    This destroys `weights`. It uses only IEEE operations in a fixed order, so every machine builds the same table.
    """
    n = len(weights)
    greatest, total = weights[heaviest], 0.0
    for i in range(n):
        weights[i] /= greatest
        total += weights[i]
    for i in range(n):
        weights[i] *= n / total
        # Rounding can leave a row unpaired. It then keeps its draws, unless it must never be drawn.
        table[i, 0], table[i, 1] = _CERTAIN if weights[i] > 0 else 0, heaviest
    donor = 0
    for i in range(n):
        light = i
        while weights[light] < 1 and table[light, 0] >= 0:
            while donor < n and weights[donor] < 1:
                donor += 1
            if donor == n:
                break
            table[light, 0], table[light, 1] = ~i64(weights[light] * _CERTAIN), donor  # Inverted: it is paired.
            weights[donor] = (weights[donor] + weights[light]) - 1
            light = donor
    for i in range(n):
        table[i, 0] = max(table[i, 0], ~table[i, 0])


@kernel
def draw(n: int, key: int, table: Array, values: Array) -> None:
    """Replace each position in `values` with the row drawn there. With an empty table all rows are equally likely."""
    for i in range(len(values)):
        row = below(key, 2 * values[i], n)
        if len(table):
            if i + _AHEAD < len(values):
                prefetch(address_of(table) + 16 * below(key, 2 * values[i + _AHEAD], n))
            chance, alias = table[row, 0], table[row, 1]
            row = row if i64(splitmix(key, 2 * values[i] + 1) >> u64(11)) < chance else alias
        values[i] = row
