"""Noticing that the caller has changed a dataset or a function, of which workers have only old copies."""

import contextlib
import functools
import operator
import types
import zlib
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from croupier.rows.base import Rows
from croupier.runtime.optional import is_tensor

_MOST_OBJECTS = 2000
_MOST_OPENED_ITEMS = 64  # The items of a longer list or dict are compared, but not looked into.
_MOST_CHECKED_BYTES = 1 << 24
_VALUES = (bool, int, float, str, bytes)


class Snapshot:
    """A snapshot has the objects nearest to some roots, and a checksum of the small arrays among them."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._objects, self._checksum, self._checked_bytes = list(roots), 0, 0
        waiting, seen = deque(self._objects), set[int]()
        while waiting and len(seen) < _MOST_OBJECTS:
            if type(value := waiting.popleft()) not in _VALUES and id(value) not in seen:
                seen.add(id(value))
                parts = self._parts(value)
                self._objects += parts
                waiting += parts if len(parts) <= _MOST_OPENED_ITEMS else ()

    def _parts(self, value: Any) -> list[Any]:
        if type(value) is np.ndarray or is_tensor(value):
            self._check(value)
            return []
        if isinstance(value, list | tuple | dict):
            return list(dict.values(value) if isinstance(value, dict) else value)
        if isinstance(value, types.FunctionType):
            return _used_by(value)
        if isinstance(value, types.MethodType):
            return [value.__self__, value.__func__]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if type(value).__module__.startswith("croupier."):  # Of these, the roots have all that the caller can change.
            return [value.epoch] if hasattr(type(value), "epoch") else []
        return (
            [] if isinstance(value, type | types.ModuleType | Rows) else list(getattr(value, "__dict__", {}).values())
        )

    def _check(self, array: Any) -> None:
        with contextlib.suppress(TypeError, RuntimeError, BufferError, ValueError):  # Not every kind has plain bytes.
            if self._checked_bytes + array.nbytes <= _MOST_CHECKED_BYTES:
                values = np.from_dlpack(array) if is_tensor(array) else array
                self._checksum = zlib.crc32(np.ascontiguousarray(values).view(np.uint8).data, self._checksum)
                self._checked_bytes += array.nbytes

    def is_like(self, other: "Snapshot") -> bool:
        if (self._checksum, len(self._objects)) != (other._checksum, len(other._objects)):
            return False
        return all(map(operator.is_, self._objects, other._objects)) or all(map(_same, self._objects, other._objects))


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in _VALUES and a == b)


def _used_by(function: types.FunctionType) -> list[Any]:
    """Return the values of the outer and global variables that a function names."""
    used = [function.__globals__.get(name) for name in function.__code__.co_names if name in function.__globals__]
    for cell in function.__closure__ or ():
        try:
            used.append(cell.cell_contents)
        except ValueError:  # It has no value yet.
            continue
    return used
