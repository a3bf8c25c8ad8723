"""Allocators that cut many arrays from a few large regions, and so have few page faults and a known size."""

import bisect
import ctypes
import math
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from croupier.runtime.memory import Allocator, Array, MappedPool, address
from croupier.runtime.pool import await_frees

_LINE, _LEAST_BYTES, _LARGE_BYTES = 64, 1 << 13, 1 << 24
_KEPT_SECONDS = 5


class _Reserve(MappedPool):
    """The reserve keeps the regions that are let go for some seconds, so that the next pass or loader can have them.

    In a virtual machine, touching fresh memory can take as long as filling it from Parquet.
    """

    def __init__(self) -> None:
        super().__init__(sys.maxsize)
        self._reaper: threading.Thread | None = None
        self._last_return = 0.0

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        lent = super().empty(shape, dtype)
        if self._reaper is None or not self._reaper.is_alive():
            self._reaper = threading.Thread(target=self._reap, name="croupier reserve", daemon=True)
            self._reaper.start()
        return lent

    def _allocate(self, size: int) -> Array:
        if size >= _LARGE_BYTES:
            await_frees()
        self.drop(size)  # So the reserve never adds to a peak of its own users.
        return super()._allocate(size)

    def _take_back(self, watcher: Any) -> None:
        self._last_return = time.monotonic()
        super()._take_back(watcher)

    def _reap(self) -> None:
        while self._leases or any(list(self._idle.values())):
            time.sleep(_KEPT_SECONDS / 2)
            if time.monotonic() > self._last_return + _KEPT_SECONDS:
                self.drop(sys.maxsize)


RESERVE = _Reserve()


class Heap(Allocator):
    """A heap gives each array the lowest gap that fits it, which is likely to be cached, until its last view dies.

    What does not fit in its `size` bytes gets fresh memory.
    """

    def __init__(self, pool: Allocator, size: int) -> None:
        # Views refer to the last array of a chain of bases, so the region must be no array.
        self._region: Any = (ctypes.c_char * size).from_buffer(pool.empty((size,), np.dtype(np.uint8)).data)
        self._gaps, self._lock = [(0, size)], threading.Lock()
        self._leases: dict[int, tuple[Any, int, int]] = {}
        self._ended: deque[Any] = deque()  # A lease can end inside the garbage collector, which must take no lock.
        self._overflow = MappedPool()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size < _LEAST_BYTES:
            return np.empty(shape, dtype)
        size += -size % _LINE
        with self._lock:
            while self._ended:
                self._free(*self._leases.pop(id(self._ended.popleft()))[1:])
            for number, (start, stop) in enumerate(self._gaps):
                if stop - start >= size:
                    self._gaps[number : number + 1] = [(start + size, stop)] * (stop - start > size)
                    lent: Array = np.ndarray(shape, dtype, self._region, start)
                    watcher = weakref.ref(lent, self._ended.append)
                    self._leases[id(watcher)] = watcher, start, start + size
                    return lent
        return self._overflow.empty(shape, dtype)

    def _free(self, start: int, stop: int) -> None:
        gaps = self._gaps
        first = last = bisect.bisect(gaps, (start, stop))
        if first and gaps[first - 1][1] == start:
            first, start = first - 1, gaps[first - 1][0]
        if last < len(gaps) and gaps[last][0] == stop:
            last, stop = last + 1, gaps[last][1]
        gaps[first:last] = [(start, stop)]


class OutOfRoom(Exception):
    """An arena was asked for more than its limit."""


class Arena(Allocator):
    """An arena cuts arrays from a few large blocks, for any thread, and keeps them all alive."""

    def __init__(self, pool: Allocator, expected: int, limit: int | None) -> None:
        """The first block has the `expected` bytes. Going beyond `limit` raises `OutOfRoom`."""
        self._pool, self._expected, self._limit = pool, max(expected, _LEAST_BYTES), limit
        self._blocks: list[Array] = []
        self._free, self._lock = np.empty(0, np.uint8), threading.Lock()
        self.ranges = np.empty((0, 2), np.int64)
        """Each block has a row here, with the addresses at which it starts and stops."""
        self.used = 0

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        padded = size + -size % _LINE
        with self._lock:
            self._use(padded)
            free = self._free
            if padded > len(free):
                usual = max(self._expected, self.used) // 8 if self._blocks else self._expected
                self._blocks.append(free := self._pool.empty((max(padded, usual),), free.dtype))
                self.ranges = np.vstack([self.ranges, (address(free), address(free) + len(free))])
            if free is self._free or len(free) - padded > len(self._free):
                self._free = free[padded:]
        return free[:size].view(dtype).reshape(shape)

    def has(self, place: int) -> bool:
        """Return whether an address lies in the arena."""
        return any(start <= place < stop for start, stop in self.ranges.tolist())

    def count(self, buffers: Iterable[Any]) -> None:
        """Count those of some Arrow buffers that lie elsewhere as used, since they are kept as long as the arena."""
        size = sum(buffer.size for buffer in buffers if not self.has(buffer.address))
        with self._lock:
            self._use(size)

    def _use(self, size: int) -> None:
        self.used += size
        if self._limit is not None and self.used > self._limit:
            raise OutOfRoom
