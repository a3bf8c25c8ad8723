"""Generated files that benchmarks read. They go to a temporary folder, or stay in the one that BENCH_DATA names."""

import atexit
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq


@functools.cache
def scratch():
    if "BENCH_DATA" in os.environ:
        return Path(os.environ["BENCH_DATA"])
    folder = Path(tempfile.mkdtemp(prefix="croupier-bench-"))
    atexit.register(shutil.rmtree, folder)
    return folder


def text_column(rng, rows, least, most):
    offsets = np.r_[0, np.cumsum(rng.integers(least, most, rows))].astype(np.int32)
    letters = rng.integers(97, 123, offsets[-1], np.uint8)
    return pa.Array.from_buffers(pa.string(), rows, [None, pa.py_buffer(offsets), pa.py_buffer(letters)])


def parquet_set(rows=4_000_000, columns=40, files=8, group=125_000, varied=False):
    """An `id`, and float32 and int32 columns; if `varied`, also two of text and one of lists. PyArrow's defaults."""
    folder = scratch() / f"{rows}-{columns}-{files}-{group}-{varied}"
    if folder.exists():
        return folder
    folder.mkdir()
    rng, each = np.random.default_rng(0), rows // files
    for file in range(files):
        table = {"id": np.arange(file * each, (file + 1) * each)}
        for c in range(columns):
            table[f"c{c}"] = rng.integers(0, 1000, each, np.int32) if c % 4 == 0 else rng.random(each, np.float32)
        if varied:
            offsets = np.r_[0, np.cumsum(rng.integers(0, 16, each))].astype(np.int32)
            table["text"] = text_column(rng, each, 10, 100)
            table["country"] = text_column(rng, 200, 4, 12).take(rng.integers(0, 200, each))
            table["tokens"] = pa.ListArray.from_arrays(offsets, rng.integers(0, 50_000, offsets[-1], np.int32))
        pq.write_table(pa.table(table), folder / f"{file:04}.parquet", row_group_size=group)
    return folder


def clicks(rng, rows, nulls=0):
    """A label, 13 counts, and 26 hashed keys that have from ten to ten million values."""
    mask = lambda: rng.random(rows) < nulls if nulls else None
    table = {"label": (rng.random(rows) < 0.25).astype(np.int32)}
    table |= {
        f"count{i}": pa.array(rng.zipf(1.5, rows).clip(0, 10**5).astype(np.float32), mask=mask()) for i in range(13)
    }
    for i, values in enumerate(np.geomspace(10, 1e7, 26).astype(int)):
        keys = (rng.zipf(1.2, rows) % values).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        table[f"key{i}"] = pa.array(keys.view(np.int64), mask=mask())
    return table


def _categories(rng, rows):
    return {f"c{c}": text_column(rng, 300, 2, 9).take(rng.integers(0, 300, rows)) for c in range(12)}


def _images(rng, rows):
    return {"image": [rng.bytes(size) for size in rng.integers(15_000, 60_000, rows)]}


def _embeddings(rng, rows):
    return {"vector": pa.FixedSizeListArray.from_arrays(rng.standard_normal(rows * 384, np.float32), 384)}


def _tokens(rng, rows):
    offsets = np.r_[0, np.cumsum(rng.integers(20, 600, rows))].astype(np.int32)
    return {"tokens": pa.ListArray.from_arrays(offsets, (rng.zipf(1.2, offsets[-1]) % 50_000).astype(np.int32))}


def _prose(rng, rows, least, most):
    offsets = np.r_[0, np.cumsum(rng.integers(least, most, rows))].astype(np.int32)
    words = text_column(rng, 20_000, 2, 9).take(rng.zipf(1.2, offsets[-1]) % 20_000)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, words), " ")


def _documents(rng, rows):
    return {"text": _prose(rng, rows, 50, 700), "url": text_column(rng, rows, 30, 90)}


def _chats(rng, rows):
    offsets = np.r_[0, np.cumsum(rng.integers(1, 8, rows))].astype(np.int32)
    fields = [pa.array(["user", "assistant"]).take(np.arange(offsets[-1]) % 2), _prose(rng, offsets[-1], 5, 80)]
    return {"messages": pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(fields, ["role", "content"]))}


def _events(rng, rows):
    times = np.datetime64("2024-01-01", "us") + np.cumsum(rng.integers(0, 10**6, rows))
    return {
        "time": times,
        "user": rng.integers(0, 10**6, rows),
        "value": rng.random(rows),
        "seen": rng.random(rows) < 0.5,
    }


ODD_SETS = {
    "clicks": ("4e6 clicks × 41 columns", clicks, 4_000_000),
    "nulls": ("The same, with a tenth null", functools.partial(clicks, nulls=0.1), 4_000_000),
    "tokens": ("4.8e5 lists of 310 tokens", _tokens, 480_000),
    "embeddings": ("4e5 vectors of 384 floats", _embeddings, 400_000),
    "categories": ("3.2e6 rows × 12 columns of categories", _categories, 3_200_000),
    "events": ("1.2e7 events with timestamps", _events, 12_000_000),
    "documents": ("3.2e5 documents of 2 KB", _documents, 320_000),
    "chats": ("6.4e5 chats, as lists of structs", _chats, 640_000),
    "images": ("19,200 images of 37 KB", _images, 19_200),
}


def odd_parquet_set(kind, compression="snappy"):
    """32 row groups with an `id` and other columns than plain numbers. The images do not compress."""
    folder, rng = scratch() / f"{kind}-{compression}", np.random.default_rng(0)
    if folder.exists():
        return folder
    folder.mkdir()
    make, each = ODD_SETS[kind][1], ODD_SETS[kind][2] // 4
    for file in range(4):
        table = pa.table({"id": np.arange(file * each, (file + 1) * each)} | make(rng, each))
        pq.write_table(table, folder / f"{file:04}.parquet", row_group_size=each // 8, compression=compression)
    return folder


def user_clicks(rows=4_000_000):
    """Clicks of which 3% are positive, with a user's name out of a million, in 32 row groups."""
    folder, rng = scratch() / f"user-clicks-{rows}", np.random.default_rng(0)
    if not folder.exists():
        folder.mkdir()
        for file, ids in enumerate(np.array_split(np.arange(rows), 4)):
            table = {"id": ids, "user": names(10**6).take(rng.zipf(1.05, len(ids)) % 10**6)} | clicks(rng, len(ids))
            table["label"] = (rng.random(len(ids)) < 0.03).astype(np.int32)
            pq.write_table(pa.table(table), folder / f"{file}.parquet", row_group_size=len(ids) // 8)
    return folder


def names(count):
    return pa.array([f"user-{i * 2654435761 % 2**32:08x}" for i in range(count)])


def named_rows(count, rows=6_000_000):
    """An `id`, and four columns of names that are drawn evenly out of `count`."""
    if not (path := scratch() / f"names-{count}.parquet").exists():
        rng, values = np.random.default_rng(0), names(count)
        table = {"id": np.arange(rows)} | {f"c{c}": values.take(rng.integers(count, size=rows)) for c in range(4)}
        pq.write_table(pa.table(table), path, row_group_size=250_000)
    return path


def skewed_documents():
    """1.3 GB of text in one row group, whose last rows are a hundred times as long as most."""
    if not (path := scratch() / "skewed.parquet").exists():
        rng = np.random.default_rng(0)
        offsets = np.r_[0, np.sort(rng.lognormal(7, 1.5, 400_000).astype(int).clip(1, 300_000)).cumsum()]
        letters = pa.py_buffer(rng.integers(97, 101, offsets[-1], np.uint8))
        text = pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, [None, pa.py_buffer(offsets), letters])
        pq.write_table(pa.table({"text": text}), path, write_batch_size=16)
    return path


def sorted_clicks(writer, rows=15_000_000, files=4):
    """4 GB of clicks as a writer saves them by default, sorted into 13 classes of unequal sizes."""
    import duckdb
    import polars as pl

    folder, rng = scratch() / f"sorted-{writer}", np.random.default_rng(0)
    if folder.exists():
        return folder
    folder.mkdir()
    ends = np.cumsum(shares := rng.random(13) + 0.1) / shares.sum() * rows
    for file, ids in enumerate(np.array_split(np.arange(rows), files)):
        table, path = (
            pa.table(clicks(rng, len(ids)) | {"label": ends.searchsorted(ids).astype(np.int32)}),
            folder / f"{file}.parquet",
        )
        if writer == "pandas":
            table.to_pandas().to_parquet(path)
        elif writer == "Polars":
            pl.from_arrow(table).write_parquet(path)
        else:
            duckdb.from_arrow(table).write_parquet(str(path))
    return folder


_PEAK = """
import sys, croupier
exec(sys.argv[1])
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


def peak_bytes(code):
    """The peak resident memory of a new process that runs `code`. Linux only."""
    done = subprocess.run([sys.executable, "-c", _PEAK, code], capture_output=True, text=True, check=True)
    return int(done.stdout.split()[-1]) * 1024


@functools.cache
def text_file(name, size, width):
    """Lines of random letters, `width` bytes on average. A CSV has a header, and three fields, one of them quoted."""
    rng, rows = np.random.default_rng(0), min(size, 10**7) // width
    lines = text_column(rng, rows, width // 2, width * 3 // 2 - 1).to_pylist()
    if name.endswith(".csv"):
        lines = [f'{line[:9]},"{line[13:-9]}",{line[-9:]}' for line in lines]
    block = ("\n".join(lines) + "\n").encode()
    with (scratch() / name).open("wb") as file:
        file.write(b"a,b,c\n" * name.endswith(".csv"))
        file.writelines([block] * round(size / len(block)))
    return scratch() / name
