"""Sending the caller's data and functions to workers that are not forked.

Large arrays are written once, to a file with no name. Each worker maps that, and so shares them as a fork would.
"""

import mmap
import os
import pickle
import sys
from io import BytesIO
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from croupier.loading.workers.pickling import is_plain_tensor
from croupier.loading.workers.shared_memory import LEAST_SHARED, Block, new_file
from croupier.runtime.memory import Array, address, bytes_at, owner_of
from croupier.runtime.optional import is_instance, is_tensor


class _Pickler(ForkingPickler):
    """torch would move the caller's tensors into /dev/shm, which may be small, and NumPy would read a mapped file."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and type(value) in (np.ndarray, np.memmap):
            return _reduced_mapped(value)
        if is_tensor(value) and is_plain_tensor(value) and value.is_shared():
            return ForkingPickler.loads, (bytes(ForkingPickler.dumps(value)),)
        if is_tensor(value) and is_plain_tensor(value) and value.numel() and not (value.is_conj() or value.is_neg()):
            stored = bytes_at((own := value.untyped_storage()).data_ptr(), own.nbytes())
            layout = tuple(value.shape), value.stride(), value.storage_offset()
            return _tensor, (pickle.PickleBuffer(stored), value.dtype, layout)
        is_torchs = is_instance(value, "torch", "Tensor", "TypedStorage", "UntypedStorage")
        return value.__reduce_ex__(5) if is_torchs else NotImplemented


def _reduced_mapped(array: Array) -> Any:
    whole = owner_of(array)
    if not (isinstance(whole, np.memmap) and whole.mode == "r" and os.path.isfile(whole.filename or "")):
        return NotImplemented
    start = whole.offset + address(array) - address(whole)
    return _mapped, (whole.filename, array.shape, array.dtype, start, array.strides)


def _mapped(path: str, shape: tuple[int, ...], dtype: Any, start: int, strides: tuple[int, ...]) -> Array:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), start, strides)


def _tensor(data: Any, dtype: Any, layout: Any) -> Any:
    torch = sys.modules["torch"]  # Unpickling the dtype has imported it.
    return torch.frombuffer(data, dtype=dtype, count=len(data) // dtype.itemsize).as_strided(*layout)


class Cargo:
    """Locks and shared values can be pickled only while a process starts, so this is an argument of each worker.

    Only the file travels then. The `message` is sent afterwards, since a large argument would block the start for ever
    if the child died before reading it.
    """

    def __init__(self, named: dict[str, Any], start_method: str) -> None:
        self._named, self._start_method, self.file, self.message = named, start_method, new_file(), b""
        self._written: dict[tuple[int, int], tuple[Block, Array]] = {}  # Each is kept, lest its address be reused.
        self._end = 0

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            self.message = self._dumped(self._named)
        except Exception as error:
            name = next((name for name, value in self._named.items() if not self._can_be_dumped(value)), "data")
            raise TypeError(
                f"The {name} cannot be pickled, which workers need under the start method {self._start_method!r}: "
                f"{error}. Define it at the top level of a module, and open files on first use; or pass threads=True."
            ) from error
        return list, ([self.file],)

    def _can_be_dumped(self, value: Any) -> bool:
        try:
            self._dumped(value)
        except Exception:
            return False
        return True

    def _dumped(self, value: Any) -> bytes:
        blocks: list[Block] = []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            block = self._block(np.frombuffer(buffer.raw(), np.uint8))
            blocks.extend([block] if block else [])
            return block is None

        _Pickler(stream := BytesIO(), 5, True, in_band).dump(value)
        return pickle.dumps((blocks, stream.getvalue()))

    def _block(self, data: Array) -> Block | None:
        if self.file is None or len(data) < LEAST_SHARED:
            return None
        if (key := (address(data), len(data))) not in self._written:
            done = 0
            try:
                while done < len(data):
                    done += os.pwrite(self.file.fileno(), data[done:].data, self._end + done)
            except OSError:
                return None
            self._written[key], self._end = (Block(self._end, done), data), self._end + done + -done % 64
        return self._written[key][0]


def unloaded(file: Any, message: bytes) -> Any:
    """Return what a cargo held, given its file and its message."""
    blocks, data = pickle.loads(message)
    pages = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) if blocks else b"")
    return pickle.loads(data, buffers=[pages[offset : offset + size] for offset, size in blocks])
