"""What only some adapters can do, each through a method that the others lack."""

from typing import Any

from croupier.rows.base import Rows, rows_of
from croupier.rows.kinds import is_library_container
from croupier.runtime.memory import Array


def sliding(rows: Rows, size: int, stride: int) -> Rows | None:
    """Return windows of consecutive rows as rows themselves, with no copy, or `None` if that cannot be done."""
    return rows.sliding(size, stride) if hasattr(rows, "sliding") else None


def array_of(rows: Rows) -> Array | None:
    """Return the plain bytes of the rows as an array, if they are that. The adapter's `from_array` undoes it."""
    return rows.as_array() if hasattr(rows, "as_array") else None


def as_numeric(data: Any, name: str) -> Any:
    """Return a container with its numbers in arrays that torch can take over. A table becomes a dict of columns."""
    rows = rows_of(data) if is_library_container(data) else None
    return rows.numeric(name) if rows is not None and hasattr(rows, "numeric") else data
