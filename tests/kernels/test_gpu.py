"""What needs a card. Run these with `make test-gpu`."""

import os
import sys

import gpu_checks
import numpy as np
import pytest
import torch
from helpers import run_python
from parquet_helpers import numbered

import croupier as c

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("check", [*gpu_checks.CHECKS, gpu_checks.host_loaders])
def test_the_cpus_results(check):
    check("cuda")


@pytest.mark.parametrize("n", [10**5, 3 * 10**6])
def test_unique_while_threads_race_for_slots(n):
    rng = np.random.default_rng(0)
    skewed = rng.zipf(1.1, n) % 10**7
    for ids in (skewed, skewed * 0x1E3779B97F4A7C15, rng.integers(-(2**62), 2**62, n), np.r_[skewed, 2**60]):
        wanted = np.unique(ids, return_inverse=True)
        for _ in range(5):
            got = c.unique(torch.from_numpy(ids).cuda(), return_inverse=True)
            assert all(np.array_equal(a.cpu(), b) for a, b in zip(got, wanted, strict=True))


@pytest.mark.parametrize("way", ["resident", "sent", "transformed"])
def test_each_batch_is_safe_on_the_stream_that_takes_it(way):
    x, streams, sums = torch.arange(2**24).reshape(-1, 64), [torch.cuda.Stream() for _ in range(3)], []

    def late(batch):
        batch = batch.cuda()
        torch.cuda._sleep(1_000_000)
        return batch + 0

    options = {"resident": {}, "sent": {"device": "cuda"}, "transformed": {"transform": late}}[way]
    batches = iter(c.Loader(x.cuda() if way == "resident" else x, 1024, shuffle=True, seed=0, **options))
    for step in range(len(x) // 1024):
        with torch.cuda.stream(streams[step % 3]):
            torch.cuda._sleep(3_000_000 * (step % 3 == 1))  # The streams drift apart.
            sums.append(next(batches).sum(1))
    torch.cuda.synchronize()
    assert torch.equal(torch.cat(sums).cpu(), c.shuffle(x.sum(1), seed=(0, 0)))


def test_a_consumer_that_never_waits_holds_little_memory():
    x = np.ones((2**11, 2**20), np.uint8)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    for _ in c.Loader(x, 16, device="cuda", num_workers=2):
        torch.cuda._sleep(10_000_000)
    assert torch.cuda.max_memory_reserved() - before < x.nbytes // 4


def test_under_a_default_device():
    with torch.device("cuda"):
        batch = next(iter(c.Loader(np.arange(9), 4, shuffle=True, seed=0, device="cuda", num_workers=0)))
        order = c.permutation(9, seed=(0, 0), device="cuda")
        assert batch.tolist() == order[:4].tolist()
        assert c.unique(order).tolist() == list(range(9))


def test_without_a_c_compiler(tmp_path):
    code = """
        import warnings, torch, gpu_checks
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for check in gpu_checks.CHECKS:
                check("cuda")
        print(sum("Triton cannot run" in str(warning.message) for warning in caught))
    """
    paths = os.pathsep.join(sys.path)
    assert run_python(code, CC=str(tmp_path / "none"), TRITON_CACHE_DIR=str(tmp_path), PYTHONPATH=paths) == "1\n"


def test_more_than_two_to_the_31_elements():
    n = 2**31 + 12_345
    if torch.cuda.mem_get_info()[0] < 12 * n:
        pytest.skip("needs 26 GB of GPU memory")
    x = torch.arange(251, dtype=torch.uint8, device="cuda").repeat(n // 251 + 1)[:n]
    places = np.r_[0:1000, 2**31 - 500 : n]
    wanted = c.Permutation(n, 0)[places]
    assert np.array_equal(c.shuffle(x, seed=0)[places].cpu(), wanted % 251)
    assert np.array_equal(c.permutation(n, seed=0, device="cuda")[places].cpu(), wanted)


def test_a_resident_loader_never_waits_for_the_gpu():
    loader = c.Loader((torch.randn(10**5, 8, device="cuda"), torch.arange(10**5, device="cuda")), 256, shuffle=True)
    list(loader)
    torch.cuda.set_sync_debug_mode("error")
    try:
        batches = list(loader)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(torch.cat([ids for _, ids in batches]).sort().values.cpu(), torch.arange(10**5))


def test_a_slow_consumer_on_its_own_stream_sees_its_own_batches():
    x, sums = np.arange(2**25).reshape(-1, 512), []
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch in c.Loader(x, 1024, shuffle=True, seed=0, device="cuda"):
            torch.cuda._sleep(20_000_000)  # The batch is let go long before this stream reads it.
            sums.append(batch.sum(1))
    torch.cuda.synchronize()
    assert np.array_equal(torch.cat(sums).cpu(), c.shuffle(x.sum(1), seed=(0, 0)))


def test_parquet(tmp_path):
    ours, theirs = (
        c.Loader(c.scan_parquet(numbered(tmp_path)), 64, shuffle=True, seed=0, memory=9000, device=where)
        for where in ("cuda", None)
    )
    for got, wanted in zip(ours, theirs, strict=True):
        assert (got["id"].is_cuda, got["id"].tolist(), got["text"]) == (True, wanted["id"].tolist(), wanted["text"])
