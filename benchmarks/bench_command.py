import atexit
import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import croupier
from benchmarks.data import ODD_SETS, odd_parquet_set, parquet_set, peak_bytes, scratch, skewed_documents, text_file
from benchmarks.harness import Figure, Race, benchmark, clock, duration

COMMAND = [sys.executable, "-m", "croupier"]


def process(output, *command):
    """A whole process, start-up included, that writes a new file."""

    def run():
        output.unlink(missing_ok=True)
        subprocess.run([str(part) for part in command], check=True, capture_output=True)
        return output

    return run


def ours(source, output, memory):
    return process(output, *COMMAND, "shuffle", source, "-o", output, "--seed", 0, "--memory", memory)


@functools.cache
def in_memory():
    """Return a folder in memory, since a shared disk would decide each race."""
    folder = Path(tempfile.mkdtemp(prefix="croupier-bench-", dir="/dev/shm" if os.path.isdir("/dev/shm") else None))
    atexit.register(shutil.rmtree, folder)
    return folder


@contextlib.contextmanager
def copies(files, times=1):
    """Give a folder in memory that has some files, each several times."""
    with tempfile.TemporaryDirectory(dir=in_memory()) as folder:
        for file in files:
            first = shutil.copy(file, Path(folder, f"0-{file.name}"))
            for number in range(1, times):
                os.link(first, Path(folder, f"{number}-{file.name}"))
        yield Path(folder)


def duckdb(query, output, limit="16GB"):
    settings = f"SET memory_limit='{limit}'; SET temp_directory='{in_memory()}/duckdb'"
    query = f"{settings}; COPY (FROM {query} ORDER BY random()) TO '{output}'"
    return process(output, sys.executable, "-c", f"import duckdb; duckdb.sql({query!r})")


def is_shuffle_of(ids):
    return lambda path: np.array_equal(pq.read_table(path, columns=["id"])["id"], croupier.shuffle(ids, seed=0))


@benchmark
def text_files():
    for name in ("a.txt", "a.csv") if shutil.which("shuf") else ():
        with copies([text_file(name, 10**9, 100)]) as folder:
            source, output = folder / f"0-{name}", folder / f"out-{name}"
            shuf = {"shuf": process(output, "shuf", source, "-o", output)}

            def check(path):
                header = name.endswith("csv")
                lines = source.read_bytes().splitlines()[header:]
                return path.read_bytes().splitlines()[header:] == croupier.shuffle(lines, seed=0)

            work, same_size = f"1 GB of {'CSV' if name.endswith('csv') else 'lines'}", source.stat().st_size.__eq__
            yield Race(work, ours(source, output, "4GiB"), shuf, check, 2)
            yield Race(
                f"{work}, in 100 MB", ours(source, output, "100MB"), shuf, lambda p: same_size(p.stat().st_size), 1
            )


@benchmark
def parquet_files():
    output, sizes = in_memory() / "out.parquet", {}
    targets = {"numbers": 2, "clicks": 2, "nulls": 2, "categories": 2, "tokens": 1.5, "embeddings": 1.5, "events": 1.5}
    for kind in ("numbers", *ODD_SETS):
        files = sorted((parquet_set() if kind == "numbers" else odd_parquet_set(kind)).iterdir())
        times = 3 if kind in ("categories", "events") else 2
        with copies(files, times) as source:
            check = is_shuffle_of(np.tile(pq.read_table(files, columns=["id"])["id"], times))
            code = f"import polars; polars.read_parquet('{source}').sample(fraction=1, shuffle=True)"
            code += f".write_parquet('{output}', compression='snappy')"
            glob, run = f"'{source}/*.parquet'", ours(source, output, "4GiB")
            peers = {"DuckDB": duckdb(glob, output), "Polars": process(output, sys.executable, "-c", code)}
            yield Race(kind.capitalize(), run, peers, check, targets.get(kind, 1.3))
            sizes[kind] = run().stat().st_size / max(peer().stat().st_size for peer in peers.values())
            if kind in ("numbers", "events"):
                limit = "250MB" if kind == "numbers" else "200MB"  # With less, DuckDB runs out of memory.
                limited = {"DuckDB": duckdb(glob, output, limit)}
                yield Race(f"{kind.capitalize()}, in {limit[:-2]} MB", ours(source, output, limit), limited, check, 2)
    yield Figure(
        "The output's size, over the larger peer's",
        f"{min(sizes.values()):.2f} to {max(sizes.values()):.2f}",
        "at most 1.15",
    )


@benchmark
def conversions():
    import duckdb as peer

    output = in_memory() / "out.parquet"
    for kind, format in (("documents", "jsonl"), ("chats", "jsonl"), ("categories", "jsonl"), ("clicks", "csv")):
        files = sorted(odd_parquet_set(kind).iterdir())[: 2 if kind == "clicks" else None]
        with copies([]) as folder:
            source, ids = folder / f"a.{format}", pq.read_table(files, columns=["id"])["id"].to_numpy()
            peer.sql(f"COPY (FROM read_parquet({list(map(str, files))})) TO '{source}'")
            name = "CSV" if format == "csv" else "JSON Lines"
            work = f"{source.stat().st_size / 1e9:.1f} GB of {kind}, {name} to Parquet"
            peers = {"DuckDB": duckdb(f"'{source}'", output)}
            yield Race(work, ours(source, output, "4GiB"), peers, is_shuffle_of(ids), 1 if format == "jsonl" else None)


@benchmark
def command_limits():
    def measured(source, memory, suffix):
        """Return a run's peak, and its CPU seconds."""
        (output := in_memory() / f"limits{suffix}").unlink(missing_ok=True)
        before = sum(os.times()[2:4])
        peak = peak_bytes(f"croupier.shuffle_files({str(source)!r}, {str(output)!r}, memory={memory})")
        output.unlink()
        return peak, sum(os.times()[2:4]) - before

    memory, tiny = 32 << 20, parquet_set(8000)
    lines = lambda name: [text_file(f"{k}-{name}", int(k * memory), 100) for k in (0.01, 5, 50)]
    for name, suffix, (least, small, large) in (
        ("Lines", ".txt", lines("a.txt")),
        ("CSV to Parquet", ".parquet", lines("a.csv")),
        ("Parquet", ".parquet", [tiny, *(parquet_set(k * 200_000, files=k, group=20_000) for k in (5, 50))]),
    ):
        base = min(measured(least, 200_000, suffix)[0] for _ in range(2))
        (first, short), (second, long) = (measured(source, memory, suffix) for source in (small, large))
        peaks = f"{(first - base) / memory:.2f} and {(second - base) / memory:.2f} × the budget"
        yield Figure(f"{name}, 5 and 50 times a budget of 32 MiB", peaks, "at most 1.5")
        yield Figure(f"{name}, CPU time for ten times the input", f"{long / short:.1f} times", "at most 12")
    peak = measured(skewed_documents(), 8 * memory, ".parquet")[0]
    yield Figure("Length-sorted documents, in 256 MiB", f"{(peak - base) / memory / 8:.2f} × the budget", "at most 1.5")
    help_page = lambda: subprocess.run([*COMMAND, "--help"], check=True, capture_output=True)
    yield Figure("`croupier --help`", duration(min(clock(help_page) for _ in range(5))), "0.3 s")


@benchmark
def start_up():
    environment = os.environ | {"NUMBA_CACHE_DIR": str(scratch() / "kernels")}
    shutil.rmtree(environment["NUMBA_CACHE_DIR"], ignore_errors=True)
    for name, data, targets in (
        ("an array", "numpy.ones((10**5, 16))", ("5 s", "1 s")),
        ("Parquet", f"croupier.scan_parquet({str(parquet_set(8000, varied=True))!r})", ("8 s", "1 s")),
    ):
        code = f"import numpy, croupier; next(iter(croupier.Loader({data}, 256, shuffle=True)))"
        first_batch = lambda: subprocess.run([sys.executable, "-c", code], check=True, env=environment)
        work = f"A new process's first batch of {name}, with no kernel cache"
        yield Figure(work, duration(clock(first_batch)), targets[0])
        yield Figure("The same, with a warm cache", duration(min(clock(first_batch) for _ in range(3))), targets[1])
