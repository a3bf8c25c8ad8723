"""`mapped`: a view that passes rows through a function."""

from collections.abc import Callable, Iterable
from typing import Any

from croupier.order.span import IN_ORDER, Indices, Span
from croupier.rows.base import Rows, items, rows_of
from croupier.runtime.memory import FRESH, Allocator
from croupier.views.base import Computed, describe, over_epochs


class Mapped(Computed):
    runs_code = True

    def __init__(self, source: Rows, fn: Callable[[Any], Any], batched: bool) -> None:
        self._stand_on(source, source.length)
        self._fn, self._batched, self.pure = fn, batched, False

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        if not self._batched:
            return [self._fn(row) for row in items(self.source, indices)]
        result = self._fn(self.source.take(indices, allocator))
        if (length := rows_of(result).length) != len(indices):
            raise ValueError(
                f"mapped's function must keep every row, but made {length} of {len(indices)}. Use filtered."
            )
        return result

    def callers_objects(self) -> Iterable[Any]:
        return (self._fn,)

    def over_epochs(self, first: int, count: int) -> Rows | None:
        later = over_epochs(self.source, first, count)
        return None if later is None else Mapped(later, self._fn, self._batched)

    def signature(self) -> str:
        return rows_of(self.take(Span(IN_ORDER, 0, min(1, self.length)))).signature() if self._batched else "list"

    def __repr__(self) -> str:
        return f"mapped({describe(self.source)}, {getattr(self._fn, '__name__', type(self._fn).__name__)})"


def mapped(data: Any, fn: Callable[[Any], Any], *, batched: bool = False) -> Mapped:
    """Return a view whose item `i` is `fn(data[i])`.

    Args:
        data: any container of rows, or a view.
        fn: is called whenever a row is read.
        batched: give `fn` many rows at a time, for which it returns as many.
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function, but got {fn!r:.80}.")
    return Mapped(rows_of(data), fn, batched)
