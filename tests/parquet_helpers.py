import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from helpers import SHARED

from croupier import Loader, permutation, scan_parquet, shuffle_files, take
from croupier.sources import storage
from croupier.sources.parquet.groups import GroupReader

# PyArrow itself misreads the file from Spark, which has a test of its own.
SAMPLES = [path for path in sorted(SHARED.glob("parquet-testing/*.parquet")) if path.stem != "int96_from_spark"]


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


def shuffled_table(paths, output, **options):
    """What the command makes of some files, with the rows back in their order."""
    done = shuffle_files(paths, output, seed=0, **options)
    table = pa.concat_tables(pq.ParquetFile(path).read() for path in done.files)
    return take(table, np.argsort(permutation(len(table), seed=0)))


def watch_reads(monkeypatch):
    """Return a list that gets the (file, row group) of each time that some columns of one are opened."""
    seen, cursor = [], GroupReader.cursor
    monkeypatch.setattr(GroupReader, "cursor", lambda self, *more: seen.append(self.group) or cursor(self, *more))
    return seen


def count_bytes(monkeypatch):
    """Return a list that gets the size of each range that is read from a local file."""
    sizes, read = [], storage._read_file
    monkeypatch.setattr(
        storage, "_read_file", lambda p, ranges: sizes.extend(len(o) for _, o in ranges) or read(p, ranges)
    )
    return sizes
