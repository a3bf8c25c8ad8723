"""Beside other loaders, each used in the quickest way that it allows."""

import importlib.util
import itertools

import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, RandomSampler, TensorDataset, get_worker_info

import croupier
from benchmarks.bench_loader import race as array_race
from benchmarks.bench_parquet import BATCH
from benchmarks.bench_parquet import race as parquet_race
from benchmarks.data import parquet_set, scratch
from benchmarks.harness import benchmark, drain
from benchmarks.parquet_loops import pyarrow_loop
from benchmarks.peers import matrix

HAS_GRAIN = importlib.util.find_spec("grain") is not None
BUFFER_ROWS = 500_000


class Loop(IterableDataset):
    """Each worker runs the PyArrow loop on its share of the files."""

    def __init__(self, paths):
        self.paths = paths

    def __iter__(self):
        worker = get_worker_info()
        return pyarrow_loop(self.paths[worker.id :: worker.num_workers] if worker else self.paths, BATCH)


@benchmark
def other_loaders():
    from torchdata.stateful_dataloader import StatefulDataLoader

    x = matrix(2 * 10**6, 16)
    y = np.arange(len(x))
    rows, part = TensorDataset(torch.from_numpy(x), torch.from_numpy(y)), 50_000
    whole_batches = {"batch_size": None, "sampler": BatchSampler(RandomSampler(rows), 256, False)}
    peers = {
        "DataLoader": (lambda: drain(DataLoader(TensorDataset(*rows[:part]), 256, shuffle=True)), len(x) / part),
        "DataLoader, indexing whole batches": (lambda: drain(DataLoader(rows, **whole_batches)), 1),
        "StatefulDataLoader, indexing whole batches": (lambda: drain(StatefulDataLoader(rows, **whole_batches)), 1),
    }
    if HAS_GRAIN:
        import grain

        order = grain.MapDataset.range(len(x)).shuffle(0)[:part].batch(256).map(lambda at: (x[at], y[at]))
        peers["Grain"] = lambda: drain(order.to_iter_dataset(grain.ReadOptions(0, 0))), len(x) / part
    for name, (peer, scale) in peers.items():
        yield array_race(f"Arrays, beside {name}", (x, y), x, 256, {name: peer}, 2, {name: scale}, device="cpu")

    paths = sorted((folder := parquet_set()).iterdir())
    stateful = {
        f"StatefulDataLoader around the PyArrow loop, {k} workers": StatefulDataLoader(
            Loop(paths), None, num_workers=k, persistent_workers=k > 0
        )
        for k in (0, croupier.get_num_threads())
    }
    peers = {name: lambda loader=loader: drain(loader) for name, loader in stateful.items()}
    yield parquet_race("Parquet, beside StatefulDataLoader", folder, 2, peers=peers)
    yield parquet_race(
        "Parquet, beside Hugging Face", folder, 10, peers={"Hugging Face streaming": lambda: streaming(paths)}
    )
    if HAS_GRAIN:
        race = parquet_race("Parquet, beside Grain", folder, 10, peers={"Grain": lambda: with_grain(paths, 5)})
        race.scale["Grain"] = 4 * 10**6 / (5 * BATCH)
        yield race


def streaming(paths):
    import datasets

    stream = datasets.IterableDataset.from_parquet(list(map(str, paths)), cache_dir=scratch() / "hf")
    drain(stream.with_format("numpy").shuffle(seed=0, buffer_size=BUFFER_ROWS).iter(BATCH))


def with_grain(paths, batches):
    """This does not shuffle, since filling a buffer would be most of so short a run."""
    import grain

    drain(itertools.islice(grain.experimental.ParquetIterDataset(str(paths[0])).batch(BATCH), batches))
