import importlib.util
import io
import itertools
import subprocess
import sys
import time
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import torch

import croupier
from benchmarks.data import ODD_SETS, odd_parquet_set, parquet_set, peak_bytes, scratch, skewed_documents, sorted_clicks
from benchmarks.harness import Figure, Race, benchmark, count, drain
from benchmarks.parquet_loops import GROUPS_IN_WINDOW, decompression, polars_loop, pyarrow_loop
from benchmarks.peers import matrix, rng

BATCH = 4096


def decoded_bytes(folder):
    return sum(pq.read_table(file).nbytes for file in folder.iterdir())


def loops(folder, batch):
    paths = sorted(folder.iterdir())
    return {
        "PyArrow loop": lambda: drain(pyarrow_loop(paths, batch)),
        "Polars loop": lambda: drain(polars_loop(paths, batch)),
    }


def race(work, folder, target, batch=BATCH, peers=None, filesystem=None, **options):
    options = options or {"memory": decoded_bytes(folder) // 3, "interleave": GROUPS_IN_WINDOW}
    column = pq.read_schema(next(folder.iterdir())).names[0]

    def loader():  # It starts from the paths, so that reading the footers is timed too.
        scan = croupier.scan_parquet(folder, filesystem=filesystem)
        return croupier.Loader(scan, batch, shuffle=True, seed=0, **options)

    def check(_):
        values = np.concatenate([rows[column].copy() for rows in loader()])
        return np.array_equal(np.sort(values), np.sort(pq.read_table(folder, columns=[column])[0]))

    limit = {} if peers else {"reading and decompressing": decompression(folder)}
    return Race(work, lambda: drain(loader()), peers or loops(folder, batch), check, target, limit=limit)


def batch_for(kind):
    return 64 if kind == "images" else 256 if kind in ("tokens", "embeddings", "documents", "chats") else BATCH


@benchmark
def parquet():
    yield race("4e6 rows × 41 columns of numbers", parquet_set(), 2)
    for kind in ("clicks", "nulls", "tokens", "embeddings", "categories", "events"):
        yield race(f"{ODD_SETS[kind][0]}, batch {batch_for(kind)}", odd_parquet_set(kind), 2, batch_for(kind))
    yield race("4e6 rows of numbers, text and lists", parquet_set(varied=True), 2)
    for work, folder in (
        ("4e5 rows × 501 columns", parquet_set(400_000, 500, 8, 12_500)),
        ("4e6 rows × 41 columns in 1,000 files", parquet_set(files=1000)),
    ):  # On so many small pages, the loop that stands for the limit would be bound by its own Python.
        yield race(work, folder, 2, peers=loops(folder, BATCH))


@benchmark
def parquet_compressed():
    for kind, codec in (
        ("documents", "snappy"),
        ("chats", "snappy"),
        ("images", "snappy"),
        ("clicks", "zstd"),
        ("documents", "zstd"),
    ):
        folder, work = odd_parquet_set(kind, codec), ODD_SETS[kind][0] + ", Zstandard" * (codec == "zstd")
        yield race(f"{work}, batch {batch_for(kind)}", folder, 1.5, batch_for(kind))


@benchmark
def parquet_defaults():
    for writer in ("pandas", "Polars", "DuckDB"):
        yield race(f"4 GB of clicks from {writer}", sorted_clicks(writer), 1.2, memory="1GiB")


class SlowStore(pyarrow.fs.FSSpecHandler):
    """Local files, of which each request takes 30 ms."""

    def __init__(self):
        super().__init__(fsspec.filesystem("file"))
        self.sizes = []

    def open_input_file(self, path):
        store = self

        class File(io.FileIO):
            def read(self, size=-1):
                time.sleep(0.03)
                store.sizes.append(len(data := super().read(size)))
                return data

        return pa.PythonFile(File(path), "r")


@benchmark
def parquet_store():
    store = pyarrow.fs.PyFileSystem(SlowStore())
    for work, folder in (
        ("4e6 rows × 41 columns of numbers", parquet_set()),
        (ODD_SETS["clicks"][0], odd_parquet_set("clicks")),
        (ODD_SETS["documents"][0], odd_parquet_set("documents")),
    ):
        loop = lambda *more: {
            "PyArrow loop": lambda: drain(pyarrow_loop(sorted(folder.iterdir()), BATCH, store, *more))
        }
        yield race(work, folder, 2, peers=loop(), filesystem=store)
        yield race("  if the loop fetches four groups at once", folder, None, peers=loop(True), filesystem=store)
    for writer, interleave in itertools.product(("pandas", "DuckDB"), (4, None)):
        folder, work = sorted_clicks(writer), f"4 GB from {writer}, interleave={interleave}"
        yield race(work, folder, interleave and 2, peers=loop(), filesystem=store, interleave=interleave)
    for work, folder, options in (
        ("interleave=4", parquet_set(), {"memory": decoded_bytes(parquet_set()) // 3, "interleave": 4}),
        ("interleave=4, on 4 GB from pandas", sorted_clicks("pandas"), {"interleave": 4}),
        ("defaults, on 4 GB from pandas", sorted_clicks("pandas"), {}),
        ("defaults, on 4 GB from DuckDB", sorted_clicks("DuckDB"), {}),
    ):
        scan = croupier.scan_parquet(folder, filesystem=pyarrow.fs.PyFileSystem(store := SlowStore()))
        drain(croupier.Loader(scan, BATCH, shuffle=True, seed=0, **options))
        fetched = sum(store.sizes) / sum(path.stat().st_size for path in folder.iterdir())
        yield Figure(f"Bytes fetched with {work}", f"{fetched:.2f} × the files", "at most 1.5")


@benchmark
def parquet_memory():
    def peak(folder, memory, batch=BATCH, threads=None):
        return peak_bytes(
            f"croupier.set_num_threads({threads})\n"
            f"scan = croupier.scan_parquet({str(folder)!r})\n"
            f"for _ in croupier.Loader(scan, {batch}, shuffle=True, memory={memory}).repeat(2): pass"
        )

    def figure(name, folder, memory, **options):
        base = min(peak(parquet_set(8000, varied=True), 1 << 20) for _ in range(2))
        grown = peak(folder, memory << 20, **options) - base
        return Figure(f"{name}, memory={memory} MiB", f"{grown / (memory << 20):.2f} × `memory`", "1.5, and a page")

    yield figure("Numbers, five times the budget", parquet_set(), 128)
    yield figure("Numbers that just fit", parquet_set(), 650)
    yield figure("In 1,000 files", parquet_set(files=1000), 128)
    yield figure("501 columns", parquet_set(400_000, 500, 8, 12_500), 128)
    yield figure("Numbers, text and lists", parquet_set(varied=True), 128)
    yield figure("The same, on 16 threads", parquet_set(varied=True), 128, threads=16)
    for kind in ("tokens", "documents", "chats", "images"):
        yield figure(ODD_SETS[kind][0], odd_parquet_set(kind), 128, batch=batch_for(kind))
    yield figure("Documents sorted by length, in one row group", skewed_documents(), 128, batch=16)
    for writer, memory in itertools.product(("pandas", "Polars", "DuckDB"), (128, 1024)):
        yield figure(f"4 GB of clicks from {writer}", sorted_clicks(writer), memory)


def gil_share(folder, batch, **options):
    """Sample some epochs on one thread, and return the share of their CPU time for which the GIL is held."""
    profile, seconds, rate = scratch() / "profile.txt", scratch() / "seconds.txt", 500
    code = f"""if True:
        import croupier, time
        croupier.set_num_threads(1)
        scan = croupier.scan_parquet({str(folder)!r})
        loader = croupier.Loader(scan, {batch}, shuffle=True, num_workers=0, **{options})
        def epoch():
            for _ in loader:
                pass
        def measured():
            started = time.process_time()
            while time.process_time() < started + 4:
                epoch()
            return time.process_time() - started
        epoch()
        open({str(seconds)!r}, "w").write(str(measured()))
    """
    spy = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking", "-r", str(rate), "-f", "raw"]
    subprocess.run([*spy, "-o", profile, "--", sys.executable, "-c", code], capture_output=True)
    stacks = [line for line in profile.read_text(errors="replace").split("\n") if "measured (" in line]
    return sum(int(stack.rpartition(" ")[2]) for stack in stacks) / rate / float(seconds.read_text())


@benchmark
def parquet_gil():
    sets = [("Numbers", parquet_set(), BATCH), ("501 columns", parquet_set(400_000, 500, 8, 12_500), BATCH)]
    kinds = ("clicks", "tokens", "embeddings", "documents")
    for work, folder, batch in sets + [(ODD_SETS[kind][0], odd_parquet_set(kind), batch_for(kind)) for kind in kinds]:
        share = gil_share(folder, batch, memory=decoded_bytes(folder) // 3, interleave=GROUPS_IN_WINDOW)
        yield Figure(work, f"{share:.0%}", "under 10%")
    for writer in ("pandas", "DuckDB"):
        yield Figure(f"Defaults, on 4 GB from {writer}", f"{gil_share(sorted_clicks(writer), BATCH):.0%}", "under 10%")


@benchmark
def mixing():
    for writer in ("pandas", "Polars", "DuckDB"):
        scan = croupier.scan_parquet(sorted_clicks(writer))
        for options in ({}, {"interleave": 128}):
            distances = []
            for seed in range(3):
                batches = croupier.Loader(scan, 512, shuffle=True, seed=seed, drop_last=True, **options)
                counts = np.array([np.bincount(batch["label"], minlength=13) for batch in batches])
                full = rng.multinomial(512, shares := counts.sum(axis=0) / counts.sum(), len(counts))
                distances.append([np.abs(own / 512 - shares).sum(axis=1).mean() / 2 for own in (counts, full)])
            ours, ideal = np.mean(distances, axis=0)
            setting = "interleave=128" if options else "by default"
            yield Figure(f"From {writer}, {setting}", f"{ours:.3f}, {ours / ideal:.2f}x", "" if options else "1.8x")


@benchmark
def buffer():
    if (package := importlib.util.find_spec("petastorm")) is None:
        return
    path = Path(package.origin).with_name("reader_impl") / "pytorch_shuffling_buffer.py"
    spec = importlib.util.spec_from_file_location("petastorm_buffer", path)
    spec.loader.exec_module(theirs := importlib.util.module_from_spec(spec))

    def through(buffer, chunks):
        ids = []
        for chunk in chunks:
            buffer.add_many(chunk)
            while buffer.can_retrieve():
                ids.append(buffer.retrieve()[1])
        buffer.finish()
        while buffer.can_retrieve():
            ids.append(buffer.retrieve()[1])
        return ids

    for capacity, size in ((10**4, 256), (10**4, 1024), (10**5, 1024), (10**6, 4096)):
        rows = max(200_000, capacity * 5 // 4)
        chunks = list(
            map(list, zip(torch.from_numpy(matrix(rows, 32)).split(2000), torch.arange(rows).split(2000), strict=True))
        )
        ours = lambda: through(croupier.ShuffleBuffer(capacity, size, seed=0), chunks)
        peer = lambda: through(theirs.BatchedRandomShufflingBuffer(capacity, capacity - size, 2000, size), chunks)
        check = lambda ids: torch.equal(torch.cat(ids).sort().values, torch.arange(rows))
        yield Race(
            f"Capacity {count(capacity)}, batch {size}, {count(rows)} rows", ours, {"petastorm": peer}, check, 10
        )
