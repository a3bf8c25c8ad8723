"""These print nothing where there is no CUDA card."""

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

import croupier
from benchmarks.harness import Figure, Race, benchmark, count, drain
from benchmarks.peers import epoch_is, matrix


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


@benchmark
def gpu():
    if not torch.cuda.is_available():
        return
    yield Figure("The card", torch.cuda.get_device_name())
    for n, target in ((10**6, 3), (10**8, 10)):
        check = lambda order: np.array_equal(order.cpu(), croupier.permutation(n, seed=0))
        peers = {"torch.randperm": lambda: torch.randperm(n, device="cuda")}
        yield race(
            f"permutation, {count(n)}", lambda: croupier.permutation(n, seed=0, device="cuda"), peers, check, target
        )
    for shape in ((10**8,), (4 * 10**6, 128), (10**5, 5000)):
        x = torch.rand(shape, device="cuda")
        peers = (
            {"x[randperm]": lambda: x[torch.randperm(len(x), device="cuda")]}
            if x.ndim == 1
            else {"a device copy": x.clone}
        )
        check = lambda got: torch.equal(got, x[croupier.permutation(len(x), seed=0, device="cuda")])
        yield race(
            f"shuffle, {' × '.join(map(count, shape))} float32",
            lambda: croupier.shuffle(x, seed=0),
            peers,
            check,
            2 if x.ndim == 1 else 0.8,
        )
    host = matrix(2 * 10**6, 16)
    x = torch.from_numpy(host).cuda()
    for size in (256, 4096):
        loop = lambda: drain(x.index_select(0, rows) for rows in torch.randperm(len(x), device="cuda").split(size))
        yield loader_race(f"Loader on resident data, batch {size}", x, host, size, {"index_select loop": loop}, 3)
    part = TensorDataset(torch.from_numpy(host[:200_000]))
    theirs = {
        w: DataLoader(part, 1024, shuffle=True, pin_memory=True, num_workers=w, persistent_workers=w > 0)
        for w in (0, 4, 8, 14)
    }
    peers = {
        f"DataLoader, {w} workers": lambda w=w: drain(b.cuda(non_blocking=True) for (b,) in theirs[w]) for w in theirs
    }
    yield loader_race(
        "Loader from the host, 64-byte rows", host, host, 1024, peers, 10, dict.fromkeys(peers, 10), device="cuda"
    )
    images = matrix(20_000, 150_528, dtype=np.uint8)
    pinned = torch.from_numpy(images).pin_memory()
    yield loader_race(
        "Loader from the host, images",
        images,
        images,
        256,
        {"a pinned copy": lambda: pinned.cuda(non_blocking=True)},
        0.8,
        device="cuda",
    )
    for n in (10**4, 10**5, 5 * 10**5, 10**7):
        for top in (n, 10 * n, 2**62):
            ids = torch.randint(top, (n,), device="cuda")
            theirs = lambda: torch.unique(ids, return_inverse=True)
            check = lambda got: all(map(torch.equal, got, theirs()))
            ours = lambda: croupier.unique(ids, return_inverse=True)
            yield race(
                f"unique and inverse, {count(n)} ids below {top:.0e}",
                ours,
                {"torch.unique": theirs},
                check,
                2 if top < 2**62 else 1,
            )
