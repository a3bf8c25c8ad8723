"""Choosing a method from the data, and the methods for ordered, dense and few keys."""

import functools
import itertools

import numpy as np

from croupier.kernels.cpu import distinct as kernels
from croupier.ops.distinct.buckets import by_buckets, sample_keys
from croupier.ops.distinct.results import INVERSE, NONE, Uniques, Wanted, counted
from croupier.runtime.memory import Array, thread_rows
from croupier.runtime.threads import parallel_map, parallel_ranges, shares_of, threads_at_hand

_DENSE_RANGE = 64  # Up to this many possible keys for each element, the bitmap is no larger than the inverse.
_LEAST_SAMPLED = 1 << 13
_MOST_SORTED_FLOATS = 1 << 17
_MOST_IDLE_THREADS = 4  # With more, the methods that use them all beat one hash table.
_MOST_HASHED = 1 << 16  # With more distinct keys the table leaves the cache.


def distinct(x: Array, bias: int, wanted: Wanted) -> Uniques:
    """Find the uniques of a flat, contiguous, non-empty integer array, in the order of `int64(x) + bias`."""
    n = len(x)
    parts = parallel_ranges(lambda a, b: kernels.profile(x[max(a - 1, 0) : b], bias), n, 0.4)
    least, most, ordered = parts[0]
    for low, high, rising in parts[1:]:
        least, most, ordered = min(least, low), max(most, high), ordered and rising
    if ordered:
        return of_ordered(x, wanted)
    traced = wanted.first or wanted.inverse
    offset = (bias - least + 2**63) % 2**64 - 2**63
    if wanted.counts and not traced and most - least < n // 2:
        return _by_counting(x, offset, most - least)
    if most - least < _DENSE_RANGE * n + 4096:
        return _by_bitmap(x, offset, most - least, traced or wanted.counts)
    if n >= _LEAST_SAMPLED and (uniques := _by_hashing(x, bias, traced or wanted.counts)):
        return uniques
    return by_buckets(x, bias) if traced else _by_sorting(x, bias, wanted)


def of_floats(x: Array, wanted: Wanted) -> Uniques | None:
    """Sort floats as they are, where turning them into keys and back would cost more than threads gain."""
    if x.dtype.kind != "f" or x.itemsize < 4 or len(x) > _MOST_SORTED_FLOATS or np.isnan(x.max()):
        return None
    if x.itemsize == 8 and len(x) > 2 * _LEAST_SAMPLED and _expected_keys(_repeats(x.view(np.int64))) < len(x) // 16:
        return None  # Doubles that repeat are hashed sooner.
    values = np.sort(x)
    starts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))
    return Uniques(values[starts], counts=np.diff(starts, append=len(x)) if wanted.counts else None)


def of_ordered(x: Array, wanted: Wanted) -> Uniques:
    """Find the uniques of an array in which equal elements are neighbours."""
    n = len(x)
    # Each share starts with the last element of the one before.
    shares = [(max(a - 1, 0), b) for a, b in shares_of(n, 1.5)]
    changes = parallel_map(lambda s: kernels.count_changes(x[slice(*shares[s])]), len(shares))
    groups = list(itertools.accumulate(changes, initial=1))
    values = np.empty(groups[-1], x.dtype)
    starts = np.empty(groups[-1] + 1, np.int64) if wanted.first or wanted.counts else NONE
    inverse = np.empty(n, np.int64) if wanted.inverse else None
    values[0] = x[0]

    def fill(share: int) -> None:
        a, b = shares[share]
        kernels.list_changes(x[a:b], groups[share], groups[share + 1], values, starts, a)
        if inverse is not None:
            kernels.number_runs(x[a:b], groups[share] - 1, inverse[a:b])

    parallel_map(fill, len(shares))
    if starts is NONE:
        return Uniques(values, None, inverse)
    starts[0], starts[-1] = 0, n
    return Uniques(values, starts[:-1], inverse, starts[1:] - starts[:-1] if wanted.counts else None)


def _by_counting(x: Array, bias: int, span: int) -> Uniques:
    counts = counted(x, bias, span + 1)
    keys = np.flatnonzero(counts != 0)
    return Uniques((keys - bias).astype(x.dtype, copy=False), counts=counts[keys])


def _by_bitmap(x: Array, bias: int, span: int, inverted: bool) -> Uniques:
    """Set a bit for each key. A key's rank is then the number of bits before its own."""
    n, length = len(x), span // 64 + 1
    shares = shares_of(n, 1, most_shares=max(1, n // length))
    words, ranks = thread_rows(len(shares), length, np.uint64), np.empty(length, np.int64)
    parallel_map(lambda s: kernels.set_bits(x[slice(*shares[s])], bias, words[s]), len(shares))
    bits = words[0]
    for other in range(1, len(shares)):
        bits |= words[other]
    count = kernels.rank_words(bits, ranks)
    values = np.empty(count + kernels.SLACK, x.dtype)
    if not inverted:
        kernels.list_bits(bits, bias, values)
        return Uniques(values[:count])
    inverse, shares = np.empty(n, np.int64), shares_of(n, 1.5)

    def finish(job: int) -> None:
        if job:
            part = slice(*shares[job - 1])
            kernels.rank_bits(x[part], bias, bits, ranks, inverse[part])
        else:
            kernels.list_bits(bits, bias, values)

    if len(shares) > 1:
        parallel_map(finish, len(shares) + 1)
    else:
        finish(0), finish(1)  # type: ignore[func-returns-value]
    return Uniques(values[:count], None, inverse)


def _repeats(x: Array) -> Array:
    """Count how many keys occur once, twice and so on in a sample."""
    return np.bincount(of_ordered(sample_keys(x, 0, min(len(x) // 16, 4096)), Wanted(counts=True)).counts, minlength=3)


def _expected_keys(repeats: Array) -> int:
    """Return Chao's estimate of the distinct keys. It is low where a few keys are frequent and many are rare."""
    return int(repeats.sum() + repeats[1] * (repeats[1] - 1) // (2 * repeats[2] + 2))


def _hashed(x: Array, limit: int, bits: int, ids: Array) -> Array | None:
    values = np.empty(limit, x.dtype)
    count = kernels.hash_ids(x, 64 - bits, np.zeros(1 << bits, np.uint32), values, ids)
    return None if count < 0 else values[1 : count + 1]


def _by_hashing(x: Array, bias: int, inverted: bool) -> Uniques | None:
    """Hash, and sort only the distinct keys. This gives up early if a sample was wrong to suggest that they are few."""
    n, expected = len(x), _expected_keys(_repeats(x))
    if expected > min(n // 16, _MOST_HASHED):
        return None
    limit = 2 * expected + 256
    bits = (8 * limit).bit_length()
    shares = [slice(*share) for share in shares_of(n, 2, most_shares=max(1, n >> bits))]
    ids = np.empty(n, np.int64) if inverted else NONE
    hashed = parallel_map(lambda s: _hashed(x[shares[s]], limit, bits, ids[shares[s]]), len(shares))
    lists = [own for own in hashed if own is not None]
    if len(lists) < len(shares):
        return None
    values, _, new, _ = by_buckets(np.concatenate(lists), bias)
    if not inverted or new is None:
        return Uniques(values)
    starts = list(itertools.accumulate(map(len, lists), initial=0))
    parallel_map(lambda s: kernels.renumber(ids[shares[s]], new[starts[s] :]), len(shares))
    return Uniques(values, None, ids)


def as_they_appear(x: Array, inverted: bool) -> Uniques | None:
    """Find the uniques in order of first appearance with one hash table, if that is quickest: where most repeat."""
    n = len(x)
    if not _LEAST_SAMPLED <= n < 2**32 or threads_at_hand() > _MOST_IDLE_THREADS:
        return None
    repeats = _repeats(x)
    if 2 * repeats[1] > repeats @ np.arange(len(repeats)):
        return None
    limit = min(n // 3, 2 * _expected_keys(repeats) + 256 + n * int(repeats[1]) // min(n // 16, 4096))
    ids = np.empty(n, np.int64) if inverted else NONE
    values = _hashed(x, limit, min(16 * limit, max(2 * limit, 1 << 16)).bit_length(), ids)
    return None if values is None else Uniques(values, None, ids if inverted else None)


def _by_sorting(x: Array, bias: int, wanted: Wanted) -> Uniques:
    """Sort a part of the range on each thread. With no need to trace elements, nothing beats NumPy's SIMD sort."""
    keys = x.view(np.int64) + bias if bias else x.copy()
    parts = [keys]
    while len(parts) < threads_at_hand() and len(parts[0]) >= 1 << 16:
        parallel_map(functools.partial(_halve, parts), len(parts))
        parts = [half for part in parts for half in (part[: len(part) // 2], part[len(part) // 2 :])]
    parallel_map(lambda i: parts[i].sort(), len(parts))
    uniques = of_ordered(keys, wanted)
    return uniques._replace(values=(uniques.values - bias).view(x.dtype)) if bias else uniques


def _halve(parts: list[Array], i: int) -> None:
    parts[i].partition(len(parts[i]) // 2)


def ranked(x: Array, bias: int = 0) -> tuple[Array, int]:
    """Return each element's rank among the distinct ones, and their number."""
    values, _, inverse, _ = distinct(x, bias, INVERSE)
    assert inverse is not None
    return inverse, len(values)
