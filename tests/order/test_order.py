import hashlib
import itertools
import math
import pickle
import sys

import numpy as np
import pytest
import torch
from helpers import SHARED
from scipy import stats

import croupier
from croupier import Permutation, permutation


def splitmix(key, counter):
    z = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def specified(n, seed, positions):
    """docs/order.md, in plain Python integers."""
    text = "".join(f"{part:x}," for part in (n, *seed)).encode()
    key = int.from_bytes(hashlib.blake2b(text, digest_size=8, person=b"permutation").digest(), "little")
    if n <= 4096:
        table = list(range(n))
        for i in range(n):
            j = splitmix(key, i) * (i + 1) >> 64
            table[i], table[j] = table[j], table[i]
        return [table[i] for i in positions]

    def mix(half, r):
        x = (half ^ splitmix(key, r) >> 32) * 0x7FEB352D % 2**32
        return (x ^ x >> 15) * 0x846CA68B % 2**32

    def at(x):
        width = 2 ** ((n - 1).bit_length() // 2)
        height = -(-n // width)
        high, low = divmod(x, width)
        for r in range(0, 12, 2):
            high = (high + (mix(low, r) * height >> 32)) % height
            low = (low + (mix(high, r + 1) * width >> 32)) % width
        return x if (x := high * width + low) < n else at(x)

    return [at(i) for i in positions]


@pytest.mark.parametrize("n", [1, 7, 4096, 4097, 8193, 10**6 + 3, 2**32, 2**32 + 1, 2**61 + 1, 2**62])
def test_the_order_is_the_specified_one(n):
    positions = sorted({*range(min(n, 300)), *range(max(0, n - 300), n)})
    assert Permutation(n, (3, 2**70))[positions].tolist() == specified(n, (3, 2**70), positions)


def test_pinned_orders():
    """Users' saved states stand for these orders. They must never change."""
    assert permutation(10, seed=0).tolist() == [9, 5, 6, 0, 7, 1, 4, 8, 3, 2]
    assert permutation(100_000, seed=(1, 2))[:5].tolist() == [89776, 37867, 31152, 92388, 49230]
    assert Permutation(2**40, 1)[2**39 : 2**39 + 2].tolist() == [850454919471, 350633988758]
    weighted = croupier.Loader(np.arange(12), 12, seed=0, weights=np.arange(12) % 4 / 7)
    assert next(iter(weighted)).tolist() == [1, 3, 9, 6, 9, 6, 10, 11, 3, 2, 11, 5]


@pytest.mark.parametrize("n", [0, 1, 2, 3, 97, 4093, 4096, 4097, 65 * 65 + 1, 2**13 + 1, 65521, 2**20 + 1])
def test_a_permutation_and_its_inverse(n, threads):
    order, lazy = permutation(n, seed=5), Permutation(n, 5)
    assert order.dtype == np.int64
    assert np.array_equal(np.sort(order), np.arange(n))
    assert np.array_equal(lazy[:], order)
    assert np.array_equal(lazy.inverse[:], np.argsort(order))
    assert np.array_equal(lazy.inverse.inverse[:], order)


@pytest.mark.parametrize("n", [3, 4, 5])
def test_all_orders_are_equally_likely(n):
    counts = dict.fromkeys(itertools.permutations(range(n)), 0)
    for seed in range(100 * math.factorial(n)):
        counts[tuple(permutation(n, seed=seed))] += 1
    assert stats.chisquare(list(counts.values())).pvalue > 1e-4


@pytest.mark.skipif(not (SHARED / "battery.py").exists(), reason="the statistical battery is not beside this checkout")
def test_the_battery(monkeypatch):
    monkeypatch.syspath_prepend(SHARED)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    import battery

    assert battery.failures(lambda n, seed: permutation(n, seed=seed)) == []


@pytest.mark.parametrize("n", [1000, 20_000])
def test_similar_seeds_are_unrelated(n):
    seeds = [(1, 0), (0, 1), 1, (1, 0, 0), 2**32 + 1, 2**64 + 1, 0, (0, 0), 2, (1, 1), 0x10, (0x1, 0x0, 0x0, 0)]
    assert np.array_equal(permutation(n, seed=1), permutation(n, seed=(1,)))
    for a, b in itertools.combinations(seeds, 2):
        assert (permutation(n, seed=a) == permutation(n, seed=b)).sum() < 10
    assert (permutation(n, seed=0) == permutation(n + 1, seed=0)[:n]).sum() < 10


def test_what_counts_as_a_seed():
    assert np.array_equal(permutation(50, seed=np.int64(7)), permutation(50, seed=7))
    assert np.array_equal(permutation(50, seed=0), permutation(50, seed=0))
    assert not np.array_equal(permutation(50), permutation(50))
    drawn = Permutation(50)
    assert drawn == Permutation(50, drawn.seed)
    for bad in (-1, 1.5, True, np.True_, (), (1, -1), "1", ((1,),)):
        with pytest.raises((TypeError, ValueError), match="seed must be"):
            permutation(5, seed=bad)
    for bad in (-1, 2.0, 2**62 + 1):
        with pytest.raises((TypeError, ValueError), match="n must be"):
            Permutation(bad)


@pytest.mark.parametrize("n", [100, 5000])
def test_indexing_is_that_of_an_array(n):
    lazy, order = Permutation(n, 1), permutation(n, seed=1)
    for at in (
        0,
        -1,
        np.int8(5),
        slice(3, 60),
        slice(None, None, -7),
        slice(9, 2),
        [],
        [1, -n, 1],
        order.reshape(4, -1),
    ):
        assert np.array_equal(lazy[at], order[at])
    assert list(lazy) == np.asarray(lazy).tolist() == order.tolist()
    assert np.array_equal(pickle.loads(pickle.dumps(lazy.inverse))[order], np.arange(n))
    for bad in (n, -n - 1, [0, n], [2**70], np.array([2**63], np.uint64)):
        with pytest.raises(IndexError):
            lazy[bad]
    for bad in (1.0, [0.5], True, [True]):
        with pytest.raises(TypeError):
            lazy[bad]


def test_a_huge_order_is_lazy():
    lazy = Permutation(2**40, 1)
    assert len(lazy) == 2**40
    assert lazy.inverse[lazy[2**39 : 2**39 + 4]].tolist() == list(range(2**39, 2**39 + 4))


def test_global_generators_are_left_alone():
    def draws(between):
        np.random.seed(0)
        torch.manual_seed(0)
        between()
        return np.random.rand(), torch.rand(1).item()

    def work():
        permutation(10, device="cpu")
        croupier.shuffle(torch.arange(10))
        list(croupier.Loader(np.arange(9), 2, weights=np.ones(9), transform=lambda batch, rng: rng.random()))

    assert draws(work) == draws(lambda: None)


def test_a_device_gives_a_tensor():
    assert torch.equal(permutation(5000, seed=0, device="cpu"), torch.from_numpy(permutation(5000, seed=0)))
