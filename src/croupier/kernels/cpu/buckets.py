"""Kernels for `unique` on many distinct keys: split them into buckets that fit the cache, and rank each bucket."""

from croupier.kernels.cpu.distinct import key_of
from croupier.kernels.cpu.intrinsics import address_of, i64, leading_zeros, prefetch, u64
from croupier.kernels.cpu.jit import inline, kernel
from croupier.kernels.cpu.order import extremes
from croupier.kernels.cpu.simd import scratch
from croupier.runtime.memory import Array

MOST_CELL_BITS = 16
_SMALL = 16  # Segments up to this long are left to the insertion sort.
_TOGETHER = 8  # This many searches advance in step, so that their loads overlap.


@kernel
def classify(x: Array, bias: int, tree: Array, buckets: Array, counts: Array) -> None:
    """Give each element the number of splitters that are not above its key. `tree` has them in heap order, from 1."""
    size = len(tree)
    keys, nodes = scratch(_TOGETHER, i64), scratch(_TOGETHER, u64)
    for start in range(0, len(x), _TOGETHER):
        for k in range(_TOGETHER):
            keys[k], nodes[k] = key_of(x[u64(min(start + k, len(x) - 1))], bias), 1
        for _ in range(63 - leading_zeros(u64(size))):
            for k in range(_TOGETHER):
                nodes[k] = u64(2) * nodes[k] + u64(keys[k] >= tree[nodes[k]])
        for k in range(_TOGETHER):
            if start + k < len(x):
                buckets[u64(start + k)] = nodes[k] - u64(size)
                counts[nodes[k] - u64(size)] += 1


@kernel
def scatter(x: Array, bias: int, buckets: Array, cursors: Array, keys: Array) -> None:
    for i in range(len(x)):
        at = cursors[buckets[i]]
        prefetch(address_of(keys) + 8 * at + 64)
        keys[u64(at)], cursors[buckets[i]] = key_of(x[i], bias), at + 1


@kernel
def collect(buckets: Array, cursors: Array, ranks: Array, offsets: Array, inverse: Array) -> None:
    """Repeat `scatter`'s walk, and read each element's rank from where its key went."""
    for i in range(len(buckets)):
        at = cursors[buckets[i]]
        prefetch(address_of(ranks) + 8 * at + 64)
        inverse[i], cursors[buckets[i]] = ranks[u64(at)] + offsets[buckets[i]], at + 1


@inline
def _spread(keys: Array, origins: Array, least: int, most: int, to_keys: Array, to_origins: Array, cells: Array) -> int:
    """Counting-sort by the leading bits of each key's place in the range. `cells` gets each cell's end."""
    span = u64(most) - u64(least)
    bits = min(MOST_CELL_BITS, 65 - leading_zeros(u64(len(keys))))
    shift = u64(max(0, 64 - leading_zeros(span) - bits))
    used = cells[: i64(span >> shift) + 1]
    used[:] = 0
    for i in range(len(keys)):
        used[(u64(keys[i]) - u64(least)) >> shift] += 1
    total = fullest = 0
    for c in range(len(used)):
        size = i64(used[c])
        used[c], total, fullest = total, total + size, max(fullest, size)
    for i in range(len(keys)):
        cell = (u64(keys[i]) - u64(least)) >> shift
        at = u64(used[cell])
        to_keys[at], to_origins[at], used[cell] = keys[i], origins[i], at + u64(1)
    return len(used) if shift and fullest > _SMALL else 0


@kernel
def rank(keys: Array, bias: int, values: Array, in_order: Array, origins: Array, cells: Array, stack: Array) -> int:
    """Replace each key with its rank among the distinct ones, list those in `values`, and return their number.

    Each level of the sort takes at least five bits off a segment's range, so no input is quadratic.
    """
    n = len(keys)
    sorted_origins, old_origins = origins[0], origins[1]
    for i in range(n):
        in_order[i], sorted_origins[i] = keys[i], i
    stack[0], stack[1], top = 0, n, 2
    while top:
        top -= 2
        a, b = stack[top], stack[top + 1]
        segment, places = in_order[a:b], sorted_origins[a:b]
        least, most = extremes(segment)
        if least == most or b - a <= _SMALL:
            continue
        for i in range(b - a):
            keys[i], old_origins[i] = segment[i], places[i]
        start = 0
        for c in range(_spread(keys[: b - a], old_origins, least, most, segment, places, cells)):
            if cells[c] - start > _SMALL:
                stack[top], stack[top + 1], top = a + start, a + cells[c], top + 2
            start = cells[c]
    for i in range(1, n):
        key, j = in_order[i], u64(i)
        if key < in_order[j - u64(1)]:
            origin = sorted_origins[i]
            while j and key < in_order[j - u64(1)]:
                in_order[j], sorted_origins[j] = in_order[j - u64(1)], sorted_origins[j - u64(1)]
                j -= u64(1)
            in_order[j], sorted_origins[j] = key, origin
    group, last = 0, in_order[0]
    for i in range(n):
        group += in_order[i] != last
        last = in_order[i]
        values[u64(group)], keys[u64(sorted_origins[i])] = key_of(last, -bias), group
    return group + 1
