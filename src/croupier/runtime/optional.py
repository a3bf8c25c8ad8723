"""Optional packages: recognised without importing them, and named when they are missing."""

import importlib
import sys
from typing import Any


def is_instance(value: object, module: str, *classes: str) -> bool:
    """Return whether `value` is of one of a module's classes. It cannot be if nobody has imported the module."""
    imported = sys.modules.get(module)
    return imported is not None and any(isinstance(value, getattr(imported, name, ())) for name in classes)


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def require(module: str, extra: str, purpose: str) -> Any:
    """Import `module`, or say which of croupier's extras brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {module}, which is not installed. Install croupier's '{extra}' extra: "
            f'pip install ".[{extra}]" in a clone.',
            name=error.name,
        ) from error
