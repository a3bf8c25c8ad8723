"""The loops that a good engineer would write to train from Parquet, and the least work that any loader must do."""

from concurrent.futures import ThreadPoolExecutor

import cramjam
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.peers import rng
from croupier import get_num_threads, scan_parquet
from croupier.kernels.cpu.parquet import tables as t
from croupier.kernels.cpu.parquet.pages import HEADER, list_pages
from croupier.runtime.memory import MappedPool
from croupier.sources.parquet.groups import GroupReader

GROUPS_IN_WINDOW = 4


def _prefetched(groups, make_window, batch):
    """Shuffle a few random row groups together, and hand out slices while a thread prepares the next window."""
    order = rng.permutation(len(groups)).tolist()
    windows = [[groups[i] for i in order[at : at + GROUPS_IN_WINDOW]] for at in range(0, len(order), GROUPS_IN_WINDOW)]
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(make_window, windows[0])
        for following in [*windows[1:], None]:
            columns = coming.result()
            coming = following and thread.submit(make_window, following)
            for start in range(0, len(next(iter(columns.values()))), batch):
                yield {name: column[start : start + batch] for name, column in columns.items()}


def pyarrow_loop(paths, batch, filesystem=None, side_by_side=False):
    """With `side_by_side`, the files are opened at once, and so are a window's row groups read."""
    with ThreadPoolExecutor(16) as requests:
        each = requests.map if side_by_side else map
        footers = list(each(lambda path: pq.read_metadata(str(path), filesystem=filesystem), paths))

        def read(group):
            path, footer, number = group
            with pq.ParquetFile(str(path), metadata=footer, filesystem=filesystem, pre_buffer=bool(filesystem)) as file:
                return file.read_row_group(number)

        def make_window(groups):
            table = pa.concat_tables(each(read, groups))
            table = table.take(rng.permutation(len(table))).combine_chunks()
            columns = {name: column.chunk(0) for name, column in zip(table.column_names, table.columns, strict=True)}
            return {n: c.to_numpy(zero_copy_only=False) if _is_dense(c) else c for n, c in columns.items()}

        pairs = zip(paths, footers, strict=True)
        yield from _prefetched([(p, f, i) for p, f in pairs for i in range(f.num_row_groups)], make_window, batch)


def _is_dense(column):
    return pa.types.is_floating(column.type) or (pa.types.is_integer(column.type) and not column.null_count)


def polars_loop(paths, batch):
    groups = []
    for path in paths:
        footer, start = pq.read_metadata(path), 0
        for i in range(footer.num_row_groups):
            groups.append((path, start, footer.row_group(i).num_rows))
            start += groups[-1][2]

    def make_window(groups):
        frames = pl.collect_all([pl.scan_parquet(path).slice(start, rows) for path, start, rows in groups])
        frame = pl.concat(frames).sample(fraction=1, shuffle=True)
        dense = lambda c: c.dtype.is_float() or (c.dtype.is_integer() and not c.null_count())
        return {column.name: column.to_numpy() if dense(column) else column for column in frame}

    return _prefetched(groups, make_window, batch)


def decompression(paths):
    """Return a call that only reads and decompresses every page, on all threads, into memory that it reuses."""
    scan, chunks, pool = scan_parquet(paths), [], MappedPool(1 << 28)
    for group in scan.source.survey.groups:
        reader = GroupReader(scan.source.columns, group, round_bytes=1 << 30)
        for field in scan.schema:
            nesting = reader.nesting(field)
            chunks += [
                (reader.file.path, *_pages(reader, leaf, row))
                for leaf, row in zip(nesting.leaves, nesting.table, strict=True)
            ]

    def work(chunk):
        path, start, size, decompress, pages = chunk
        with open(path, "rb", buffering=0) as file:
            file.seek(start)
            file.readinto(stored := pool.empty((size,), np.dtype(np.uint8)))
        for at, stored_size, raw_size in pages:
            decompress(stored[at : at + stored_size], pool.empty((raw_size,), stored.dtype))

    def run():
        with ThreadPoolExecutor(get_num_threads()) as threads:
            list(threads.map(work, chunks))

    return run


def _pages(reader, leaf, row):
    chunk, cursor = reader.chunks[leaf], reader.cursor(row[None])
    start, size = chunk[[t.CHUNK_START, t.CHUNK_SIZE]].tolist()
    stored = np.r_[
        reader.columns.files.storage.read(reader.file.path, start, start + size), np.zeros(t.SLACK, np.uint8)
    ]
    cursor.leaves[0, t.LEAF_READ_SIZE] = size
    pages = np.empty((size // 64 + 8, t.PAGE_COLUMNS), np.int64)
    pages = pages[: list_pages(cursor.leaves, stored.ctypes.data, HEADER, (0, 0, -1), (2**62, 2**62), pages)[0]]
    packed = pages[pages[:, t.PAGE_COMPRESSED] == 1][:, [t.PAGE_VALUES, t.PAGE_VALUES_SIZE, t.PAGE_RAW_SIZE]]
    decompress = {1: cramjam.snappy.decompress_raw_into, 6: cramjam.zstd.decompress_into}[chunk[t.CHUNK_CODEC]]
    return start, size, decompress, (packed - (stored.ctypes.data, 0, 0)).tolist()
