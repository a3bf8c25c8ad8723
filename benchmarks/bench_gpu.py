"""These print nothing where there is no CUDA card."""

import dataclasses
import functools
import itertools

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

import croupier
from benchmarks.data import odd_parquet_set, parquet_set
from benchmarks.harness import Figure, Race, benchmark, count, drain
from benchmarks.peers import epoch_is, matrix, rng
from croupier.rows.structure import leaves


def race(work, ours, peers, check, target, scale=None):
    def finished(call):
        return lambda: (call(), torch.cuda.synchronize())[0]

    return Race(
        work, finished(ours), {name: finished(call) for name, call in peers.items()}, check, target, scale or {}
    )


def loader_race(work, data, host, size, peers, target, scale=None, **options):
    loader = croupier.Loader(data, size, shuffle=True, seed=0, **options)
    return race(
        work,
        lambda: drain(loader),
        peers,
        epoch_is(loader, lambda batch, rows: np.array_equal(batch.cpu(), host[rows])),
        target,
        scale,
    )


def on_a_card(function):
    @functools.wraps(function)
    def races():
        if torch.cuda.is_available():
            yield Figure("The card", torch.cuda.get_device_name())
            yield from function()

    return benchmark(races)


@on_a_card
def gpu():
    for n, target in ((10**4, None), (10**6, None), (10**8, 10)):
        check = lambda order: np.array_equal(order.cpu(), croupier.permutation(n, seed=0))
        peers = {"torch.randperm": lambda: torch.randperm(n, device="cuda")}
        ours = lambda: croupier.permutation(n, seed=0, device="cuda")
        yield race(f"permutation, {count(n)}", ours, peers, check, target)
    for shape in ((10**8,), (10**7, 16), (10**5, 25), (4 * 10**6, 128), (10**5, 5001)):
        x = torch.rand(shape, device="cuda")
        work, ours = f"shuffle, {' × '.join(map(count, shape))} float32", lambda: croupier.shuffle(x, seed=0)
        peers = {"index_select": lambda: x.index_select(0, torch.randperm(len(x), device="cuda"))}
        check = lambda got: torch.equal(got, x[croupier.permutation(len(x), seed=0, device="cuda")])
        yield race(work, ours, peers, check, 2)
        if shape[-1] in (128, 5001):
            yield race(f"  the same {work}", ours, {"a copy on the card": x.clone}, check, 0.8)
    for host, size in ((matrix(2 * 10**6, 16), 256), (matrix(2 * 10**6, 16), 4096), (matrix(50_000, 3, 32, 32), 128)):
        x = torch.from_numpy(host).cuda()
        loop = lambda: drain(x.index_select(0, rows) for rows in torch.randperm(len(x), device="cuda").split(size))
        work = f"Loader, {host[0].nbytes:,}-byte rows on the card, batch {size}"
        yield loader_race(work, x, host, size, {"index_select loop": loop}, 2)


@on_a_card
def gpu_unique():
    kinds = {
        "below 1e6": lambda n: rng.integers(0, 10**6, n),
        "below 1e8": lambda n: rng.integers(0, 10**8, n),
        "Zipf, below 1e7": lambda n: rng.zipf(1.1, n) % 10**7,
        "Zipf, hashed to 64 bits": lambda n: rng.zipf(1.1, n) % 10**7 * 0x1E3779B97F4A7C15,
        "distinct, of 64 bits": lambda n: rng.integers(-(2**63), 2**63, n),
        "in clusters far apart": lambda n: rng.integers(0, 10, n) << 40 | rng.integers(0, 10**6, n),
    }
    for n in (10**4, 5 * 10**5, 10**7):
        for kind, make in kinds.items():
            ids = torch.from_numpy(make(n)).cuda()
            theirs = lambda: torch.unique(ids, return_inverse=True)
            check = lambda got: all(map(torch.equal, got, theirs(), strict=True))
            ours = lambda: croupier.unique(ids, return_inverse=True)
            yield race(f"{count(n)} ids, {kind}", ours, {"torch.unique": theirs}, check, 2 if n == 5 * 10**5 else None)


def transfer_race(work, data, size, **options):
    """The slower of a pinned copy of as many bytes and the same Loader on the host is the bound."""
    ours, theirs = (croupier.Loader(data, size, shuffle=True, seed=0, device=at, **options) for at in ("cuda", "cpu"))
    tensors = lambda batch: [leaf for leaf in leaves(batch) if isinstance(leaf, torch.Tensor)]
    pinned = torch.empty(1 << 28, dtype=torch.uint8, pin_memory=True)
    scale = {"a pinned copy": sum(t.nbytes for batch in theirs for t in tensors(batch)) / len(pinned)}
    bounds = {"a pinned copy": lambda: pinned.cuda(non_blocking=True), "the same on the host": lambda: drain(theirs)}

    def check(_):
        theirs.set_epoch(ours.epoch)
        pairs = itertools.islice(zip(ours, theirs, strict=True), 50)
        return all(torch.equal(a.cpu(), b) for pair in pairs for a, b in zip(*map(tensors, pair), strict=True))

    return dataclasses.replace(race(work, lambda: drain(ours), bounds, check, 0.8, scale), choose=max)


@on_a_card
def gpu_transfers():
    x = matrix(8 * 10**6, 16)
    yield transfer_race("64-byte rows, batch 1,024", x, 1024)
    yield transfer_race("64-byte rows and labels, batch 256", (x, np.arange(len(x))), 256)
    yield transfer_race("2 kB rows, batch 1,024", matrix(10**6, 512), 1024)
    yield transfer_race("150 kB images, batch 256", matrix(20_000, 150_528, dtype=np.uint8), 256)
    for work, folder, size in (
        ("41 columns of numbers", parquet_set(), 4096),
        ("numbers, text and lists", parquet_set(varied=True), 4096),
        ("token lists", odd_parquet_set("tokens"), 256),
        ("vectors", odd_parquet_set("embeddings"), 256),
    ):
        scan = croupier.scan_parquet(folder)
        yield transfer_race(f"Parquet, {work}, batch {size:,}", scan, size, memory="256MiB", interleave=4)
    rows = TensorDataset(torch.from_numpy(x[:200_000]))
    theirs = {
        w: DataLoader(rows, 1024, shuffle=True, pin_memory=True, num_workers=w, persistent_workers=w > 0)
        for w in (4, 14)
    }
    peers = {
        f"DataLoader, {w} workers": lambda w=w: drain(b.cuda(non_blocking=True) for (b,) in theirs[w]) for w in theirs
    }
    yield loader_race("64-byte rows, beside DataLoader", x, x, 1024, peers, 10, dict.fromkeys(peers, 40), device="cuda")
