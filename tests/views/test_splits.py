import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from optional import pl
from scipy import stats
from sklearn import linear_model, model_selection

import croupier as c

rng = np.random.default_rng(0)


def check_partition(parts, n):
    assert np.array_equal(np.sort(np.concatenate([part.indices for part in parts])), np.arange(n))


def test_sizes():
    x = np.arange(10)
    for sizes, wanted in (
        (0.7, [7, 3]),
        (3, [3, 7]),
        ([1 / 3] * 3, [4, 3, 3]),
        ((0.85, 0.15), [9, 1]),
        ([2, 0, 8], [2, 0, 8]),
    ):
        parts = c.split_rows(x, sizes)
        assert [len(part) for part in parts] == wanted
        assert np.array_equal(np.concatenate([part[:] for part in parts]), x)
    for sizes in (1.5, -1, 11, [0.5, 0.4], [5, 4], [1.5, -0.5], np.nan, True, "0.5", []):
        with pytest.raises((TypeError, ValueError), match="sizes"):
            c.split_rows(x, sizes)


def test_stratified_splits_are_within_a_row_of_their_due():
    for _ in range(200):
        n = int(rng.integers(1, 300))
        y, fractions = rng.zipf(1.7, n) % 12, rng.dirichlet(np.ones(rng.integers(2, 6)))
        parts = c.split_rows(y, fractions, shuffle=bool(rng.integers(2)), seed=1, stratify=y)
        check_partition(parts, n)
        for part, fraction in zip(parts, fractions, strict=True):
            assert abs(len(part) - fraction * n) < 1
            assert np.abs(np.bincount(part[:], minlength=12) - np.bincount(y, minlength=12) * len(part) / n).max() <= 1


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("stratified", [False, True])
def test_groups_stay_together(shuffle, stratified):
    groups = rng.integers(0, 400, 6000)
    y = (groups % 7 == 0) | (rng.random(6000) < 0.05)
    options = {"shuffle": shuffle, "seed": 0, "groups": "g", "stratify": "y" if stratified else None}
    data = {"g": groups, "y": y}
    for parts, shares in (
        (c.split_rows(data, [0.7, 0.2, 0.1], **options), [0.7, 0.2, 0.1]),
        ([valid for _, valid in c.kfolds(data, 4, **options)], [0.25] * 4),
    ):
        check_partition(parts, 6000)
        assert sum(len(set(part[:]["g"])) for part in parts) == 400
        assert np.allclose([len(part) / 6000 for part in parts], shares, atol=0.005)
        assert not stratified or np.allclose([part[:]["y"].mean() for part in parts], y.mean(), atol=0.015)


def test_no_split_is_left_without_a_group():
    groups = [0] * 50 + [1] * 49 + [2]
    assert all(map(len, c.split_rows(groups, [0.9, 0.09, 0.01], groups=groups)))
    with pytest.raises(ValueError, match="3 groups, too few"):
        c.kfolds(groups, 4, groups=groups)
    with pytest.raises(ValueError, match="as fractions"):
        c.split_rows(groups, [70, 30], groups=groups)


def as_indices(folds):
    return [(train.indices.tolist(), valid.indices.tolist()) for train, valid in folds]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x: c.kfolds(x, 4), model_selection.KFold(4)),
        (c.leave_p_out, model_selection.LeaveOneOut()),
        (lambda x: c.time_folds(x, 3, gap=2), model_selection.TimeSeriesSplit(3, gap=2)),
    ],
)
def test_folds_agree_with_scikit_learn(ours, theirs):
    x = np.arange(23)
    assert as_indices(ours(x)) == [(a.tolist(), b.tolist()) for a, b in theirs.split(x)]


def test_stratified_folds_plug_into_scikit_learn():
    y = np.repeat([0, 1, 2], [50, 31, 9])
    x = y[:, None] + rng.normal(0, 0.1, (90, 2))
    folds = c.kfolds(x, 4, shuffle=True, seed=0, stratify=y)
    check_partition([valid for _, valid in folds], 90)
    for train, valid in folds:
        check_partition([train, valid], 90)
        assert np.abs(np.bincount(y[valid.indices]) - np.bincount(y) / 4).max() < 1
    assert model_selection.cross_val_score(linear_model.LogisticRegression(), x, y, cv=as_indices(folds)).min() > 0.9
    assert as_indices(folds) != as_indices(c.kfolds(x, 4, shuffle=True, seed=1, stratify=y))
    assert [len(valid) for _, valid in c.leave_p_out(x, 40)] == [40, 40, 10]


@pytest.mark.parametrize(
    "kind", [list, np.array, pd.Series, pl.Series, pa.array, pd.Categorical, lambda v: np.array(v, object)]
)
def test_labels_of_any_kind(kind):
    assert {k: len(v) for k, v in c.grouped(range(4), kind(["b", "a", "b", "c"])).items()} == {"a": 1, "b": 2, "c": 1}
    with pytest.raises(ValueError, match="Class 'rare' has 1 rows"):
        c.kfolds(range(4), 2, stratify=kind(["a", "a", "rare", "a"]))
    for labels in (["a", "b", None, "a"], [1.0, 2.0, float("nan"), 1.0]):
        with pytest.raises(ValueError, match="stratify is null in row 2"):
            c.split_rows(range(4), 0.5, stratify=kind(labels))
    with pytest.raises(ValueError, match="each of the 4 rows"):
        c.grouped(range(4), kind([1, 2]))


def test_labels_by_name():
    columns = {"x": [1, 2, 3], "y": [5, 4, 5]}
    records = [{"x": 1, "y": 5}, {"x": 2, "y": 4}, {"x": 3, "y": 5}]
    for data in (
        pd.DataFrame(columns),
        pl.DataFrame(columns),
        pa.table(columns),
        records,
        {"y": torch.tensor([5, 4, 5])},
    ):
        assert c.grouped(c.concat([data, data]), "y")[4].indices.tolist() == [1, 4]
        with pytest.raises(KeyError, match="nope"):
            c.grouped(data, "nope")


def test_oversample_and_undersample():
    y = np.repeat([0, 1, 2], [100, 30, 7])
    over = c.oversample(y, y, seed=0)
    assert np.bincount(over[:]).tolist() == [100] * 3
    assert set(np.bincount(over.indices)[130:]) == {14, 15}
    assert set(over.indices) == set(range(137))
    assert np.bincount(c.oversample(y, y, ratio=0.14)[:]).tolist() == [100, 30, 14]
    under = c.undersample(y, y, seed=0)
    assert (np.bincount(under[:]).tolist(), len(set(under.indices))) == ([7] * 3, 21)


def test_sample():
    x = np.arange(4)
    assert sorted(c.sample(x, 4)[:]) == [0, 1, 2, 3]
    assert stats.chisquare(np.bincount(c.sample(x, 9000, replace=True, seed=0)[:])).pvalue > 1e-4
    assert set(c.sample(x, 99, replace=True, weights=[0, 1, 0, 1])[:]) == {1, 3}
    assert c.sample(x, 4, weights=[1e-200, 1, 1e-300, 1e-100])[:].tolist() == [1, 3, 0, 2]
    pairs = [c.sample(x, 2, weights=[1, 2, 5, 0], seed=seed)[:] @ [3, 1] for seed in range(2000)]
    due = {3 * a + b: w / 8 * v / (8 - w) for a, w in enumerate([1, 2, 5]) for b, v in enumerate([1, 2, 5]) if a != b}
    assert stats.chisquare([pairs.count(pair) for pair in due], [2000 * p for p in due.values()]).pvalue > 1e-4
    with pytest.raises(ValueError, match="only 2 rows"):
        c.sample(x, 3, weights=[0, 1, 0, 1])


def test_several_columns_stratify_together():
    frame = pd.DataFrame({"a": np.arange(120) // 60, "b": np.tile(list("xyz"), 40), "n": np.arange(120) % 3})
    both = frame[["a", "b"]]
    forms = [both, ["a", "b"], ("a", "b"), frame[["a", "n"]].to_numpy(), pl.from_pandas(both), pa.table(both)]
    forms += [dict(both.items()), [frame["a"], frame["b"]], list(both.itertuples(index=False, name=None))]
    for stratify in forms:
        _, valid = c.split_rows(frame, 0.75, shuffle=True, seed=0, stratify=stratify)
        assert valid[:].value_counts(["a", "b"]).tolist() == [5] * 6
    assert list(c.grouped(frame, ["a", "b"])) == [(a, b) for a in (0, 1) for b in "xyz"]
    with pytest.raises(ValueError, match="null in row 1"):
        c.split_rows(frame, 0.5, stratify={"a": frame["a"], "c": [0, None] * 60})
