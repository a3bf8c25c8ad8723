"""Batches on CUDA streams and cards, in a model of them."""

import contextlib
import gc
import threading
import time

import card_model
import gpu_checks
import numpy as np
import pyarrow as pa
import pytest
import torch
from parquet_helpers import numbered

import croupier as c

X = np.arange(2**19).reshape(-1, 8)
WAYS = {
    "sent": lambda: c.Loader(X, 512, shuffle=True, seed=0, device="cuda"),
    "sent by the consumer": lambda: c.Loader(X, 512, shuffle=True, seed=0, device="cuda", num_workers=0),
    "sent after a transform": lambda: c.Loader(X, 512, shuffle=True, seed=0, device="cuda", transform=np.abs),
    "sent by a transform": lambda: c.Loader(torch.from_numpy(X), 512, shuffle=True, seed=0, transform=on_card),
    "sent twice": lambda: c.Loader(torch.from_numpy(X), 512, shuffle=True, seed=0, transform=on_card, device="cuda"),
    "resident": lambda: c.Loader(resident(X), 512, shuffle=True, seed=0),
    "resident, with a device": lambda: c.Loader(resident(X), 512, shuffle=True, seed=0, device="cuda"),
    "resident, with a transform": lambda: c.Loader(resident(X), 512, shuffle=True, seed=0, transform=torch.abs),
}


def on_card(batch):
    return batch.cuda()


def resident(array):
    """Data that a loader reads for as long as it lives is the caller's to finish first, and to keep."""
    tensor = torch.from_numpy(array).cuda()
    torch.cuda.synchronize()
    card_model.allocation_of(tensor).is_kept = True
    return tensor


@pytest.fixture
def cards(monkeypatch):
    with card_model.Cards(monkeypatch) as model:
        yield model


def faults_on_three_streams(cards, loader):
    streams, sums, batches = [torch.cuda.Stream() for _ in range(3)], [], iter(loader)
    for step in range(len(loader)):
        with torch.cuda.stream(streams[step % 3]):
            sums.append(next(batches).sum(1))
    faults = cards.faults()
    torch.cuda.synchronize()
    assert all(part.is_cuda for part in sums)
    assert torch.cat(sums).tolist() == c.shuffle(X.sum(1), seed=(0, 0)).tolist()
    return faults


@pytest.mark.parametrize("way", WAYS)
def test_each_batch_is_safe_on_the_stream_that_takes_it(cards, way, threads):
    assert not faults_on_three_streams(cards, WAYS[way]())


@pytest.mark.parametrize("way", WAYS)
def test_the_model_finds_a_missing_wait(cards, way, monkeypatch):
    monkeypatch.setattr(card_model.Stream, "wait_event", lambda stream, event: None)
    assert faults_on_three_streams(cards, WAYS[way]()) == {"no wait"}


@pytest.mark.parametrize("way", WAYS)
def test_the_model_finds_a_missing_record_stream(cards, way, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)
    assert faults_on_three_streams(cards, WAYS[way]()) == {"not recorded"}


@pytest.mark.parametrize("way", [way for way in WAYS if way.startswith("sent")])
def test_batches_go_to_the_card_that_is_current_when_the_pass_starts(cards, way):
    loader = WAYS[way]()
    for card in (3, 1):
        torch.cuda.set_device(card)
        assert {batch.device for batch in loader} == {torch.device("cuda", card)}
    assert not any(allocation.device.index == 0 for allocation in cards.allocations)


@pytest.mark.parametrize("check", [gpu_checks.host_loaders, gpu_checks.resident_loaders, gpu_checks.buffers])
def test_the_cpus_results(cards, check):
    check("cuda")
    assert not cards.faults()


def test_ragged_rows_are_cut_without_waiting_for_the_card(cards):
    lists = pa.table({"l": [[i] * (i % 4) for i in range(9000)]})
    batches = list(c.Loader(lists, 100, shuffle=True, seed=0, device="cuda"))
    assert cards.waits == 0
    for got, wanted in zip(batches, c.Loader(lists, 100, shuffle=True, seed=0, device="cpu"), strict=True):
        assert [part.tolist() for part in got["l"]] == [part.tolist() for part in wanted["l"]]
        assert all(part.is_cuda for part in got["l"])


def test_only_tensors_are_sent(cards, tmp_path):
    table = pa.table({"id": np.arange(5000), "text": [f"{i:2000}" for i in range(5000)]})
    for data, rows in ((table, 5000), (c.scan_parquet(numbered(tmp_path)), None)):
        cards.allocations.clear()
        batches = list(c.Loader(data, 64, shuffle=True, seed=0, device="cuda"))
        assert all(batch["id"].is_cuda and not isinstance(batch["text"], torch.Tensor) for batch in batches)
        assert not rows or sum(allocation.size for allocation in cards.allocations) < 16 * rows


@pytest.mark.parametrize("way", WAYS)
def test_memory_on_the_card_is_freed_without_the_garbage_collector(cards, way):
    gc.disable()
    try:
        assert sum(1 for _ in WAYS[way]()) == 128
        deadline = time.monotonic() + 30
        while cards.live_allocations() and time.monotonic() < deadline:  # A thread may be ending its work.
            time.sleep(0.01)
        assert not cards.live_allocations()
    finally:
        gc.enable()


def test_a_consumer_that_never_waits_is_held_back(cards):
    x, most = np.broadcast_to(np.uint8(1), (600, 2**20)), 0
    for batch in c.Loader(x, 8, device="cuda", num_workers=1):
        batch[0, :1] + 1
        most = max(most, cards.unread_bytes())
    assert 2**26 < most < 2**28


@pytest.mark.parametrize("transform", [None, np.abs])
def test_other_devices_are_used_only_on_the_consumers_thread(monkeypatch, transform):
    to, users = torch.Tensor.to, set()
    monkeypatch.setattr(torch.Tensor, "to", lambda *given: users.add(threading.get_ident()) or to(*given), False)
    with contextlib.closing(
        iter(c.Loader(X, 512, device="meta", num_workers=4, threads=True, transform=transform))
    ) as batches:
        assert {batch.device.type for batch in batches} == {"meta"}
    assert users == {threading.get_ident()}
