"""Checks of the GPU path against the CPU's results. They run on a card, and on CPU tensors in Triton's interpreter."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
import torch

import croupier as c

rng = np.random.default_rng(0)


def same(got, wanted, device):
    assert (got.device.type, got.dtype, tuple(got.shape)) == (device, wanted.dtype, tuple(wanted.shape))
    assert torch.equal(got.cpu(), wanted)


def permutations(device):
    for n in (0, 1, 100, 4097, 9001):
        same(c.permutation(n, seed=(1, 2), device=device), torch.from_numpy(c.permutation(n, seed=(1, 2))), device)


def huge_orders(device):
    from croupier.order.span import Span
    from croupier.rows.cuda import device_indices

    for n in (2**31 + 1, 2**32 + 5, 2**62):
        for order in (c.Permutation(n, 3), c.Permutation(n, 3).inverse):
            span = Span(order, n - 5000, 700, 7, 40)
            same(device_indices(span, torch.device(device)), torch.from_numpy(span[:]), device)


def gathers(device):
    makers = [
        lambda t: t((4100,), torch.float32),
        lambda t: t((4100, 3), torch.uint8)[:, 1],
        lambda t: t((300, 700), torch.bfloat16)[::2, 1:],
        lambda t: t((40, 1500), torch.complex128),
        lambda t: t((50, 3, 4, 5), torch.bool).contiguous(memory_format=torch.channels_last),
        lambda t: t((7, 90), torch.uint16).T,
        lambda t: t((5, 0), torch.float32),
    ]
    for make in makers:
        x = make(
            lambda shape, dtype: torch.from_numpy(np.random.default_rng(0).integers(0, 3, shape)).to(dtype).to(device)
        )
        host, picks = x.cpu().clone(), rng.integers(-len(x), len(x), 99)
        wanted = host[c.permutation(len(x), seed=1)]
        same(c.shuffle(x, seed=1), wanted, device)
        for indices in (picks, torch.from_numpy(picks).to(device).int(), picks[:0]):
            same(c.take(x, indices), host[picks[: len(indices)]], device)
        same(c.take(x, c.Permutation(len(x), 1).inverse), host[np.argsort(c.permutation(len(x), seed=1))], device)
        same(c.shuffle(x, seed=1, out=torch.empty_like(x)), wanted, device)
        same(c.shuffle(x, seed=1, out=x), wanted, device)
    with pytest.raises(IndexError):
        c.take(x, torch.tensor([5], device=device))


def resident_loaders(device):
    x = np.arange(10_000).reshape(5000, 2)
    for options in ({}, {"shuffle": True}, {"shuffle": True, "rank": 1, "world_size": 3}, {"weights": np.arange(5000)}):
        theirs = c.Loader(x, 300, seed=0, **options)
        ours = c.Loader({"x": torch.from_numpy(x).to(device)}, 300, seed=0, **options)
        for got, wanted in zip(ours, theirs, strict=True):
            same(got["x"], torch.from_numpy(wanted), device)


def buffers(device):
    ours, theirs = (c.ShuffleBuffer(50, 8, seed=0) for _ in range(2))
    for chunk in np.arange(600).reshape(-1, 10, 2):
        ours.add_many(torch.from_numpy(chunk).to(device))
        theirs.add_many(chunk)
        while theirs.can_retrieve():
            same(ours.retrieve(), torch.from_numpy(theirs.retrieve()), device)


def host_loaders(device, target=None):
    n = 30_000
    data = {
        "x": rng.random((n, 3, 2, 5), "f4").transpose(0, 3, 1, 2),
        "y": np.arange(n, dtype="i2"),
        "b": np.arange(n) % 3 == 0,
    }
    lists = pa.table({"l": [[i] * (i % 3) for i in range(n)], "s": ["a"] * n})
    for extra, transform in (
        ({}, None),
        ({"t": lists}, None),
        ({"t": lists}, lambda batch: batch | {"x": batch["x"][:, ::2]}),
    ):
        ours, theirs = (
            c.Loader(data | extra, 7000, shuffle=True, seed=0, transform=transform, device=where)
            for where in (target or device, "cpu")
        )
        for got, wanted in zip(list(ours), theirs, strict=True):
            for name in data:
                same(got[name], wanted[name], device)
            for a, b in zip(got["t"]["l"], wanted["t"]["l"], strict=True) if extra else ():
                same(a, b, device)


def uniques(device):
    specials = [0.0, -0.0, 1.5, -2, np.nan, np.inf]
    arrays = [
        rng.integers(-50, 3000, (40, 60)),
        rng.choice(rng.integers(-(2**40), 2**40, 700), (500, 2)),
        np.r_[rng.integers(0, 900, 999), 2**50].reshape(-1, 2),
        np.array([[-(2**63), 2**63 - 1], [-(2**63), 2**63 - 2]]),
        np.array([[-(2**63), 0], [-(2**63), 2**63 - 2]]),
        rng.choice(rng.integers(-(2**63), 2**63, 9), (300, 2)),
        *(rng.choice([0, 1, 200, -1], (50, 2)).astype(dtype) for dtype in ("u1", "u8", "?", "i1")),
        *(rng.choice(specials, (50, 2)).astype(dtype) for dtype in ("f2", "f8")),
        np.zeros((0, 2), int),
        np.zeros((3, 0), int),
    ]
    flags = ("return_index", "return_inverse", "return_counts")
    for x, axis, in_order, equal_nan in itertools.product(arrays, (None, 0, -1), (True, False), (True, False)):
        for asked in (flags, flags[1:2]) if equal_nan else (flags,):
            options = {"axis": axis, "sorted": in_order, "equal_nan": equal_nan, **dict.fromkeys(asked, True)}
            for got, wanted in zip(
                c.unique(torch.from_numpy(x).to(device), **options), c.unique(x, **options), strict=True
            ):
                assert got.device.type == device
                np.testing.assert_array_equal(got.cpu().numpy(), wanted, strict=True)
    assert (
        c.unique(torch.tensor([2, 1, 2], dtype=torch.bfloat16, device=device)).tolist()
        == c.unique(torch.tensor([2, 1, 2], device=device)).tolist()
        == [1, 2]
    )


DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.uint16, torch.int16, torch.uint32, torch.int32, torch.uint64),
    *(torch.int64, torch.float8_e4m3fn, torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64),
]


def same_bits(got, wanted, device):
    assert got.dtype == wanted.dtype
    same(got.contiguous().view(torch.uint8), wanted.contiguous().view(torch.uint8), device)


def every_type(device):
    """On a GPU, torch's own operations lack many types."""
    lengths = [3, 0, 5, 1]
    for dtype in DTYPES:
        host = torch.from_numpy(rng.integers(0, 100, (9, 2))).to(dtype)

        def results(x):
            yield c.pad_sequences(x.split(lengths), value=1, side="left")[0]
            yield c.pad_sequences(c.Ragged(x[:, 0], np.cumsum([0, *lengths])), length=6)[0]
            yield c.take(x.T, [1, 0, 1])
            yield c.take(c.concat([x, x[:4]]), [12, 0, 9])
            yield c.take(c.windows(x, 3), [4, 0])
            yield from c.Loader(list(x), 4, shuffle=True, seed=0)
            yield from c.Loader(c.from_chunks(lambda _: x.split(2)), 4, shuffle=True, seed=0)
            yield from () if x.is_complex() else c.unique(x, return_inverse=True, return_counts=True)

        for got, wanted in zip(results(host.to(device, copy=True)), list(results(host)), strict=True):
            same_bits(got, wanted, device)


CHECKS = [every_type, permutations, huge_orders, gathers, resident_loaders, buffers, uniques]
