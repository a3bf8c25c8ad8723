"""A mix of random-access data goes on from epoch to epoch."""

import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import check_resume_from_every_step, deal, flat

import croupier as c

A, B, C = np.arange(100), np.arange(100, 200), np.arange(200, 207)


def mixed(weights=(80, 20), **options):
    return c.mix([A, B], weights, **{"seed": 0, **options})


WRAPPED = {
    "plain": lambda view: view,
    "mapped": lambda view: c.mapped(view, int),
    "shuffled": lambda view: c.shuffled(view, seed=1),
    "batched": lambda view: c.batched(view, 8),
    "shuffled batches": lambda view: c.shuffled(c.batched(view, 8), seed=1),
    "concat": lambda view: c.concat([C, view, C[:0]]),
    "dict": lambda view: {"id": view, "twice": (c.mapped(view, lambda x: 2 * x, batched=True),)},
    "pickled": lambda view: pickle.loads(pickle.dumps(view)),
}


@pytest.mark.parametrize("wrap", WRAPPED)
@pytest.mark.parametrize("shuffle", [False, True])
def test_each_sources_counts_stay_within_one(wrap, shuffle):
    loader, seen = c.Loader(WRAPPED[wrap](mixed()), 5, shuffle=shuffle, seed=0), np.zeros(207, int)
    for epoch in range(1, 8):
        for batch in loader:
            if wrap == "dict":
                assert np.array_equal(batch["twice"][0], 2 * batch["id"])
            np.add.at(seen, np.ravel(batch["id"] if wrap == "dict" else batch), 1)
        assert (seen[A].sum(), seen[B].sum()) == (160 * epoch, 40 * epoch)
        assert np.ptp(seen[A]) <= 1 and np.ptp(seen[B]) <= 1


def test_the_weights_change_by_epoch_and_the_cycles_do_not():
    def from_b(loader, epochs):
        return [[i for i in flat(deal(loader)) if i >= 100] for _ in range(epochs)]

    changing = from_b(c.Loader(mixed({0: [8, 2], 2: [1, 0], 3: [1, 3]}), 16), 5)
    assert list(map(len, changing)) == [40, 40, 0, 150, 150]
    assert flat(changing) == flat(from_b(c.Loader(mixed([0, 1], length=380), 16), 1))


def test_indexing_splits_and_rows_paired_with_a_mix_see_epoch_0():
    view = mixed()
    rows = view[:].tolist()
    assert flat(deal(c.Loader(view, 7))) == rows
    for data, wanted in (({"id": view, "place": np.arange(200)}, rows), (c.split_rows(view, 0.5)[0], rows[:100])):
        loader = c.Loader(data, 7)
        assert flat(deal(loader)) == flat(deal(loader)) == wanted
    drawing = c.Loader(view, 7, weights=np.arange(200) == 3, seed=0)
    assert set(flat(deal(drawing) + deal(drawing))) == {rows[3]}


@pytest.mark.parametrize("wrap", ["plain", "shuffled", "concat", "mapped", "batched"])
@pytest.mark.parametrize("length", [30, 2000])
def test_a_mix_within_a_mix_goes_on_too(wrap, length):
    inner = WRAPPED[wrap](mixed({0: [4, 1], 2: [1, 1]}, length=40))
    loader, seen = c.Loader(c.mix([inner], [1], length=length, seed=1), 10), Counter()
    for epoch in range(1 + 600 // length + 2):
        rows = [i for batch in loader for i in np.ravel(batch).tolist() if i < 200]
        seen.update(rows if epoch else ())
    assert len(seen) > (199 if length > 30 or wrap == "batched" else 190)
    assert np.ptp([seen[i] for i in B]) <= 2


def test_tensors_and_very_long_epochs():
    loader = c.Loader(c.mix([torch.from_numpy(A), torch.from_numpy(B)], [1, 3], length=2**61, seed=0), 400)
    loader.set_epoch(10**6)
    assert sum(next(iter(loader)) < 100) == 100


@pytest.mark.parametrize(("ranks", "size", "weights"), [(2, 1, [1, 1]), (4, 2, [7, 1]), (3, 1, [2, 1]), (8, 1, [3, 1])])
def test_no_rank_is_starved_of_a_source(ranks, size, weights):
    view = mixed(weights, length=4800 + ranks * (size - 1))
    dealt = [deal(c.Loader(view, size, rank=rank, world_size=ranks)) for rank in range(ranks)]
    for own in dealt:
        assert abs(np.mean(np.array(flat(own)) >= 100) * sum(weights) - weights[1]) < 0.25
    steps, rows = [flat(step) for step in zip(*dealt, strict=True)], iter(view[:].tolist())
    assert all(sorted(step) == sorted(next(rows) for _ in step) for step in steps)


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "seed": 0}, {"rank": 1, "world_size": 3}])
def test_resumes(options):
    check_resume_from_every_step(lambda: c.Loader(mixed({0: [4, 1], 1: [1, 2]}, length=50), 4, **options), epochs=3)


def test_a_state_loads_under_any_schedule_that_agrees_so_far():
    loader = c.Loader(c.shuffled(mixed({0: [4, 1], 1: [1, 1]}), seed=0), 16)
    states = [(list(loader), loader.state_dict())[1] for _ in range(2)]
    other = c.Loader(c.shuffled(mixed({0: [8, 2], 1: [1, 2]}), seed=0), 16)
    other.load_state_dict(states[0])
    with pytest.raises(ValueError, match="'mix weights'"):
        other.load_state_dict(states[1])
    with pytest.raises(ValueError, match=r"'view' \(mix has other"):
        c.Loader(c.shuffled(mixed(seed=1), seed=0), 16).load_state_dict(states[0])
    with pytest.raises(ValueError, match=r"'view' \(shuffled has other"):
        c.Loader(c.shuffled(mixed(), seed=1), 16).load_state_dict(states[0])


def test_pinned_orders():
    """Users' saved states stand for these."""
    loader = c.Loader(c.mix([mixed(length=5), C], {0: [1, 1], 2: [2, 1]}, length=12, seed=1), 1, rank=1, world_size=2)
    assert [flat(deal(loader)) for _ in range(3)] == [
        [109, 64, 69, 76, 23, 202],
        [76, 200, 203, 109, 206, 43],
        [205, 202, 34, 204, 202, 38],
    ]
