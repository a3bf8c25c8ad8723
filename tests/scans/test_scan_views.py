"""Concatenating, splitting, grouping and counting scans, and the states that stand for them."""

import datetime
import decimal
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from helpers import deal, flat, through_json
from parquet_helpers import as_lists, write
from scan_helpers import clicks, place_of

import croupier as c


def scan_of(tmp_path, name, values, **options):
    return c.scan_parquet(write(tmp_path / f"{name}.parquet", values), **options)


def test_read_and_head_are_pyarrows_table(tmp_path):
    columns = {
        "f": [1.5, None, float("inf")],
        "i": [None, 2**62, 3],
        "s": ["a", None, ""],
        "l": [[1, None], None, []],
        "v": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
        "t": [datetime.date(2020, 1, 1), None, datetime.date(1, 1, 1)],
        "st": [{"a": 1}, None, {"a": None}],
    }
    scan = scan_of(tmp_path, "a", columns)
    table = pq.read_table(tmp_path / "a.parquet")
    for got, wanted in (
        (scan.read(), table),
        (scan.head(2), table[:2]),
        (scan.head(9), table),
        (scan.head(0), table[:0]),
    ):
        assert got.to_pydict() == wanted.to_pydict()
        assert got.schema.types == wanted.schema.types
    empty = c.scan_parquet(tmp_path, filter=pc.field("f") < 0)
    assert c.concat([empty, scan, empty]).read().to_pydict() == table.to_pydict()
    assert (len(empty.read()), c.grouped(empty, "s"), list(c.Loader(c.concat([empty]), 2))) == (0, {}, [])
    stacked = c.scan_parquet(tmp_path, columns={"x": ["f", "v"]}, fill_null=0).head(2)
    assert stacked["x"].to_pylist() == [[1.5, 1, 2], [0, 3, 4]]


def test_scans_of_other_writers_types_and_orders_combine(tmp_path):
    a = scan_of(tmp_path, "a", {"n": pa.array([1, 2], pa.int32()), "text": ["a", "b"], "y": [1, 2]})
    other = {
        "content": pa.array(["c"], pa.large_string()).dictionary_encode(),
        "n": [2**40],
        "y": pa.array([None], pa.int64()),
    }
    b = scan_of(tmp_path, "b", other, columns={"y": "y", "text": "content", "n": "n"})
    assert as_lists(c.Loader(c.concat([a, b]), 2)) == {"n": [1, 2, 2**40], "text": ["a", "b", "c"], "y": [1, 2, None]}
    with pytest.raises(ValueError, match="fill_null"):
        c.Loader(c.concat([a, b]), 2, device="cpu")
    kinds = [(pa.list_(pa.uint16()), pa.uint8()), (pa.large_list(pa.int64()), pa.int64())]
    cast = [
        scan_of(
            tmp_path,
            str(k),
            {"l": pa.array([[7]], lists), "x": pa.array([3], k)},
            dtypes={"l": "int32", "x": "float32"},
        )
        for lists, k in kinds
    ]
    (batch,) = c.Loader(c.concat(cast), 2, device="cpu")
    assert (batch["l"].values.dtype, batch["x"].dtype, batch["l"].values.tolist()) == (
        torch.int32,
        torch.float32,
        [7, 7],
    )


def test_what_cannot_be_done_says_what_can(tmp_path):
    scan, other = c.scan_parquet(clicks(tmp_path / "a", 0, 100)), scan_of(tmp_path, "b", {"id": ["x"], "user": [None]})
    only_ids = [c.scan_parquet(own.files, columns=["id"]) for own in (scan, other)]

    def in_unit(unit):
        return scan_of(tmp_path, unit, {"t": pa.array([1], pa.timestamp(unit))}, dtypes={"t": "int64"})

    for call, message in [
        (lambda: c.concat([scan, other]), "same columns.*'label'"),
        (lambda: c.mix(only_ids, [1, 1]), "'id' one type.*int64 in number 0 and string in number 1"),
        (lambda: c.mix([np.arange(3), scan], [1, 1]), r"number 1 is a scan.*\.read\(\)"),
        (lambda: c.mix(c.grouped(scan, "label"), [1, 1]), r"\.values\(\)"),
        (lambda: c.mix([scan], {1: [1]}), "epoch 0"),
        (lambda: c.split_rows(scan, 0.5, stratify="label"), "grouped"),
        (lambda: c.split_rows(scan, [60, 40], groups="user"), "fractions"),
        (lambda: c.split_rows(scan, 0.5, groups=np.arange(100)), "column's name"),
        (lambda: c.split_rows(scan, 0.5, groups="usr"), "no column 'usr'.*'user'"),
        (lambda: c.grouped(scan, "tags"), "plain values"),
        (lambda: c.grouped(other, "user"), "null or NaN in .*b.parquet.*filter"),
        (lambda: len(c.split_rows(other, 0.5, groups="user")[0]), "null or NaN"),
        (lambda: c.unique(scan), "one column"),
        (lambda: c.unique(scan_of(tmp_path, "m", {"m": [{"a": 1}]})), "plain values.*struct"),
        (lambda: c.Loader([scan, scan], 2), "concat"),
        (lambda: c.mix([scan, scan], {False: 3, True: 1}), "dict of lists"),
        (lambda: c.concat([in_unit("ms"), in_unit("ns")]), "one unit"),
        (lambda: c.unique(only_ids[0], return_inverse=True), "encode"),
        (lambda: c.Loader(c.split_rows(scan, 0.5, shuffle=True)[0], 2, rank=0, world_size=2), "drew its own seed"),
        (lambda: c.Loader(c.concat([c.mix([scan], [1])]), 2, rank=0, world_size=2), "drew its own seed"),
        (lambda: c.Loader(scan, 2, weights=np.ones(100)), "grouped"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    views = [
        c.shuffled,
        c.shuffle,
        c.time_folds,
        c.leave_p_out,
        lambda data: c.windows(data, 2),
        list,
    ]
    views += [lambda data, view=view: view(data, "label") for view in (c.oversample, c.undersample, c.subset, c.take)]
    views += [lambda data: c.mapped(data, abs), lambda data: c.filtered(data, abs), lambda data: c.batched(data, 2)]
    for view in [*views, lambda data: c.sample(data, 2)]:
        with pytest.raises(TypeError, match=r"is a scan.*\.read\(\)"):
            view(scan)


def test_a_key_keeps_its_side_whatever_type_it_is_stored_in(tmp_path):
    def sides(name, keys, **options):
        scan = scan_of(tmp_path, name, {"key": keys, "id": np.arange(len(keys))}, **options)
        return c.split_rows(scan, 0.5, groups="key")[0].read()["id"].to_pylist()

    keys = np.arange(-100, 100)
    wanted = [i for i, key in enumerate(keys.tolist()) if place_of([key], 0) < 0.5]
    assert all(sides("n", keys.astype(dtype)) == wanted for dtype in ("i1", "i8", "f4", "f8"))
    assert sides("unread", keys, columns=["id"]) == wanted
    texts = pa.array(map(str, keys))
    decimals = [pa.array(map(decimal.Decimal, keys.tolist()), pa.decimal128(9, scale)) for scale in (0, 2)]
    for own in (texts, texts.dictionary_encode(), texts.cast(pa.large_binary()), *decimals):
        assert sides("t", own) == wanted
    days = keys.astype("M8[D]")
    assert sides("d", days) == sides("d", days.astype("M8[ms]")) == sides("d", days.astype("M8[ns]")) != []


def test_labels_may_be_partitions_renamed_filled_or_several(tmp_path):
    for part in ("b", "a"):
        write(tmp_path / f"part={part}" / "0.parquet", {"label": [2, None, 2, 1]})
    scan = c.scan_parquet(tmp_path, columns={"y": "label"}, fill_null=0, row_index="row")
    rows = {key: own.read()["row"].to_pylist() for key, own in c.grouped(scan, ["part", "y"]).items()}
    assert rows == {("a", 0): [1], ("a", 1): [3], ("a", 2): [0, 2], ("b", 0): [5], ("b", 1): [7], ("b", 2): [4, 6]}
    assert list(c.grouped(c.scan_parquet(tmp_path, filter=pc.field("label").is_valid()), "label")) == [1, 2]


@pytest.mark.parametrize("values", [[5, -1, 2**62], ["é", "b", "", "b\0"], [0.0, -0.0, np.nan, 1.5], [True, False]])
@pytest.mark.parametrize("in_lists", [False, True])
def test_unique_is_numpys(tmp_path, monkeypatch, values, in_lists):
    monkeypatch.setattr("croupier.scans.tables._TABLE_BYTES", 2000)
    drawn = [[*values, None][i] for i in np.random.default_rng(0).integers(len(values) + 1, size=3000)]
    column = [drawn[i : i + 3] for i in range(0, 3000, 3)] + [None] if in_lists else drawn
    present = [value for value in drawn if value is not None]
    wanted = np.unique(np.array(present, object if isinstance(values[0], str) else None), return_counts=True)
    scan = scan_of(tmp_path, "a", {"v": column})
    for got, own in zip(c.unique(scan, return_counts=True), wanted, strict=True):
        np.testing.assert_array_equal(got, own, strict=True)
    assert c.unique(c.concat([scan, scan]), return_counts=True)[1].tolist() == (2 * wanted[1]).tolist()


VIEWS = {
    "scan": lambda scan: scan,
    "concat": lambda scan: c.concat([scan, scan]),
    "hash": lambda scan: c.split_rows(scan, 0.8, groups="user")[0],
    "folds by hash": lambda scan: c.kfolds(scan, 3, groups="user")[0][0],
    "class": lambda scan: c.grouped(scan, "label")[0],
    "mix": lambda scan: c.mix([scan], [1], seed=0),
    "rows": lambda scan: c.split_rows(scan, 0.8)[0],
    "random rows": lambda scan: c.split_rows(scan, 0.8, shuffle=True, seed=0)[0],
}


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("change", ["is new", "is gone", "has changed"])
def test_files_may_change_between_epochs_where_that_is_safe(tmp_path, name, change):
    def make():
        scan = VIEWS[name](c.scan_parquet(tmp_path, filter=pc.field("day") != 1))
        return c.Loader(scan, 32, shuffle=True, seed=0, memory=20_000)

    clicks(tmp_path, 0, 600, files=3)
    loader = make()
    states = [through_json(loader.state_dict()) for _ in loader]
    file = "part-009000.parquet" if change == "is new" else "part-000002.parquet"
    (tmp_path / file).unlink() if change == "is gone" else clicks(tmp_path, int(file[5:11]), 50, files=1)
    with pytest.raises(ValueError, match=f"'{file}' {change}"):
        make().load_state_dict(states[3])
    if name in ("mix", "rows", "random rows"):
        with pytest.raises(ValueError, match=f"'{file}' {change}.*mix or a split"):
            make().load_state_dict(states[-1])
        return
    resumed, fresh = make(), make()
    resumed.load_state_dict(states[-1])
    resumed.load_state_dict(resumed.state_dict())
    fresh.set_epoch(1)
    assert deal(resumed) == deal(fresh)


def test_among_many_files_a_refusal_names_the_run_and_a_state_stays_small(tmp_path):
    clicks(tmp_path, 0, 400, files=200)
    next(iter(loader := c.Loader(c.scan_parquet(tmp_path), 9)))
    (tmp_path / "part-000100.parquet").unlink()
    state = loader.state_dict()
    assert len(json.dumps(state)) < 1000
    with pytest.raises(
        ValueError, match=r"the 29 files from 'part-000085.parquet' to 'part-000113.parquet' are now 28"
    ):
        c.Loader(c.scan_parquet(tmp_path), 9).load_state_dict(state)


def test_a_state_covers_views_vocabularies_and_the_weights_so_far(tmp_path):
    def make(seed=0, weights=([1, 1],), words=("user 1",), side=0, **options):
        scan = c.scan_parquet(tmp_path, encode={"user": list(words)}, **options)
        classes = c.grouped(c.split_rows(scan, 0.5, groups="user", seed=seed)[side], "label")
        return c.Loader(
            c.mix(classes.values(), dict(enumerate(weights)), length=200, seed=0),
            16,
            shuffle=True,
            seed=0,
            memory=20_000,
        )

    clicks(tmp_path, 0, 900)
    loader = make(weights=([1, 1], [2, 1]))
    list(loader)
    batches = iter(loader)
    next(batches)
    state, rest = loader.state_dict(), flat(deal(batches))
    for options, message in [
        ({"seed": 1}, r"'view' \(split has other"),
        ({"side": 1}, r"'view' \(split has other"),
        ({"words": ["user 2"], "weights": ([1, 1], [2, 1])}, "'encode'"),
        ({}, "'mix weights'"),
        ({"weights": ([1, 2], [2, 1])}, r"'view' \(mix has other"),
    ]:
        with pytest.raises(ValueError, match=message):
            make(**options).load_state_dict(state)
    assert len(json.dumps(state)) < 1000
    same = make(weights=([5, 5], [2, 1], [1, 9]), dtypes={"day": "float32"}, row_index="row")
    same.load_state_dict(state)
    assert flat(deal(same)) == rest
    with pytest.raises(ValueError, match="the views were mix, grouped, split, grouped, and are now none"):
        c.Loader(c.scan_parquet(tmp_path), 16, shuffle=True, seed=0, memory=20_000).load_state_dict(state)
