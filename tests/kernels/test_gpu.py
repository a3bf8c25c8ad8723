"""What needs a card. Run these with `make test-gpu`."""

import gpu_checks
import numpy as np
import pytest
import torch
from parquet_helpers import numbered

import croupier as c

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("check", [*gpu_checks.CHECKS, gpu_checks.host_loaders])
def test_the_cpus_results(check):
    check("cuda")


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
