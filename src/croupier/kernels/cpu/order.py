"""The seeded order. Stored states depend on every constant and step here: docs/order.md is the specification."""

import numpy as np

from croupier.kernels.cpu.intrinsics import high_product, i64, u32, u64
from croupier.kernels.cpu.jit import inline, kernel
from croupier.runtime.memory import Array

TABLE_LIMIT = 4096
"""Up to this length an order is a Fisher-Yates table, since Feistel networks are biased on small domains."""
ROUNDS = 12

_BLOCK = 1024  # Both halves of this many values, and the values themselves, fit the L1 cache.


@inline
def splitmix(key: int, counter: int) -> int:
    """Output number `counter`, from 0, of SplitMix64 seeded with `key`."""
    z = u64(key) + u64(counter + 1) * u64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    return z ^ (z >> u64(31))


@inline
def below(key: int, counter: int, n: int) -> int:
    """Draw number `counter` of a stream of integers that are uniform in [0, n)."""
    return i64(high_product(splitmix(key, counter), u64(n)))


@kernel
def expand(n: int, key: int, spec: Array) -> None:
    """Fill `spec` with what defines an order: its table, or above TABLE_LIMIT its round keys."""
    if n > TABLE_LIMIT:
        for r in range(ROUNDS):
            spec[r] = splitmix(key, r) >> u64(32)
        return
    for i in range(n):
        j = u64(below(key, i, i + 1))
        spec[i] = spec[j]
        spec[j] = i


@inline
def _mix(half: int, key: int) -> int:
    x = u32(u32(half ^ key) * u32(0x7FEB352D))
    return u32(u32(x ^ (x >> u32(15))) * u32(0x846CA68B))


@inline
def _scale(x: int, size: int) -> int:
    return u32((u64(x) * u64(size)) >> u64(32))


@inline
def _add(a: int, b: int, size: int) -> int:
    total = u32(a + b)
    return min(total, u32(total - size))


@inline
def _rounds(high: Array, low: Array, count: int, spec: Array, bits: int, rows: int, inverse: bool) -> None:
    """Run the network over a block. A pass for each pair of rounds keeps the chains short enough to overlap."""
    mask, drop = u32((1 << bits) - 1), u32(32 - bits) & u32(31)
    for r in range(0, ROUNDS, 2):
        if inverse:
            first, second = u32(spec[ROUNDS - 2 - r]), u32(spec[ROUNDS - 1 - r])
            for i in range(count):
                low[i] = b = u32(u32(low[i] - (_mix(high[i], second) >> drop)) & mask)
                high[i] = _add(high[i], u32(rows - _scale(_mix(b, first), rows)), rows)
        else:
            first, second = u32(spec[r]), u32(spec[r + 1])
            for i in range(count):
                high[i] = a = _add(high[i], _scale(_mix(low[i], first), rows), rows)
                low[i] = u32(low[i] + (_mix(a, second) >> drop)) & mask


@kernel
def permute(n: int, spec: Array, inverse: bool, values: Array) -> None:
    """Replace each position in `values` with the row that the order has there. A table comes already inverted."""
    if n <= TABLE_LIMIT:
        for i in range(len(values)):
            values[i] = spec[u64(values[i])]
        return
    bits = 0
    while (n - 1) >> (2 * bits + 1):
        bits += 1
    rows, mask = u32(((n - 1) >> bits) + 1), (1 << bits) - 1
    high, low = np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.uint32)
    for start in range(0, len(values), _BLOCK):
        block = values[start : start + _BLOCK]
        count = len(block)
        for i in range(count):
            high[i], low[i] = u64(block[i]) >> u64(bits), block[i] & mask
        first_pass = True
        while count:  # The grid is a little larger than n: values that land outside go round again.
            _rounds(high, low, count, spec, bits, rows, inverse)
            outside = 0
            if first_pass:
                for i in range(count):
                    block[i] = value = i64(high[i]) << bits | i64(low[i])
                    outside += value >= n
                first_pass, count = False, 0
                strays = np.empty(outside, np.int64)
                i = 0
                while count < outside:
                    if block[u64(i)] >= n:
                        strays[count], high[count], low[count] = i, high[i], low[i]
                        count += 1
                    i += 1
            else:
                for i in range(count):
                    block[strays[i]] = value = i64(high[i]) << bits | i64(low[i])
                    strays[outside], high[outside], low[outside] = strays[i], high[i], low[i]
                    outside += value >= n
                count = outside


@kernel
def positions(start: int, run: int, stride: int, skip: int, out: Array) -> None:
    """Write runs of `run` consecutive positions, `stride` apart from `start` on, leaving out the first `skip`."""
    start, within, done = start + skip // run * stride, skip % run, 0
    while done < len(out):
        part = out[done : done + run - within]
        for i in range(len(part)):
            part[i] = start + within + i
        start, within, done = start + stride, 0, done + len(part)


@kernel
def permute_runs(n: int, spec: Array, inverse: bool, start: int, run: int, stride: int, skip: int, out: Array) -> None:
    """`positions`, then `permute`, a cached block at a time."""
    for done in range(0, len(out), 2 * _BLOCK):
        block = out[done : done + 2 * _BLOCK]
        positions(start, run, stride, skip + done, block)
        permute(n, spec, inverse, block)


@kernel
def extremes(values: Array) -> tuple[int, int]:
    """The least and the greatest of some values, of which there is at least one."""
    least = most = values[0]
    for i in range(len(values)):
        least, most = min(least, values[i]), max(most, values[i])
    return least, most
