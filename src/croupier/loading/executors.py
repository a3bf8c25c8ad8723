"""The executors, which decide where and when a pass's batches are prepared. No batch depends on that."""

import itertools
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from typing import Any

from croupier.loading.batches import BatchPlan, Prepared
from croupier.loading.feeds.base import Feed, Slab
from croupier.rows.base import Rows
from croupier.rows.slabs import on_any_stream
from croupier.runtime.pool import TaskQueue
from croupier.runtime.prefetch import Prefetcher
from croupier.runtime.threads import get_num_threads, serially

# Batches are gathered a slab at a time, so that Python and the threads' handshake run once a slab.
SLAB_BYTES = 1 << 23
_SLAB_ROWS = 1 << 16
_LEAF_BYTES = 1 << 16  # With many columns, a slab grows until each column's gather is worth its call.
_GPU_SCALE = 8  # A GPU gathers this much more in the time that a launch takes.
_READING_SCALE = 2  # Beside threads that decode, each slab has to wait for the GIL a few times.
_SLAB_SECONDS = 0.002  # The caller's code gets slabs of about this much work, however few batches that is.
_THREADED_BYTES = 1 << 20  # A smaller epoch is gathered before another thread has woken.
_SPARE_SLABS = 3  # Threads that gather side by side have this many more slabs queued, or they would go in lockstep.
_MOST_GATHERERS = 8  # More threads than this only fight over the memory bus and the GIL.


class Executor:
    """This one prepares each batch on the caller's thread, when it is asked for. Others override `run`."""

    def __init__(self, plan: BatchPlan, feed: Feed, batch_size: int, depth: int = 0) -> None:
        """`depth` slabs are prepared ahead."""
        self._plan, self._batch_size, self._room, self._depth = plan, batch_size, feed.slab_room, depth
        self._scale = max(_READING_SCALE if feed.reads_ahead else 1, plan.mover.slab_scale if plan.mover else 1)

    def batches_per_slab(self, rows: Rows) -> int:
        batch_bytes, scale = max(1, rows.row_bytes * self._batch_size), _GPU_SCALE if rows.on_gpu else self._scale
        slabs = self._depth + 2  # One is being dealt, and the consumer may still hold a batch of the one before.
        slab_bytes = min(self._room // slabs, max(max(1, scale // 2) * SLAB_BYTES, rows.leaves * _LEAF_BYTES))
        count = max(1, min(slab_bytes // batch_bytes, scale * _SLAB_ROWS // self._batch_size, self._most_batches()))
        self._plan.pool.spare = max(self._plan.pool.spare, slabs * count * batch_bytes * 5 // 4)
        return count

    def _most_batches(self) -> int:
        return _GPU_SCALE * _SLAB_ROWS

    def run(self, slabs: Iterator[Slab]) -> Generator[Prepared]:
        """Prepare each slab, in order."""
        plan = self._plan
        for slab in slabs:
            only_copied = slab.rows.pure and not plan.has_functions
            if only_copied and not slab.lost:
                yield Prepared(plan.copy(slab))
            elif plan.skips:
                yield from plan.one_by_one(slab)
            else:
                yield Prepared(plan.receive(plan.finish(slab, plan.gather(slab))))


class ThreadExecutor(Executor):
    """This one prepares slabs ahead, on threads. With `reads_on_caller`, they only transform and move the batches."""

    def __init__(self, plan: BatchPlan, feed: Feed, batch_size: int, queue: TaskQueue, reads_on_caller: bool) -> None:
        self._only_copies = feed.pure and not plan.has_functions and not reads_on_caller
        side_by_side = self._only_copies and feed.row_bytes * batch_size <= SLAB_BYTES and not feed.reads_ahead
        super().__init__(plan, feed, batch_size, queue.width + (_SPARE_SLABS if side_by_side else 1))
        self._queue, self._reads_on_caller, self._batch_seconds = queue, reads_on_caller, _SLAB_SECONDS

    def _most_batches(self) -> int:
        if self._only_copies:
            return super()._most_batches()
        # What runs on the caller's thread must not depend on timing: it may share a global generator with it.
        return 1 if self._reads_on_caller else int(_SLAB_SECONDS / self._batch_seconds)

    def run(self, slabs: Iterator[Slab]) -> Generator[Prepared]:
        with Prefetcher(self._jobs(slabs), self._queue, self._depth, helping=self._only_copies) as results:
            yield from itertools.chain.from_iterable(results)

    def _jobs(self, slabs: Iterator[Slab]) -> Iterator[Callable[[], Iterable[Prepared]]]:
        try:
            for slab in slabs:
                if slab.rows.on_gpu:  # Its work must be queued on the consumer's own stream.
                    yield partial(list, list(super().run(iter([slab]))))
                elif slab.lost or (self._plan.skips and not (self._only_copies and slab.rows.pure)):
                    yield partial(self._one_by_one, slab)
                elif self._reads_on_caller:
                    yield partial(self._finish, slab, list(self._plan.gather(slab)))
                elif not (self._only_copies and slab.rows.pure):
                    yield partial(self._finish, slab, None)
                elif slab.rows.row_bytes * slab.batch_range.size <= SLAB_BYTES:  # Each thread gathers a whole slab.
                    yield partial(serially, self._copy, slab)
                else:
                    yield partial(self._copy, slab)
        except Exception as error:  # The batches before it are still to be delivered.
            yield partial(list, [Prepared((), error)])

    def _copy(self, slab: Slab) -> list[Prepared]:
        return [Prepared(self._plan.copy(slab))]

    def _one_by_one(self, slab: Slab) -> list[Prepared]:
        started, prepared = time.perf_counter(), list(self._plan.one_by_one(slab))
        self._batch_seconds = max(1e-7, (time.perf_counter() - started) / slab.batch_range.batches)
        return prepared

    def _finish(self, slab: Slab, gathered: list[Any] | None) -> list[Prepared]:
        plan, started, finished, failure = self._plan, time.perf_counter(), list[Any](), None
        try:
            finished.extend(plan.finish(slab, plan.gather(slab) if gathered is None else gathered))
        except Exception as error:
            failure = error
        self._batch_seconds = max(1e-7, (time.perf_counter() - started) / slab.batch_range.batches)
        return [Prepared(plan.receive(finished) if plan.mover else on_any_stream(finished, finished), failure)]


def executor_for(plan: BatchPlan, feed: Feed, batch_size: int, num_workers: int | None, queue: TaskQueue) -> Executor:
    """Choose the executor for a pass that has no worker processes, as the table in docs/workers.md says.

    A loader's passes share one `queue`, so that what is left of a dropped pass counts against the next one's threads.
    """
    only_copies, threads = feed.pure and not plan.has_functions, num_workers
    if feed.on_gpu or (threads is None and only_copies and feed.is_within(_THREADED_BYTES)):
        threads = 0
    elif threads is None and only_copies:
        fitting = feed.slab_room // max(1, feed.row_bytes * batch_size) - _SPARE_SLABS - 2
        threads = min(get_num_threads() - 1, _MOST_GATHERERS, max(1, fitting))
    elif threads is None:  # The caller's functions get one thread, so that they see the batches in order.
        threads = int(feed.pure or plan.transform is not None)
    movable = threads > 0 and not feed.hold()  # Then only the consumer's thread may read the data.
    reads_on_caller = movable or (num_workers is None and not feed.pure)
    if not threads or (reads_on_caller and (only_copies or plan.skips)):
        return Executor(plan, feed, batch_size)
    queue.width = threads
    return ThreadExecutor(plan, feed, batch_size, queue, reads_on_caller)
