"""Batches of rows of similar length."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from helpers import check_resume_from_every_step, deal, flat, through_json

import croupier as c

rng = np.random.default_rng(0)


def lognormal(n):
    return rng.lognormal(5.5, 1, n).astype(int).clip(0, 4096)


@pytest.mark.parametrize(("size", "max_tokens"), [(32, None), (10**6, 16_384), (64, 8192)])
def test_batches_keep_to_both_limits_waste_little_and_change_each_epoch(size, max_tokens):
    lengths = lognormal(50_000)
    loader = c.Loader(np.arange(len(lengths)), size, shuffle=True, seed=0, lengths=lengths, max_tokens=max_tokens)
    epochs = [deal(loader), deal(loader)]
    for batches in epochs:
        slots = np.array([len(batch) * lengths[batch].max() for batch in batches])
        assert (len(batches), sorted(flat(batches))) == (len(loader), list(range(len(lengths))))
        assert max(map(len, batches)) <= size and slots.max() <= (max_tokens or slots.max())
        assert lengths.sum() > 0.95 * slots.sum()
        assert abs(np.corrcoef(np.arange(len(batches)), [lengths[batch].max() for batch in batches])[0, 1]) < 0.15
    assert len(set(map(frozenset, epochs[0])) & set(map(frozenset, epochs[1]))) < len(loader) // 100 + 2
    assert max_tokens or len(loader) == -(-len(lengths) // size)


@pytest.mark.parametrize("seed", range(40))
def test_ranks_take_equal_steps_and_resume_on_any_number(seed):
    lengths, size, state, found = lognormal(int(rng.integers(60, 300))), int(rng.integers(3, 20)), None, []
    options = {"shuffle": seed % 5 > 0, "seed": seed, "lengths": lengths, "max_tokens": 8192}
    for turn in range(3):
        ranks, dealt, states = int(rng.integers(1, 6)), [], []
        for rank in range(ranks):
            loader = c.Loader(np.arange(len(lengths)), size, rank=rank, world_size=ranks, **options)
            loader.load_state_dict(through_json(state or loader.state_dict()))
            steps = range(10**6 if turn == 2 else len(lengths) // (size * ranks * 4))
            dealt.append([batch.tolist() for _, batch in zip(steps, loader, strict=False)])
            states.append(loader.state_dict())
        assert len(set(map(len, dealt))) == 1 and all(own == states[0] for own in states)
        assert all(0 < len(batch) * max(1, lengths[batch].max()) <= 8192 for batch in flat(dealt))
        state, found = states[0], found + flat(flat(dealt))
    assert (sorted(found), state["finished"]) == (list(range(len(lengths))), True)


@pytest.mark.parametrize("options", [{}, {"rank": 2, "world_size": 5}, {"rank": 0, "world_size": 4, "drop_last": True}])
def test_resumes_at_every_step(options):
    lengths = lognormal(130)
    check_resume_from_every_step(
        lambda: c.Loader(np.arange(130), 8, shuffle=True, seed=0, lengths=lengths, max_tokens=4096, **options)
    )


def test_the_last_step():
    def dealt(n, size, **options):
        loaders = [
            c.Loader(np.arange(n), size, lengths=[5] * n, rank=rank, world_size=3, **options) for rank in range(3)
        ]
        batches = list(map(deal, loaders))
        assert list(map(len, loaders)) == list(map(len, batches))
        return [list(map(len, own)) for own in batches]

    assert dealt(16, 4) == [[4, 2], [4, 2], [2, 2]]
    assert dealt(3, 4) == [[1], [1], [1]]
    assert dealt(16, 4, drop_last=True) == [[4], [4], [4]]
    assert dealt(16, 4, even_steps=False) == [[4, 4], [4], [4]]
    for n, size, options in ((4, 1, {}), (2, 4, {}), (8, 4, {"drop_last": True})):
        with pytest.raises(ValueError, match="drop_last"):
            dealt(n, size, **options)


def test_lengths_from_any_column_and_for_a_sampler():
    lengths = lognormal(200) // 10
    lists, options = [[1] * n for n in lengths], {"shuffle": True, "seed": 0, "max_tokens": 500}
    wanted = deal(c.Loader(np.arange(200), 16, lengths=torch.from_numpy(lengths), **options))
    as_ragged = c.Ragged(np.ones(lengths.sum()), np.r_[0, lengths.cumsum()])
    for column in (lengths, torch.from_numpy(lengths), pa.array(lengths), pa.array(lists), as_ragged, pd.Series(lists)):
        assert deal(c.Loader({"id": np.arange(200), "x": column}, 16, lengths="x", **options)) == wanted
    table = c.subset(pa.table({"id": np.arange(200), "x": lists}), slice(None))
    assert deal(c.Loader(table, 16, lengths="x", device="cpu", **options)) == wanted
    sampler = c.BatchSampler(200, 16, lengths=lengths, **options)
    assert (len(sampler), list(sampler)) == (len(wanted), wanted)
    later = list(sampler)
    sampler.set_epoch(1, step=3)
    assert list(sampler) == later[3:]


def test_refusals():
    x, state = np.arange(9), c.Loader(np.arange(9), 2, lengths=np.arange(9), max_tokens=20).state_dict()
    for call, message in [
        (lambda: c.Loader(x, 2, max_tokens=9), "needs the rows' lengths"),
        (lambda: c.Loader(x, 2, lengths=x, max_tokens=7), "Row 8 has a length of 8"),
        (lambda: c.Loader(x, 2, lengths=x[1:]), "each of the 9 rows"),
        (lambda: c.Loader(x, 2, lengths=x / 2), "a count"),
        (lambda: c.Loader(x, 2, lengths=x, weights=x), "weights"),
        (lambda: c.Loader(c.from_chunks(lambda _: [x]), 2, lengths=x), "random access"),
        (lambda: c.Loader(c.mix([x], [1]), 2, lengths=x), "subset"),
        (lambda: c.Loader(x, 3, lengths=x, max_tokens=20).load_state_dict(state), "'batch_size'"),
        (lambda: c.Loader(x, 2, lengths=x, max_tokens=21).load_state_dict(state), "'max_tokens'"),
        (lambda: c.Loader(x, 2, lengths=x[::-1], max_tokens=20).load_state_dict(state), "'lengths'"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert list(c.Loader(x[:0], 2, lengths=[])) == []


def test_the_order_is_pinned():
    """Users' saved states stand for it."""
    lengths = np.arange(20) * 7 % 11
    assert deal(c.Loader(np.arange(20), 4, shuffle=True, seed=3, lengths=lengths, max_tokens=24)) == [
        [1, 7, 12],
        [15, 4, 9],
        [11, 0],
        [13, 2, 10, 8],
        [14, 3],
        [6, 17],
        [19, 16, 5, 18],
    ]
