"""Cutting a slab, which is many batches gathered at once, so that a batch which is kept cannot keep much else alive."""

import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from croupier.order.span import IN_ORDER, Span
from croupier.rows.arrays import ArrayRows
from croupier.rows.base import Rows, rows_of
from croupier.rows.nested import NestedRows
from croupier.rows.ragged import Ragged
from croupier.runtime.memory import owner_of

_MOST_KEPT_BYTES = 8 << 20
_LEAST_COUNTED_BYTES = 1 << 14  # This bounds how many slabs are watched.


class Cutter:
    """Cuts slabs into batches that share their memory, until earlier slabs are seen to stay alive. Then it copies.

    A batch keeps its whole slab alive, and nothing can be moved from under it. No value depends on the choice.
    """

    def __init__(self) -> None:
        self._watched: list[tuple[int, list[weakref.ref[Any]]]] = []
        self._bytes, self._lock = 0, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Cutter, ()

    def cut(self, slab: Rows, size: int, in_use: int = 1, held: int = 0) -> Iterable[Any]:
        """Return batches of `size` rows. `in_use` earlier slabs may be alive only because they are still being dealt.

        `held` is a count of bytes that are known to stay alive, for memory that cannot be watched here.
        """
        copying = max(held, self._kept_bytes(in_use * slab.length * slab.row_bytes)) > _MOST_KEPT_BYTES
        return _copies(slab, size) if copying else self._shared(slab, size)

    def each(self, slab: Rows) -> Iterable[Any]:
        """Return single rows, which share memory as batches do if they are arrays or tensors."""
        if self._kept_bytes(slab.length * slab.row_bytes) > _MOST_KEPT_BYTES:
            return (row for batch in _copies(slab, 1) for row in rows_of(batch).each())
        self._watch(slab.length * slab.row_bytes, [weakref.ref(owner_of(array)) for array in slab.footprint()])
        return slab.each()

    def _shared(self, slab: Rows, size: int) -> Iterable[Any]:
        if isinstance(slab, NestedRows):
            return slab.zipped(lambda field: self._shared(field, size))
        if not slab.on_gpu and (arrays := slab.footprint()):
            self._watch(slab.length * slab.row_bytes, [weakref.ref(owner_of(array)) for array in arrays])
            return slab.cut(size)
        return self._each_watched(slab, size)

    def _each_watched(self, slab: Rows, size: int) -> Iterator[Any]:
        """Where a slab's memory is out of sight, as in a frame or on a GPU, its batches stand for it."""
        references: list[weakref.ref[Any]] = [weakref.ref(slab)]
        self._watch(slab.length * slab.row_bytes, references)
        for batch in slab.cut(size):
            if type(whole := batch.values if type(batch) is Ragged else batch) is not list:
                references.append(weakref.ref(whole))
            yield batch

    def _watch(self, size: int, references: list[weakref.ref[Any]]) -> None:
        with self._lock:
            self._watched.append((max(size, _LEAST_COUNTED_BYTES), references))
            self._bytes += self._watched[-1][0]

    def _kept_bytes(self, in_use: int) -> int:
        with self._lock:
            if self._bytes - in_use > _MOST_KEPT_BYTES:
                self._watched = [entry for entry in self._watched if any(ref() is not None for ref in entry[1])]
                self._bytes = sum(size for size, _ in self._watched)
            return self._bytes - in_use


def _copies(slab: Rows, size: int) -> Iterable[Any]:
    if isinstance(slab, NestedRows):
        return slab.zipped(lambda field: _copies(field, size))
    if type(slab) is ArrayRows:
        return map(np.copy, slab.cut(size))
    return (slab.take(Span(IN_ORDER, at, min(size, slab.length - at))) for at in range(0, slab.length, size))
