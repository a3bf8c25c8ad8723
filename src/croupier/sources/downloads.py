"""Fetching the bytes of blocks from a store before they are decoded, in requests that run side by side."""

import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from croupier.runtime.memory import Array
from croupier.runtime.pool import Task, TaskQueue
from croupier.sources.storage import REQUESTS, Storage, merged

_WINDOWS_AHEAD = 2


class Wanted(NamedTuple):
    """These are the (start, stop) ranges of a file that a block will need, by the numbers of their columns."""

    block: Hashable
    storage: Storage
    path: str
    ranges: dict[int, tuple[int, int]]


class _Request(NamedTuple):
    block: Hashable
    read: Callable[[int, int], Array]
    start: int
    stop: int
    columns: int
    """This has a bit for each column that needs it."""


class Downloads:
    """Downloads run ahead through what will be wanted, in its order, while their bytes fit `room`."""

    def __init__(self, wanted: Iterable[Iterable[Wanted]], room: int) -> None:
        """`wanted` has each window's blocks."""
        self._room = self._free = room
        self._windows, self._coming = enumerate(wanted), iter(list[_Request]())
        self._listed, self._current = -1, 0
        self._next: _Request | None = None
        self._started = defaultdict[Hashable, list[tuple[_Request, Task[Array]]]](list)
        self._done = defaultdict[Hashable, int](int)
        self._queue, self._lock = TaskQueue(REQUESTS), threading.Lock()
        self._start_more()

    def release(self, block: Hashable, columns: Iterable[int]) -> None:
        """Say that some of a block's columns have been read, and use the room that this frees for more."""
        with self._lock:
            self._done[block] |= _bits(columns)
            for request, task in self._started.pop(block, ()):
                if request.columns & ~self._done[block]:
                    self._started[block].append((request, task))
                else:
                    self._free += request.stop - request.start
            self._start_more()

    def _start_more(self) -> None:
        while request := self._next or self._following():
            if request.columns & ~self._done[request.block]:
                if request.stop - request.start > self._free < self._room:
                    self._next = request
                    return
                self._started[request.block].append(
                    (request, self._queue.submit(partial(request.read, request.start, request.stop)))
                )
                self._free -= request.stop - request.start
            self._next = None

    def _following(self) -> _Request | None:
        while (request := next(self._coming, None)) is None and self._listed < self._current + _WINDOWS_AHEAD:
            self._listed, blocks = next(self._windows, (sys.maxsize, ()))
            self._coming = (
                _Request(
                    block,
                    partial(storage.read, path),
                    start,
                    stop,
                    _bits(n for n, (a, b) in ranges.items() if a < stop and start < b),
                )
                for block, storage, path, ranges in blocks
                for start, stop in merged(list(ranges.values()), self._room // 8)
            )
        return request

    def reach(self, window: int) -> None:
        """Say which window is being read. Only a few after it are looked at, however little they have to fetch."""
        with self._lock:
            self._current = window
            self._start_more()

    def read_into(
        self, block: Hashable, fetch: Callable[[list[tuple[int, Array]]], None], ranges: list[tuple[int, Array]]
    ) -> None:
        """Fill each array from its offset in a file. What has not been fetched ahead is left to `fetch`."""
        with self._lock:
            started = list(self._started.get(block, ()))
        missing, present = [], []
        for offset, out in ranges:
            for (_, _, start, stop, _), task in started:
                if start < offset + len(out) and offset < stop:
                    gap, end = max(0, start - offset), min(len(out), stop - offset)
                    missing.append((offset, out[:gap]))
                    present.append((task, offset + gap - start, out[gap:end]))
                    offset, out = offset + end, out[end:]
            missing.append((offset, out))
        if missing := [(offset, out) for offset, out in missing if len(out)]:
            fetch(missing)
        for task, at, out in present:
            np.copyto(out, task.result()[at : at + len(out)])

    def close(self) -> None:
        with self._lock:
            for _, task in (entry for entries in self._started.values() for entry in entries):
                task.cancel()
            self._started.clear()
            self._next, self._coming, self._listed = None, iter(()), sys.maxsize


def _bits(numbers: Iterable[int]) -> int:
    return sum(1 << number for number in set(numbers))
