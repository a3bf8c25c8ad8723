"""`packed`, and batches within a budget of tokens."""

import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pyarrow.parquet as pq

import croupier
from benchmarks.data import odd_parquet_set, scratch
from benchmarks.harness import Figure, Race, benchmark, drain, duration
from benchmarks.parquet_loops import GROUPS_IN_WINDOW
from benchmarks.peers import rng

SIZE, BATCH = 4096, 16


def packing_loop(paths):
    """Pack four random row groups at a time, with an eos and positions, while a thread prepares the next four."""
    groups = []
    for path in paths:
        footer = pq.read_metadata(path)
        sizes = [footer.row_group(number).num_rows for number in range(footer.num_row_groups)]
        groups += [(path, sum(sizes[:number]), rows) for number, rows in enumerate(sizes)]
    order = rng.permutation(len(groups)).reshape(-1, GROUPS_IN_WINDOW)

    def prepare(numbers):
        frames = [pl.scan_parquet(groups[n][0]).select("tokens").slice(*groups[n][1:]) for n in numbers]
        lists = pl.concat(frames).collect()["tokens"]
        lengths = lists.list.len().to_numpy().astype(np.int64)
        tokens = np.insert(lists.explode().to_numpy(), lengths.cumsum(), 0)
        starts = np.union1d(np.r_[0, (lengths + 1).cumsum()[:-1]], np.arange(0, len(tokens), SIZE))
        positions = np.arange(len(tokens)) - starts.repeat(np.diff(starts, append=len(tokens)))
        rows = len(tokens) // SIZE
        return [own[: rows * SIZE].reshape(rows, SIZE) for own in (tokens, positions)]

    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(prepare, order[0])
        for numbers in [*order[1:], None]:
            (tokens, positions), coming = coming.result(), numbers is not None and pool.submit(prepare, numbers)
            for rows in np.array_split(rng.permutation(len(tokens)), len(tokens) // BATCH):
                yield tokens[rows], positions[rows]


def scan_races():
    folder = odd_parquet_set("tokens")
    options = {"shuffle": True, "seed": 0, "memory": 200 << 20, "interleave": GROUPS_IN_WINDOW}
    scan = lambda: croupier.scan_parquet(folder, columns=["tokens"])
    fresh = lambda: croupier.Loader(croupier.packed(scan(), SIZE, eos=0), BATCH, **options)
    total = int(pl.scan_parquet(folder).select(pl.col("tokens").explode().cast(pl.Int64).sum()).collect().item())
    check = lambda _: 0 <= total - sum(int(batch["tokens"].sum()) for batch in fresh()) < SIZE * 50_000
    unpacked = {"the scan unpacked": lambda: drain(croupier.Loader(scan(), 256, **options))}
    yield Race("A packed scan, from the paths on", lambda: drain(fresh()), unpacked, check, 0.7)
    loop = {"Polars loop": lambda: drain(packing_loop(sorted(folder.iterdir())))}
    yield Race("  the same", lambda: drain(fresh()), loop, check, 2)
    running = fresh()
    yield Race("  its later epochs", lambda: drain(running), unpacked, check, 0.7)


@benchmark
def sequences():
    from transformers.trainer_pt_utils import LengthGroupedSampler

    yield from scan_races()
    lengths = rng.lognormal(6, 1, 10**6).astype(np.int64).clip(1, SIZE - 1)
    if not (path := scratch() / "tokens.bin").exists():
        np.tile(rng.integers(0, 50_000, 10**7, np.uint16), 100).tofile(path)
    tokens, offsets = np.memmap(path, np.uint16, "r"), np.r_[0, np.tile(lengths, 2).cumsum()]
    documents = croupier.Ragged(tokens, offsets := offsets[offsets <= len(tokens)])
    croupier.packed([[1]], 2, eos=0, split=False)[0]
    tracemalloc.start()
    view = croupier.packed(documents, SIZE, eos=0)
    held = tracemalloc.get_traced_memory()[0] / len(offsets)
    tracemalloc.stop()
    ours, theirs = (
        croupier.Loader(own, BATCH, shuffle=True) for own in (view, croupier.windows(tokens, SIZE, stride=SIZE))
    )
    check = lambda _: np.array_equal(view[0]["input_ids"][: lengths[0]], tokens[: lengths[0]])
    yield Race("1e9 uint16 tokens in a memmap", lambda: drain(ours), {"`windows`": lambda: drain(theirs)}, check, 0.7)

    def first_batch():
        options = {"shuffle": True, "lengths": lengths, "max_tokens": 16_384, "num_workers": 0}
        return croupier.Loader(range(len(lengths)), 1024, **options)

    listed = lengths.tolist()
    peers = {"`LengthGroupedSampler`": lambda: next(iter(LengthGroupedSampler(32, lengths=listed)))}
    yield Race("Planning batches of 1e6 documents", lambda: next(iter(first_batch())), peers, len, 10)
    slots = sum(len(rows) * lengths[rows].max() for rows in first_batch())
    yield Figure("Their padding, with `max_tokens=16384`", f"{1 - lengths.sum() / slots:.1%}", "at most 5%")
    yield Figure("Memory of the packed memmap", f"{held:.1f} bytes a document", "at most 8")
    started = time.perf_counter()
    rows = len(croupier.packed(croupier.Ragged(tokens, offsets[: len(lengths) + 1]), SIZE, split=False))
    seconds, filled = duration(time.perf_counter() - started), lengths.sum() / rows / SIZE
    yield Figure("`split=False`, 1e6 documents", f"{filled:.2%} filled, in {seconds}", "99%, in 1 s")
