import numpy as np
import pandas as pd
import polars as pl
import torch
from scipy import sparse
from sklearn import model_selection
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset

import croupier
from benchmarks.data import scratch
from benchmarks.harness import Race, benchmark, drain
from benchmarks.peers import epoch_is, matrix, rng


def loader(data, size=256):
    return croupier.Loader(data, size, shuffle=True, seed=0)


@benchmark
def views():
    x = matrix(2 * 10**6, 16)
    bare, t = loader(x), torch.from_numpy(x)
    train = croupier.shuffled(croupier.split_rows(x, 0.9, shuffle=True, seed=1)[0], seed=2)
    parts = np.array_split(x, 10)
    tokens = rng.integers(0, 50_000, 64 * 10**6, np.uint16)
    for name, view, rows, theirs in (
        ("shuffled(split_rows(...))", train, train[:], Subset(TensorDataset(t), train.indices.tolist())),
        (
            "concat of 10 arrays",
            croupier.concat(parts),
            x,
            ConcatDataset([TensorDataset(torch.from_numpy(p)) for p in parts]),
        ),
        ("windows of 32 tokens", croupier.windows(tokens, 32, stride=32), tokens.reshape(-1, 32), None),
    ):
        ours = loader(view)
        check = epoch_is(ours, lambda batch, order: np.array_equal(batch, rows[order]))
        yield Race(
            name,
            lambda: drain(ours),
            {"the bare array": lambda: drain(bare)},
            check,
            0.7,
            {"the bare array": len(view) / len(x)},
        )
        if theirs:
            slow = DataLoader(theirs, 256, sampler=rng.permutation(len(view))[:50_000].tolist())
            yield Race(
                "  beside DataLoader",
                lambda: drain(ours),
                {"DataLoader": lambda: drain(slow)},
                check,
                50,
                {"DataLoader": len(view) / 50_000},
            )
    picks, out = rng.integers(0, len(train), 10**6), matrix(10**6, 16)
    check = lambda result: np.array_equal(result, train[:][picks])
    yield Race(
        "take(view, 1e6 rows, out=)",
        lambda: croupier.take(train, picks, out=out),
        {"without out": lambda: croupier.take(train, picks)},
        check,
        1,
    )


def loop(n, size, gather):
    order = rng.permutation(n)
    for start in range(0, n, size):
        gather(order[start : start + size])


@benchmark
def containers():
    import datasets

    n = 500_000
    columns = {"id": np.arange(n)} | {f"f{i}": rng.random(n, np.float32) for i in range(12)}
    columns |= {f"n{i}": rng.integers(0, 99, n) for i in range(4)}
    frame = pd.DataFrame(columns)
    mixed = frame.assign(kind=pd.Categorical(rng.integers(0, 9, n)), text=frame["id"].astype(str))
    polars, csr = pl.from_pandas(mixed.drop(columns="kind")), sparse.random(n, 10**5, 2e-4, "csr", np.float32, rng)
    datasets.disable_progress_bars()
    datasets.Dataset.from_pandas(mixed.drop(columns="kind")).save_to_disk(scratch() / "dataset")
    dataset = datasets.load_from_disk(scratch() / "dataset")
    same_ids = lambda batch, order: np.array_equal(batch["id"], order)
    for size in (64, 1024):
        for name, data, peers, right, target in (
            (
                "pandas, 17 numeric columns",
                frame,
                {"iloc loop": lambda: loop(n, size, lambda i: frame.iloc[i])},
                same_ids,
                3,
            ),
            (
                "pandas, also text and categories",
                mixed,
                {"iloc loop": lambda: loop(n, size, lambda i: mixed.iloc[i])},
                same_ids,
                3,
            ),
            ("Polars, also text", polars, {"gather loop": lambda: loop(n, size, lambda i: polars[i])}, same_ids, 3),
            (
                "CSR, 20 entries a row",
                csr,
                {"X[indices] loop": lambda: loop(n, size, lambda i: csr[i])},
                lambda b, i: not (b != csr[i]).nnz,
                3,
            ),
            (
                "Hugging Face Dataset",
                dataset,
                {
                    "shuffle().iter, as Arrow": lambda: drain(
                        dataset.with_format("arrow").shuffle(keep_in_memory=True).iter(size)
                    )
                },
                same_ids,
                5,
            ),
        ):
            ours = loader(data, size)
            yield Race(f"{name}, batch {size}", lambda: drain(ours), peers, epoch_is(ours, right), target)


@benchmark
def splits():
    y = rng.integers(0, 10, 10**7)
    rows = np.arange(len(y))

    def stratified(parts):
        return all(np.abs(np.bincount(y[part]) - np.bincount(y) * len(part) / len(y)).max() < 1 for part in parts)

    ours = lambda: [part.indices for part in croupier.split_rows(y, 0.8, shuffle=True, seed=0, stratify=y)]
    theirs = lambda: next(model_selection.StratifiedShuffleSplit(1, test_size=0.2).split(rows, y))
    yield Race("Stratified split_rows, 1e7 rows, with .indices", ours, {"scikit-learn": theirs}, stratified, 3)
    ours = lambda: [part.indices for fold in croupier.kfolds(y, shuffle=True, seed=0, stratify=y) for part in fold]
    theirs = lambda: list(model_selection.StratifiedKFold(shuffle=True).split(rows, y))
    yield Race("Stratified kfolds, 1e7 rows, with .indices", ours, {"scikit-learn": theirs}, stratified, 3)
