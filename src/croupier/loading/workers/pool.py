"""Starting, feeding and ending a Loader's worker processes."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing import util
from multiprocessing.connection import Connection, wait
from typing import Any

from croupier.loading.workers.cargo import Cargo
from croupier.loading.workers.channel import Channel, Ends, Parcel
from croupier.loading.workers.shared_memory import new_file
from croupier.loading.workers.worker import GRACE_SECONDS, Reply, Setup, Task, serve
from croupier.runtime.memory import Allocator
from croupier.runtime.pool import TaskQueue

_channels = weakref.WeakSet[Channel]()


def _close_inherited() -> None:
    """A worker learns of its Loader's end when its pipe closes, so no other process may keep that open."""
    for channel in list(_channels):
        channel.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)


class Ticket:
    """A ticket stands for a task that a worker has been sent, and comes to hold its reply."""

    reply: Reply | None = None
    parcels: list[Parcel]

    def __init__(self, batches: int, name_rows: Callable[[], str]) -> None:
        self.batches, self.name_rows = batches, name_rows


class _Worker:
    def __init__(self, setup: Setup, code: dict[str, Any] | Cargo) -> None:
        (ours, theirs), files = multiprocessing.Pipe(), [new_file(), new_file()]
        copies = [file and Connection(os.dup(file.fileno())) for file in files]
        self.channel, self.tickets, self.has_replied = Channel(Ends(ours, *files)), deque[Ticket](), False
        _channels.add(self.channel)
        self.process = multiprocessing.get_context(start_method()).Process(  # type: ignore[attr-defined]
            target=serve,
            args=(setup, Ends(theirs, *reversed(copies)), code),
            name=f"croupier-worker-{setup.number}",
            daemon=True,
        )
        try:
            self.process.start()
        finally:
            for end in filter(None, (theirs, *copies)):
                end.close()
        # A child reads its code only after its imports, and the next ones should start meanwhile.
        self._sending = TaskQueue(1).submit(partial(ours.send_bytes, code.message)) if isinstance(code, Cargo) else None

    def await_start(self) -> None:
        """Wait until the worker has its code, or has died, which its first task will show."""
        if self._sending:
            self._sending.wait()

    def death(self) -> RuntimeError:
        self.process.join(GRACE_SECONDS)
        code, names = self.process.exitcode or 0, {-own.value: own.name for own in signal.Signals}
        cause = f"was killed by {names.get(code, f'signal {-code}')}" if code < 0 else f"exited with code {code}"
        work = f"It had {self.tickets[0].name_rows()}" if self.tickets else "It had no rows"
        if names.get(code) == "SIGKILL":
            repair = "Memory may have run out: lower num_workers or batch_size"
        elif code > 0 and not self.has_replied and start_method() != "fork":
            repair = "If it printed an error, see that. A script must iterate under if __name__ == '__main__'"
        else:
            repair = "Read those with num_workers=0 to find the cause"
        return RuntimeError(f"A worker (process {self.process.pid}) {cause}. {work}. {repair}.")


def start_method() -> str:
    """Return multiprocessing's default, without fixing it as asking for it would."""
    return multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]


def _end(workers: list[_Worker], owner: int) -> None:
    if os.getpid() != owner:
        return
    for worker in workers:
        worker.channel.close()
    deadline = time.monotonic() + GRACE_SECONDS
    while workers:
        process = workers.pop().process
        process.join(max(0, deadline - time.monotonic()))
        process.kill()
        process.join()


class Pool:
    """A pool is some workers with the same data and functions. They end when nothing refers to it any more."""

    def __init__(self, count: int, code: dict[str, Any], skips: bool) -> None:
        self._workers: list[_Worker] = []
        self._owner, self._lock = os.getpid(), threading.RLock()
        self._close = weakref.finalize(self, _end, self._workers, self._owner)
        self.batch_seconds, self.batch_bytes = float("inf"), 1
        """These are what the latest batches took."""
        method = start_method()
        cargo = code if method == "fork" else Cargo(code, method)
        setup = Setup(0, count, "torch" in sys.modules, skips, util.get_temp_dir() if method == "forkserver" else None)
        with self._guarded():
            self._workers.extend(_Worker(setup._replace(number=number), cargo) for number in range(count))
            for worker in self._workers:
                worker.await_start()

    @property
    def is_usable(self) -> bool:
        return self._close.alive and self._owner == os.getpid()

    def is_whole(self) -> bool:
        """Return whether all workers are there for a new pass. One that died between passes has lost nothing."""
        return self.is_usable and all(worker.process.exitcode is None for worker in self._workers)

    def _check_usable(self) -> None:
        if not self.is_usable:
            raise RuntimeError("This iterator's workers have ended, or are another process's. Start a new pass.")

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """End the workers if the block fails, or Ctrl-C stops it: a message may have been cut short."""
        with self._lock:
            self._check_usable()
            try:
                yield
            except BaseException:
                self._close()
                raise

    def submit(self, task: Task, make: Callable[[Allocator], Any], ticket: Ticket) -> None:
        """Send a task, and what `make` gives, to the worker that has the fewest."""
        with self._lock:
            self._check_usable()
            worker = min(self._workers, key=lambda own: len(own.tickets))
            parcel = worker.channel.pack(partial(make, worker.channel.outbox))
            with self._guarded(), contextlib.suppress(ConnectionError):  # Waiting will find a dead worker.
                worker.tickets.append(ticket)
                worker.channel.send(task, [parcel])

    def await_reply(self, ticket: Ticket) -> Reply:
        """Take replies from all workers until a ticket has its own. Raise as soon as any of them has died."""
        while ticket.reply is None:
            with self._guarded():
                ends = {end: own for own in self._workers for end in (own.channel.pipe, own.process.sentinel)}
                for worker in {ends[end]: None for end in wait(list(ends))} if ticket.reply is None else ():
                    self._receive(worker)
        return ticket.reply

    def _receive(self, worker: _Worker) -> None:
        try:
            if worker.process.exitcode is not None and not worker.channel.pipe.poll():
                raise EOFError  # A child of its own may keep the pipe open.
            message = worker.channel.pipe.recv_bytes()
        except EOFError, OSError:
            raise worker.death() from None
        ticket, worker.has_replied = worker.tickets.popleft(), True
        ticket.reply, ticket.parcels, size = worker.channel.open(message)
        if ticket.reply and ticket.reply.error is None:
            self.batch_seconds, self.batch_bytes = ticket.reply.seconds / ticket.batches, size // ticket.batches + 1
