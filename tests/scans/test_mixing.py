"""What a mix of scans promises of its windows, its cycles and its cost."""

import hashlib
import itertools
from collections import Counter
from pathlib import Path

import fsspec
import numpy as np
import pytest
from helpers import deal, flat
from parquet_helpers import count_bytes, write
from scan_helpers import clicks

import croupier as c
from croupier.runtime.budget import LoaderBudget
from croupier.scans.mixing import MixWindows


def numbers(folder, start, rows, group=2000, **options):
    ids = np.arange(start, start + rows)
    columns = {"id": ids, "label": ids * 2654435761 % 101 < 3, "sorted": ids < start + rows // 30}
    return c.scan_parquet(
        write(folder / f"{start}.parquet", columns | {"x": np.sin(ids)}, row_group_size=group), **options
    )


def epoch_of(loader, column="id"):
    return np.concatenate([batch[column] for batch in loader])


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("sizes", [(60_000, 60_000, 60_000), (150_000, 40, 3)])
def test_every_stretch_of_an_epoch_has_the_shares(tmp_path, sizes, shuffle):
    scans = [numbers(tmp_path, 10**6 * i, size) for i, size in enumerate(sizes)]
    loader = c.Loader(c.mix(scans, [6, 3, 1], length=200_000, seed=0), 10_000, shuffle=shuffle, seed=0, memory="1MB")
    shares = np.array([np.bincount(batch["id"] // 10**6, minlength=3) for batch in loader])
    assert shares.sum(axis=0).tolist() == [120_000, 60_000, 20_000]
    assert np.abs(shares - [6000, 3000, 1000]).max() < (200 if shuffle else 30)


@pytest.mark.parametrize("column", ["label", "sorted"])
def test_classes_are_rebalanced_in_every_batch_and_drawn_anew(tmp_path, column):
    classes = c.grouped(numbers(tmp_path, 0, 150_000), column)
    rare = len(classes[True])
    loader = c.Loader(
        c.mix(classes.values(), [3, 1], length=4 * rare, seed=0), 1000, shuffle=True, seed=0, memory="200KB"
    )
    seen = Counter()
    for _ in range(3):
        batches = list(loader)
        assert all(abs(batch[column].mean() - 0.25) < 0.06 for batch in batches[:-1])
        common = np.concatenate([batch["id"][~batch[column]] for batch in batches])
        assert np.histogram(common, 8, (5000, 150_000))[0].min() > len(common) / 11
        seen.update(common.tolist())
    assert (len(seen), max(seen.values())) == (9 * rare, 1)


def test_classes_share_the_pages_that_they_read(tmp_path, monkeypatch):
    scan, sizes, totals = numbers(tmp_path, 0, 400_000, group=1000), count_bytes(monkeypatch), []
    for data in (scan, c.mix(c.grouped(scan, "label").values(), [3, 1], seed=0)):
        loader = c.Loader(data, 1000, shuffle=True, seed=0, memory="6MB")
        sizes.clear()
        assert len(epoch_of(loader)) == 400_000
        totals.append(sum(sizes))
    assert totals[1] < 1.6 * totals[0]


def test_a_small_share_of_a_source_reads_little_of_it(tmp_path, monkeypatch):
    scans, sizes = [numbers(tmp_path, start, 500_000, group=500) for start in (0, 10**6)], count_bytes(monkeypatch)
    loader = c.Loader(c.mix(scans, [1, 1], length=100_000, seed=0), 1000, shuffle=True, seed=0, memory="4MB")
    sizes.clear()
    epoch_of(loader)
    assert sum(sizes) < 0.25 * sum(path.stat().st_size for path in tmp_path.iterdir())


def test_a_split_by_key_starts_by_reading_only_that_column(tmp_path, monkeypatch):
    scan, sizes = numbers(tmp_path, 0, 100_000), count_bytes(monkeypatch)
    c.Loader(c.split_rows(scan, 0.9, groups="label")[0], 10)
    assert sum(sizes) < 0.05 * (tmp_path / "0.parquet").stat().st_size


def test_cycles_do_not_depend_on_the_weights_or_the_budget(tmp_path):
    scans = [numbers(tmp_path, start, 5000, group=300) for start in (0, 10**6)]

    def from_the_first(weights, epochs, memory):
        loader = c.Loader(c.mix(scans, weights, length=1000, seed=3), 100, shuffle=True, seed=epochs, memory=memory)
        ids = np.concatenate([epoch_of(loader) for _ in range(epochs)])
        return sorted(ids[ids < 10**6].tolist())

    wanted = from_the_first([1, 0], 2, "1GB")
    assert len(set(wanted)) == 2000
    assert from_the_first([1, 1], 4, "30KB") == from_the_first({0: [1, 9], 1: [9, 1], 2: [1, 0]}, 3, "1GB") == wanted


def test_a_very_long_mix_takes_no_memory_for_each_row(tmp_path):
    scans = [numbers(tmp_path, start, 20_000) for start in (0, 10**6)]
    for memory, length in (("1GB", 2**60), ("1MB", 10**10)):
        loader = c.Loader(c.mix(scans, [3, 1], length=length, seed=0), 4000, shuffle=True, seed=0, memory=memory)
        assert abs((next(iter(loader))["id"] >= 10**6).mean() - 0.25) < 0.03


def test_windows_that_prove_too_large_give_the_same_batches(tmp_path, monkeypatch):
    train = c.split_rows(c.scan_parquet(clicks(tmp_path, 0, 6000, group=500)), 0.8, groups="user")[0]
    for scan in (train, c.mix(c.grouped(train, "label").values(), [1, 1], seed=0)):
        with monkeypatch.context() as patch:
            wanted = deal(c.Loader(scan, 100, shuffle=True, seed=0, memory="150KB"))
            patch.setattr(LoaderBudget, "window", 15_000)
            assert deal(c.Loader(scan, 100, shuffle=True, seed=0, memory="150KB")) == wanted


PINS = {
    "concat": "748b96110f4e5084",
    "mix": "950461af5d627ea7",
    "classes": "f93ddb2e6e670a08",
    "nested": "65cf9686ef08bf8f",
    "split": "610ad51ec892494e",
}


@pytest.mark.parametrize("name", PINS)
def test_pinned_orders(tmp_path, name):
    """Users' saved states stand for these."""
    a, b = (numbers(tmp_path, start, rows, columns=["id", "label"]) for start, rows in ((0, 30_000), (10**6, 7000)))
    a.source.groups = a.source.groups._replace(waste=0 * a.source.rows + 9000)  # The writer's pages have no say.
    b.source.groups = b.source.groups._replace(waste=0 * b.source.rows + 900_000)
    scan = {
        "concat": lambda: c.concat([b, c.split_rows(a, 0.8, shuffle=True, seed=1)[0]]),
        "mix": lambda: c.mix([a, b], {0: [1, 2], 1: [5, 1]}, seed=1),
        "classes": lambda: c.mix(c.grouped(a, "label").values(), [3, 1], seed=1),
        "nested": lambda: c.mix([c.concat([a, c.mix([b, a], [1, 1], length=999, seed=2)]), b], [1, 1], seed=1),
        "split": lambda: c.kfolds(c.mix([a, b], [1, 1], seed=1), 4)[1][0],
    }[name]()
    settings = itertools.product((True, False), ("100KB", "1GB"))
    loaders = [c.Loader(scan, 999, shuffle=shuffle, seed=5, memory=memory) for shuffle, memory in settings]
    ids = flat(flat(deal(loader) + deal(loader)) for loader in loaders)
    assert hashlib.blake2b(np.array(ids, "<i8").tobytes(), digest_size=8).hexdigest() == PINS[name]


def test_a_long_mix_on_a_store_plans_only_a_few_windows_ahead(tmp_path, monkeypatch):
    store, planned, runs = fsspec.filesystem("memory"), set(), MixWindows.runs
    monkeypatch.setattr(MixWindows, "runs", lambda self, number: planned.add(number) or runs(self, number))
    store.pipe(f"/{tmp_path.name}/a.parquet", Path(numbers(tmp_path, 10**6, 700).files[0]).read_bytes())
    scans = [c.scan_parquet(f"/{tmp_path.name}", filesystem=store), numbers(tmp_path, 0, 50_000)]
    loader = c.Loader(c.mix(scans, [1, 9], length=10**8, seed=0), 5000, shuffle=True, seed=0, memory="1MB")
    assert all(abs((batch["id"] >= 10**6).mean() - 0.1) < 0.03 for batch in itertools.islice(loader, 9))
    assert len(planned) < 12
