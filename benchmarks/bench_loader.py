import itertools
import json
import resource
import statistics
from unittest import mock

import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler

import croupier
from benchmarks.harness import Figure, Race, benchmark, clock, count, drain, duration
from benchmarks.peers import copies, epoch_is, index_loops, matrix, rng


def race(work, data, x, batch_size, peers, target, scale=None, **options):
    loader = croupier.Loader(data, batch_size, shuffle=True, seed=0, **options)
    check = epoch_is(loader, lambda batch, rows: np.array_equal(batch[0] if type(batch) is tuple else batch, x[rows]))
    limit = copies(x, np.ones_like(x)) if x.nbytes > 10**8 and not scale else {}
    return Race(work, lambda: drain(loader), peers, check, target, scale or {}, limit=limit)


@benchmark
def loader():
    x = matrix(2 * 10**6, 16)
    t = torch.from_numpy(x)
    for size in (32, 256, 4096):
        yield race(f"2e6 rows of 64 B, batch {size}", x, x, size, index_loops(x, size), 3)
        peer = {"index_select loop": index_loops(x, size)["index_select loop"]}
        yield race("  as tensors", t, x, size, peer, 3)
    for x, size, target in ((x, 256, 3), (matrix(700_000, 120), 900, 2)):  # noqa: B020
        t, y = torch.from_numpy(x), torch.arange(len(x))

        def pairs():
            for rows in torch.randperm(len(t)).split(size):
                t.index_select(0, rows), y.index_select(0, rows)

        work = f"(x, y), batch {size}, rows of {x[0].nbytes} B"
        yield race(work, (t, y), x, size, {"index_select loop": pairs}, target)
    x = matrix(1000, 16)
    yield race("1000 rows of 64 B, batch 32", x, x, 32, index_loops(x, 32), 1)
    x = matrix(10**6, 128)
    for size in (128, 1024):
        yield race(f"1e6 rows of 512 B, batch {size}", x, x, size, index_loops(x, size), 2)
    for width, size in ((3072, 256), (150_528, 64), (4_000_000, 16)):
        x = matrix(640_000_000 // width, width, dtype=np.uint8)
        yield race(f"Rows of {count(width)} B, batch {size}", x, x, size, index_loops(x, size), None)


@benchmark
def items():
    n = 50_000
    x = matrix(n, 16)
    kinds = {
        "ints": list(range(n)),
        "(array, int) pairs": [(row, i) for i, row in enumerate(x)],
        "(tensor, int) pairs": [(torch.tensor(row), i) for i, row in enumerate(x)],
        "dicts of an array, a float and text": [{"x": row, "y": i / 2, "id": str(i)} for i, row in enumerate(x)],
    }
    for name, data in kinds.items():
        ours, theirs = croupier.Loader(data, 64, shuffle=True, seed=0), DataLoader(data, 64, shuffle=True)
        check = epoch_is(ours, lambda batch, rows: repr(croupier.unbatch(batch)[1]) == repr(batch_row(data, rows[1])))
        yield Race(f"5e4 {name}, batch 64", lambda: drain(ours), {"DataLoader": lambda: drain(theirs)}, check, 2)


def batch_row(data, index):
    return croupier.unbatch(croupier.collate([data[index]]))[0]


@benchmark
def reuse():
    x = matrix(320, 2 << 20, dtype=np.uint8)
    fresh = croupier.Loader(x, 32, shuffle=True, seed=0)

    def without_reuse():
        with mock.patch("croupier.runtime.memory.BufferPool.empty", lambda _, shape, dtype: np.empty(shape, dtype)):
            drain(fresh)

    entry = race("Rows of 2 MiB, batch 32", x, x, 32, {"the same in fresh memory": without_reuse}, None)
    yield entry
    for name, epoch in (("with reuse", entry.ours), ("in fresh memory", without_reuse)):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        epoch()
        yield Figure(
            f"Page faults in a warm epoch, {name}", str(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
        )


@benchmark
def training():
    x, y = matrix(200_000, 256), rng.integers(0, 10, 200_000)
    x[:, 0] = 1
    model = torch.nn.Sequential(torch.nn.Linear(256, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))

    def epoch(loader):
        rows = 0
        for inputs, labels in loader:
            torch.nn.functional.cross_entropy(model(inputs), labels).backward()
            rows += len(labels)
        return rows

    for size in (128, 2048):
        ours, plain = (
            croupier.Loader((x, y), size, shuffle=True, seed=0, device="cpu", num_workers=k) for k in (None, 0)
        )
        work, peers = f"A small MLP on the same cores, batch {size}", {"num_workers=0": lambda: epoch(plain)}
        yield Race(work, lambda: epoch(ours), peers, lambda rows: rows == len(x), 1)


class Positions:
    """1e12 rows that take no memory."""

    def __len__(self):
        return 10**12

    def take_rows(self, indices, out=None):
        return indices


@benchmark
def ranks():
    x = matrix(4 * 10**6, 16)
    whole = croupier.Loader(x, 256, shuffle=True, seed=0)
    rank = croupier.Loader(x, 256, shuffle=True, seed=0, rank=1, world_size=4)
    check = lambda _: sum(map(len, rank)) == len(x) // 4
    yield Race(
        "Rank 1 of 4, for each row",
        lambda: drain(rank),
        {"one rank": lambda: drain(whole)},
        check,
        0.8,
        {"one rank": 0.25},
    )

    def first_batch(state=None):
        loader = croupier.Loader(Positions(), 256, shuffle=True, seed=0, rank=7777, world_size=10_000)
        if state:
            loader.load_state_dict(state)
        return loader, next(iter(loader))

    used, _ = first_batch()
    drain(itertools.islice(used, 1000))
    state = used.state_dict()
    for name, call in (("fresh", first_batch), ("resumed", lambda: first_batch(state))):
        seconds = statistics.median(clock(call) for _ in range(20))
        yield Figure(f"First batch of 1e12 rows on 10,000 ranks, {name}", duration(seconds), "10 ms")
    sampler = DistributedSampler(range(2 * 10**8), 10_000, 7777)
    yield Figure("First index of DistributedSampler, 2e8 rows", duration(clock(lambda: next(iter(sampler)))))
    yield Figure("State as JSON", f"{len(json.dumps(state))} bytes", "under 1 KB")
