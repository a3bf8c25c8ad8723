"""The page reader gives what PyArrow gives, for any range of rows of any writer's files."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from parquet_helpers import SAMPLES, shuffled_table
from random_parquet import WRITERS, everyday_table, pick, random_table, write_randomly

from croupier import Loader, scan_parquet
from croupier.rows.arrow_types import plain_type
from croupier.rows.text_references import resolved
from croupier.runtime.memory import FRESH
from croupier.sources.parquet.groups import GroupReader
from croupier.sources.parquet.index import PageIndex


def values(array):
    """NaN is made to equal itself, and times keep all their digits."""
    if pa.types.is_temporal(array.type):
        array = array.cast(f"int{array.type.bit_width}")
    return repr(array.to_pylist())


def check_ranges(path, table, rng):
    """A row group's ranges are read in any order, and share what is known of where its pages are."""
    scan = scan_parquet(path)
    for group in scan.source.survey.groups[:4]:
        wanted = table[sum(scan.source.columns.files.files[0].group_rows[: group.number]) :]
        for field in scan.schema:
            field = field.with_type(plain_type(field.type))
            nesting = GroupReader(scan.source.columns, group).nesting(field)
            index = PageIndex(len(nesting.table))
            for turn in range(4):
                reader = GroupReader(scan.source.columns, group, FRESH, pick(rng, [1, 300, 5000, 1 << 20]))
                reader.access = reader.access._replace(skipped_bytes=pick(rng, [0, 1 << 14, 1 << 20]))
                start, stop = (
                    sorted(rng.choice(reader.rows + 1, 2, replace=False).tolist()) if turn else (0, reader.rows)
                )
                stop = min(stop, start + 50) if reader.access.round_bytes < 1000 else stop
                cursor = reader.cursor(nesting.table, index if turn else None)
                got = [resolved(part, field.type, FRESH) for part in reader.references(field, start, stop, cursor)]
                got = pa.chunked_array(got)
                got.validate(full=True)
                assert values(got) == values(wanted[field.name][start:stop]), (field, start, stop)


def as_delivered(column, model):
    """Return a column of PyArrow's in the shape that the Loader gives it."""
    if isinstance(model, pa.Array):
        return values(column)
    return repr(np.array(column.to_pylist(), model.dtype).tolist())


def check_loader(path, wanted, memory, **options):
    seen = []
    for batch in Loader(scan_parquet(path, **options), 97, shuffle=True, seed=1, memory=memory):
        rows = wanted.take(batch["id"])
        seen += batch["id"].tolist()
        for name, got in batch.items():
            assert (values(got) if isinstance(got, pa.Array) else repr(got.tolist())) == as_delivered(
                rows[name], got
            ), name
    assert sorted(seen) == (wanted.filter(options["filter"]) if options else wanted)["id"].to_pylist()


def check_everything(path, table, rng):
    check_ranges(path, table, rng)
    size = int(scan_parquet(path).source.groups.sizes.sum())
    check_loader(path, table, max(size // 3, 1 << 14))
    check_loader(path, table, 2 * size + (1 << 14), filter=(pa.compute.field("id") / 3) * 3 != pa.compute.field("id"))
    got = shuffled_table(path, path.with_name("_out.parquet"), memory=max(size, 4096))
    assert list(map(values, got.columns)) == list(map(values, table.columns))


@pytest.mark.parametrize("seed", range(60))
def test_random_types_encodings_and_pages(tmp_path, seed):
    rng = np.random.default_rng(seed)
    write_randomly(rng, table := random_table(rng, pick(rng, [30, 400, 2500]), 5), path := tmp_path / "a.parquet")
    check_everything(path, table, rng)


@pytest.mark.parametrize("writer", WRITERS)
def test_each_writers_files(tmp_path, writer):
    WRITERS[writer](everyday_table(6000), path := tmp_path / "a.parquet")
    check_everything(path, pq.read_table(path), np.random.default_rng(0))


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_ranges_of_the_projects_samples(path):
    check_ranges(path, pq.ParquetFile(path).read(), np.random.default_rng(0))


@pytest.mark.parametrize("nullable", [False, True])
@pytest.mark.parametrize("element", [1.5, "text", [1, 2], {"a": [1]}], ids=str)
def test_fixed_size_lists_that_are_all_null_in_a_row_group(tmp_path, element, nullable):
    kind = pa.list_(pa.field("element", pa.array([element]).type, nullable), 3)
    table = pa.table({"id": range(300), "x": pa.array([[element] * 3] * 100 + [None] * 200, kind)})
    pq.write_table(table, path := tmp_path / "a.parquet", row_group_size=100)
    check_ranges(path, table, np.random.default_rng(0))
    got = shuffled_table(path, tmp_path / "_out.parquet")
    assert got["x"].to_pylist() == table["x"].to_pylist()
