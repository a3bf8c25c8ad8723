"""Dealing to many ranks, simulated in one process."""

import itertools
import json

import numpy as np
import pytest
from helpers import deal, flat, ids, through_json
from parquet_helpers import write
from torch.utils.data import DataLoader

from croupier import BatchSampler, Loader, Permutation, permutation, scan_parquet

rng = np.random.default_rng(0)


def group(data, batch_size, world_size, state=None, **options):
    options = {"shuffle": True, "seed": 0, "memory": 200, "num_workers": 0} | options
    loaders = [Loader(data, batch_size, rank=rank, world_size=world_size, **options) for rank in range(world_size)]
    for loader in loaders if state else ():
        loader.load_state_dict(through_json(state))
    return loaders


def steps(loaders):
    """Each step's batches, checking that ranks keep in step and agree on the state."""
    for batches in zip(*loaders, strict=True):
        assert all(0 < len(ids(batch)) <= loaders[0].batch_size for batch in batches)
        assert len({json.dumps(loader.state_dict()) for loader in loaders}) == 1
        yield flat(map(ids, batches))


@pytest.mark.parametrize("kind", ["array", "parquet"])
def test_each_row_once_across_two_resumes_on_other_ranks(kind, tmp_path):
    whole_epochs = 0
    for n in rng.integers(1, 120, 25):
        data = (
            np.arange(n)
            if kind == "array"
            else scan_parquet(write(tmp_path / f"{n}.parquet", {"id": np.arange(n)}, row_group_size=3))
        )
        for _ in range(8):
            seen, state = [], None
            for stop in (*rng.integers(0, 5, 2), None):
                size, ranks, left = int(rng.integers(1, 7)), int(rng.integers(1, 6)), n - len(seen)
                loaders = group(data, size, ranks, state)
                if left < ranks or (size == 1 and left % ranks):
                    with pytest.raises(ValueError, match=r"drop_last=True.*even_steps=False"):
                        next(iter(loaders[-1]))
                    loaders = group(data, size, 1, state)
                seen += flat(itertools.islice(steps(loaders), stop))
                state = loaders[0].state_dict()
                if len(seen) == n:
                    break
            assert sorted(seen) == list(range(n))
            assert (state["finished"], len(json.dumps(state)) < 1000) == (True, True)
            whole_epochs += 1
    assert whole_epochs == 200


def test_ten_rows_on_four_ranks():
    batches = [deal(loader) for loader in group(np.arange(10), 2, 4)]
    assert [len(loader) for loader in group(np.arange(10), 2, 4)] == list(map(len, batches)) == [2] * 4
    assert sorted(flat(flat(batches))) == list(range(10))


def test_a_step_depends_only_on_the_global_batch():
    wanted = permutation(100, seed=(0, 0))[:72].reshape(-1, 12).tolist()
    for ranks in (1, 2, 3, 4, 6):
        assert list(steps(group(np.arange(100), 12 // ranks, ranks)))[:6] == wanted


@pytest.mark.parametrize("kind", ["array", "parquet"])
def test_drop_last_and_uneven_steps(kind, tmp_path):
    data = np.arange(14) if kind == "array" else scan_parquet(write(tmp_path / "a.parquet", {"id": np.arange(14)}))
    assert [len(step) for step in steps(group(data, 1, 4, drop_last=True))] == [4] * 3
    loaders = group(data, 1, 4, even_steps=False)
    batches = list(map(deal, loaders))
    assert list(map(len, loaders)) == list(map(len, batches)) == [4, 4, 3, 3]
    assert sorted(flat(flat(batches))) == list(range(14))
    assert all(loader.state_dict() == loaders[0].state_dict() for loader in loaders)
    loaders = group(data, 1, 15, even_steps=False)
    assert (deal(loaders[-1]), loaders[-1].epoch, list(loaders[-1].repeat(3))) == ([], 1, [])


def test_weights_and_rng_under_ranks():
    weights = rng.random(48)
    assert flat(steps(group(np.arange(48), 4, 3, weights=weights))) == flat(
        deal(group(np.arange(48), 5, 1, weights=weights)[0])
    )

    def noise(ranks):
        return sorted(flat(steps(group(np.arange(48), 4, ranks, transform=lambda batch, rng: rng.random(len(batch))))))

    assert noise(1) == noise(3)
    assert len(set(noise(3))) == 48


def test_ranks_need_a_seed():
    x = np.arange(8)
    for options in ({"shuffle": True}, {"weights": x}, {"transform": lambda batch, rng: batch}):
        with pytest.raises(ValueError, match="needs a seed"):
            Loader(x, 2, rank=0, world_size=2, **options)
    assert deal(Loader(x, 2, rank=1, world_size=2)) == [[2, 3], [6, 7]]
    with pytest.raises(RuntimeError, match="init_process_group"):
        len(Loader(x, 2, distributed=True))


def test_a_trillion_rows_on_ten_thousand_ranks():
    def rank(number, ranks):
        return Loader(range(10**12), 4, shuffle=True, seed=0, rank=number, world_size=ranks)

    first, resumed = rank(9999, 10_000), rank(5, 7)
    list(itertools.islice(first, 3))
    resumed.load_state_dict(first.state_dict())
    assert ids(next(iter(resumed))) == Permutation(10**12, (0, 0))[120_020:120_024].tolist()


@pytest.mark.parametrize("options", [{}, {"rank": 2, "world_size": 3}, {"weights": np.arange(23), "drop_last": True}])
def test_the_batch_sampler_gives_the_loaders_batches(options):
    options = {"shuffle": True, "seed": 0} | options
    sampler, loader = BatchSampler(23, 3, **options), Loader(np.arange(23), 3, **options)
    epochs = [deal(loader) for _ in range(3)]
    assert (len(sampler), list(sampler), list(sampler)) == (len(loader), *epochs[:2])
    for step in range(len(sampler) + 1):
        sampler.set_epoch(1, step=step)
        assert (list(sampler), list(sampler)) == (epochs[1][step:], epochs[2])
    with pytest.raises(ValueError, match="step must be"):
        sampler.set_epoch(0, step=len(sampler) + 1)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_the_batch_sampler_with_worker_processes():
    sampler = BatchSampler(20, 4, shuffle=True, seed=0)
    loader = DataLoader(range(20), batch_sampler=sampler, num_workers=2)
    sampler.set_epoch(3, step=2)
    assert flat(deal(loader)) == permutation(20, seed=(0, 3))[8:].tolist()
    assert flat(deal(loader)) == permutation(20, seed=(0, 4)).tolist()
