"""The executor that has worker processes run the caller's code."""

import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from croupier.loading.batches import BatchPlan, Prepared
from croupier.loading.executors import SLAB_BYTES, Executor
from croupier.loading.failures import Outcome, note_rows
from croupier.loading.feeds.base import Epoch, Feed, Slab
from croupier.loading.workers.channel import unpacked
from croupier.loading.workers.pool import Pool, Ticket, start_method
from croupier.loading.workers.snapshots import Snapshot
from croupier.loading.workers.worker import Reply, Task
from croupier.order.seeds import SeedTuple
from croupier.order.span import index_array
from croupier.rows.base import Rows, rows_of, walk
from croupier.runtime.memory import Allocator
from croupier.runtime.optional import is_instance
from croupier.runtime.pool import TaskQueue
from croupier.runtime.prefetch import Prefetcher

_TASK_SECONDS = 0.01  # A task has about this much work, beside which its messages cost little.
_MOST_TASK_BATCHES = 256
_TASKS_FOR_EACH_WORKER = 2
_NO_ROWS = rows_of([])


class Workers:
    """These are a Loader's workers. They start with its first pass, and again if what they copied has changed."""

    def __init__(self, count: int) -> None:
        self.count, self._snapshot = count, Snapshot(())
        self._pool: Pool | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self.count,)

    def pool_for(self, plan: BatchPlan, rows: Rows | None) -> Pool:
        """`rows` is the data, if the workers are to read it."""
        held = [] if rows is None else [part for own in walk(rows) for part in own.callers_objects()]
        snapshot = Snapshot([plan.collate_fn, plan.transform, *held])
        if self._pool is None or not self._pool.is_whole() or not snapshot.is_like(self._snapshot):
            self._pool = None  # The old ones end first.
            code = {"data": rows, "collate_fn": plan.collate_fn, "transform": plan.transform}
            self._pool, self._snapshot = Pool(self.count, code, plan.skips), snapshot
        return self._pool


class ProcessExecutor(Executor):
    """Workers read a dataset themselves. Rows that need only be copied are gathered here, into their shared memory."""

    def __init__(
        self, plan: BatchPlan, feed: Feed, batch_size: int, workers: Workers, epoch: Epoch, seed: SeedTuple
    ) -> None:
        super().__init__(plan, feed, batch_size, _TASKS_FOR_EACH_WORKER * workers.count + 1)
        batches = _MOST_TASK_BATCHES * self._depth if feed.length is None else feed.length // batch_size
        self._share = min(_MOST_TASK_BATCHES, batches // self._depth)  # Even a short epoch goes to all workers.
        self._rows = None if feed.pure else feed.rows()
        self._checked = weakref.ref(_NO_ROWS)
        self._pool, self._epoch, self._seed = workers.pool_for(plan, self._rows), epoch.number, seed

    def _most_batches(self) -> int:
        pool = self._pool
        return int(min(_TASK_SECONDS / max(pool.batch_seconds, 1e-9), SLAB_BYTES / pool.batch_bytes, self._share))

    def run(self, slabs: Iterator[Slab]) -> Generator[Prepared]:
        jobs = self._deliveries(slabs)
        if self._plan.mover is None or not self._plan.mover.sends_ahead:
            for job in jobs:
                yield from job()
            return
        with Prefetcher[list[Prepared]]((partial(list, job()) for job in jobs), TaskQueue(1), 1) as results:
            for prepared in results:
                yield from prepared

    def _deliveries(self, slabs: Iterator[Slab]) -> Iterator[Callable[[], Iterable[Prepared]]]:
        """Keep the workers supplied, and yield a call that gives each slab's batches."""
        sent, pending, failure = map(self._submit, slabs), deque[tuple[Slab, Ticket]](), None
        while True:
            try:
                pending.extend(islice(sent, 0 if failure else self._depth - len(pending)))
            except Exception as error:  # The batches before it are still to be delivered.
                failure = error
            if not pending:
                break
            slab, ticket = pending.popleft()
            yield partial(self._delivered, slab, self._pool.await_reply(ticket), deque(ticket.parcels))
            del ticket
        if failure is not None:
            yield lambda: [Prepared((), failure)]

    def _submit(self, slab: Slab) -> tuple[Slab, Ticket]:
        def payload(allocator: Allocator) -> Any:
            return slab.rows.take(slab.indices, allocator) if self._rows is None else index_array(slab.indices)

        if self._checked() is not slab.rows:
            _check_forkable(slab.rows)
            self._checked = weakref.ref(slab.rows)
        light = slab._replace(rows=_NO_ROWS)  # A window must not be kept alive.
        task = Task(slab.batch_range, self._seed, self._plan.seed, None if slab.rows is self._rows else self._epoch)
        self._pool.submit(task, payload, ticket := Ticket(slab.batch_range.batches, light.name_rows))
        return light, ticket

    def _delivered(self, slab: Slab, reply: Reply, parcels: deque[Any]) -> Iterator[Prepared]:
        made = len(parcels)
        for number in range(made):
            yield self._plan.prepared(slab, number, Outcome(*unpacked(parcels.popleft())))
        if reply.error is not None:
            yield Prepared((), note_rows(reply.error.rebuilt(), slab, made, reply.culprit))


def _check_forkable(rows: Rows) -> None:
    frames = (own for own in walk(rows) if is_instance(getattr(own, "data", None), "polars", "DataFrame", "Series"))
    if start_method() == "fork" and any(frames):
        raise TypeError(
            "Polars hangs in a forked worker. Pass threads=True, or the frame's .to_arrow(), or call "
            "multiprocessing.set_start_method('spawn')."
        )
