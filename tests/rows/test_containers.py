"""Frames, sparse matrices, Hugging Face Datasets, and arrays on disk."""

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
import zarr
from optional import h5py, pl
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy import sparse

import croupier as c

rng = np.random.default_rng(0)


def frame(n):
    ids = np.arange(n)
    return pd.DataFrame(
        {
            "id": ids + 2**53,
            "f": ids.astype("f4"),
            "kind": pd.Categorical.from_codes(ids % 2, ["z", "a", "unused"], ordered=True),
            "maybe": pd.array(np.where(ids % 3, ids, None), "Int64"),
            "when": pd.date_range("2020", periods=n, freq="h", tz="Asia/Tokyo"),
            "text": ids.astype(str),
        },
        index=pd.Index(ids[::-1] * 5, name="label"),
    )


def test_rows_go_by_position_and_labels_travel():
    data = pd.DataFrame({"v": [0, 1, 2]}, index=[10, 5, 7])
    assert c.take(data, [1, -1]).to_dict() == {"v": {5: 1, 7: 2}}
    assert_series_equal(c.take(data["v"], [2, 0]), data["v"].iloc[[2, 0]])
    with pytest.raises(TypeError, match="in place"):
        c.shuffle(data, out=data)


@pytest.mark.parametrize("n", [9, 40_000])
def test_frames_keep_their_types(n):
    data, order = frame(n), c.permutation(n, seed=(0, 0))
    polars = pl.from_pandas(data)
    halves = c.concat([data[:4], c.subset(data, slice(4, None))])
    for got in (c.shuffle(data, seed=(0, 0)), pd.concat(c.Loader(data, n // 9, shuffle=True, seed=0)), halves[order]):
        assert_frame_equal(got, data.iloc[order])
    for got in (c.shuffle(polars, seed=(0, 0)), pl.concat(c.Loader(polars, n // 9, shuffle=True, seed=0))):
        assert got.equals(polars[order])
        assert got.schema == polars.schema
    assert c.shuffled(data, seed=(0, 0))[0]["id"] == c.shuffled(polars, seed=(0, 0))[0]["id"] == 2**53 + int(order[0])


def test_batches_of_frames_are_copies():
    data = frame(8)
    for batch in c.Loader(data, 2):
        batch.iloc[0, 1] = -1
    for batch in c.Loader(data, 8):
        batch.iloc[0, 1] = -1
    assert_frame_equal(data, frame(8))


@pytest.mark.parametrize("kind", [lambda data: data, pl.from_pandas])
def test_frames_become_tensors_on_a_device(kind):
    _, batch = c.Loader(kind(frame(6).drop(columns="maybe")), 3, device="cpu")
    assert (batch["id"].tolist(), batch["f"].dtype) == ([2**53 + i for i in (3, 4, 5)], torch.float32)
    assert batch["text"].tolist() == ["3", "4", "5"]
    with pytest.raises(ValueError, match="'maybe' has nulls"):
        list(c.Loader(kind(frame(6)), 3, device="cpu"))


def test_frames_stream_through_a_buffer():
    data = frame(500)
    loader = c.Loader(c.from_chunks(lambda epoch: c.batched(data, 37)), 64, shuffle=True, seed=0, memory=20_000)
    assert_frame_equal(pd.concat(list(loader)).sort_values("id"), data)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csr_array])
def test_csr(kind, threads):
    data = kind(sparse.random(30_000, 50, 0.1, dtype="f4", rng=0))
    order = c.permutation(30_000, seed=(0, 0))
    batches = list(c.Loader(data, 64, shuffle=True, seed=0))
    for got in (c.take(data, order), sparse.vstack(batches), c.concat([data[:99], data[99:]])[order]):
        assert (type(got), got.dtype, (got != data[order]).nnz) == (kind, data.dtype, 0)
    batches[3].check_format(full_check=True)
    assert np.array_equal(batches[3] @ np.ones(50), data[order[192:256]] @ np.ones(50))
    assert c.take(data, []).shape == (0, 50)
    with pytest.raises(TypeError, match="in place"):
        c.shuffle(data, out=data)
    with pytest.raises(TypeError, match="tocsr"):
        c.shuffle(data.tocsc())


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_torch_csr():
    dense = torch.randn(9, 4).relu()
    assert torch.equal(torch.cat([batch.to_dense() for batch in c.Loader(dense.to_sparse_csr(), 4)]), dense)


def test_hugging_face_datasets(tmp_path):
    columns = {
        "n": range(5000),
        "f": [None, 0.5] * 2500,
        "holes": [1, None] * 2500,
        "s": list("ab") * 2500,
        "l": [[1], [2, 3]] * 2500,
    }
    features = {"grid": datasets.Array2D((1, 2), "int8")}
    whole = datasets.Dataset.from_dict(columns | {"grid": [[[1, 2]]] * 5000})
    whole.cast(datasets.Features(whole.features | features)).save_to_disk(tmp_path)
    data = datasets.load_from_disk(tmp_path).select(range(4999, 0, -3))
    order = c.permutation(len(data), seed=(0, 0))
    wanted, batches = data[order.tolist()], list(c.Loader(data, 100, shuffle=True, seed=0))
    assert [type(column) for column in batches[0].values()] == [
        np.ndarray,
        np.ndarray,
        pa.Int64Array,
        pa.StringArray,
        pa.ListArray,
        np.ndarray,
    ]
    assert all(batch["n"].flags.writeable for batch in (*batches, c.take(data, [1])))
    for name in ("n", "holes", "s", "l", "grid"):
        assert [value for batch in batches for value in batch[name].tolist()] == wanted[name]
    assert list(c.take(data.with_format(columns=["s"]), [0])) == ["s"]
    assert c.grouped(data, "s")["b"][:]["n"][:2].tolist() == [4999, 4993]
    doubled = data.with_transform(lambda rows: {"n": [2 * n for n in rows["n"]]})
    assert next(iter(c.Loader(doubled, 2)))["n"].tolist() == [9998, 9992]


def test_a_hugging_face_dataset_in_an_array_format_stacks_lists_of_one_length():
    columns = {
        "input_ids": [[n, n + 1, n + 2] for n in range(3000)],
        "grid": [[[n, 0.5], [1, 2]] for n in range(3000)],
        "late": [[n] * (1 + (n == 2500)) for n in range(3000)],
        "inner": [[[n], [n] * (1 + (n == 2500))] for n in range(3000)],
        "holes": [None if n == 2500 else [n] for n in range(3000)],
    }
    plain = datasets.concatenate_datasets([datasets.Dataset.from_dict(columns)] * 2)

    def stacked(data):
        return [name for name, column in next(iter(c.Loader(data, 4))).items() if isinstance(column, np.ndarray)]

    assert stacked(plain) == []
    assert stacked(plain.with_format("torch")) == stacked(plain.with_format("numpy")) == ["input_ids", "grid"]
    assert stacked(plain.select(range(2600, 0, -1)).with_format("torch")) == ["input_ids", "grid"]
    assert list(c.Loader(plain.select([]).with_format("torch"), 4)) == []
    chosen = plain.select(range(3100, 2900, -1)).with_format("torch")
    for ours, theirs in zip(c.Loader(chosen, 7, device="cpu"), torch.utils.data.DataLoader(chosen, 7), strict=True):
        torch.testing.assert_close(ours, theirs, check_dtype=False)


@pytest.mark.parametrize("shape", [(300,), (300, 4000)])
def test_h5py_and_zarr(tmp_path, shape):
    x = rng.integers(0, 99, shape)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for data in (
            file.create_dataset("x", data=x),
            zarr.create_array(tmp_path / "z", data=x, chunks=(64, *shape[1:])),
        ):
            for picks in ([250, 3, 3, -1], rng.integers(0, 300, 500), []):
                assert np.array_equal(c.take(data, picks), x[picks])
            assert np.array_equal(
                np.concatenate(list(c.Loader(data, 7, shuffle=True, seed=0))), c.shuffle(x, seed=(0, 0))
            )
            assert np.array_equal(c.concat([data, x])[[301, 2]], x[[1, 2]])
