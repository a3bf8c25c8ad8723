"""Noticing that the caller has changed a dataset or a function, of which workers have only old copies."""

import contextlib
import functools
import itertools
import operator
import sys
import sysconfig
import types
import zlib
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from croupier.runtime.optional import is_instance, is_tensor

_MOST_OBJECTS = 5000
_FEW_ITEMS = 64  # The items of a longer container are looked into last.
_MOST_CHECKED_BYTES = 1 << 24
_VALUES = (bool, int, float, str, bytes, type(None))
_LIBRARY_FOLDERS = tuple(sysconfig.get_paths()[name] for name in ("stdlib", "purelib", "platlib"))


class Snapshot:
    """A snapshot has the objects nearest to some roots, and a checksum of the small arrays among them."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._objects, self._checksum, self._checked_bytes = list(roots), 0, 0
        near, far, seen = deque(self._objects), deque[Any](), dict[int, Any]()
        while (near or far) and len(seen) < _MOST_OBJECTS:
            if type(value := (near or far).popleft()) not in _VALUES and id(value) not in seen:
                seen[id(value)], parts = value, self._parts(value)
                self._objects += parts
                (near if len(parts) <= _FEW_ITEMS else far).extend(parts[:_MOST_OBJECTS])

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, list | tuple | dict | set):
            return list(dict.values(value) if isinstance(value, dict) else value)
        if isinstance(value, np.ndarray) or is_tensor(value):
            return self._check(value)
        if is_instance(value, "pandas", "DataFrame", "Series"):
            columns = [value] if value.ndim == 1 else [column for _, column in value.items()]
            return [item for column in columns for item in self._check_column(column)]
        if isinstance(value, types.FunctionType):
            return _used_by(value)
        if isinstance(value, types.MethodType):
            return [value.__self__, value.__func__]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, type):
            own = (vars(kind).items() for kind in value.__mro__ if _is_callers(kind.__module__))
            return [part for name, part in itertools.chain(*own) if name != "__slotnames__"]  # Pickling adds that.
        if isinstance(value, types.ModuleType):
            return list(vars(value).values()) if _is_callers(value.__name__) else []
        if type(value).__module__.startswith("croupier."):  # Of these, the roots have all that the caller can change.
            return [value.epoch] if hasattr(type(value), "epoch") else []
        slots = (own for own in vars(type(value)).values() if type(own) is types.MemberDescriptorType)
        held = (getattr(value, slot.__name__, None) for slot in slots if hasattr(value, "__slots__"))
        return [type(value), *getattr(value, "__dict__", {}).values(), *held]

    def _has_room(self, size: int) -> bool:
        fits = self._checked_bytes + size <= _MOST_CHECKED_BYTES
        self._checked_bytes += size * fits
        return fits

    def _check(self, array: Any) -> list[Any]:
        """Add an array to the checksum if there is room, or return its items if those are objects."""
        with contextlib.suppress(TypeError, RuntimeError, BufferError, ValueError):  # Not every kind has plain bytes.
            if not isinstance(array, np.memmap) and self._has_room(array.nbytes):
                values = np.from_dlpack(array) if is_tensor(array) else array
                if values.dtype == object:
                    return list(values.flat)
                self._checksum = zlib.crc32(np.ascontiguousarray(values).view(np.uint8).data, self._checksum)
        return []

    def _check_column(self, column: Any) -> list[Any]:
        """Text counts for much more than its size, since each value becomes an object."""
        is_plain = isinstance(column.dtype, np.dtype)
        return (
            self._check(column.to_numpy()) if is_plain else column.tolist() if self._has_room(256 * len(column)) else []
        )

    def is_like(self, other: Snapshot) -> bool:
        if (self._checksum, len(self._objects)) != (other._checksum, len(other._objects)):
            return False
        return all(map(operator.is_, self._objects, other._objects, strict=True)) or all(
            map(_same, self._objects, other._objects, strict=True)
        )


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in _VALUES and (a == b or (a != a and b != b)))


@functools.cache
def _is_callers(module: str) -> bool:
    """Return whether a module is no installed library's, whose own state is not to be watched."""
    file = getattr(sys.modules.get(module), "__file__", None)
    return not (file.startswith(_LIBRARY_FOLDERS) or module.startswith("croupier")) if file else module == "__main__"


def _used_by(function: types.FunctionType) -> list[Any]:
    """Return the values of the outer and global variables that a function names."""
    codes, used = [function.__code__] if _is_callers(function.__module__ or "") else [], []
    for code in codes:
        used += [function.__globals__[name] for name in code.co_names if name in function.__globals__]
        codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It may have no value yet.
            used.append(cell.cell_contents)
    return used
