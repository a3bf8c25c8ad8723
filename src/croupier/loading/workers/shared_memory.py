"""Memory that one process writes and another reads, in a file with no name, which cannot outlive them."""

import ctypes
import math
import mmap
import os
import sys
import tempfile
import weakref
from collections import defaultdict, deque
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from croupier.runtime.memory import MOST_KEPT_BYTES, Allocator, Array, address

LEAST_SHARED = 1 << 14
"""Fewer bytes than this go through the pipe, and so get memory of their own."""

_CLOSE_ON_EXEC = 1
_LEAST_FILE_BYTES = 1 << 26
_MESSAGES_IN_USE = 5  # Some are on their way, one is being dealt, and the consumer may still hold the one before.


def new_file() -> Connection | None:
    """Return an empty file, as the one wrapper of a descriptor that every start method can pass to a child.

    On Linux it is in memory, but not in /dev/shm, whose size therefore does not matter. Windows gets none.
    """
    if sys.platform == "win32":
        return None
    # Portable builds of Python lack `os.memfd_create`, even where the system has it.
    if (create := getattr(ctypes.CDLL(None), "memfd_create", None)) and (
        file := create(b"croupier", _CLOSE_ON_EXEC)
    ) >= 0:
        return Connection(file)
    with tempfile.TemporaryFile() as on_disk:
        return Connection(os.dup(on_disk.fileno()))


class Block(NamedTuple):
    """A block is the place of some bytes in a file."""

    offset: int
    size: int


class _Mapped:
    """This maps a growing file whole, since each mapping takes a descriptor."""

    def __init__(self, file: Connection | None) -> None:
        self._file, self._bytes = file, np.empty(0, np.uint8)

    def _view(self, block: Block) -> Any:
        """Return a block's bytes as an object that every array on them keeps alive."""
        if block.offset + block.size > len(self._bytes):
            assert self._file is not None
            self._bytes = np.frombuffer(mmap.mmap(self._file.fileno(), 0), np.uint8)
        return (ctypes.c_char * _capacity(block.size)).from_buffer(self._bytes.data, block.offset)

    def close(self) -> None:
        self._bytes = np.empty(0, np.uint8)
        if self._file is not None:
            self._file.close()


def _capacity(size: int) -> int:
    """Blocks have few sizes, so that they are reused. Their unused ends take no memory."""
    return 1 << (max(size, 1 << 16) - 1).bit_length()


class Outbox(_Mapped, Allocator):
    """An outbox allocates arrays where the other process can read them, as far as there is room for that."""

    budgeted = True

    def __init__(self, file: Connection | None) -> None:
        super().__init__(file)
        self._end, self._reserved = 0, dict[int, int]()
        self._idle = defaultdict[int, list[int]](list)
        self._lent: dict[int, tuple[Block, weakref.ref[Any]]] = {}  # These are by address, and have not been sent.

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size < LEAST_SHARED or dtype.hasobject or (block := self._claim(size)) is None:
            return np.empty(shape, dtype)
        array: Array = np.ndarray(shape, dtype, view := self._view(block))
        self._lent[address(array)] = block, weakref.ref(view)
        return array

    def several(self, sizes: list[int]) -> list[Array]:
        return [self.empty((size,), np.dtype(np.uint8)) for size in sizes]

    def _claim(self, size: int) -> Block | None:
        if self._file is None:
            return None
        file, idle = self._file.fileno(), self._idle[capacity := _capacity(size)]
        try:
            if not idle:
                if self._end + capacity > os.fstat(file).st_size:
                    os.ftruncate(file, max(2 * (self._end + capacity), _LEAST_FILE_BYTES))
                self._view(Block(self._end, capacity))
                idle.append(self._end)
                self._end += capacity
            # A page that the system cannot supply is an error here, but would be a bus error through the mapping.
            while (reserved := self._reserved.get(offset := idle[-1], 0)) < size:
                self._reserved[offset] = reserved + os.pwrite(file, bytes(size - reserved), offset + reserved)
        except OSError:
            return None
        return Block(idle.pop(), size)

    def place(self, data: memoryview) -> Block | None:
        """Return a block with some bytes, if there is room. They are copied unless they are an array from `empty`."""
        source = np.frombuffer(data, np.uint8)
        block, _ = self._lent.get(address(source), (None, None))
        return block if block is not None and block.size == len(source) else self._copy(source)

    def _copy(self, source: Array) -> Block | None:
        if (block := self._claim(len(source))) is not None:
            np.frombuffer(self._view(block), np.uint8, block.size)[:] = source
        return block

    def seal(self, blocks: list[Block]) -> list[Block | bytearray]:
        """Return what to send for blocks from `place`. One that this process can still reach is copied after all."""
        lent = dict(self._lent.values())
        sealed: list[Block | bytearray] = []
        for block in blocks:
            if block in sealed or (block in lent and lent[block]() is not None):
                source = np.frombuffer(self._view(block), np.uint8, block.size)
                sealed.append(self._copy(source) or bytearray(source.data))
            else:
                sealed.append(block)
        free = {start: block for start, (block, view) in self._lent.items() if view() is None}
        self._lent = {start: entry for start, entry in self._lent.items() if start not in free}
        self.give_back([block for block in free.values() if block not in sealed])
        return sealed

    def give_back(self, blocks: list[Block]) -> None:
        """Take back blocks that nobody needs any more."""
        for offset, size in blocks:
            self._idle[_capacity(size)].append(offset)


class Inbox(_Mapped):
    """An inbox gives arrays on the other process's blocks, and notes when the last holder of each lets it go."""

    def __init__(self, file: Connection | None) -> None:
        super().__init__(file)
        self._leases: dict[Block, weakref.ref[Any]] = {}
        self._released = deque[Block]()  # Any thread may add to this, even from within the garbage collector.
        self._held = self._largest = 0

    def open(self, blocks: list[Block]) -> list[Array]:
        """Return a message's blocks. Once the consumer keeps many, they are copies, which bounds the shared memory."""
        size = sum(block.size for block in blocks)
        self._held, self._largest = self._held + size, max(self._largest, size)
        arrays = list(map(self._lease, blocks))
        keeps_many = self._held > _MESSAGES_IN_USE * self._largest + MOST_KEPT_BYTES
        return list(map(np.copy, arrays)) if keeps_many else arrays

    def _lease(self, block: Block) -> Array:
        view, release = self._view(block), self._released.append
        self._leases[block] = weakref.ref(view, lambda _: release(block))
        return np.ndarray(block.size, np.uint8, view)

    def released(self) -> list[Block]:
        """Return the blocks that have been let go since the last call."""
        blocks = [self._released.popleft() for _ in range(len(self._released))]
        for block in blocks:
            del self._leases[block]
            self._held -= block.size
        return blocks
