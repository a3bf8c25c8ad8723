"""A cache of compiled kernels that many processes can share. This is the one use of Numba's private parts."""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import uuid
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.compiler_lock import global_compiler_lock

_HOOKS = ("_index_key", "_load_overload", "load_overload", "save_overload")
if not all(hasattr(caching.FunctionCache, name) for name in _HOOKS):
    raise ImportError("Numba's cache no longer has the methods that this one replaces.")


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=10).hexdigest()


def attach(dispatcher: Any) -> None:
    with contextlib.suppress(RuntimeError, OSError):  # No folder is writable, so each process compiles for itself.
        dispatcher._cache = _Cache(dispatcher.py_func)


@functools.cache
def _sources_digest() -> str:
    """Digest all the kernels' files. They inline each other's code, so an edit to any outdates them all."""
    return _digest(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))


class _Files:
    """`_Files` keeps one file for each compiled signature. Numba's shared index can pair a signature with another's
    code when several processes write at once."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)

    def load(self, name: str) -> Any:
        try:
            version, digest, payload = pickle.loads((self._folder / name).read_bytes())
            return pickle.loads(payload) if (version, digest) == (_sources_digest(), _digest(payload)) else None
        except Exception:  # Whatever is wrong with the file, compiling again repairs it.
            return None

    def save(self, name: str, code: Any) -> None:
        payload = serialize.dumps(code)
        draft = self._folder / f"{name}.{uuid.uuid4().hex}"
        try:
            draft.write_bytes(pickle.dumps((_sources_digest(), _digest(payload), payload)))
            draft.replace(self._folder / name)
        finally:
            draft.unlink(missing_ok=True)


class _Cache(caching.FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _Files(self._cache_path)

    def _index_key(self, sig: Any, codegen: Any) -> str:
        function = self._py_func
        key = (
            function.__module__,
            function.__qualname__,
            sig,
            codegen.magic_tuple(),
            numba.__version__,
            sys.version,
            numba.config.BOUNDSCHECK,
        )
        return f"{function.__name__}-{_digest(repr(key).encode())}.nbc"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load without Numba's whole compiler, and SciPy, which take longer than the rest of a start."""
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)


if hasattr(os, "register_at_fork"):  # A child that was forked during a compilation would wait for its lock for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
