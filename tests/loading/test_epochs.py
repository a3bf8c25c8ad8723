"""The epoch rules, and the saved state."""

import copy
import itertools
import pickle

import numpy as np
import pytest
from helpers import check_resume_from_every_step, deal, flat, through_json

from croupier import Loader, from_chunks, permutation


def make(**options):
    return Loader(**{"data": np.arange(10), "batch_size": 3, "shuffle": True, "seed": 1, **options})


def epoch(e):
    return permutation(10, seed=(1, e)).tolist()


def rows(loader):
    return flat(deal(loader))


def advance(loader, steps):
    return list(itertools.islice(loader, steps))


def saved(e, steps):
    loader = make()
    loader.set_epoch(e)
    advance(loader, steps)
    return loader.state_dict()


def loaded(e, steps):
    loader = make()
    loader.load_state_dict(saved(e, steps))
    return loader


@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": False}, {"drop_last": True}, {"batch_size": 5}, {"batch_size": 20}, {"weights": range(10)}],
)
def test_resume_from_every_step(options):
    check_resume_from_every_step(lambda: make(**options))


def test_augmentation_resumes_too():
    check_resume_from_every_step(lambda: make(transform=lambda batch, rng: batch + rng.random(len(batch))))


def test_passes_advance_the_epoch():
    loader = make()
    iter(loader)
    assert (loader.epoch, rows(loader), loader.epoch, rows(loader)) == (0, epoch(0), 1, epoch(1))
    waiting = iter(loader)
    loader.set_epoch(7)
    assert rows(waiting) == epoch(7)
    loader.set_epoch(7)
    assert [loader.epoch for _ in loader] == [7] * 4


def test_a_dropped_pass_is_followed_by_the_next_epoch():
    loader = make()
    advance(loader, 2)
    assert rows(loader) == epoch(1)
    advance(loader, 1)
    assert rows(loader) == epoch(3)


def test_only_the_first_pass_can_be_a_peek():
    loader = make()
    held = iter(loader)
    next(held)
    assert rows(loader) == epoch(0)
    loader = loaded(3, 2)
    advance(loader, 1)
    loader.set_epoch(3)
    assert rows(loader) == epoch(3)[6:]
    loader = make()
    advance(loader, 1), advance(loader, 1)
    assert rows(loader) == epoch(1)
    loader = loaded(3, 3)
    advance(loader, 1)  # That batch ended the epoch.
    assert rows(loader) == epoch(4)


def test_a_state_from_mid_epoch():
    loader = loaded(3, 2)
    assert (loader.epoch, len(loader)) == (3, 4)
    loader.set_epoch(3)
    assert (rows(loader), rows(loader)) == (epoch(3)[6:], epoch(4))
    loader.set_epoch(3)
    assert rows(loader) == epoch(3)
    loader = loaded(3, 2)
    loader.set_epoch(4)
    assert rows(loader) == epoch(4)


def test_a_state_from_after_the_last_batch():
    assert (saved(3, 4)["epoch"], saved(3, 4)["finished"]) == (3, True)
    assert saved(3, 4) == saved(3, 5)
    loader = loaded(3, 4)
    assert (loader.epoch, rows(loader)) == (4, epoch(4))
    loader = loaded(3, 4)
    loader.set_epoch(3)
    assert (rows(loader), rows(loader)) == ([], epoch(4))


def test_a_break_does_not_change_the_state():
    for stop in range(4):
        loader = make()
        for step, _ in enumerate(loader):
            before = loader.state_dict()
            if step == stop:
                break
        assert loader.state_dict() == before


def test_prefetched_batches_do_not_count():
    def big():
        return Loader(np.arange(10**6), 1000, shuffle=True, seed=1, num_workers=2)

    loader, resumed = big(), big()
    loader.set_epoch(3)
    advance(loader, 5)
    resumed.load_state_dict(loader.state_dict())
    assert np.array_equal(np.concatenate(list(resumed)), permutation(10**6, seed=(1, 3))[5000:])
    assert np.array_equal(np.concatenate(list(resumed)), permutation(10**6, seed=(1, 4)))


def test_the_samplers_hook():
    loader = make()
    batches = iter(loader)
    loader.sampler.set_epoch(5)
    assert next(batches).tolist() == epoch(5)[:3]
    resumed = make()
    resumed.load_state_dict(loader.state_dict())
    twin = copy.deepcopy(resumed)
    resumed.sampler.set_epoch(5)
    assert rows(resumed) == epoch(5)[3:]
    for closed in (loader, twin, resumed):
        closed.sampler.set_epoch(6)
        assert rows(closed) == epoch(6)


def test_repeat_stops_where_an_unbroken_run_would():
    loader = make()
    assert rows(loader.repeat(2)) == epoch(0) + epoch(1)
    whole = epoch(2) + epoch(3) + epoch(4)
    done = []
    for batch in loader.repeat(3):
        done += batch.tolist()
        resumed = make()
        resumed.load_state_dict(through_json(loader.state_dict()))
        assert done + rows(resumed.repeat(3)) == whole
    assert rows(loaded(3, 2).repeat(2)) == epoch(3)[6:] + epoch(4)
    assert len(advance(make().repeat(), 1000)) == 1000


def test_a_state_loads_under_another_batch_size_and_gives_its_seed():
    loader = make(seed=None, batch_size=4)
    loader.load_state_dict(saved(2, 1))
    assert (loader.seed, deal(loader)) == (1, [epoch(2)[3:7], epoch(2)[7:]])


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"seed": 2}, "seed"),
        ({"shuffle": False}, "shuffle"),
        ({"data": np.arange(11)}, "length"),
        ({"weights": [1] * 10}, "weights"),
    ],
)
def test_a_state_for_another_order_is_refused(options, name):
    loader = make(**options)
    before = loader.state_dict()
    with pytest.raises(ValueError, match=f"another '{name}'"):
        loader.load_state_dict(saved(1, 1))
    assert loader.state_dict() == before


def test_a_damaged_or_foreign_state_changes_nothing():
    good, loader = saved(1, 1), make(seed=None)
    before = loader.state_dict()
    damaged = [
        None,
        [],
        {},
        {"epoch": 1},
        good | {"dealt": [[1, 11]]},
        good | {"dealt": [[0, 1]]},
        good | {"seed": None},
    ]
    for key in good.keys() - {"notes"}:  # Those only make a refusal more telling.
        damaged += [{k: v for k, v in good.items() if k != key}, *(good | {key: bad} for bad in ("x", -1, 2.5, [[-1]]))]
    for state in damaged:
        with pytest.raises(ValueError, match="state"):
            loader.load_state_dict(state)
        assert loader.state_dict() == before


def test_a_version_1_state_loads():
    """As users have stored it. It must load in every later release."""
    state = {
        "format": "croupier.Loader",
        "version": 1,
        "order": {"shuffle": True, "length": 10, "weights": None, "view": None},
        "seed": [1],
        "epoch": 2,
        "dealt": [[1, 6]],
        "finished": False,
        "sampler_epoch": None,
        "repeat_start": None,
    }
    loader = make()
    loader.load_state_dict(state)
    assert deal(loader) == [[1, 2, 0], [9]]
    assert make(weights=range(10)).state_dict()["order"]["weights"] == "8e0f75a28c1ec01d60381598"


def test_a_pickled_loader_goes_on_like_the_original():
    loader = make(seed=None)
    batches = iter(loader)
    next(batches), next(batches)
    twin = pickle.loads(pickle.dumps(loader))
    assert twin.state_dict() == loader.state_dict()
    assert rows(twin) == rows(loader)


@pytest.mark.parametrize("keep", [False, True])
def test_a_look_in_mid_epoch_leaves_the_state_with_the_pass(keep):
    loader, plain = (make(data=np.arange(600), batch_size=10) for _ in range(2))
    for step, (batch, wanted) in enumerate(zip(loader, plain, strict=True)):
        if step == 5:
            next(look := iter(loader))
            look = look if keep else None
        assert np.array_equal(batch, wanted)
        assert loader.state_dict() == plain.state_dict() or (keep and step == 5)
        if step == 50:
            assert (loader.epoch, loader.state_dict()["epoch"], loader.state_dict()["dealt"]) == (0, 0, [[1, 510]])
    assert rows(loader) == rows(plain)


def test_the_state_follows_the_pass_that_last_handed_out_a_batch():
    loader = make()
    first, second = iter(loader), iter(loader)
    for batches, wanted in [(first, (0, 1)), (first, (0, 2)), (second, (1, 1)), (first, (0, 3)), (second, (1, 2))]:
        next(batches)
        assert loader.state_dict() == saved(*wanted)
    loader.set_epoch(7)
    next(second)
    assert (loader.state_dict(), rows(loader)) == (saved(1, 3), epoch(7))


def test_a_streams_state_is_for_one_world_size(monkeypatch):
    def on(ranks, state=None):
        monkeypatch.setenv("WORLD_SIZE", str(ranks))
        own = np.arange(60)[::ranks]
        loader = Loader(from_chunks(lambda epoch: [own]), 4, shuffle=True, seed=0, distributed=False)
        if state:
            loader.load_state_dict(through_json(state))
        return loader

    loader = on(2)
    advance(loader, 2)
    middle = loader.state_dict()
    assert len(rows(on(2, middle))) == 22
    for ranks in (1, 3):
        with pytest.raises(ValueError, match=f"world size of 2, but that is now {ranks}"):
            on(ranks, middle)
    early = on(2, middle)
    monkeypatch.setenv("WORLD_SIZE", "3")
    with pytest.raises(ValueError, match="world size of 2"):
        rows(early)
    rows(loader := on(2))
    assert len(rows(on(3, loader.state_dict()))) == 20
