import datetime
import decimal
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from helpers import run_python

from croupier import Loader, Ragged, permutation, shuffle, take

rng = np.random.default_rng(0)
N = 3000

VALUES = {
    pa.int8(): lambda i: i % 100,
    pa.float64(): lambda i: i / 7,
    pa.bool_(): lambda i: i % 3 == 0,
    pa.null(): lambda i: None,
    pa.timestamp("us", "Europe/Paris"): lambda i: i,
    pa.date32(): lambda i: datetime.date.fromordinal(700_000 + i),
    pa.decimal128(12, 2): lambda i: decimal.Decimal(i) / 4,
    pa.binary(3): lambda i: i.to_bytes(3),
    pa.string(): lambda i: "é" * (i % 90),
    pa.large_binary(): lambda i: bytes(i % 5),
    pa.string_view(): lambda i: str(i) * (i % 7),
    pa.list_(pa.int32()): lambda i: list(range(i % 6)),
    pa.large_list(pa.float32()): lambda i: [None, 1.0][: i % 3],
    pa.list_(pa.list_(pa.string())): lambda i: [[str(i)] * (i % 3)] * (i % 4),
    pa.list_(pa.int16(), 3): lambda i: [i, -i, 0],
    pa.list_(pa.bool_(), 2): lambda i: [i % 2 == 0, None],
    pa.list_view(pa.int8()): lambda i: [1] * (i % 3),
    pa.struct([("a", pa.int64()), ("b", pa.string())]): lambda i: {"a": i, "b": None if i % 4 else "x"},
    pa.map_(pa.string(), pa.int32()): lambda i: [(str(i), i)],
    pa.dictionary(pa.int16(), pa.string()): lambda i: str(i % 11),
    pa.uuid(): lambda i: i.to_bytes(16),
}


def column(kind, nulls, chunked):
    def piece(start, stop):
        values = [None if nulls and i % 5 == 0 and i > 1000 else VALUES[kind](i) for i in range(start, stop + 3)]
        return pa.array(values, kind).slice(3)

    return pa.chunked_array([piece(0, 900), piece(9, 9), piece(900, 2001), piece(2001, N)]) if chunked else piece(0, N)


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("nulls", [False, True])
@pytest.mark.parametrize("kind", VALUES, ids=str)
def test_any_arrow_array(kind, nulls, chunked):
    data = column(kind, nulls, chunked)
    values = data.to_pylist()
    for indices in (rng.integers(-N, N, 2 * N), [5, -1], []):
        got = take(data, indices)
        got.validate(full=True)
        assert (type(got), got.type) == (type(data), kind)
        assert got.to_pylist() == [values[i] for i in indices]
    dealt = [value for batch in Loader(data, 128, shuffle=True, seed=0) for value in batch.to_pylist()]
    assert dealt == [values[i] for i in permutation(N, seed=(0, 0))]


@pytest.mark.parametrize("kind", [pa.table, pa.record_batch])
@pytest.mark.parametrize("rows", [10, N])
def test_tables(kind, rows):
    columns = {str(i): column(each, True, False)[:rows] for i, each in enumerate(VALUES)}
    data = kind(columns, metadata={"note": "kept"})
    got = shuffle(data, seed=1)
    assert type(got) is type(data)
    assert got.schema.equals(data.schema, check_metadata=True)
    assert got.to_pylist() == take(data.to_pylist(), permutation(rows, seed=1))
    assert take(data.select([]), [1, 1, 2]).num_rows == 3
    with pytest.raises(TypeError, match="in place"):
        shuffle(data, out=data)


def test_lists_whose_offsets_would_wrap_come_in_chunks():
    lists = pa.ListArray.from_arrays([0, 1 << 21], pa.array(np.zeros(1 << 21, np.int8)))
    for data in (pa.chunked_array([lists]), pa.table({"lists": lists})):
        taken = take(data, np.zeros(1100, int))
        taken.validate()
        assert pc.list_value_length(getattr(taken, "columns", [taken])[0]).to_pylist() == [1 << 21] * 1100


def test_more_than_two_gibibytes_of_strings():
    data = pa.chunked_array([["a" * 2**20, "b"]] * 2)
    got = take(data, [0] * 2100 + [3])
    assert (got.type, got[-1].as_py(), pc.sum(pc.binary_length(got)).as_py()) == (pa.string(), "b", 2100 * 2**20 + 1)


def test_a_device_gives_tensors_and_ragged_lists():
    table = pa.table({"n": [1, 2, 3, 4], "f": [0.5, None, 1, 2], "l": [[1], [], [2, 3], [4]], "s": list("abcd")})
    _, batch = Loader(table, 2, device="cpu")
    assert torch.equal(batch["n"], torch.tensor([3, 4]))
    assert (batch["l"].values.tolist(), batch["l"].offsets.tolist(), batch["s"].to_pylist()) == (
        [2, 3, 4],
        [0, 2, 3],
        ["c", "d"],
    )
    assert next(iter(Loader(table, 2, device="cpu")))["f"].isnan().tolist() == [False, True]
    with pytest.raises(ValueError, match="'n' has nulls"):
        list(Loader(pa.table({"n": [2**53 + 1, None]}), 2, device="cpu"))


@pytest.mark.parametrize("kind", [pa.string(), pa.large_binary(), pa.list_(pa.uint16()), pa.large_list(pa.int8())])
def test_many_short_runs(kind, threads):
    offsets = np.r_[0, np.cumsum(rng.integers(0, 40, 150_000) * rng.integers(0, 2, 150_000))]
    lists = pa.LargeListArray.from_arrays(offsets, rng.integers(0, 128, offsets[-1], np.uint8))
    text = pa.Array.from_buffers(pa.large_string(), len(lists), [None, *lists.buffers()[1::2]])
    array = (lists if kind.num_fields else text).cast(kind)
    chunked, order = pa.chunked_array([array[:7], array[7:90_000], array[90_000:]]), permutation(len(array), seed=0)
    assert shuffle(chunked, seed=0).equals(pa.chunked_array([array.take(order)]))
    got = shuffle(Ragged(lists.values.to_numpy(), np.repeat(offsets, 2)[::2]), seed=0)
    assert pa.LargeListArray.from_arrays(got.offsets, got.values).equals(lists.take(order))


@pytest.mark.skipif(sys.platform != "linux", reason="calls libc's mprotect")
def test_short_strings_at_the_end_of_readable_memory():
    run_python("""
        import ctypes, mmap, numpy as np, pyarrow as pa, croupier
        pages, size = mmap.mmap(-1, 2 * mmap.PAGESIZE), mmap.PAGESIZE
        text = pa.py_buffer(pages)[size - 40 : size]
        pages[size - 40 : size] = bytes(range(65, 105))
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(text.address + 40), ctypes.c_size_t(size), 0) == 0
        array = pa.Array.from_buffers(pa.string(), 41, [None, pa.py_buffer(np.int32([*range(41), 40])), text])
        rows = np.arange(5000) % 41
        assert croupier.take(pa.chunked_array([array, array]), rows).to_pylist() == array.take(rows).to_pylist()
    """)


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_ragged_rows(kind):
    got = take(Ragged(kind([1, 2, 3, 4]), kind([0, 1, 1, 4])), [2, 1, 0, 2])
    assert (got.values.tolist(), got.offsets.tolist()) == ([2, 3, 4, 1, 2, 3, 4], [0, 3, 3, 4, 7])
    with pytest.raises(ValueError, match="offsets must rise"):
        take(Ragged(kind([1]), kind([0, 2])), [0])
