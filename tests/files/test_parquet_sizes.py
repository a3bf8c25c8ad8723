"""A shuffle knows how large its rows are, even where their text is stored as codes or prefixes."""

import numpy as np
import pyarrow as pa
import pytest
from parquet_helpers import shuffled_table, write
from random_parquet import WRITERS

from croupier import scan_parquet
from croupier.files.parquet_sizes import group_sizes

PREFIXES = {"use_dictionary": False, "column_encoding": {"text": "DELTA_BYTE_ARRAY"}, "write_statistics": False}


@pytest.mark.parametrize("writer", [*WRITERS, "prefixes"])
def test_long_text_that_repeats_counts_in_full(tmp_path, writer):
    rows = pa.table({"id": np.arange(6000), "text": ["x" * 999 + str(i % 9) for i in range(6000)]})
    path = tmp_path / "a.parquet"
    write(path, rows, **PREFIXES) if writer == "prefixes" else WRITERS[writer](rows, path)
    scan = scan_parquet(path)
    assert 6_000_000 < group_sizes(scan.source.survey, scan.schema, ()).sum() < 7_000_000


def test_rows_that_are_far_larger_than_their_groups_mean_are_read_fewer_at_a_time(tmp_path):
    rows = pa.table({"id": np.arange(3000), "text": [str(i) * (3000 if i > 2700 else 1) for i in range(3000)]})
    path = write(tmp_path / "a.parquet", rows)
    assert shuffled_table(path, tmp_path / "_out.parquet", memory="2MB").equals(rows)
