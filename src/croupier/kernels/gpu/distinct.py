"""`unique` for integers with no sort. They are entered in a table that keeps their order, and its entries are counted.

Ids in a narrow range each have a bit of the table. Others get a slot by their leading bits, and where several want one
slot, the least takes it and the rest move on to the next. So the table ends sorted, in whichever order threads run.
"""

import torch
import triton
import triton.language as tl

_BLOCK, _WARPS, _SLOTS = 512, 4, 4
_WORDS_FOR_EACH_ID, _LEAST_WORDS = 4, 1 << 20  # Up to so many words of bits cost less than slots do.
_MOST_MOVES = tl.constexpr(128)  # Ids that crowd together so much are left to a sort.
_SCANNED = tl.constexpr(2048)  # Entries are counted in spans of this many words.
_NUMBERS = ["count", "least", "shift", "spans"]


@triton.jit
def _ones(words):
    """Return how many bits are set in each int32."""
    words = words.to(tl.uint32)
    words -= (words >> 1) & 0x55555555
    words = (words & 0x33333333) + ((words >> 2) & 0x33333333)
    return ((((words + (words >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def _places(ids, count, least, shift, BLOCK: tl.constexpr):
    """Return the positions of a block, its ids, their distances from the least id, and their first slots."""
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    own = tl.load(ids + tl.minimum(at, count - 1))
    distances = (own.to(tl.int64) - least).to(tl.uint64)
    return at, own, distances, (distances >> shift.to(tl.uint64)).to(tl.int32)


@triton.jit(do_not_specialize=_NUMBERS)
def enter_kernel(ids, table, count, least: tl.int64, shift, spans, BITS: tl.constexpr, BLOCK: tl.constexpr):
    """A slot holds the complement of its id's distance, so that an empty one is 0 and the least id is the greatest."""
    at, _, distances, slots = _places(ids, count, least, shift, BLOCK)
    # Looking first spares frequent ids most of their atomic operations, which would queue.
    if BITS:
        bits = 1 << (distances & 31).to(tl.int32)
        tl.atomic_or(table + slots, bits, (tl.load(table + slots) & bits) == 0, sem="relaxed")
    else:
        entries, moving, moves = distances ^ tl.full((), 2**64 - 1, tl.uint64), at < count, 0
        while (tl.max(moving.to(tl.int32)) > 0) & (moves < _MOST_MOVES):
            held = tl.load(table + slots, moving, cache_modifier=".cg")
            taking = moving & (held < entries)
            held = tl.where(taking, tl.atomic_max(table + slots, entries, taking, sem="relaxed"), held)
            moving &= (held != entries) & (held != 0)
            entries, slots, moves = tl.minimum(held, entries), slots + 1, moves + 1
        if tl.max(moving.to(tl.int32)) > 0:
            tl.store(table + spans * _SCANNED, 1)


@triton.jit(do_not_specialize=["spans"])
def count_kernel(table, before, spans, BITS: tl.constexpr):
    """Write how many entries come before each word within its span, and after those how many each span has."""
    span = tl.program_id(0)
    at = span * _SCANNED + tl.arange(0, _SCANNED)
    counts = _ones(tl.load(table + at)) if BITS else (tl.load(table + at) != 0).to(tl.int32)
    tl.store(before + at, tl.cumsum(counts, 0) - counts)
    crowded = tl.load(table + spans * _SCANNED) != 0
    tl.store(before + spans * _SCANNED + span, tl.where(crowded, 0, tl.sum(counts)))


@triton.jit(do_not_specialize=_NUMBERS)
def rank_kernel(
    ids,
    table,
    before,
    totals,
    values,
    inverse,
    count,
    least: tl.int64,
    shift,
    spans,
    BITS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """`totals` has the entries up to the end of each span."""
    if tl.load(totals + spans - 1) == 0:
        return
    at, own, distances, slots = _places(ids, count, least, shift, BLOCK)
    if BITS:
        ranks = _ones(tl.load(table + slots) & ((1 << (distances & 31).to(tl.int32)) - 1))
    else:
        entries, ranks = distances ^ tl.full((), 2**64 - 1, tl.uint64), tl.zeros_like(slots)
        moving = tl.load(table + slots) > entries
        while tl.max(moving.to(tl.int32)) > 0:
            slots += moving.to(tl.int32)
            moving = tl.load(table + slots, moving, 0) > entries
    ranks += tl.load(before + slots) + tl.load(totals + slots // _SCANNED - 1, slots >= _SCANNED, 0)
    tl.store(values + ranks, own)  # Equal ids race to write the same value.
    if inverse is not None:
        tl.store(inverse + at, ranks.to(tl.int64), at < count)


def table_unique(ids: torch.Tensor, inverted: bool) -> tuple[torch.Tensor, torch.Tensor | None] | None:
    """Return the sorted distinct values and the inverse of contiguous integers, or `None` if they need a sort."""
    count, scanned = len(ids), _SCANNED.value
    least, most = torch.stack(ids.aminmax()).tolist()
    width = most - least
    if count >= 2**28 or width == 2**64 - 1:  # Slots are numbered in 31 bits, and no entry may be 0.
        return None
    bits = width >> 5 < _WORDS_FOR_EACH_ID * count + _LEAST_WORDS
    shift = 5 if bits else (width // (_SLOTS * count)).bit_length()
    spans = ((width >> shift) + _MOST_MOVES.value) // scanned + 1
    table = ids.new_zeros(spans * scanned + 1, dtype=torch.int32 if bits else torch.uint64)  # The last says "crowded".
    numbers, grid = (count, least, shift, spans, bits, _BLOCK), (-(-count // _BLOCK),)
    enter_kernel[grid](ids, table, *numbers, num_warps=_WARPS)
    before = ids.new_empty(spans * (scanned + 1), dtype=torch.int32)
    count_kernel[(spans,)](table, before, spans, bits)
    totals = before[spans * scanned :].cumsum_(0)
    values = ids.new_empty(min(count, width + 1))
    inverse = ids.new_empty(count, dtype=torch.int64) if inverted else None
    rank_kernel[grid](ids, table, before, totals, values, inverse, *numbers, num_warps=_WARPS)
    return (values[:distinct], inverse) if (distinct := int(totals[-1])) else None
