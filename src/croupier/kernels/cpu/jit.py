"""The decorators that turn plain loops into lazily compiled, cached kernels."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from typing import Any, cast

import numba

# Kernels allocate nothing, so they do without Numba's runtime, whose reference counts would end up in hot loops.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel[F: Callable[..., Any]](function: F, nogil: bool = True) -> F:
    """Compile `function` on its first call, to run without the GIL, and keep the code on disk.

    A kernel made by a factory may close over ints, floats, strings and tuples of them, which become constants.
    """
    _name_after_constants(function)
    dispatcher = _without_literals(numba.njit(nogil=nogil, **_OPTIONS)(function))
    try:
        from croupier.kernels.cpu.cache import attach
    except ImportError, AttributeError:  # Numba's internals have changed, so its own cache must do.
        with contextlib.suppress(RuntimeError):
            dispatcher.enable_caching()
    else:
        attach(dispatcher)
    return cast(F, dispatcher)


def brief_kernel[F: Callable[..., Any]](function: F) -> F:
    """Make a kernel that keeps the GIL, since it is done sooner than another thread could take that over."""
    return kernel(function, nogil=False)


def inline[F: Callable[..., Any]](function: F) -> F:
    """Make `function` a part of each kernel that calls it. Constant arguments then specialise its code."""
    _name_after_constants(function)
    return cast(F, _without_literals(numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)))


def factory[F: Callable[..., Any]](make: F) -> F:
    """Keep the kernels that `make` builds for each set of constants.

    Threads that race all get the same ones. With `functools.cache` alone, each would compile its own.
    """
    made: dict[tuple[Any, ...], Any] = {}
    return cast(F, functools.cache(lambda *constants: made.setdefault(constants, make(*constants))))


def _without_literals(dispatcher: Any) -> Any:
    """Numba would compile a function again for each constant that a kernel passes it, which LLVM propagates anyway."""
    if typed := getattr(dispatcher, "get_call_template", None):
        dispatcher.get_call_template = lambda args, kws: typed(tuple(map(numba.types.unliteral, args)), kws)
    return dispatcher


def _name_after_constants(function: Any) -> None:
    """Cached code is found and linked by name, so closures over different constants need different names."""
    values = [cell.cell_contents for cell in function.__closure__ or ()]
    if values:
        described = repr([getattr(value, "__qualname__", value) for value in values])
        function.__qualname__ += "_" + hashlib.blake2b(described.encode(), digest_size=10).hexdigest()
