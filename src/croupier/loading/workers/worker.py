"""What happens inside a worker process."""

import contextlib
import multiprocessing
import os
import random
import shutil
import signal
import stat
import sys
import threading
import time
from functools import lru_cache, partial
from importlib import import_module
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from croupier.loading.batches import BatchPlan
from croupier.loading.failures import first_failing
from croupier.loading.workers.cargo import unloaded
from croupier.loading.workers.channel import Channel, Ends, Parcel, unpacked
from croupier.loading.workers.pickling import SentError
from croupier.order.dealing import BatchRange
from croupier.order.seeds import SeedTuple, derive_key
from croupier.rows.base import Rows, rows_of
from croupier.rows.slabs import Cutter
from croupier.runtime.memory import Array
from croupier.runtime.threads import set_num_threads
from croupier.views.base import over_epochs

GRACE_SECONDS = 1.0
"""A worker that is to end may take this long over the batch that it has begun."""
_DYING_SECONDS = 0.02  # A process that is killed closes its files one after another.


class Setup(NamedTuple):
    """This is what a worker is told when it starts."""

    number: int
    workers: int
    uses_torch: bool
    skips: bool
    server_folder: str | None
    """A fork server has its socket in this folder, which its own process cannot remove if that is killed."""


class Task(NamedTuple):
    """A task asks for a slab's batches. Its parcel has their indices if the worker has the data, or else their rows."""

    batch_range: BatchRange
    seed: SeedTuple
    """The global generators are seeded from this."""
    transform_seed: SeedTuple | None
    mix_epoch: int | None


class Reply(NamedTuple):
    """A reply comes with a parcel for each batch that was made, in which is its `Outcome`."""

    seconds: float
    error: SentError | None = None
    culprit: int | None = None
    """The row at this place in the batch that failed also fails alone."""


class _Worker:
    def __init__(self, setup: Setup, code: dict[str, Any], channel: Channel) -> None:
        self._setup, self._channel, self._rows = setup, channel, code["data"]
        self._plan = BatchPlan(code["collate_fn"], code["transform"], None, None, channel.outbox, Cutter(), setup.skips)
        self._rows_in = lru_cache(2)(lambda epoch: self._rows if epoch is None else over_epochs(self._rows, epoch, 1))
        self._torch: Any = None

    def do(self, task: Task, parcel: Parcel, ending: threading.Event) -> tuple[Reply, list[Parcel]]:
        started, plan, given = time.perf_counter(), self._plan._replace(seed=task.transform_seed), unpacked(parcel)
        rows: Any = rows_of(given) if self._rows is None else self._rows_in(task.mix_epoch)
        indices = np.arange(rows.length) if self._rows is None else given
        (start, size, stride, count), parcels = task.batch_range, list[Parcel]()
        for number in range(count):
            own, position = indices[number * size :][:size], start + number * stride
            try:
                parcels.append(self._channel.pack(partial(self._attempt, plan, task.seed, rows, own, position)))
            except Exception as error:
                sent = SentError.of(error)
                return Reply(0, sent, first_failing(partial(plan.make, position), rows, own)), parcels
            if ending.is_set():
                break
        return Reply(time.perf_counter() - started), parcels

    def _attempt(self, plan: BatchPlan, seed: SeedTuple, rows: Rows, indices: Array, position: int) -> Any:
        key = derive_key(b"worker", position, seed) % 2**63
        self._seed(key)
        outcome = plan.attempt(position, rows, indices)
        if self._torch is None and "torch" in sys.modules:  # The caller's code has imported it, too late for its seed.
            self._seed(key)
            outcome = plan.attempt(position, rows, indices)
        return tuple(outcome)

    def _seed(self, key: int) -> None:
        random.seed(key)
        np.random.seed([key >> 32, key & 0xFFFFFFFF, 1])  # With just the key's words it would draw what `random` does.
        if self._torch is None and (self._setup.uses_torch or "torch" in sys.modules):
            self._torch = import_module("torch")
            self._torch.set_num_threads(1)
        if self._torch is not None:
            self._torch.default_generator.manual_seed(key)
            data = None if self._rows is None else self._rows.data
            import_module("croupier.rows.torch_internals").set_worker_info(*self._setup[:2], key, data)


def serve(setup: Setup, ends: Ends, code: dict[str, Any] | list[Any]) -> None:
    """Do tasks until the pipe closes. Unless it is a fork, `code` has the file of a cargo, whose message is first."""
    _ignore_signals()
    if isinstance(code, dict):
        _reopen_files()
    set_num_threads(1)
    channel, messages, ending = Channel(ends), SimpleQueue[bytes](), threading.Event()
    threading.Thread(target=_listen, args=(ends.pipe, messages, ending, setup.server_folder), daemon=True).start()
    worker, failure = None, Reply(0)
    try:
        worker = _Worker(setup, code if isinstance(code, dict) else unloaded(code[0], messages.get()), channel)
    except Exception as error:
        error.add_note("A worker could not load the data and functions. Define them in a module that it can import.")
        failure = Reply(0, SentError.of(error))
    with contextlib.suppress(ConnectionError):
        while not ending.is_set() and (message := messages.get()):
            task, (parcel,), _ = channel.open(message)
            reply, parcels = worker.do(task, parcel, ending) if worker else (failure, [])
            del parcel
            channel.send(reply, parcels)


def _listen(pipe: Any, messages: SimpleQueue[bytes], ending: threading.Event, folder: str | None) -> None:
    """Keep the pipe empty, so that the Loader never blocks on it. It closes however the Loader's process ends."""
    with contextlib.suppress(EOFError, OSError):
        while True:
            messages.put(pipe.recv_bytes())
    if folder and (parent := multiprocessing.parent_process()):
        parent.join(_DYING_SECONDS)
        if not parent.is_alive():
            shutil.rmtree(folder, ignore_errors=True)
    ending.set()
    messages.put(b"")
    time.sleep(GRACE_SECONDS)
    os._exit(0)


def _ignore_signals() -> None:
    """Ctrl-C and a scheduler's warnings go to all of a job's processes, but are for the one that has a handler."""
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)


def _reopen_files() -> None:
    """Give each file that is open for reading a position of its own. Forks share one, and would read wrong rows."""
    import fcntl

    for name in os.listdir("/proc/self/fd") if os.path.isdir("/proc/self/fd") else ():
        with contextlib.suppress(OSError):
            flags = fcntl.fcntl(old := int(name), fcntl.F_GETFL)
            if old > 2 and flags & os.O_ACCMODE == os.O_RDONLY and stat.S_ISREG(os.fstat(old).st_mode):
                new = os.open(f"/proc/self/fd/{name}", flags & ~os.O_NOFOLLOW)
                os.lseek(new, os.lseek(old, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(new, old, os.get_inheritable(old))
                os.close(new)
