"""What users stored with croupier 0.1.1 loads, and stands for the same rows. The record must never change."""

import itertools
import json

import numpy as np
import pytest
from helpers import through_json
from released import scenarios

from croupier.migrations.window_rule import WindowRule

RECORD = json.loads((scenarios.FILES.parent / "version_1.json").read_text())


def resumed(name, state):
    loaders = scenarios.loaders(name, scenarios.LOADERS[name][2][-1][0])
    for loader in loaders:
        loader.load_state_dict(through_json(state))
    return loaders


@pytest.mark.parametrize("name", scenarios.LOADERS)
@pytest.mark.parametrize("steps", [0, 3, None])
def test_a_state_finishes_its_epoch_even_if_it_is_saved_again(name, steps):
    record = RECORD[f"loader: {name}"]
    loaders = resumed(name, record["state"])
    rest = [list(map(scenarios.ids, itertools.islice(loader, steps))) for loader in loaders]
    if steps is not None:
        for batches, loader in zip(rest, resumed(name, loaders[0].state_dict()), strict=True):
            batches += map(scenarios.ids, loader)
    assert (rest[0][0][:4], scenarios.digest(rest)) == (record["first"], record["rest"])


@pytest.mark.parametrize("name", scenarios.LOADERS)
def test_a_state_from_an_epochs_end_goes_on_with_the_next_epoch(name):
    loader = resumed(name, RECORD[f"loader: {name}"]["end"])[0]
    fresh = scenarios.loaders(name, scenarios.LOADERS[name][2][-1][0])[0]
    fresh.set_epoch(scenarios.EPOCH + 1)
    assert list(map(scenarios.ids, loader)) == list(map(scenarios.ids, fresh))


def test_a_buffers_state_gives_the_same_batches():
    state, buffer = RECORD["buffer"]["state"], scenarios.buffer()
    buffer.load_state_dict(state | {"rows": np.array(state["rows"])})
    assert scenarios.digest(scenarios.drained(buffer)) == RECORD["buffer"]["rest"]


@pytest.mark.parametrize("name", scenarios.WINDOW_RULES)
def test_the_window_rule_at_real_sizes(name):
    rule = WindowRule(*scenarios.WINDOW_RULES[name])
    epochs = [[list(map(tuple, window)) for window in rule.windows(seed)] for seed in (None, (0, 0), (7, 3))]
    assert {"windows": list(map(len, epochs)), "blocks": scenarios.digest(epochs)} == RECORD[f"rule: {name}"]
