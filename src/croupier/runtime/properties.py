"""Properties that are computed on first use, by one thread."""

import functools
import os
import threading
from typing import Any, Self, overload

_locks: dict[tuple[int, str | None], Any] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_locks.clear)


class cached_property[T](functools.cached_property[T]):  # noqa: TID251
    """This property is computed once, while any other threads that want it wait.

    The standard one lets each of them compute it, and the last replaces the values of the others. Those would then be
    freed while kernels have their addresses.
    """

    @overload
    def __get__(self, instance: None, owner: type[Any] | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type[Any] | None = None) -> T: ...
    def __get__(self, instance: object, owner: type[Any] | None = None) -> Self | T:
        if instance is None:
            return self
        values, name = vars(instance), self.attrname or ""
        with _locks.setdefault(key := (id(instance), name), threading.RLock()):
            try:
                return values[name] if name in values else values.setdefault(name, self.func(instance))
            finally:
                _locks.pop(key, None)
