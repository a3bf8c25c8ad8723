"""Preparing batches ahead of the consumer: gather, collate, transform, move to the device."""

import inspect
import itertools
import operator
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from croupier.loading.feed import Feed, Group
from croupier.order.seeds import Parts, derive_key
from croupier.order.span import index_array
from croupier.rows.base import Rows, rows_of
from croupier.rows.slabs import Cutter
from croupier.runtime.ahead import ahead
from croupier.runtime.crowding import Crowding
from croupier.runtime.memory import FRESH, Recycler
from croupier.runtime.optional import require
from croupier.runtime.pool import Lanes
from croupier.runtime.threads import get_num_threads, serially

# Batches are gathered a slab at a time, so that Python and the threads' handshake run once a slab.
_SLAB_BYTES = 1 << 22
_SLAB_ROWS = 1 << 16
_LEAF_BYTES = 1 << 16  # With many columns, a slab grows until each column's gather is worth its call.
_GPU_SCALE = 8  # A GPU gathers this much more in the time that a launch takes.
_GROUP_SECONDS = 0.002  # Users' code gets groups of about this much work, however few batches that is.
_REUSED_BYTES = 1 << 17  # For a smaller slab, malloc reuses memory by itself.
_THREADED_BYTES = 1 << 20  # A smaller epoch is gathered before another thread has woken.
_SPARE_SLABS = 3  # Threads that gather side by side have this many more slabs queued.
_SLABS_IN_BUDGET = 4  # A feed's limit is for this many slabs ahead. With more threads, they share those bytes.
_MOST_GATHERERS = 8  # More threads than this only fight over the memory bus and the GIL.


class Prepared(NamedTuple):
    """A group's batches. If one failed, these are the ones before it."""

    batches: Iterable[Any]
    error: BaseException | None = None


class Pipeline:
    """The work on a loader's batches, and the threads and memory for it."""

    def __init__(self, batch_size: int, collate_fn: Any, transform: Any, device: Any, num_workers: int | None) -> None:
        for name, function in (("collate_fn", collate_fn), ("transform", transform)):
            if function is not None and not callable(function):
                raise TypeError(f"{name} must be a function or None, but got {function!r}.")
        self._batch_size = batch_size
        self._arguments = batch_size, collate_fn, transform, device, num_workers
        self._collate_fn, self._transform, self._num_workers = collate_fn, transform, num_workers
        self._custom = collate_fn is not None or transform is not None
        self.wants_rng = transform is not None and _has_rng(transform)
        self._mover = None
        if device is not None:
            require("torch", "torch", "device=")
            from croupier.loading.device import mover_for

            self._mover = mover_for(device)
        self._memory, self._cutter = Recycler(), Cutter()
        self._lanes, self._crowding = Lanes(0), Crowding()
        self._side_by_side = False  # Whether slabs are gathered one to a thread, not each by all threads.
        self._read_here = False  # Whether a dataset, which may not be thread-safe, is read on the consumer's thread.
        self._batch_seconds = _GROUP_SECONDS

    def __reduce__(self) -> tuple[Any, ...]:
        return Pipeline, self._arguments

    def pace(self, limit: int, rows: Rows) -> int:
        """How many batches to prepare together, in at most `limit` bytes. No result depends on it."""
        batch_bytes = max(1, rows.row_bytes * self._batch_size)
        scale = _GPU_SCALE if rows.on_gpu else 1
        limit = limit * _SLABS_IN_BUDGET // max(_SLABS_IN_BUDGET, self._depth(batch_bytes))
        slab_bytes = min(limit, max(scale * _SLAB_BYTES, rows.leaves * _LEAF_BYTES))
        count = min(slab_bytes // batch_bytes, scale * _SLAB_ROWS // self._batch_size)
        if self._lanes.width and (self._custom or not rows.bulk):
            # What runs on the consumer's thread must not depend on timing: it may share a global generator with it.
            count = 1 if self._read_here else min(count, int(_GROUP_SECONDS / self._batch_seconds))
        count = max(1, count)
        self._memory.spare = max(self._memory.spare, (self._depth(batch_bytes) + 3) * count * batch_bytes * 5 // 4)
        return count

    def run(self, groups: Iterator[Group], feed: Feed, seed: Parts) -> Generator[Prepared, None, None]:
        """Prepare each group, in order."""
        gather_only = feed.bulk and not self._custom
        workers = self._num_workers
        if feed.on_gpu or (workers is None and gather_only and feed.is_within(_THREADED_BYTES)):
            workers = 0
        elif workers is None and gather_only:
            room = _SLABS_IN_BUDGET * feed.slab_limit // max(1, feed.row_bytes * self._batch_size) - _SPARE_SLABS
            workers = min(get_num_threads() - 1, _MOST_GATHERERS, max(1, room))
        elif workers is None:  # Users' functions get one thread, so that they see the batches one at a time, in order.
            workers = int(feed.bulk or self._transform is not None)
        movable = workers > 0 and not feed.hold()  # Then only the consumer's thread may read the data.
        workers *= not (movable and gather_only)
        self._lanes.width, self._side_by_side = workers, gather_only and workers > 0
        self._read_here = workers > 0 and (movable or (self._num_workers is None and not feed.bulk))
        if not workers:
            return (self._prepare(group, seed) for group in groups)
        depth = self._depth(feed.row_bytes * self._batch_size)
        if self._num_workers is not None or not gather_only or (self._mover and not self._mover.on_host):
            return ahead(self._jobs(groups, seed), self._lanes, depth, helping=gather_only)
        crowding, jobs = self._crowding, self._jobs(groups, seed)
        return crowding.watched(ahead(jobs, self._lanes, depth, helping=True, crowding=crowding))

    def _depth(self, batch_bytes: int) -> int:
        """How many groups are prepared ahead. With too few, threads wait for each other in lockstep."""
        return self._lanes.width + (_SPARE_SLABS if self._side_by_side and batch_bytes <= _SLAB_BYTES else 1)

    def _jobs(self, groups: Iterator[Group], seed: Parts) -> Iterator[Callable[[], Prepared]]:
        try:
            for group in groups:
                if group.rows.on_gpu:  # Its work must be queued on the consumer's own stream.
                    yield partial(_given, self._prepare(group, seed))
                elif self._read_here:
                    yield partial(self._finish, group, seed, list(self._gather(group)))
                elif self._crowding.crowded:  # It runs alone, so it gets all threads.
                    yield partial(self._prepare, group, seed)
                elif self._side_by_side and group.rows.row_bytes * group.hand.size <= _SLAB_BYTES:
                    yield partial(serially, self._prepare, group, seed)
                else:
                    yield partial(self._prepare, group, seed)
        except Exception as error:  # The batches before it are still to be delivered.
            yield partial(Prepared, (), error)

    def _prepare(self, group: Group, seed: Parts) -> Prepared:
        if self._custom or not group.rows.bulk:
            return self._finish(group, seed, self._gather(group))
        indices = group.indices
        memory = FRESH if indices.count * group.rows.row_bytes < _REUSED_BYTES else self._memory
        if self._mover:
            return Prepared(self._mover.slab(group.rows, indices, memory, partial(self._cut, group)))
        return Prepared(self._cut(group, group.rows.take(indices, memory)))

    def _gather(self, group: Group) -> Iterator[Any]:
        rows, collate_fn = group.rows, self._collate_fn
        indices = group.indices
        if rows.bulk and collate_fn is None:
            yield from self._cut(group, rows.take(indices, self._memory))
            return
        for part in (indices,) if group.hand.batches == 1 else rows_of(index_array(indices)).cut(group.hand.size):
            yield rows.batch(part, self._memory) if collate_fn is None else collate_fn(rows.items(part))

    def _cut(self, group: Group, slab: Any) -> Iterable[Any]:
        """The slab is cut only when its first batch is wanted, when it is known what became of the earlier ones."""
        if group.hand.batches == 1:
            return (slab,)
        in_use = self._lanes.width + 2 if self._custom else 1

        def cut(rows: Rows) -> Iterable[Any]:
            return self._cutter.cut(rows, group.hand.size, in_use, self._memory.lent - self._memory.spare)

        return itertools.chain.from_iterable(map(cut, [rows_of(slab)]))

    def _finish(self, group: Group, seed: Parts, batches: Iterable[Any]) -> Prepared:
        if self.wants_rng:
            places = range(group.hand.start, 2**63, group.hand.stride)
            batches = (self._transform(b, rng=_generator(seed, at)) for b, at in zip(batches, places, strict=False))
        elif self._transform is not None:
            batches = (self._transform(batch) for batch in batches)
        done = Prepared(map(self._mover.send, batches) if self._mover else batches)
        if self._lanes.width:  # Without workers, each batch is made only when it is asked for.
            started = time.perf_counter()
            done = _collect(done.batches)
            self._batch_seconds = max(1e-7, (time.perf_counter() - started) / group.hand.batches)
        return done._replace(batches=map(operator.call, done.batches)) if self._mover else done


def _given(prepared: Prepared) -> Prepared:
    return prepared


def _collect(batches: Iterable[Any]) -> Prepared:
    done: list[Any] = []
    try:
        done.extend(batches)
    except Exception as error:
        return Prepared(done, error)
    return Prepared(done)


def _has_rng(function: Callable[..., Any]) -> bool:
    try:
        return "rng" in inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        return False


def _generator(seed: Parts, position: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(derive_key(b"transform", position, seed) % 2**64))
