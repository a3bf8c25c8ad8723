import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from croupier import Loader, scan_parquet


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def numbered(folder, files=3, rows=400, group=50, **options):
    """Files whose rows have an `id`, and an `x` and a `text` that follow from it."""
    for file in range(files):
        ids = np.arange(file * rows, (file + 1) * rows)
        columns = {"id": ids, "x": ids.astype(np.float32) / 2, "text": [f"row {i}" for i in ids]}
        write(folder / f"part-{file}.parquet", columns, row_group_size=group, **options)
    return folder


def as_lists(batches):
    """All the values of each column."""
    columns = {}
    for batch in batches:
        for name, values in batch.items():
            columns.setdefault(name, []).extend(values.tolist())
    return columns


def read(paths, **options):
    return as_lists(Loader(scan_parquet(paths, **options), 64))
