"""How many cores are this process's share of the machine."""

import contextlib
import functools
import math
import os
import re
import sys
from pathlib import Path

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def own_cores() -> int:
    """Return the cores that this process may run on, within its container's quota, shared among the local ranks."""
    allowed, quota = os.process_cpu_count() or 1, _quota() or sys.maxsize
    if tasks := _scheduled_tasks():  # A scheduler may have bound each task to its own share already.
        given = _stated("SLURM_CPUS_PER_TASK") or (_stated("SLURM_CPUS_ON_NODE") or os.cpu_count() or 1) // tasks
        allowed, quota = min(allowed, given), quota // tasks
    ranks = _stated("LOCAL_WORLD_SIZE") or (1 if tasks > 1 else _local_ranks())
    return max(1, min(allowed, quota) // ranks)


def job_world_size() -> int:
    """Return the number of ranks in this job, which a launcher states even before there is a process group."""
    dist = sys.modules.get("torch.distributed")
    if dist is not None and dist.is_available() and dist.is_initialized():
        return int(dist.get_world_size())
    return _stated("WORLD_SIZE") or 1


def _stated(name: str) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0


def _scheduled_tasks() -> int:
    """Return how many tasks srun or mpirun has started on this machine, or 0."""
    if runs := re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        counts = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
        tasks = counts[min(_stated("SLURM_NODEID"), len(counts) - 1)]
    else:
        tasks = 0
    return _stated("OMPI_COMM_WORLD_LOCAL_SIZE") or _stated("MPI_LOCALNRANKS") or tasks


def _local_ranks() -> int:
    """Lightning and `torch.multiprocessing` state no local number of ranks. They start one for each card, if any."""
    if (world_size := job_world_size()) == 1 or os.environ.get("MASTER_ADDR") in ("localhost", "127.0.0.1", "::1"):
        return world_size
    if "LOCAL_RANK" not in os.environ:
        return 1
    cards = sys.modules["torch"].cuda.device_count() if "torch.cuda" in sys.modules else 0
    return min(world_size, cards or world_size)


@functools.cache
def _quota() -> int | None:
    """Return the least CPU quota, in cores, of this process's control group and those above it."""
    quotas = []
    with contextlib.suppress(OSError):  # Only Linux has control groups.
        for line in _OWN_CGROUPS.read_text("utf-8").splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            root = _CGROUPS / "cpu" if controllers else _CGROUPS
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            for group in (own := Path(name.lstrip("/")), *own.parents):
                with contextlib.suppress(OSError):  # A container sees its own group at the root.
                    quota, period = " ".join((root / group / file).read_text("utf-8") for file in files).split()
                    quotas += [math.ceil(int(quota) / int(period))] if quota.isdecimal() else []
    return min(quotas, default=None)
