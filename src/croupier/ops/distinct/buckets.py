"""The method for many distinct keys: a sample sort that leaves each element's rank."""

import functools

import numpy as np

from croupier.kernels.cpu import buckets as kernels
from croupier.ops.distinct.results import Uniques
from croupier.order.draws import Draws
from croupier.order.span import Span
from croupier.runtime.memory import Array, thread_rows
from croupier.runtime.threads import parallel_map, parallel_ranges, shares_of

_BUCKET_LENGTH = 1 << 13  # A bucket and its scratch then fit the L2 cache.
_LEAST_SPLIT = 1 << 15
_MOST_BUCKET_BITS = 11  # With more streams than this, scattering misses the TLB.
_SAMPLES_PER_BUCKET = 16


def sample_keys(x: Array, bias: int, count: int) -> Array:
    """Return the sorted keys of random elements. The choice affects only speed."""
    keys = x[Span(Draws(len(x), (0,)), 0, count)[:]].astype(np.int64, copy=False) + bias
    keys.sort()
    return keys


def _scratch(length: int) -> tuple[Array, Array, Array, Array]:
    kind = np.uint32 if length < 2**32 else np.int64
    cells = min(4 * length, 1 << kernels.MOST_CELL_BITS)
    return (
        np.empty(length, np.int64),
        np.empty((2, length), kind),
        np.empty(cells, kind),
        np.empty(length // 8 + 2, np.int64),
    )


@functools.cache
def _heap_order(bits: int) -> Array:
    """Return the index among the sorted splitters of each node of a complete search tree, from node 1 on."""
    return np.concatenate([[0], *(np.arange((1 << low) - 1, 1 << bits, 2 << low) for low in reversed(range(bits)))])


def _splitters(x: Array, bias: int) -> Array:
    bits = min(_MOST_BUCKET_BITS, (len(x) // _BUCKET_LENGTH).bit_length())
    picks = sample_keys(x, bias, _SAMPLES_PER_BUCKET << bits)[_SAMPLES_PER_BUCKET::_SAMPLES_PER_BUCKET]
    # A key that is picked again is frequent. It gets a bucket of its own, which needs no sorting.
    picks[1:] += (picks[1:] == picks[:-1]) & (picks[1:] < 2**63 - 1)
    return picks


def by_buckets(x: Array, bias: int) -> Uniques:
    n = len(x)
    values = np.empty(n, x.dtype)
    if n < _LEAST_SPLIT:
        keys = x.astype(np.int64, copy=False) + bias
        return Uniques(values[: kernels.rank(keys, bias, values, *_scratch(n))], None, keys)
    splitters = _splitters(x, bias)
    count = len(splitters) + 1
    tree = splitters[_heap_order(count.bit_length() - 1)]
    shares = [slice(*share) for share in shares_of(n, 4)]
    buckets, sizes = np.empty(n, np.uint16), thread_rows(len(shares), count)
    parallel_map(lambda s: kernels.classify(x[shares[s]], bias, tree, buckets[shares[s]], sizes[s]), len(shares))
    firsts, cursors = sizes.T.cumsum().reshape(count, -1).T - sizes, thread_rows(len(shares), count)
    cursors[:] = firsts
    starts = [*cursors[0].tolist(), n]
    keys = np.empty(n, np.int64)
    parallel_map(lambda s: kernels.scatter(x[shares[s]], bias, buckets[shares[s]], cursors[s], keys), len(shares))
    cursors[:] = firsts

    distinct = np.zeros(count + 1, np.int64)
    lone = [False, *(np.diff(splitters) == 1).tolist(), splitters[-1] == 2**63 - 1]

    def rank(first: int, last: int) -> None:
        room = _scratch(max(1 if lone[b] else starts[b + 1] - starts[b] for b in range(first, last)))
        for b in range(first, last):
            if len(part := keys[starts[b] : starts[b + 1]]):
                distinct[b + 1] = kernels.rank(part[:1] if lone[b] else part, bias, values[starts[b] :], *room)
                if lone[b]:
                    part[:] = 0

    parallel_ranges(rank, count, 8 * n / count)
    offsets, inverse = distinct.cumsum(), np.empty(n, np.int64)
    parallel_map(
        lambda s: kernels.collect(buckets[shares[s]], cursors[s], keys, offsets, inverse[shares[s]]), len(shares)
    )
    if offsets[-1] < n:
        del keys
        values = np.concatenate(
            [values[start : start + size] for start, size in zip(starts, distinct[1:].tolist(), strict=False)]
        )
    return Uniques(values, None, inverse)
