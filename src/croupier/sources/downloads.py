"""Fetching the bytes of blocks from a store before they are decoded, in requests that run side by side."""

import threading
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from croupier.runtime.memory import Array
from croupier.runtime.pool import Task, TaskQueue
from croupier.sources.storage import REQUESTS, Storage, merged


class Wanted(NamedTuple):
    """These are some (start, stop) ranges of a file, which will be needed together."""

    key: Hashable
    path: str
    ranges: list[tuple[int, int]]


class Downloads:
    """Downloads run ahead through what will be wanted, in its order, while their bytes fit `room`."""

    def __init__(self, storage: Storage, wanted: Iterable[Wanted], room: int) -> None:
        self._storage, self._room, self._free = storage, room, room
        self._requests: Iterator[tuple[Hashable, str, int, int]] = (
            (key, path, *span) for key, path, ranges in wanted for span in merged(ranges)
        )
        self._waiting: deque[tuple[Hashable, str, int, int]] = deque()
        self._started: dict[Hashable, list[tuple[int, int, Task[Array]]]] = {}
        self._done: set[Hashable] = set()
        self._queue, self._lock = TaskQueue(REQUESTS), threading.Lock()
        self.release(None)

    def release(self, key: Hashable) -> None:
        """Let go of what was fetched for a key, and use the room for more."""
        with self._lock:
            self._done.add(key)
            self._free += sum(stop - start for start, stop, _ in self._started.pop(key, ()))
            while request := self._waiting.pop() if self._waiting else next(self._requests, None):
                own, path, start, stop = request
                if own not in self._done:
                    if stop - start > self._free < self._room:
                        return self._waiting.append(request)
                    task = self._queue.submit(partial(self._storage.read, path, start, stop))
                    self._started.setdefault(own, []).append((start, stop, task))
                    self._free -= stop - start

    def read_into(self, key: Hashable, path: str, ranges: list[tuple[int, Array]]) -> None:
        """Fill each array from its offset in a file. What has not been fetched ahead is fetched now."""
        with self._lock:
            started = sorted(self._started.get(key, ()), key=lambda request: request[0])
        missing = []
        for offset, out in ranges:
            for start, stop, task in started:
                if start <= offset < stop and len(out):
                    part = task.result()[offset - start :][: len(out)]
                    np.copyto(out[: len(part)], part)
                    offset, out = offset + len(part), out[len(part) :]
            missing += [(offset, out)] * bool(len(out))
        self._storage.read_into(path, missing)

    def close(self) -> None:
        with self._lock:
            for _, _, task in (request for requests in self._started.values() for request in requests):
                task.cancel()
            self._started, self._requests = {}, iter(())
            self._waiting.clear()
