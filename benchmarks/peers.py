"""Data and baselines that several benchmarks share."""

import numpy as np
import torch

import croupier
from croupier.runtime.threads import parallel_ranges

rng = np.random.default_rng(0)


def matrix(n, *row, dtype=np.float32):
    """Rows whose first element tells them apart. All pages are touched."""
    x = np.ones((n, *row), dtype)
    x.reshape(n, -1)[:, 0] = np.arange(n).astype(dtype)
    return x


def copies(source, target):
    """Plain copies on all threads: the bound on any gather."""
    flat, to = source.reshape(-1), target.reshape(-1)
    return {
        "a threaded copy": lambda: parallel_ranges(lambda a, b: np.copyto(to[a:b], flat[a:b]), len(flat), 1),
        "torch's copy": lambda: torch.from_numpy(to).copy_(torch.from_numpy(flat)),
    }


def index_loops(x, batch_size):
    """One shuffled epoch, as people write it by hand."""
    t = torch.from_numpy(x)

    def with_torch():
        for indices in torch.randperm(len(t)).split(batch_size):
            t.index_select(0, indices)

    def with_numpy():
        order = rng.permutation(len(x))
        for start in range(0, len(x), batch_size):
            x.take(order[start : start + batch_size], 0)

    return {"index_select loop": with_torch, "NumPy take loop": with_numpy}


def epoch_is(loader, expected):
    """A check that epoch 0 of a loader with seed 0 is `expected(order)`, batch by batch."""

    def check(_):

        loader.set_epoch(0)
        order = croupier.permutation(loader.state_dict()["order"]["length"], seed=(0, 0))
        starts = range(0, len(order), loader.batch_size)
        pairs = zip(loader, starts, strict=True)
        return all(expected(batch, order[start : start + loader.batch_size]) for batch, start in pairs)

    return check
