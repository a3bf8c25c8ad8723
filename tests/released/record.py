"""Record what a release does with the scenarios: `PYTHONPATH=<its checkout>/src python record.py`.

The Parquet files are kept beside the record, since a state covers their sizes, which differ between writers' versions.
"""

import datetime
import itertools
import json

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import scenarios

from croupier.order.windows import WindowRule


def write(name, table, group, **options):
    (path := scenarios.FILES / name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=group, compression="zstd", **options)


def write_files():
    ids = np.arange(3000)
    numbers = pa.table({"id": ids, "x": np.float32(ids % 17), "n": pa.array(np.int16(ids % 5), mask=ids % 9 == 0)})
    for part in range(3):
        write(f"small_groups/{part}.parquet", numbers.slice(part * 1000, 1000), 90)
        write(f"partitions/day=2024-02-0{part + 1}/shop={part}/0.parquet", numbers.slice(part * 800, 800), 200)
    write("large_groups/0.parquet", numbers.slice(0, 2500), 1200)
    write("large_groups/1.parquet", numbers.slice(2500), 250)
    text = pa.table(
        {
            "id": ids,
            "word": [f"word {i % 23}" if i % 10 else None for i in ids],
            "text": ["ab" * (i % 40) + "c" * (i // 100) for i in ids],
            "tokens": [[int(i % 50)] * (i % 6) for i in ids],
            "turns": [[{"role": "user", "said": "x" * (i % 9)}] * (i % 3) for i in ids],
        }
    )
    write("text/pyarrow.parquet", text, 300)
    write("text/plain.parquet", text, 1000, use_dictionary=False)
    pl.from_arrow(text).write_parquet(scenarios.FILES / "text/polars.parquet", row_group_size=500)
    duckdb.from_arrow(text).write_parquet(str(scenarios.FILES / "text/duckdb.parquet"), compression="zstd")
    times = [datetime.datetime(2020, 1, 1 + i % 28) for i in ids.tolist()]
    write("int96.parquet", pa.table({"id": ids, "time": times}), 200, flavor="spark", store_schema=False)


def loader_record(name):
    state = None
    for world_size, steps in scenarios.LOADERS[name][2]:
        loader = scenarios.loaders(name, world_size)[0]
        loader.set_epoch(scenarios.EPOCH) if state is None else loader.load_state_dict(state)
        list(itertools.islice(loader, steps))
        state = loader.state_dict()
    rest = []
    for loader in scenarios.loaders(name, world_size):
        loader.load_state_dict(state)
        rest.append(list(map(scenarios.ids, loader)))
    return {"state": state, "first": rest[0][0][:4], "rest": scenarios.digest(rest), "end": loader.state_dict()}


def buffer_record():
    buffer = scenarios.buffer()
    buffer.add_many(np.arange(130))
    buffer.retrieve()
    buffer.retrieve()
    while not buffer.can_add():
        buffer.retrieve()
    state = buffer.state_dict()
    return {"state": state | {"rows": state["rows"].tolist()}, "rest": scenarios.digest(scenarios.drained(buffer))}


def rule_record(arguments):
    rule = WindowRule(*arguments)
    epochs = [[list(map(tuple, window)) for window in rule.windows(seed)] for seed in (None, (0, 0), (7, 3))]
    return {"windows": list(map(len, epochs)), "blocks": scenarios.digest(epochs)}


if __name__ == "__main__":
    if not any(scenarios.FILES.glob("*")):
        write_files()
    record = {f"loader: {name}": loader_record(name) for name in scenarios.LOADERS}
    record |= {f"rule: {name}": rule_record(arguments) for name, arguments in scenarios.WINDOW_RULES.items()}
    record["buffer"] = buffer_record()
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in record.items())
    version = record["loader: array"]["state"]["version"]
    (scenarios.FILES.parent / f"version_{version}.json").write_text(f"{{\n{lines}\n}}\n")
