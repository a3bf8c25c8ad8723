"""Each public name through each interface, beside the obvious line, on shapes that no other benchmark has."""

from functools import lru_cache, partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import scipy.sparse
import torch
from sklearn import model_selection
from torch.nn import functional

import croupier
from benchmarks.harness import Sweep, benchmark, drain
from benchmarks.peers import matrix, rng

BATCH = 48


def ids(data):
    """The numbers that `containers` puts first in each row."""
    if isinstance(data, tuple | dict):
        return ids(data["id"] if isinstance(data, dict) else data[0])
    if isinstance(data, pa.Table | pd.DataFrame | pl.DataFrame):
        return data["id"].to_numpy()
    array = np.asarray(data[:, :1].toarray() if scipy.sparse.issparse(data) else data)
    return array.reshape(len(array), -1)[:, 0].astype(np.int64)


def table(n):
    return pa.table({"id": np.arange(n), "price": rng.random(n), "word": rng.integers(0, 10**6, n).astype(str)})


def csr(n):
    return scipy.sparse.csr_array(matrix(n, 12) * np.c_[np.ones(n), rng.random((n, 11)) < 0.3])


def by_index(data, rows):
    return data[rows]


def of_each(data, rows):
    return {key: column[rows] for key, column in data.items()}


# What each container is called, how it is made, and how it is indexed by hand.
CONTAINERS = [
    ("int32 vector", lambda n: np.arange(n, dtype=np.int32), "x[i]", by_index),
    ("n × 11 float64", lambda n: matrix(n, 11, dtype=np.float64), "x[i]", by_index),
    ("n × 11, Fortran order", lambda n: np.asfortranarray(matrix(n, 11)), "x[i]", by_index),
    ("n × 5 × 7, sliced", lambda n: matrix(n, 6, 9)[:, :5, :7], "x[i]", by_index),
    ("object array", lambda n: np.arange(n).astype(object), "x[i]", by_index),
    ("int64 tensor", torch.arange, "t[i]", by_index),
    ("n × 11 tensor", lambda n: torch.from_numpy(matrix(n, 11)), "t[i]", by_index),
    ("(x, y)", lambda n: (matrix(n, 11), np.arange(n)), "x[i], y[i]", lambda xy, i: (xy[0][i], xy[1][i])),
    (
        "dict of 3 tensors",
        lambda n: {"id": torch.arange(n), "x": torch.ones(n, 11).bfloat16(), "mask": torch.ones(n, 11).bool()},
        "{k: t[i] ...}",
        of_each,
    ),
    ("list", lambda n: list(range(n)), "[x[k] for k in i]", lambda x, i: [x[k] for k in i.tolist()]),
    ("Arrow table", table, "table.take(i)", lambda x, i: x.take(i)),
    ("pandas", lambda n: table(n).to_pandas(), "df.iloc[i]", lambda x, i: x.iloc[i]),
    ("Polars", lambda n: pl.DataFrame(table(n)), "df[i]", by_index),
    ("CSR", csr, "x[i]", by_index),
]


def random_order(name, n):
    return torch.randperm(n) if "tensor" in name else rng.permutation(n)


def is_shuffled(result, n):
    return np.array_equal(ids(result), croupier.permutation(n, seed=0))


@benchmark
def every_take():
    for name, make, line, index in CONTAINERS:

        def calls(n):
            data, rows = make(n), random_order(name, n)
            return lambda: croupier.take(data, rows), lambda: index(data, rows), lambda r: np.array_equal(ids(r), rows)

        yield Sweep(name, line, calls)

    def into(n):
        x, out, rows = matrix(n, 11), matrix(n, 11), rng.permutation(n)
        return lambda: croupier.take(x, rows, out=out), lambda: x.take(rows, 0, out), lambda r: (ids(r) == rows).all()

    yield Sweep("n × 11, `out=`", "x.take(i, 0, out)", into)


@benchmark
def every_shuffle():
    for name, make, line, index in CONTAINERS:

        def calls(n):
            data = make(n)
            ours = lambda: croupier.shuffle(data, seed=0)
            return ours, lambda: index(data, random_order(name, n)), lambda result: is_shuffled(result, n)

        yield Sweep(name, line, calls)
    for name, make, *_ in CONTAINERS[:2]:

        def in_place(n):
            x = make(n)
            return lambda: croupier.shuffle(x, seed=0, out=x), lambda: rng.shuffle(x), lambda r: is_shuffled(r, n)

        yield Sweep(f"{name}, in place", "rng.shuffle(x)", in_place)


def epochs(name, data, n, index, **options):
    loader = croupier.Loader(data, BATCH, **{"shuffle": True, "seed": 0, **options})

    def by_hand():
        order = random_order(name, n) if options.get("shuffle", True) else None
        for start in range(0, n, BATCH):
            index(data, slice(start, start + BATCH) if order is None else order[start : start + BATCH])

    is_whole = lambda _: np.array_equal(np.sort(np.concatenate(list(map(ids, loader)))), np.arange(n))
    return lambda: drain(loader), by_hand, is_whole


@benchmark
def every_loader():
    for name, make, line, index in CONTAINERS:
        if name == "list":
            line, index = "np.array([x[k] for k in i])", lambda x, i: np.array([x[k] for k in i.tolist()])
        yield Sweep(name, line, lambda n: epochs(name, make(n), n, index))
    for name, line, index, options in (
        ("Not shuffled", "x[a:b].copy()", lambda x, rows: x[rows].copy(), {"shuffle": False}),
        ("With `transform`", "abs(x[i])", lambda x, rows: abs(x[rows]), {"transform": abs}),
        ("With `device='cpu'`", "from_numpy(x[i])", lambda x, rows: torch.from_numpy(x[rows]), {"device": "cpu"}),
    ):
        yield Sweep(name, line, lambda n: epochs("", matrix(n, 11), n, index, **options))

    def sampler(n):
        ours = croupier.BatchSampler(n, BATCH, shuffle=True)
        theirs = torch.utils.data.BatchSampler(torch.utils.data.RandomSampler(range(n)), BATCH, False)
        return lambda: list(ours), lambda: list(theirs), lambda r: sorted(np.concatenate(r)) == list(range(n))

    yield Sweep("`BatchSampler`", "torch's BatchSampler", sampler)


@benchmark
def every_unique():
    inverse, counts = {"return_inverse": True}, {"return_counts": True}
    for name, make, flags in (
        ("int32 ids", lambda n: rng.integers(0, 3 * n, n, np.int32), {}),
        ("int32 ids, inverse", lambda n: rng.integers(0, 3 * n, n, np.int32), inverse),
        ("7 int16 labels, counts", lambda n: rng.integers(0, 7, n, np.int16), counts),
        ("float32", lambda n: rng.random(n, np.float32), {}),
        ("float64, counts", rng.random, counts),
        ("days, first index", lambda n: rng.integers(0, 9000, n).astype("M8[D]"), {"return_index": True}),
        ("words, counts", lambda n: rng.integers(0, n, n).astype("U7"), counts),
        ("n × 3, `axis=0`", lambda n: rng.integers(0, 40, (n, 3)), {"axis": 0}),
        ("int64 tensor", lambda n: torch.randint(3 * n, (n,)), {}),
        ("int64 tensor, inverse", lambda n: torch.randint(3 * n, (n,)), inverse),
        ("float32 tensor, counts", torch.rand, counts),
    ):
        theirs = torch.unique if "tensor" in name else np.unique

        def calls(n):
            x = make(n)
            same = lambda r: all(
                map(np.array_equal, *((y if flags.keys() - {"axis"} else [y]) for y in (r, line())), strict=True)
            )
            line = lambda: theirs(x, **flags)
            return lambda: croupier.unique(x, **flags), line, same

        yield Sweep(name, "torch.unique" if "tensor" in name else "np.unique", calls)


@benchmark
def every_other():
    """A view is made and then read whole."""

    @lru_cache(1)
    def given(n):
        x, y, w = matrix(n, 11), rng.integers(0, 7, n), rng.random(n)
        return x, y, w / w.sum()

    def balanced(x, y, size):
        return x[rng.permutation(np.concatenate([rng.choice(np.flatnonzero(y == c), size) for c in range(7)]))]

    def read(views):
        return [view[:] for view in views]

    c, stratified = croupier, model_selection.StratifiedKFold(4, shuffle=True)
    for name, line, ours, theirs in (
        ("subset", "x[mask]", lambda x, y, w: c.subset(x, y > 2)[:], lambda x, y, w: x[y > 2]),
        ("shuffled", "rng.permutation(x)", lambda x, y, w: c.shuffled(x)[:], lambda x, y, w: rng.permutation(x)),
        (
            "batched",
            "x[a:b].copy()",
            lambda x, y, w: list(c.batched(x, BATCH)),
            lambda x, y, w: [x[a : a + BATCH].copy() for a in range(0, len(x), BATCH)],
        ),
        ("mapped", "abs(x[i])", lambda x, y, w: c.mapped(x, abs, batched=True)[y], lambda x, y, w: abs(x[y])),
        (
            "filtered",
            "x[x[:, 0] % 3 > 0]",
            lambda x, y, w: c.filtered(x, lambda b: b[:, 0] % 3 > 0, batched=True)[:],
            lambda x, y, w: x[x[:, 0] % 3 > 0],
        ),
        (
            "grouped",
            "x[y == c]",
            lambda x, y, w: read(c.grouped(x, y).values()),
            lambda x, y, w: [x[y == label] for label in np.unique(y)],
        ),
        (
            "concat",
            "np.concatenate(xs)[i]",
            lambda x, y, w: c.shuffle(c.concat([x, x])),
            lambda x, y, w: np.concatenate([x, x])[rng.permutation(2 * len(x))],
        ),
        (
            "mix",
            "np.concatenate([x[i], z[j]])[k]",
            lambda x, y, w: c.mix([x, x], [1, 1], length=len(x))[:],
            lambda x, y, w: rng.permutation(np.vstack([x[rng.permutation(len(x))[::2]] for _ in range(2)])),
        ),
        (
            "windows",
            "sliding_window_view(y, 9)[i]",
            lambda x, y, w: c.shuffle(c.windows(y, 9)),
            lambda x, y, w: np.lib.stride_tricks.sliding_window_view(y, 9)[rng.permutation(len(y) - 8)],
        ),
        (
            "split_rows",
            "train_test_split",
            lambda x, y, w: read(c.split_rows(x, 0.7, shuffle=True)),
            lambda x, y, w: model_selection.train_test_split(x, train_size=0.7),
        ),
        (
            "kfolds",
            "StratifiedKFold",
            lambda x, y, w: [read(pair) for pair in c.kfolds(x, 4, shuffle=True, stratify=y)],
            lambda x, y, w: [[x[rows] for rows in pair] for pair in stratified.split(x, y)],
        ),
        (
            "time_folds",
            "TimeSeriesSplit",
            lambda x, y, w: [read(pair) for pair in c.time_folds(x, 4)],
            lambda x, y, w: [[x[rows] for rows in pair] for pair in model_selection.TimeSeriesSplit(4).split(x)],
        ),
        (
            "leave_p_out",
            "KFold",
            lambda x, y, w: [read(pair) for pair in c.leave_p_out(x, len(x) // 4)],
            lambda x, y, w: [[x[rows] for rows in pair] for pair in model_selection.KFold(4).split(x)],
        ),
        (
            "oversample",
            "rng.choice for each class",
            lambda x, y, w: c.oversample(x, y)[:],
            lambda x, y, w: balanced(x, y, np.bincount(y).max()),
        ),
        (
            "undersample",
            "rng.choice for each class",
            lambda x, y, w: c.undersample(x, y)[:],
            lambda x, y, w: balanced(x, y, np.bincount(y).min()),
        ),
        (
            "sample",
            "x[rng.choice(n, k, False)]",
            lambda x, y, w: c.sample(x, len(x) // 5)[:],
            lambda x, y, w: x[rng.choice(len(x), len(x) // 5, False)],
        ),
        (
            "sample(weights=)",
            "x[rng.choice(n, k, False, w)]",
            lambda x, y, w: c.sample(x, len(x) // 5, weights=w)[:],
            lambda x, y, w: x[rng.choice(len(x), len(x) // 5, False, w)],
        ),
        ("unbatch", "list(zip(x, y))", lambda x, y, w: c.unbatch((x, y)), lambda x, y, w: list(zip(x, y, strict=True))),
    ):

        def calls(n):
            data = given(n)
            sizes = lambda r: sum(map(sizes, r)) if isinstance(r, list | tuple) else r.size
            return lambda: ours(*data), lambda: theirs(*data), lambda r: sizes(r) == sizes(theirs(*data))

        yield Sweep(f"`{name}`", line, calls)

    def padded_by_hand(seqs):
        out = np.zeros((len(seqs), max(map(len, seqs))), np.int64)
        for row, seq in zip(out, seqs, strict=True):
            row[: len(seq)] = seq
        return out

    tokens = lambda n: np.split(np.arange(n * 6), np.sort(rng.choice(n * 6, n // 5, False)))
    pad, torch_pad = lambda s: c.pad_sequences(s)[0], lambda s: torch.nn.utils.rnn.pad_sequence(s, True)
    for name, line, make, ours, theirs in (
        ("`collate`, arrays", "np.stack", lambda n: list(given(n)[0]), c.collate, np.stack),
        ("`collate`, tensors", "torch.stack", lambda n: list(torch.from_numpy(given(n)[0])), c.collate, torch.stack),
        ("`collate`, lists", "np.array", lambda n: given(n)[0][:, :4].tolist(), c.collate, np.array),
        ("`pad_sequences`, arrays", "row[:len(s)] = s", tokens, pad, padded_by_hand),
        ("`pad_sequences`, lists", "row[:len(s)] = s", lambda n: [s.tolist() for s in tokens(n)], pad, padded_by_hand),
        ("`pad_sequences`, tensors", "pad_sequence", lambda n: list(map(torch.tensor, tokens(n))), pad, torch_pad),
    ):

        def calls(n):
            rows = make(n)
            return lambda: ours(rows), lambda: theirs(rows), lambda r: np.array_equal(r, theirs(rows))

        yield Sweep(name, line, calls)


@benchmark
def every_pooling():
    """A row is 10 pixels."""
    for name, shape, layout in (
        ("3 planes", lambda n: (1, 3, int((n * 10 / 3) ** 0.5), int((n * 10 / 3) ** 0.5)), torch.contiguous_format),
        ("1 plane", lambda n: (1, 1, int((n * 10) ** 0.5), int((n * 10) ** 0.5)), torch.contiguous_format),
        ("24 × 19 × 21", lambda n: (n // 950, 24, 19, 21), torch.contiguous_format),
        ("24 × 19 × 21, channels-last", lambda n: (n // 950, 24, 19, 21), torch.channels_last),
    ):
        for function in ("max_pool2d", "avg_pool2d"):

            def calls(n):
                x = torch.rand(shape(n)).contiguous(memory_format=layout)
                ours, theirs = (partial(getattr(home, function), x, 3, 2, 1) for home in (croupier, functional))
                return ours, theirs, lambda result: torch.allclose(result, theirs())

            yield Sweep(f"`{function}`, {name}", "torch's", calls)
