"""The window rule, on the figures that footers give it."""

import itertools

import numpy as np
import pytest
from released import scenarios
from released.scenarios import digest

from croupier.order.windows import GroupSizes, WindowRule

GIB, MB = 1 << 30, 10**6


def groups_of(rows, row_bytes, waste, slow=0):
    rows = np.array(rows, np.int64)
    return GroupSizes(rows, rows * row_bytes, np.full(len(rows), waste), np.full(len(rows), slow))


# Forty columns, or documents, as each writer lays them out by default.
SETS = {
    "pandas": groups_of([1_048_576, 1_048_576, 1_048_576, 604_272] * 4, 264, 9 * MB),
    "polars": groups_of([120_967] * 124, 264, 11 * MB),
    "one row group": groups_of([15_000_000], 264, 9 * MB),
    "ten times as much": groups_of([122_880] * 1220, 264, 11 * MB),
    "small files": groups_of(np.arange(4000) % 977 * 9 + 1, 264, 300_000),
    "documents": groups_of([10_000] * 300, 2100, 2 * MB, 2 * MB),
    "documents in huge pages": groups_of([122_880] * 30, 2100, 105 * MB, 105 * MB),
}


def distance(groups, windows, ends, rng):
    """Return how much further from the whole set's classes a batch of 512 is than one of a full shuffle."""
    firsts, found, weights = np.r_[0, groups.rows.cumsum()], [], []
    due = np.diff(np.r_[0, ends]) / ends[-1]
    for window in windows:
        starts, stops = np.array([(firsts[group] + start, firsts[group] + stop) for group, start, stop in window]).T
        counts = np.diff(np.r_[0, ends][:, None].clip(starts, stops).sum(axis=1))
        found.append(np.abs(rng.multinomial(512, counts / counts.sum(), 50) / 512 - due).sum(axis=1).mean())
        weights.append(counts.sum())
    return np.average(found, weights=weights) / np.abs(rng.multinomial(512, due, 2000) / 512 - due).sum(axis=1).mean()


def mean_distance(groups, rule, classes=13, share=slice(None)):
    rng, found = np.random.default_rng(0), []
    for seed in range(8):
        sizes = rng.random(classes) + 0.1
        ends = (sizes.cumsum() / sizes.sum() * groups.rows.sum()).round().astype(int)
        found.append(distance(groups, rule.windows((seed, 0))[share], ends, rng))
    return np.mean(found)


@pytest.mark.parametrize("name", list(SETS)[:6])
def test_sorted_classes_of_unequal_sizes_are_well_mixed_by_default(name):
    rule = WindowRule(SETS[name], GIB)
    assert rule.places >= 40
    assert mean_distance(SETS[name], rule) < 1.7


def test_more_places_mix_more_classes_and_each_ranks_share_is_mixed_alike():
    groups = SETS["ten times as much"]
    assert mean_distance(groups, WindowRule(groups, GIB, 256), 100) < 1.2
    for rank in (0, 31, 63):
        assert mean_distance(groups, WindowRule(groups, GIB), share=slice(rank, rank + 1)) < 1.8


def test_there_are_eight_places_unless_the_pages_are_too_large():
    groups = SETS["documents in huge pages"]
    assert [
        (rule.places >= 8, rule.pages_too_large) for rule in (WindowRule(groups, GIB), WindowRule(groups, GIB // 8))
    ] == [
        (True, False),
        (False, True),
    ]


@pytest.mark.parametrize("name", SETS)
def test_neither_the_start_nor_the_course_of_an_epoch_is_the_same_for_all_seeds(name):
    epochs = [WindowRule(SETS[name], GIB).windows((seed, 0)) for seed in range(6)]
    assert len({tuple(windows[0]) for windows in epochs}) == 6
    assert not set.intersection(*(set(windows[0]) for windows in epochs))
    pairs = [{pair for window in windows for pair in itertools.combinations(window, 2)} for windows in epochs[:2]]
    assert len(pairs[0] & pairs[1]) < 0.3 * len(pairs[0])


def test_every_row_is_in_one_window_that_fits_and_has_its_places():
    rng = np.random.default_rng(0)
    for _ in range(200):
        rows = (rng.random(rng.integers(1, 200)) ** rng.integers(0, 9) * 5000).astype(int) + 1
        widths, interleave = rng.integers(1, 9, len(rows)), [None, 1, 4, 30][rng.integers(4)]
        rule = WindowRule(groups_of(rows, widths, 100), int(rng.choice([3000, 30_000, 300_000])), interleave)
        for seed in (None, (1, 2)):
            windows, done = rule.windows(seed), [0] * len(rows)
            for group, start, stop in sorted(itertools.chain(*windows)):
                assert done[group] == start < stop
                done[group] = stop
            assert done == rows.tolist()
            for window in () if rule.fits else windows:
                assert sum((b - a) * widths[group] for group, a, b in window) <= rule.capacity + 9 * len(window)
                assert seed is None or len(window) >= rule.places


PINS = {
    "pandas": (48, "2f769ad0e7bc4899bc012867"),
    "polars": (48, "70fcf252bcf0c38bbcd3f637"),
    "one row group": (48, "88f2d449c3cd99d5638e291d"),
    "ten times as much": (48, "59225069ddaef6463915ee4b"),
    "small files": (130, "088467ccd957a2ac18c32522"),
    "documents": (48, "35b3ffd40445da47c3fc5f59"),
    "documents in huge pages": (8, "c62a891297b3c91e54aee749"),
}


@pytest.mark.parametrize("name", SETS)
def test_pinned_windows(name):
    """Users' saved states stand for these."""
    found = []
    for memory, interleave in ((GIB, None), (GIB // 8, None), (2 * GIB, 4), (GIB, 200)):
        rule = WindowRule(SETS[name], memory, interleave)
        found.append([[list(map(tuple, window)) for window in rule.windows(seed)] for seed in (None, (0, 0), (7, 3))])
    assert (WindowRule(SETS[name], GIB).places, digest(found)) == PINS[name]


ORDERS = {
    "stream": "9ae57808b20a14e4bd755a2a",
    "stream with a length": "218a560f8f8dfa38770a1ccf",
    "small row groups": "fc42c4f7f1c96f03c1393b49",
    "small row groups in order": "0ca0630272bcfb3cdd68f60e",
    "small row groups on ranks": "fc42c4f7f1c96f03c1393b49",
    "small row groups with a generator": "01b3cab37f809f64ed98b17a",
    "stacked columns": "0775263b40b8e63137809278",
    "large row groups": "914dc47c5fd8bdf0a15ec67b",
    "large row groups on ranks": "753939eb08417b99b70aa706",
    "text from PyArrow": "cc88f12b6acc83432b8a20cf",
    "text with no dictionary": "d2c6f27b914e22ab141a2085",
    "text from Polars": "a69af885192058a991498f36",
    "text from DuckDB": "72598c81f8977416b887aba0",
    "text from all writers": "f2642d4307416a4126aeaf72",
    "filter": "f9b59505097ee39a014e6b79",
    "filter on text and ranks": "e1a6f1ba230052ef78e4ae8c",
    "partitions": "4b8077ee81247f2e83c75b61",
    "INT96": "f815c680e4660223256a3ec5",
}


@pytest.mark.parametrize("name", [name for name, (_, options, _) in scenarios.LOADERS.items() if "memory" in options])
def test_pinned_orders_of_files_and_streams(name):
    """These also pin what the footers are taken to say, and what a state must agree on."""
    (loader,) = scenarios.loaders(name, 1)
    assert digest([list(map(scenarios.ids, loader)), sorted(loader.state_dict()["order"].items())]) == ORDERS[name]
