"""Where results are allocated: in fresh memory, or in buffers that their last holder has let go."""

import contextlib
import ctypes
import itertools
import math
import mmap
import os
import sys
import threading
import weakref
from collections import OrderedDict
from types import SimpleNamespace
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

MOST_KEPT_BYTES = 8 << 20
"""What the consumer keeps may hold this much shared memory alive. Beyond that, results get memory of their own."""

_LINE = 64
_HEADER = object.__basicsize__
_word_at = ctypes.c_ssize_t.from_address
# Below this, malloc reuses memory by itself, and faster. It gives larger blocks back when many are freed together.
_LEAST_POOLED = 1 << 13
_LEAST_MAPPED = 1 << 18  # A process may have only some tens of thousands of mappings.
_LEAST_HUGE = 1 << 22


def _address_in_header(array: Array) -> int:
    """NumPy's C ABI puts the pointer right after the object's header, which is five times as quick to read."""
    return _word_at(id(array) + _HEADER).value


def _public_address(array: Array) -> int:
    return int(array.ctypes.data)


_PROBE = np.empty(2)[1:]
address = _address_in_header if _address_in_header(_PROBE) == _public_address(_PROBE) else _public_address
"""This returns the address of an array's first element."""


def owner_of(array: Array) -> Array:
    """Return the array that every view of this one's memory keeps alive."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def bytes_at(start: int, size: int) -> Array:
    """Return a view of the memory at an address, which the caller must keep alive."""
    interface = {"data": (int(start), False), "shape": (int(size),), "typestr": "|u1", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def aligned(size: int) -> Array:
    """Return bytes that start on a cache line, so that rows straddle as few lines as they can."""
    block = np.empty(size + _LINE, np.uint8)
    skip = -address(block) % _LINE
    return block[skip : skip + size]


def release_arrow_memory() -> None:
    """Have Arrow's allocator give back what it keeps for reuse, which can be several times what is in use."""
    if pa := sys.modules.get("pyarrow"):
        pa.default_memory_pool().release_unused()


def thread_rows(threads: int, length: int, dtype: Any = np.int64) -> Array:
    """Return a row of zeros for each thread. No two share a cache line, which their cores would pass to and fro."""
    return np.zeros((threads, length + 2 * _LINE // np.dtype(dtype).itemsize), dtype)[:, :length]


class Allocator:
    """An allocator gives out arrays. This one takes fresh memory for each."""

    budgeted = False
    """A budgeted allocator must be used even where another library's own would be quicker."""

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.empty(shape, dtype)

    def several(self, sizes: list[int]) -> list[Array]:
        """Return arrays of some numbers of bytes. They share a buffer, unless the consumer keeps only some of them."""
        if len(sizes) == 1 or self.is_overdrawn():
            return [self.empty((size,), np.dtype(np.uint8)) for size in sizes]
        starts = list(itertools.accumulate((size + -size % _LINE for size in sizes), initial=0))
        room = self.empty((starts[-1],), np.dtype(np.uint8))
        return [room[start : start + size] for start, size in zip(starts, sizes, strict=False)]

    def is_overdrawn(self) -> bool:
        """Return whether much more is in use than the work needs, because the consumer keeps parts of it."""
        return False


FRESH = Allocator()

# A buffer can come back on any thread, even inside the garbage collector while that thread holds this.
_pools_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_pools_lock=threading.RLock()))


class BufferPool(Allocator):
    """A pool allocates arrays in reused buffers, which spares their page faults. It keeps at most `spare` idle bytes.

    Every view of a lent array, and every tensor on its memory, keeps that array alive. Only its death returns the
    buffer, so nothing that anyone can still reach is overwritten.
    """

    def __init__(self, spare: int = 0) -> None:
        self.spare = spare
        self._lent = 0
        self._idle = OrderedDict[int, list[Any]]()
        self._idle_bytes = 0
        self._leases: dict[int, tuple[Any, Any]] = {}
        pool, is_finalizing = weakref.ref(self), sys.is_finalizing  # At exit, modules may lose their names first.

        def on_release(lease: Any) -> None:
            if (alive := pool()) is not None and not is_finalizing():
                alive._take_back(lease)

        self._on_release = on_release

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size < _LEAST_POOLED or dtype.hasobject:
            return np.empty(shape, dtype)
        step = 1 << size.bit_length() - 4  # Sizes that are within an eighth of each other share buffers.
        size += -size % step
        with _pools_lock:
            if not self._idle.get(size):  # Sizes that vary would otherwise keep idle buffers for each step.
                size = next((other for other in (size + step, size + 2 * step) if self._idle.get(other)), size)
            try:
                buffer = self._idle[size].pop()
                self._idle_bytes -= size
            except KeyError, IndexError:
                buffer = None
                self.drop(min(size, self._lent + self._idle_bytes + size - self.spare))
        if buffer is None:
            # NumPy makes views refer to the last array of a chain of bases. A buffer that is no array ends the chain.
            buffer = (ctypes.c_char * size).from_buffer(self._allocate(size).data)
        lent: Array = np.ndarray(shape, dtype, buffer)
        watcher = weakref.ref(lent, self._on_release)
        with _pools_lock:
            self._leases[id(watcher)] = watcher, buffer
            self._lent += size
        return lent

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def is_overdrawn(self) -> bool:
        return self._lent > self.spare + MOST_KEPT_BYTES

    def _allocate(self, size: int) -> Array:
        return aligned(size)

    def _take_back(self, watcher: Any) -> None:
        with _pools_lock:
            _, buffer = self._leases.pop(id(watcher))
            size = len(buffer)
            self._lent -= size
            if size <= self.spare:
                self._idle.setdefault(size, []).append(buffer)
                self._idle.move_to_end(size)
                self._idle_bytes += size
                self.drop(self._idle_bytes - self.spare)

    def drop(self, size: int) -> None:
        """Let go of idle buffers with at least so many bytes, of the sizes that have been out of use longest."""
        with _pools_lock:
            for own in list(self._idle) if size > 0 else ():
                with contextlib.suppress(IndexError):
                    while size > 0:
                        self._idle[own].pop()
                        size, self._idle_bytes = size - own, self._idle_bytes - own


class MappedPool(BufferPool):
    """A mapped pool returns what it lets go to the system, where malloc would keep it for each thread."""

    budgeted = True

    def _allocate(self, size: int) -> Array:
        if size < _LEAST_MAPPED:
            return aligned(size)
        pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        if size >= _LEAST_HUGE:
            with contextlib.suppress(AttributeError, OSError):  # Not every system has huge pages.
                pages.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(pages, np.uint8)


class Holder(Allocator):
    """A holder keeps all its arrays alive, for the sake of those who have only their addresses."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        self.arrays.append(np.empty(shape, dtype))
        return self.arrays[-1]
