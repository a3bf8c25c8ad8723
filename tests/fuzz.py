"""Read damaged Parquet files. Each must give rows or an error that names it, quickly and in little memory.

Run it with Numba's bounds checks on, as in `NUMBA_BOUNDSCHECK=1 python tests/fuzz.py FIRST_SEED FILES`.
"""

import faulthandler
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
from parquet_helpers import SAMPLES
from random_parquet import WRITERS, everyday_table, pick, random_table, write_randomly

import croupier

FILES_FOR_EACH_MODEL = 50
MOST_SECONDS, MOST_BYTES = 120, 3 << 30
SMALL_SAMPLES = [path for path in SAMPLES if path.stat().st_size < 20_000]


def model(rng, path):
    choice = rng.random()
    if choice < 0.1 and SMALL_SAMPLES:
        return pick(rng, SMALL_SAMPLES).read_bytes()
    if choice < 0.3:
        pick(rng, list(WRITERS.values()))(everyday_table(pick(rng, [20, 300])), path)
    else:
        write_randomly(rng, random_table(rng, pick(rng, [10, 200]), rng.integers(1, 4)), path)
    return path.read_bytes()


def damaged(rng, model):
    data, footer = bytearray(model), len(model) - 8 - int.from_bytes(model[-8:-4], "little")
    for _ in range(pick(rng, [1, 1, 1, 2, 5])):
        at = int(rng.integers(footer, len(model) - 4) if rng.random() < 0.3 else rng.integers(4, footer + 1))
        size, other = int(rng.integers(1, 9)), int(rng.integers(len(model)))
        new = pick(
            rng,
            [
                bytes([data[at] ^ 1 << int(rng.integers(8))]),
                bytes([(data[at] + pick(rng, [1, 2, -1, -2])) % 256]),
                bytes([pick(rng, [0, 1, 127, 128, 255])]),
                b"\xff" * (size - 1) + bytes([pick(rng, [7, 15, 127])]),
                bytes(size),
                rng.bytes(size),
                model[other : other + 4 * size],
            ],
        )[: len(model) - at]
        data[at : at + len(new)] = new
    return bytes(data)


def outcome(rng, path):
    try:
        scan, rows = croupier.scan_parquet(path), 0
        memory = max(1, int(scan.source.groups.sizes.sum())) // pick(rng, [1, 3]) + 4096
        for batch in croupier.Loader(scan, 64, shuffle=True, seed=0, memory=min(memory, 1 << 24), num_workers=0):
            (count,) = set(map(len, batch.values()))
            rows += count
            for column in batch.values():
                column.validate() if isinstance(column, pa.Array) else None
    except (ValueError, OSError) as error:
        assert path.name in str(error), error
        return "errors"
    assert rows == len(scan)
    return "rows"


def fuzz(first, count, folder):
    outcomes, path = Counter(), folder / "damaged.parquet"
    for seed in range(first, first + count):
        if seed == first or not seed % FILES_FOR_EACH_MODEL:
            good = model(np.random.default_rng([1, seed // FILES_FOR_EACH_MODEL]), path)
        rng = np.random.default_rng([2, seed])
        path.write_bytes(damaged(rng, good))
        (folder / "seed").write_text(str(seed))  # It outlives a crash.
        faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
        try:
            outcomes[outcome(rng, path)] += 1
        except Exception as error:
            print(f"Seed {seed}: {type(error).__name__}: {error!s:.200}", flush=True)
            outcomes["failures"] += 1
    return outcomes


if __name__ == "__main__":
    if sys.platform == "linux" and "t" not in sys.abiflags:  # A free-threaded Python reserves gigabytes.
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    faulthandler.enable()
    with tempfile.TemporaryDirectory(prefix="fuzz-") as folder:
        found = fuzz(int(sys.argv[1]), int(sys.argv[2]), Path(folder))
    print(dict(found))
    sys.exit(found["failures"] > 0)
