import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from optional import pl

from croupier import unique
from croupier.kernels.cpu import distinct as kernels
from croupier.ops.distinct import methods

ALL = {"return_index": True, "return_inverse": True, "return_counts": True}
FLAGS = [dict(zip(ALL, flags, strict=True)) for flags in itertools.product([False, True], repeat=3)]
rng = np.random.default_rng(0)


def expected(x, sorted=True, axis=None, **options):
    values, index, inverse, counts = np.unique(x, axis=axis, **ALL, **options)
    order = np.arange(len(index)) if sorted else np.argsort(index)
    return values.take(order, axis or 0), index[order], np.argsort(order)[inverse], counts[order]


def check(x, flags=FLAGS, **options):
    before = x.copy()
    for in_order in (True, False):
        wanted = expected(x, in_order, **options)
        for asked in flags:
            got = unique(x, sorted=in_order, **asked, **options)
            outputs = [output for output, keep in zip(wanted, (True, *asked.values()), strict=True) if keep]
            for ours, theirs in zip(got if any(asked.values()) else [got], outputs, strict=True):
                np.testing.assert_array_equal(ours, theirs, strict=True)
    np.testing.assert_array_equal(x, before)


def wide(n):
    return rng.integers(-(2**63), 2**63, n)


KEYS = {
    "dense": lambda n: rng.integers(-5, 10 * n, n),
    "two": lambda n: rng.integers(0, 2, n),
    "one": lambda n: np.full(n, 7),
    "wide": wide,
    "few": lambda n: rng.choice(wide(300), n),
    "few, then many": lambda n: np.where(rng.random(n) < 0.02, wide(n), rng.choice(wide(3), n)),
    "Zipf": lambda n: rng.zipf(1.2, n) * 0x2545F4914F6CDD1D,
    "heavy extremes": lambda n: np.where(rng.random(n) < 0.6, rng.choice([-(2**63), 2**63 - 1, 0, 1], n), wide(n)),
    "sorted": lambda n: np.sort(rng.choice(wide(n), n)),
    "nearly sorted": lambda n: np.roll(np.sort(wide(n)), n // 2),
    "an outlier": lambda n: np.r_[rng.integers(0, n, n - 1), 2**62],
    "clusters": lambda n: (rng.integers(0, 5, n) << 56) + rng.integers(0, n, n),
    "every scale": lambda n: wide(n) >> rng.integers(0, 64, n),
    "multiples of 2**32": lambda n: rng.integers(0, 500, n) << 32,
}


@pytest.mark.parametrize("n", [1, 17, 1000, 20_000, 230_000])
@pytest.mark.parametrize("kind", KEYS)
def test_against_numpy(kind, n, threads):
    check(KEYS[kind](n), FLAGS if n < 10**5 else [FLAGS[0], FLAGS[1], ALL])


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "u8", "f2", "f4", "f8", "M8[s]", "m8[ns]"])
def test_every_dtype_with_any_bits(dtype):
    for kind, n in itertools.product(["wide", "few", "heavy extremes", "two", "sorted"], [50, 40_000]):
        x = KEYS[kind](n)
        x = x % 2 == 0 if dtype == "?" else x.view(dtype)[:n].copy()
        for equal_nan in (True, False):
            check(np.sort(x) if kind == "sorted" else x, [FLAGS[0], FLAGS[1], ALL], equal_nan=equal_nan)


@pytest.mark.parametrize("dtype", [">i4", "c16", "g", "U", "S", "T", object, [("a", "i1"), ("b", "f4")]])
@pytest.mark.parametrize("n", [30, 6000])
def test_other_dtypes(dtype, n):
    check(rng.integers(0, 120, (n, 2)).astype(dtype), [FLAGS[0], FLAGS[1], ALL])


@pytest.mark.parametrize("items", [["b", "é", "", "b\0", "a", "b"], [b"b", b"a"], [2**70, -1, 3], [1, 0.5, True, 2]])
def test_python_objects(items):
    check(rng.choice(np.array(items, object), (50, 2)))


def test_python_objects_that_cannot_be_hashed_or_compared():
    check(np.fromiter([[2], [1, 0], [2]], object), [FLAGS[0]])
    with pytest.raises(TypeError):
        unique(np.array(["a", None], object))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u4", "i8", "u8"])
@pytest.mark.parametrize("keys", [3, 200, 5000])
def test_counts_at_the_ends_of_a_types_range(dtype, keys, threads):
    limits = np.iinfo(dtype)
    steps = rng.integers(0, min(keys, limits.max), 400_000).astype(dtype)
    for x in (limits.min + steps, limits.max - steps):
        np.testing.assert_equal(unique(x, return_counts=True), np.unique(x, return_counts=True))


def test_counting_labels_takes_no_memory_for_each():
    labels = rng.integers(0, 10, 10**6, np.int8)
    unique(labels, return_counts=True)
    tracemalloc.start()
    unique(labels, return_counts=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(labels) // 10


def test_every_method_is_reached(monkeypatch):
    used = set()
    for name in ("_by_bitmap", "_by_counting", "_by_hashing", "_by_sorting", "by_buckets", "of_ordered"):
        method = getattr(methods, name)
        monkeypatch.setattr(methods, name, lambda *a, m=method, n=name: (r := m(*a), used.add((n, r is not None)))[0])
    for make in KEYS.values():
        unique(make(230_000), return_counts=True), unique(make(230_000), return_inverse=True)
    assert len(used) == 7


def test_nan_and_zero():
    x = np.array([np.nan, 1, -np.nan, -0.0, 0.0])
    assert repr(unique(x).tolist()) == "[-0.0, 1.0, nan]"
    assert repr(unique(x, equal_nan=False).tolist()) == "[-0.0, 1.0, nan, nan]"
    check(x)
    check(x, equal_nan=False)
    check(np.array(["NaT", "2020", "NaT", "1900"], "M8[D]"), equal_nan=False)


@pytest.mark.parametrize(
    "x",
    [
        np.array([2**63 - 1, -(2**63)]),
        np.array([2**63 + 1, 3, 2**64 - 1], np.uint64),
        np.array([2**64 - 1, 2**64 - 3], np.uint64),
        np.int8([127, -128]),
        np.zeros(0),
        np.zeros((0, 3), int),
        np.array(5),
        np.arange(24).reshape(2, 3, 4).T % 5,
        np.broadcast_to(np.int16([3, 1]), (4, 2)),
    ],
)
def test_edges(x):
    check(x)


@pytest.mark.parametrize("shape", [(3, 0), (0, 3), (9,), (500, 1), (3000, 2), (400, 90), (4, 300, 3), (70_000, 8)])
@pytest.mark.parametrize("kind", ["two", "wide", "few", "clusters"])
def test_distinct_slices(shape, kind):
    x = KEYS[kind](max(1, np.prod(shape)))[: np.prod(shape)].reshape(shape)
    x[::3] = x[1::3][:1]
    for axis in range(-1, min(len(shape) - 1, 1 if x.size > 10**4 else 3)) if x.size < 10**5 else [0]:
        check(x, [FLAGS[0], ALL], axis=axis)


@pytest.mark.parametrize("dtype", ["u8", "f4", "?"])
def test_distinct_rows_of_other_types(dtype):
    check(rng.choice([0.0, 1, 2**63], (300, 3)).astype(dtype), [ALL], axis=0)
    check(rng.choice([0.0, -0.0, -1, np.nan], (300, 3)), [ALL], axis=0)
    with pytest.raises(np.exceptions.AxisError):
        unique(np.zeros((2, 2), dtype), axis=2)


@pytest.mark.parametrize("dtype", [torch.int32, torch.bool, torch.bfloat16, torch.float8_e5m2, torch.float64])
@pytest.mark.parametrize("axis", [None, 1])
def test_tensors(dtype, axis):
    x = torch.from_numpy(rng.choice([-3, 0, 0.5, 7, 2, *[np.nan, np.inf] * dtype.is_floating_point], (2, 400))).to(
        dtype
    )
    got = unique(x, axis=axis, **ALL)
    assert [part.dtype for part in got] == [dtype, *[torch.int64] * 3]
    for ours, theirs in zip(got, expected(x.double().numpy(), axis=axis), strict=True):
        np.testing.assert_array_equal(ours.double(), theirs)


def test_keys_that_differ_only_in_high_bits_spread_over_the_table():
    for shift in (0, 32, 48):
        keys, slots = np.arange(4000) << shift, np.zeros(1 << 15, np.uint32)
        assert kernels.hash_ids(keys, 64 - 15, slots, np.empty(5000, np.int64), keys[:0]) == 4000
        assert np.count_nonzero(slots[1:] * slots[:-1]) < 800  # Random keys give about 500 neighbours.


@pytest.mark.parametrize("kind", KEYS)
def test_no_more_memory_than_numpy(kind):
    def peak(function):
        function(x, return_inverse=True)
        tracemalloc.start()
        function(x, return_inverse=True)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    x = KEYS[kind](10**6)
    assert peak(unique) <= peak(np.unique)


BIG = [2**53, 2**53 + 1]


@pytest.mark.parametrize(
    "x",
    [
        pa.array([*BIG, None]),
        pa.chunked_array([BIG, [None]], pa.uint64()),
        pd.Series([*BIG, None], dtype="Int64"),
        pl.Series([*BIG, None]),
        pd.DataFrame({"a": BIG, "b": 0.5}),
        [*BIG, float("nan")],
        [1, "1"],
        ["1", 1],
    ],
    ids=lambda x: type(x).__name__,
)
def test_values_that_an_array_would_merge_are_refused(x):
    with pytest.raises((ValueError, TypeError), match=r"stay distinct|one kind"):
        unique(x)


@pytest.mark.parametrize(
    "x", [[2**63, 2**63 + 1, 1], [2**63, 2**63 + 1, -1], [2**70, 2**70 + 1], [*BIG, 0.5], ["a", "a\0"]]
)
def test_python_values_stay_distinct(x):
    values, inverse = unique(x + x, return_inverse=True)
    assert (values.tolist(), values[inverse].tolist()) == (sorted(x), x + x)


@pytest.mark.parametrize(
    "x", [pa.array([1, None, 1]), [1e300, 1.0], ["b", "", "é"], [[b"a"], [b"bc"]], pl.Series(["a"]), []]
)
def test_other_containers_give_what_numpy_gives(x):
    np.testing.assert_array_equal(unique(x), np.unique(x), strict=True)


@pytest.mark.parametrize("container", [list, tuple, pl.Series, pd.Series, pa.array])
def test_one_long_string_does_not_pad_the_others(container):
    words = [*map(str, range(2000)), "x" * 50_000]
    x = container(words)
    unique(x[:5], return_counts=True)
    tracemalloc.start()
    values = unique(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (values.tolist(), peak < 2**21) == (sorted(words), True)
