import threading
import traceback

import numpy as np
import pytest
import torch
from helpers import deal, flat
from optional import h5py, pl
from scipy import stats

from croupier import Loader, permutation


@pytest.mark.parametrize("workers", [None, 0, 3])
@pytest.mark.parametrize(("n", "size"), [(10, 3), (10, 10), (3, 8), (5000, 1), (300_001, 128), (200_000, 70_000)])
def test_an_epoch_is_the_seeded_permutation(n, size, workers):
    x = np.arange(4 * n).reshape(n, 4)
    loader = Loader({"x": x, "y": torch.arange(n)}, size, shuffle=True, seed=(4, 2), num_workers=workers)
    for epoch in range(2):
        batches, order = list(loader), permutation(n, seed=(4, 2, epoch))
        assert [len(batch["y"]) for batch in batches] == [min(size, n - at) for at in range(0, n, size)]
        assert len(loader) == len(batches)
        assert np.array_equal(np.concatenate([batch["x"] for batch in batches]), x[order])
        assert np.array_equal(torch.cat([batch["y"] for batch in batches]), order)


def test_few_rows():
    assert deal(Loader(np.arange(0), 4, shuffle=True, drop_last=True)) == []
    assert list(Loader([], 4).repeat()) == []
    assert deal(Loader(np.arange(3), 4)) == [[0, 1, 2]]
    assert deal(Loader(np.arange(9), 4, drop_last=True)) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    with pytest.raises(ValueError, match="drop all 3 rows"):
        Loader(np.arange(3), 4, drop_last=True)


@pytest.mark.parametrize("shuffle", [False, True])
def test_batches_are_writable_copies(shuffle):
    x = np.arange(1000)
    for data in (x, torch.from_numpy(x)):
        for batch in Loader(data, 7, shuffle=shuffle):
            batch[:] = -1
    assert np.array_equal(x, np.arange(1000))


@pytest.mark.parametrize("keep", [lambda b: b, lambda b: b[0][:2], torch.from_numpy, memoryview, lambda b: b.T[::-1]])
def test_what_is_kept_never_changes(keep):
    loader = Loader(np.arange(2**23, dtype=np.int32).reshape(-1, 64), 8192, shuffle=True)
    kept = [
        (part := keep(batch), np.asarray(part).copy()) for step, batch in enumerate(loader.repeat(4)) if step % 5 == 0
    ]
    assert all(np.array_equal(part, copy) for part, copy in kept)


def test_a_warm_loader_allocates_no_batch_memory(monkeypatch):
    loader = Loader(np.ones((640, 1 << 16), np.uint8), 32, shuffle=True, num_workers=0)
    assert sum(len(batch) for batch in loader.repeat(2)) == 1280
    monkeypatch.setattr("croupier.runtime.memory.aligned", lambda size: pytest.fail("fresh memory"))
    assert sum(len(batch) for batch in loader) == 640


def test_tensor_batches_are_independent():
    first, second, *_ = Loader(torch.ones(100, 3), 4)
    weight = torch.ones(3, requires_grad=True)
    loss = (first * weight).sum()
    second += 1
    loss.backward()
    assert first.untyped_storage().nbytes() == 4 * 3 * 4


def test_items_are_collated():
    items = [(np.full(2, i), f"row {i}") for i in range(5)]
    x, names = next(iter(Loader(items, 2)))
    assert (x.tolist(), names) == ([[0, 0], [1, 1]], ["row 0", "row 1"])
    assert list(Loader(range(5), 2, collate_fn=tuple)) == [(0, 1), (2, 3), (4,)]
    assert list(Loader((np.arange(3), ["a", "b", "c"]), 2, collate_fn=list)) == [[(0, "a"), (1, "b")], [(2, "c")]]


def test_a_tensor_dataset_gives_what_dataloader_gives():
    dataset = torch.utils.data.TensorDataset(torch.randn(9, 2), torch.arange(9))
    for ours, theirs in zip(Loader(dataset, 4), torch.utils.data.DataLoader(dataset, 4), strict=True):
        assert all(map(torch.equal, ours, theirs, strict=True))


def test_a_device_gives_tensors_where_torch_can_hold_the_values():
    data = {
        "x": np.arange(6, dtype=">u2"),
        "n": list(range(6)),
        "s": np.array(list("abcdef")),
        "t": np.arange(6).astype("M8[D]"),
    }
    for transform in (None, lambda batch: {key: value[::-1] for key, value in batch.items()}):
        batch = next(iter(Loader(data, 3, device="cpu", transform=transform)))
        assert (batch["x"].dtype, batch["n"].dtype) == (torch.uint16, torch.int64)
        assert sorted(batch["x"].tolist()) == [0, 1, 2]
        assert isinstance(batch["s"], np.ndarray)
        assert isinstance(batch["t"], np.ndarray)


def test_transforms_run_ahead_and_arrive_in_order():
    third = threading.Event()

    def transform(batch):
        if batch[0] == 2:
            third.set()
        return batch, threading.current_thread()

    batches = iter(Loader(np.arange(500), 1, transform=transform, num_workers=3, threads=True))
    first = next(batches)
    assert third.wait(30)
    assert [int(batch[0]) for batch, _ in (first, *batches)] == list(range(500))
    assert {thread for _, thread in Loader(np.arange(9), 1, transform=transform, num_workers=0)} == {
        threading.current_thread()
    }


@pytest.mark.parametrize("workers", [None, 0])
def test_on_the_callers_thread_nothing_runs_ahead(workers):
    """So code that shares a global generator with the training step repeats itself."""
    calls = []
    loader = Loader(list(range(3000)), 1, collate_fn=lambda rows: calls.append(rows), num_workers=workers)
    assert [len(calls) for _ in loader] == list(range(1, 3001))


def test_by_default_users_code_needs_no_locks():
    readers, seen = set(), []

    class Dataset(list):
        def __getitem__(self, index):
            readers.add(threading.current_thread())
            return index

    list(Loader(Dataset(range(3000)), 2, transform=lambda batch: seen.extend(batch.tolist())))
    assert readers == {threading.current_thread()}
    assert seen == list(range(3000))


@pytest.mark.parametrize("workers", [None, 0, 2])
@pytest.mark.parametrize("error", [KeyError, StopIteration])
@pytest.mark.parametrize("where", ["transform", "collate_fn"])
def test_an_error_comes_after_the_batches_before_it(where, error, workers, forking):
    def explode(batch):
        if batch[0] == 700:
            raise error("batch 700")
        return batch

    loader, got = Loader(list(range(2000)), 1, num_workers=workers, **{where: explode}), []
    with pytest.raises(KeyError if error is KeyError else RuntimeError) as caught:
        got.extend(batch[0] for batch in loader)
    assert got == list(range(700))
    assert "explode" in "".join(traceback.format_exception(caught.value))
    assert loader.state_dict()["dealt"] == [[1, 700]]


def test_rng_depends_on_the_seed_the_epoch_and_the_position_alone(forking):
    def draws(seed, workers):
        loader = Loader(np.arange(600), 2, seed=seed, num_workers=workers, transform=lambda batch, rng: rng.random())
        return list(loader.repeat(2))

    assert draws(0, 0) == draws(0, 4)
    assert len({*draws(0, None), *draws(1, None)}) == 1200


def test_weights_give_their_shares():
    weights = np.tile([0, 1, 2, 0, 7.5, 1e-30], 20_000)
    loader = Loader(np.arange(len(weights)) % 6, 1000, weights=torch.from_numpy(weights), seed=0)
    first = flat(deal(loader))
    counts = np.bincount(first, minlength=6)
    assert counts[[0, 3, 5]].tolist() == [0, 0, 0]
    assert stats.chisquare(counts[[1, 2, 4]], np.array([1, 2, 7.5]) / 10.5 * len(weights)).pvalue > 1e-4
    assert first != flat(deal(loader))


def test_the_alias_table_holds_each_weight():
    from croupier.order.draws import Weights

    rng = np.random.default_rng(0)
    for n in (1, 2, 3, 10, 1000):
        for power, scale in ((0, 1), (1, 1e308), (20, 1e-300)):
            weights = rng.random(n) ** power * (rng.random(n) < 0.7) + (np.arange(n) == 0) / 2
            chance, alias = Weights(weights * scale, n).table.T
            share = chance / 2**53 + np.bincount(alias, 1 - chance / 2**53, n)
            assert np.allclose(share, weights / weights.mean(), rtol=0, atol=1e-9)
            assert not share[weights == 0].any()


def test_weights_for_many_rows():
    weights = np.zeros(2**24 + 5, np.float32)
    weights[[3, -1]] = 1
    batch = next(iter(Loader(range(len(weights)), 500, weights=weights)))
    assert set(batch.tolist()) == {3, 2**24 + 4}


@pytest.mark.parametrize(
    "options",
    [
        *({"weights": w} for w in ([1, np.nan], [1, -1], [0, 0], [1, np.inf], [1], ["a", "b"])),
        *({"batch_size": size} for size in (0, 1.0, True, None)),
        {"shuffle": "no"},
        {"num_workers": -1},
        {"transform": 3},
        {"device": "abacus"},
        {"memory": "lots"},
        {"rank": 0},
        {"rank": 2, "world_size": 2},
    ],
)
def test_bad_arguments_are_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Loader([1, 2], **{"batch_size": 1, **options})


def test_data_that_changed_its_length_is_refused():
    loader = Loader(items := [1, 2], 1)
    items.append(3)
    with pytest.raises(ValueError, match="had 2 rows and now has 3"):
        list(loader)


def test_data_and_options_that_belong_elsewhere_name_what_to_use(tmp_path):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter([1])

        def __len__(self):
            return 1

    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = [1, 2]
        mistakes = [
            ("data.parquet", "scan_parquet"),
            (tmp_path, "scan_parquet"),
            (pl.LazyFrame({"a": [1]}), r"collect\(\).*scan_parquet"),
            (Stream(), "from_chunks"),
            ((row for row in [1]), "from_chunks"),
            (torch.utils.data.DataLoader([1]), r"\.dataset"),
            (file, r"file\['x'\]"),
        ]
        for data, repair in mistakes:
            with pytest.raises(TypeError, match=repair):
                Loader(data, 1)
    for option, repair in {"pin_memory": "device='cuda'", "generator": "seed", "sampler": "weights"}.items():
        with pytest.raises(TypeError, match=f"{option} is an option of torch's DataLoader.*{repair}"):
            Loader([1], 1, **{option: None})
