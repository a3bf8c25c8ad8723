"""The Trainer and `prepare` on real ranks."""

import sys

import hf_checks
import numpy as np
import pytest
from launching import torchrun

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="binds gloo to Linux's loopback interface")


def test_two_ranks_and_then_three_and_then_one(tmp_path):
    for ranks in (2, 3):
        done = torchrun(ranks, hf_checks.__file__, tmp_path)
        assert done.returncode == 0, done.stderr
    for kind in ("arrays", "parquet"):
        assert f"Resumed {kind}-2" in done.stdout
        run = tmp_path / f"{kind}-2"
        used = np.load(run / "used.npy").tolist()
        hf_checks.check_resume(run / "checkpoint-1", hf_checks.data_of(kind, run), used, 3, 2)
