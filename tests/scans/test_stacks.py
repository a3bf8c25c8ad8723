"""Random stacks of views on scans, beside a model that lists their rows."""

import pickle
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
import pytest
from helpers import flat, through_json
from scan_helpers import checked_ids, clicks, label_of, place_of, user_of

import croupier as c
from croupier.order.shares import apportion

SIZES = [(700, 3, 40), (300, 1, 1000), (90, 2, 7), (500, 4, 64)]


class Model(NamedTuple):
    scan: Any
    rows: list[int]
    """These are the ids in epoch 0."""
    check: Any = None
    """With a mix in it, this checks how often each id has come after so many epochs."""


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return [clicks(tmp_path_factory.mktemp("set"), 1000 * i, *size, data_page_size=200) for i, size in enumerate(SIZES)]


def leaf(rng, folders):
    number = rng.integers(len(folders))
    rows = list(range(1000 * number, 1000 * number + SIZES[number][0]))
    if rng.random() < 0.7:
        return Model(c.scan_parquet(folders[number]), rows)
    scan = c.scan_parquet(folders[number], filter=(pc.field("label") == 0) & (pc.field("day") != 3))
    return Model(scan, [i for i in rows if not label_of(i) and i // 100 != 3])


def chosen(rng, model):
    """Split the scan and its list of rows alike."""
    (scan, rows, check), way, seed = model, rng.integers(6), int(rng.integers(9))
    side, as_array = int(rng.integers(2)), np.array(rows)
    if way == 0:
        parts = c.split_rows(scan, [0.7, 0.3], groups="user", seed=seed)
        users = [set(part.read()["user"].to_pylist()) for part in parts]
        assert not users[0] & users[1]
        return parts[side], [i for i in rows if (place_of([user_of(i)], seed) >= 0.7) == side]
    if way == 1:
        fold = c.kfolds(scan, 3, groups=["user", "label"], shuffle=True, seed=seed)[1]
        return fold[side], [i for i in rows if (int(3 * place_of([user_of(i), label_of(i)], seed)) == 1) == side]
    if way == 2:
        column, of = [("label", label_of), ("day", lambda i: i // 100)][side]
        classes = c.grouped(scan, column)
        assert list(classes) == sorted(set(map(of, rows)))
        return classes[label := of(rows[seed % len(rows)])], [i for i in rows if of(i) == label]
    options = {"shuffle": bool(rng.integers(2)), "seed": seed}
    split = (
        (lambda data: c.split_rows(data, 0.6, **options)) if way < 5 else lambda data: c.kfolds(data, 3, **options)[1]
    )
    parts, wanted = split(scan), split(as_array)
    assert list(map(len, parts)) == list(map(len, wanted))
    found = [part.read()["id"].to_pylist() for part in parts]
    assert Counter(flat(found)) == Counter(rows)
    return parts[side], found[side] if check or model.scan in MIXED else as_array[
        np.sort(wanted[side].indices)
    ].tolist()


MIXED = set()


def mixture(rng, parts):
    lengths = [len(part.rows) for part in parts]
    length = int(rng.choice([sum(lengths), 150, 2500]))
    weights = {epoch: [1, *rng.choice([0, 1, 2, 20], len(parts) - 1)] for epoch in (0, int(rng.integers(3)))}
    scan = c.mix([part.scan for part in parts], weights, length=length, seed=int(rng.integers(9)))

    def check(seen, epochs):
        given = sum(np.array(apportion(length, weights[max(k for k in weights if k <= e)])) for e in range(epochs))
        if any(part.check for part in parts):
            return
        least, most = Counter(), Counter()
        for part, count in zip(parts, given.tolist(), strict=True):
            least.update(part.rows * (count // len(part.rows)))
            most.update(part.rows * -(-count // len(part.rows)))
            if not any(set(part.rows) & set(other.rows) for other in parts if other is not part):
                assert sum(seen[i] for i in set(part.rows)) == count
        assert least <= seen <= most

    return Model(scan, scan.read()["id"].to_pylist(), check)


def stack(rng, folders, depth):
    while True:
        way = rng.integers(4) if depth else None
        if way is None:
            return leaf(rng, folders)
        parts = [
            stack(rng, folders, int(rng.integers(depth))) for _ in range(1 if way in (0, 3) else rng.integers(1, 4))
        ]
        if way == 0 and len(parts[0].rows) > 5:
            scan, rows = chosen(rng, parts[0])
            if any(own in MIXED for own in scan.walk()):
                found = scan.read()["id"].to_pylist()
                assert Counter(found) == Counter(rows)
                MIXED.add(scan)
                rows = found
            model = Model(scan, rows)
        elif way == 1:
            inner = (lambda seen, epochs: None) if any(part.check for part in parts) else None
            model = Model(c.concat([part.scan for part in parts]), flat(part.rows for part in parts), inner)
            MIXED.update([model.scan] * any(part.scan in MIXED for part in parts))
        else:
            if way == 3:
                classes = c.grouped(parts[0].scan, "label").values()
                parts = [Model(own, own.read()["id"].to_pylist()) for own in classes]
            MIXED.add((model := mixture(rng, parts)).scan)
        if model.rows:
            return model


def dealt_with_resumes(rng, scan, epoch, options):
    """Deal an epoch in three turns, each on another number of ranks."""
    state, rows = None, []
    for turn in range(3):
        ranks, size, states, steps = int(rng.integers(1, 4)), int(rng.integers(2, 30)), [], set()
        stop = None if turn == 2 else int(rng.integers(len(scan) // (size * ranks) // 3 + 1))
        for rank in range(ranks):
            loader = c.Loader(scan, size, rank=rank, world_size=ranks, even_steps=len(scan) > 30, **options)
            loader.set_epoch(epoch) if state is None else loader.load_state_dict(through_json(state))
            batches = [
                checked_ids(batch) for _, batch in zip(range(10**6 if stop is None else stop), loader, strict=False)
            ]
            rows += flat(batches)
            states.append(loader.state_dict())
            steps.add(len(batches))
        assert len(steps) == 1 or len(scan) <= 30
        assert all(own == states[0] for own in states) or turn == 2
        state = states[0]
    return rows


@pytest.mark.parametrize("seed", range(60))
def test_any_stack_gives_the_right_rows_on_any_ranks_across_resumes(folders, seed):
    rng = np.random.default_rng(seed)
    scan, rows, check = stack(rng, folders, int(rng.integers(1, 4)))
    assert (len(scan), checked_ids(scan.read()), checked_ids(scan.head(7))) == (len(rows), rows, rows[:7]) or (
        scan in MIXED and Counter(rows) == Counter(checked_ids(scan.read())) and scan.head(7) == scan.read()[:7]
    )
    options = {"shuffle": seed % 4 > 0, "seed": seed, "memory": int(rng.choice([12_000, 40_000, 10**7]))}
    whole, seen = c.Loader(scan, 50, **options), Counter()
    for epoch in range(3):
        found = flat(map(checked_ids, whole))
        assert len(found) == len(rows)
        if not epoch or not check:
            assert Counter(found) == Counter(rows)
            assert found == rows or options["shuffle"] or scan in MIXED
        if epoch == seed % 3:
            assert Counter(dealt_with_resumes(rng, pickle.loads(pickle.dumps(scan)), epoch, options)) == Counter(found)
        seen.update(found)
        if check:
            check(seen, epoch + 1)
