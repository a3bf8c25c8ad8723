"""The default number of threads, on a machine with 96 cores."""

import os

import pytest
import torch

import croupier
from croupier.runtime import cores

V2, V1 = "0::/pods/job\n", "4:memory:/job\n3:cpu,cpuacct:/job\n"
LIGHTNING = {"WORLD_SIZE": "16", "LOCAL_RANK": "3", "MASTER_ADDR": "node0"}
SRUN = {"SLURM_STEP_TASKS_PER_NODE": "8(x2),4", "SLURM_NODEID": "1", "WORLD_SIZE": "20", "LOCAL_RANK": "0"}


@pytest.fixture
def threads_under(monkeypatch, tmp_path):
    def threads_under(environment, groups="", files=(), allowed=96):
        for name, text in {"own": groups, **dict(files)}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", environment)
            patch.setattr(os, "cpu_count", lambda: 96)
            patch.setattr(os, "process_cpu_count", lambda: allowed)
            patch.setattr(torch.cuda, "device_count", lambda: 8)
            patch.setattr(cores, "_CGROUPS", tmp_path)
            patch.setattr(cores, "_OWN_CGROUPS", tmp_path / "own")
            patch.setattr(cores, "_quota", cores._quota.__wrapped__)
            return croupier.get_num_threads()

    return threads_under


@pytest.mark.parametrize(
    ("groups", "files", "wanted"),
    [
        ("", {}, 96),
        (V2, {"pods/job/cpu.max": "max 100000\n"}, 96),
        (V2, {"pods/job/cpu.max": "400000 100000\n"}, 4),
        (V2, {"pods/job/cpu.max": "max 100000\n", "pods/cpu.max": "250000 100000\n"}, 3),
        (V2, {"cpu.max": "50000 100000\n"}, 1),
        (V1, {"cpu/job/cpu.cfs_quota_us": "-1\n", "cpu/job/cpu.cfs_period_us": "100000\n"}, 96),
        (V1, {"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
    ],
)
def test_a_containers_quota_is_shared_among_its_ranks(threads_under, groups, files, wanted):
    assert threads_under({}, groups, files) == wanted
    assert threads_under({"LOCAL_WORLD_SIZE": "2"}, groups, files) == max(1, wanted // 2)


@pytest.mark.parametrize(
    ("environment", "allowed", "wanted"),
    [
        ({}, 12, 12),
        ({"LOCAL_WORLD_SIZE": "4", "WORLD_SIZE": "32"}, 12, 3),
        (LIGHTNING, 96, 12),
        ({"WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1"}, 96, 24),
        (SRUN, 96, 12),
        (SRUN | {"SLURM_NODEID": "2"}, 96, 24),
        (SRUN | {"SLURM_CPUS_PER_TASK": "10"}, 10, 10),
        (SRUN | {"SLURM_CPUS_ON_NODE": "32"}, 32, 4),
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x4)", "SLURM_CPUS_PER_TASK": "64", "LOCAL_WORLD_SIZE": "8"}, 64, 8),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 96, 24),
    ],
)
def test_the_ranks_of_any_launcher_share_the_cores(threads_under, environment, allowed, wanted):
    assert threads_under(environment, allowed=allowed) == wanted


def test_there_is_at_least_one_thread():
    with pytest.raises(ValueError, match="at least 1"):
        croupier.set_num_threads(0)
