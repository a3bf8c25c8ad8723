"""The loaders, buffers and window rules whose behaviour in a release is kept in this folder."""

import hashlib
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

import croupier

FILES = Path(__file__).parent / "files"
ROWS = np.arange(6000)


def chunks(epoch):
    for start in range(0, 3000, 70):
        ids = np.arange(start, min(3000, start + 70)) + 10_000 * epoch
        yield {"id": ids, "text": [f"row {i}" for i in ids]}


def scan(name, **options):
    return partial(croupier.scan_parquet, FILES / name, **options)


def stack_of_views():
    train, _ = croupier.split_rows({"id": ROWS, "y": ROWS % 7}, 0.8, shuffle=True, seed=2, stratify="y")
    return croupier.shuffled(croupier.concat([train, croupier.subset(train, slice(5, 900, 3))]), seed=3)


def mixed():
    return croupier.mix([ROWS[:900], ROWS[900:5000], ROWS[5000:5011]], [6, 3, 1], seed=4)


def noisy(batch, rng):
    return (batch["id"] if isinstance(batch, dict) else batch) * 256 + rng.bytes(1)[0]


# For each scenario: its data, the Loader's options, and the world size and steps of each run before the state.
ONE_RANK = [(1, 9)]
RESIZED = [(3, 4), (2, 3)]
LOADERS = {
    "small array": (lambda: ROWS[:1000], {}, ONE_RANK),
    "array": (lambda: ROWS, {}, ONE_RANK),
    "array in order": (lambda: ROWS, {"shuffle": False}, ONE_RANK),
    "array on ranks": (lambda: ROWS, {}, RESIZED),
    "array with a generator": (lambda: ROWS, {"transform": noisy}, ONE_RANK),
    "weights": (lambda: ROWS, {"weights": ROWS % 5}, ONE_RANK),
    "views": (stack_of_views, {}, ONE_RANK),
    "windows": (lambda: croupier.windows(ROWS, 3, stride=2), {}, ONE_RANK),
    "oversample": (lambda: croupier.oversample(ROWS, ROWS % 9 == 0, seed=1), {}, ONE_RANK),
    "mix": (mixed, {}, ONE_RANK),
    "mix in order on ranks": (mixed, {"shuffle": False}, RESIZED),
    "stream": (lambda: croupier.from_chunks(chunks), {"memory": 60_000}, ONE_RANK),
    "stream with a length": (lambda: croupier.from_chunks(chunks, length=3000), {"memory": 9000}, ONE_RANK),
    "stream in order": (lambda: croupier.from_chunks(chunks), {"shuffle": False}, ONE_RANK),
    "Parquet that fits": (scan("small_groups"), {}, ONE_RANK),
    "Parquet that fits on ranks": (scan("small_groups"), {}, RESIZED),
    "small row groups": (scan("small_groups"), {"memory": 12_000}, ONE_RANK),
    "small row groups in order": (scan("small_groups"), {"memory": 12_000, "shuffle": False}, RESIZED),
    "small row groups on ranks": (scan("small_groups"), {"memory": 12_000}, RESIZED),
    "small row groups with a generator": (scan("small_groups"), {"memory": 12_000, "transform": noisy}, RESIZED),
    "stacked columns": (
        scan("small_groups", columns={"id": "id", "x": ["x", "n"], "again": "x"}, fill_null=0),
        {"memory": 12_000},
        ONE_RANK,
    ),
    "large row groups": (scan("large_groups"), {"memory": 9000}, ONE_RANK),
    "large row groups on ranks": (scan("large_groups"), {"memory": 30_000}, RESIZED),
    "text from PyArrow": (scan("text/pyarrow.parquet"), {"memory": 60_000}, ONE_RANK),
    "text with no dictionary": (scan("text/plain.parquet"), {"memory": 60_000}, ONE_RANK),
    "text from Polars": (scan("text/polars.parquet"), {"memory": 60_000}, ONE_RANK),
    "text from DuckDB": (scan("text/duckdb.parquet"), {"memory": 60_000}, RESIZED),
    "text from all writers": (scan("text", columns=["id", "word", "tokens"]), {"memory": 90_000}, ONE_RANK),
    "filter": (scan("small_groups", filter=pc.field("x") > 3), {"memory": 12_000}, ONE_RANK),
    "filter on text and ranks": (
        scan("text/pyarrow.parquet", filter=(pc.field("word") != "word 3") & (pc.field("id") > 450)),
        {"memory": 40_000},
        RESIZED,
    ),
    "partitions": (scan("partitions", filter=pc.field("day") != "2024-02-02"), {"memory": 9000}, ONE_RANK),
    "INT96": (scan("int96.parquet"), {"memory": 9000}, ONE_RANK),
}
EPOCH, BATCH_SIZE = 2, 32


def loaders(name, world_size):
    data, options, _ = LOADERS[name]
    options = {"shuffle": True, "seed": 7, "world_size": world_size} | options
    return [croupier.Loader(data(), BATCH_SIZE, rank=rank, **options) for rank in range(world_size)]


def ids(batch):
    return np.asarray(batch["id"] if isinstance(batch, dict) else batch).tolist()


def digest(values):
    return hashlib.sha256(repr(values).encode()).hexdigest()[:24]


def buffer():
    return croupier.ShuffleBuffer(100, 8, seed=5)


def drained(shuffler):
    shuffler.add_many(np.arange(1000, 1300))
    shuffler.finish()
    return [shuffler.retrieve().tolist() for _ in iter(shuffler.can_retrieve, False)]


def row_groups(count, rows, width):
    """The rows and decoded bytes of row groups that differ a little, with a short one now and then."""
    lengths = [rows // 7 if group % 11 == 10 else rows for group in range(count)]
    return lengths, [length * (width + group * 7 % 13) for group, length in enumerate(lengths)]


# The row groups, the columns and the budget of data sets that are too large to keep here.
WINDOW_RULES = {
    f"{count} groups of {rows} rows, {columns} columns, {gib} GiB": (
        *row_groups(count, rows, width),
        columns,
        int(gib * 2**30),
    )
    for count, rows, width, columns in [
        (300, 122_880, 164, 41),
        (60, 1_048_576, 164, 41),
        (60, 1_048_576, 100, 12),
        (200, 20_000, 2000, 3),
        (200, 10_000, 2000, 500),
        (2, 50_000_000, 100, 25),
    ]
    for gib in (0.25, 1, 4)
}
