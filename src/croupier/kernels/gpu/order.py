"""The seeded order on the GPU: the same network as `kernels.cpu.order`, evaluated where it is needed."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from croupier.kernels.cpu.order import ROUNDS

IDENTITY, NETWORK, INVERSE, LOOKUP = (tl.constexpr(mode) for mode in range(4))
_ROUNDS = tl.constexpr(ROUNDS)
_BLOCK = 512  # Small, since a whole block goes round again when one of its values lands outside.

# Triton would compile again for each of these that is 1, or a multiple of 16.
POSITION_ARGUMENTS = ["count", "start", "run", "stride", "n", "key", "bits", "height"]


class Source(NamedTuple):
    """A source says which row each of `count` results comes from: what an order has at runs of positions."""

    mode: Any
    table: torch.Tensor | None
    """For LOOKUP, this has the rows, on the device."""
    count: int  # type: ignore[assignment]
    start: int
    run: int
    stride: int
    n: int = 1
    key: int = 0
    """The network's round keys are made from this in the kernel, so that a launch needs no upload."""

    def arguments(self) -> tuple[Any, ...]:
        bits = max(self.n - 1, 0).bit_length() // 2
        return *self[1:], bits, ((self.n - 1) >> bits) + 1

    def constants(self) -> dict[str, Any]:
        return {"MODE": self.mode.value, "STRIDED": self.run < self.count}


@triton.jit
def _round_key(key, number):
    z = key.to(tl.uint64) + (number + 1) * tl.full((), 0x9E3779B97F4A7C15, tl.uint64)
    z = (z ^ (z >> 30)) * tl.full((), 0xBF58476D1CE4E5B9, tl.uint64)
    z = (z ^ (z >> 27)) * tl.full((), 0x94D049BB133111EB, tl.uint64)
    return ((z ^ (z >> 31)) >> 32).to(tl.uint32)


@triton.jit
def _mix(half, key):
    x = (half ^ key) * tl.full((), 0x7FEB352D, tl.uint32)
    return (x ^ (x >> 15)) * tl.full((), 0x846CA68B, tl.uint32)


@triton.jit
def _network(values, key, bits, height, BACKWARDS: tl.constexpr):
    width, rows = bits.to(tl.uint32), height.to(tl.uint32)
    mask = (tl.full((), 1, tl.uint32) << width) - 1
    high, low = (values >> bits.to(tl.int64)).to(tl.uint32), values.to(tl.uint32) & mask
    for step in tl.static_range(_ROUNDS):
        own = _round_key(key, _ROUNDS - 1 - step if BACKWARDS else step)
        if (step + BACKWARDS) % 2:
            shift = _mix(high, own) >> (32 - width)
            low = (low - shift if BACKWARDS else low + shift) & mask
        else:
            shift = tl.umulhi(_mix(low, own), rows)
            total = high + (rows - shift if BACKWARDS else shift)
            high = tl.minimum(total, total - rows)
    return high.to(tl.int64) << bits.to(tl.int64) | low.to(tl.int64)


@triton.jit
def rows_at(results, table, count, start, run, stride, n, key, bits, height, MODE: tl.constexpr, STRIDED: tl.constexpr):
    """Return the source row of each of `results`, which are int64. Those past the end get the last one's."""
    results = tl.minimum(results, count.to(tl.int64) - 1)
    rows = start + (results // run * stride + results % run if STRIDED else results)
    if MODE == LOOKUP:
        rows = tl.load(table + rows)
    elif MODE != IDENTITY:
        rows = _network(rows, key, bits, height, MODE == INVERSE)
        while tl.max(rows) >= n:
            rows = tl.where(rows >= n, _network(rows, key, bits, height, MODE == INVERSE), rows)
    return rows


@triton.jit(do_not_specialize=POSITION_ARGUMENTS)
def indices_kernel(
    out,
    table,
    count,
    start,
    run,
    stride,
    n,
    key: tl.int64,
    bits,
    height,
    MODE: tl.constexpr,
    STRIDED: tl.constexpr,
    BLOCK: tl.constexpr,
):
    results = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    rows = rows_at(results, table, count, start, run, stride, n, key, bits, height, MODE, STRIDED)
    tl.store(out + results, rows, results < count)


def indices(source: Source, out: torch.Tensor) -> torch.Tensor:
    """Write the source rows, of which there are some, to `out`."""
    indices_kernel[(-(-source.count // _BLOCK),)](out, *source.arguments(), **source.constants(), BLOCK=_BLOCK)
    return out
