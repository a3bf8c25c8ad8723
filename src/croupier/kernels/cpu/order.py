"""The seeded order. Stored states depend on every constant and step here: docs/order.md is the specification."""

from croupier.kernels.cpu.intrinsics import high_product, i64, trailing_zeros, u32, u64
from croupier.kernels.cpu.jit import inline, kernel
from croupier.kernels.cpu.simd import Vector, lane_bits, load, reinterpret, scratch, splat, store, where
from croupier.runtime.memory import Array

TABLE_LIMIT = 4096
"""Up to this length an order is a Fisher-Yates table, since Feistel networks are biased on small domains."""
ROUNDS = 12

_LANES = 32  # Four AVX2 registers: enough independent chains to hide the multiplications' latency.
_BLOCK = 1024  # This many values and their halves fit the L1 cache.


@inline
def splitmix(key: int, counter: int) -> int:
    """Return output number `counter`, from 0, of SplitMix64 seeded with `key`."""
    z = u64(key) + u64(counter + 1) * u64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    return z ^ (z >> u64(31))


@inline
def below(key: int, counter: int, n: int) -> int:
    """Return draw number `counter` of a stream of integers that are uniform in [0, n)."""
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
def _mix(half: Vector, key: int) -> Vector:
    x = (half ^ key) * 0x7FEB352D
    return (x ^ (x >> 15)) * 0x846CA68B


@inline
def _scale(x: Vector, size: int) -> Vector:
    """Return the high half of each 32 x 32 bit product. Even and odd lanes go apart, as CPUs multiply them."""
    pairs = reinterpret(x, u64)
    even, odd = (pairs & 0xFFFFFFFF) * u32(size), (pairs >> 32) * u32(size)
    return reinterpret((even >> 32) | (odd & -(1 << 32)), u32)


@inline
def _wrap(total: Vector, size: int) -> Vector:
    """Return `total % size`, for a total below twice the size."""
    return where(total - size < total, total - size, total)


@inline
def _network(high: Array, low: Array, count: int, spec: Array, bits: int, rows: int, inverse: bool) -> None:
    """Run the Feistel network on a grid of `rows` by `2**bits`. A pass for each round keeps the CPU's queues short."""
    for step in range(ROUNDS):
        r = ROUNDS - 1 - step if inverse else step
        key = spec[u64(r)]
        for i in range(0, count, _LANES):
            a, b = load(high, i, _LANES), load(low, i, _LANES)
            if r & 1:
                shift = _mix(a, key) >> (32 - bits)
                store(low, i, (b - shift if inverse else b + shift) & ((1 << bits) - 1))
            else:
                shift = _scale(_mix(b, key), rows)
                store(high, i, _wrap(a + (rows - shift if inverse else shift), rows))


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
    rows, mask = ((n - 1) >> bits) + 1, (1 << bits) - 1
    high, low, strays = scratch(_BLOCK, u32), scratch(_BLOCK, u32), scratch(_BLOCK, i64)
    for start in range(0, len(values), _BLOCK):
        block = values[start : start + _BLOCK]
        count, first = len(block), True
        store(high, (count - 1) & -_LANES, splat(u32(0), _LANES))  # The lanes past the end.
        store(low, (count - 1) & -_LANES, splat(u32(0), _LANES))
        for i in range(count):
            high[i], low[i] = u64(block[i]) >> u64(bits), block[i] & mask
        while count:  # The grid is a little larger than n: values that land outside go round again.
            _network(high, low, count, spec, bits, rows, inverse)
            if first:
                for i in range(count):
                    block[i] = i64(high[i]) << bits | i64(low[i])
            else:
                for i in range(count):
                    block[u64(strays[i])] = i64(high[i]) << bits | i64(low[i])
            outside = 0
            for at in range(0, count, _LANES):
                suspects = lane_bits(load(high, at, _LANES) == rows - 1)
                while suspects:
                    i = at + trailing_zeros(suspects)
                    suspects &= suspects - u64(1)
                    if i < count and low[i] > (n - 1) & mask:
                        strays[outside], high[outside], low[outside] = i if first else strays[i], high[i], low[i]
                        outside += 1
            count, first = outside, False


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
    """Run `positions`, then `permute`, a cached block at a time."""
    for done in range(0, len(out), _BLOCK):
        block = out[done : done + _BLOCK]
        positions(start, run, stride, skip + done, block)
        permute(n, spec, inverse, block)


@kernel
def all_below(values: Array, n: int) -> bool:
    """Return whether all values are from 0 to `n - 1`. Unlike 64-bit minima and maxima, this needs no blends."""
    signs = u64(0)
    for i in range(len(values)):
        signs |= u64(values[i]) | u64(n - 1) - u64(values[i])
    return not signs >> u64(63)


@kernel
def extremes(values: Array) -> tuple[int, int]:
    """Return the least and the greatest of some values, of which there is at least one."""
    least = most = values[0]
    for i in range(len(values)):
        least, most = min(least, values[i]), max(most, values[i])
    return least, most
