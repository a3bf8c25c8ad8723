import os
import shutil
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq

import croupier
from benchmarks.data import ODD_SETS, odd_parquet_set, parquet_set, peak_bytes, scratch, text_file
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


@benchmark
def text_files():
    for name, width in (("a.txt", 100), ("a.csv", 100)) if shutil.which("shuf") else ():
        source, output = text_file(name, 500_000_000, width), scratch() / f"out-{name}"
        shuf = {"shuf": process(output, "shuf", source, "-o", output)}

        def check(path):
            header = name.endswith("csv")
            lines = source.read_bytes().splitlines()[header:]
            return path.read_bytes().splitlines()[header:] == croupier.shuffle(lines, seed=0)

        work = f"500 MB of {'CSV' if name.endswith('csv') else 'lines'}, {width} bytes each"
        yield Race(f"{work}, in memory", ours(source, output, "2GiB"), shuf, check, 2)
        yield Race(
            f"{work}, in 50 MB",
            ours(source, output, "50MB"),
            shuf,
            lambda path: path.stat().st_size == source.stat().st_size,
            1,
        )


@benchmark
def parquet_files():
    output = scratch() / "out.parquet"

    def duckdb(source, limit):
        settings = f"SET memory_limit='{limit}'; SET temp_directory='{scratch()}/duckdb'"
        query = f"{settings}; COPY (FROM '{source}/*.parquet' ORDER BY random()) TO '{output}'"
        return process(output, sys.executable, "-c", f"import duckdb; duckdb.sql({query!r})")

    def check(path):
        ids = pq.read_table(path, columns=["id"])["id"]
        return np.array_equal(ids, croupier.permutation(len(pq.read_table(source, columns=[])), seed=0))

    def in_memory(work, target):
        code = f"import polars; polars.read_parquet('{source}').sample(fraction=1, shuffle=True)"
        code += f".write_parquet('{output}', compression='snappy')"
        peers = {"DuckDB": duckdb(source, "8GB"), "Polars": process(output, sys.executable, "-c", code)}
        return Race(f"{work}, in memory", ours(source, output, "2GiB"), peers, check, target)

    source = parquet_set()
    yield in_memory("4e6 rows × 41 columns", 2)
    yield Race("The same, in 400 MB", ours(source, output, "400MB"), {"DuckDB": duckdb(source, "400MB")}, check, 2)
    for kind, (work, *_) in ODD_SETS.items():
        source = odd_parquet_set(kind)
        yield in_memory(work, 1)


@benchmark
def command_limits():
    def measured(source, memory):
        output = scratch() / f"limits{source.suffix or '.parquet'}"
        output.unlink(missing_ok=True)
        peaks = []
        seconds = clock(
            lambda: peaks.append(
                peak_bytes(f"croupier.shuffle_files({str(source)!r}, {str(output)!r}, memory={memory})")
            )
        )
        return peaks[0], seconds

    memory = 32 << 20
    for name, tiny, sizes in (
        ("Lines", text_file("tiny.txt", 300_000, 100), {k: text_file(f"{k}.txt", k * memory, 100) for k in (10, 50)}),
        ("Parquet", parquet_set(8000), {k: parquet_set(k * 200_000, files=k, group=20_000) for k in (10, 50)}),
    ):
        base = min(measured(tiny, 200_000)[0] for _ in range(2))
        for times, source in sizes.items():
            peak, seconds = measured(source, memory)
            yield Figure(
                f"{name}, {times} times a budget of 32 MiB",
                f"{(peak - base) / memory:.2f} × the budget, in {duration(seconds)}",
                "at most 1.5",
            )
    help_page = lambda: subprocess.run([*COMMAND, "--help"], check=True, capture_output=True)
    yield Figure("`croupier --help`", duration(min(clock(help_page) for _ in range(5))), "0.3 s")


@benchmark
def start_up():
    environment = os.environ | {"NUMBA_CACHE_DIR": str(scratch() / "kernels")}
    shutil.rmtree(environment["NUMBA_CACHE_DIR"], ignore_errors=True)
    for name, data, targets in (
        ("an array", "numpy.ones((10**5, 16))", ("5 s", "1 s")),
        ("Parquet", f"croupier.scan_parquet({str(parquet_set(8000, varied=True))!r})", ("", "1 s")),
    ):
        code = f"import numpy, croupier; next(iter(croupier.Loader({data}, 256, shuffle=True)))"
        first_batch = lambda: subprocess.run([sys.executable, "-c", code], check=True, env=environment)
        work = f"A new process's first batch of {name}, with no kernel cache"
        yield Figure(work, duration(clock(first_batch)), targets[0])
        yield Figure("The same, with a warm cache", duration(min(clock(first_batch) for _ in range(3))), targets[1])
