"""`unique` for ids in a small range, with no sort: mark each id, add up the marks, and look each id's rank up."""

import torch
import triton
import triton.language as tl

_BLOCK = 1024


@triton.jit(do_not_specialize=["count", "least"])
def mark_kernel(ids, marks, count, least, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(marks + (tl.load(ids + at, at < count).to(tl.int64) - least), 1, at < count)


@triton.jit(do_not_specialize=["count", "least"])
def rank_kernel(ids, totals, values, inverse, count, least, INVERTED: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    own = tl.load(ids + at, at < count)
    ranks = tl.load(totals + (own.to(tl.int64) - least), at < count).to(tl.int64) - 1
    tl.store(values + ranks, own, at < count)  # Equal ids race to write the same value.
    if INVERTED:
        tl.store(inverse + at, ranks, at < count)


def dense_unique(ids: torch.Tensor, least: int, most: int, inverted: bool) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Return the sorted distinct values of fewer than 2**31 contiguous integers, and the inverse."""
    count, grid = len(ids), (triton.cdiv(len(ids), _BLOCK),)
    totals = ids.new_zeros(most - least + 1, dtype=torch.int32)
    mark_kernel[grid](ids, totals, count, least, BLOCK=_BLOCK)
    totals.cumsum_(0)
    values, inverse = ids.new_empty(min(count, len(totals))), ids.new_empty(count if inverted else 1, dtype=torch.int64)
    rank_kernel[grid](ids, totals, values, inverse, count, least, INVERTED=inverted, BLOCK=_BLOCK)
    return values[: int(totals[-1])], inverse if inverted else None
