"""Cutting a slab, which is many batches gathered at once, so that a batch which is kept cannot keep much else alive."""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from croupier.order.span import IN_ORDER, Span
from croupier.rows.arrays import cut_array
from croupier.rows.base import rows_of
from croupier.rows.ragged import Ragged, RaggedRows
from croupier.rows.structure import open_node
from croupier.runtime import cards
from croupier.runtime.memory import MOST_KEPT_BYTES, owner_of
from croupier.runtime.optional import is_instance, is_tensor

_LEAST_COUNTED_BYTES = 1 << 14  # This bounds how many slabs are watched.


class Cutter:
    """A cutter cuts slabs into batches that share their memory, until earlier slabs stay alive. Then it copies.

    A batch keeps its whole slab alive, and nothing can be moved from under it. No value depends on the choice.
    """

    def __init__(self) -> None:
        self._watched: list[tuple[int, list[weakref.ref[Any]]]] = []
        self._bytes, self._lock = 0, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Cutter, ()

    def cut(self, slab: Any, size: int, in_use: int, overdrawn: bool = False) -> Iterable[Any]:
        """Return batches of `size` rows. Slabs of `in_use` bytes may be alive only because they are still being dealt.

        `overdrawn` says that too much is known to stay alive, in memory that cannot be watched here.
        """
        if overdrawn or self._is_overdrawn(in_use):
            return on_any_stream(_by_leaf(slab, partial(_copies, size)), slab)
        owners: dict[int, tuple[Any, int]] = {}
        batches = _by_leaf(slab, partial(self._shared, size, owners))
        for owner, nbytes in owners.values():
            self._watch(nbytes, [weakref.ref(owner)])
        return on_any_stream(batches, slab)

    def each(self, slab: Any, in_use: int) -> Iterable[Any]:
        """Return single rows, which share memory as batches do."""
        rows, copying = rows_of(slab), self._is_overdrawn(in_use)
        batches = self.cut(slab, 1 if copying else rows.length, in_use, copying)
        return on_any_stream((row for batch in batches for row in rows_of(batch).each()), slab)

    def _shared(self, size: int, owners: dict[int, tuple[Any, int]], leaf: Any) -> Iterable[Any]:
        if type(leaf) is np.ndarray:
            owner = owner_of(leaf)
            owners[id(owner)] = owner, owner.nbytes
            return cut_array(leaf, size)
        slab = rows_of(leaf)
        if (found := _owner(leaf)) is not None:
            owners[id(found[0])] = found
            return slab.cut(size)
        references: list[weakref.ref[Any]] = []

        def batches() -> Iterator[Any]:  # Where a slab's memory is out of sight, as in a frame, these stand for it.
            for batch in slab.cut(size):
                if type(batch).__weakrefoffset__:
                    references.append(weakref.ref(batch))
                yield batch

        references.append(weakref.ref(coming := batches()))
        self._watch(slab.length * slab.row_bytes, references)
        return coming

    def _watch(self, size: int, references: list[weakref.ref[Any]]) -> None:
        with self._lock:
            self._watched.append((max(size, _LEAST_COUNTED_BYTES), references))
            self._bytes += self._watched[-1][0]

    def _is_overdrawn(self, in_use: int) -> bool:
        with self._lock:
            if self._bytes - in_use > MOST_KEPT_BYTES:
                self._watched = [entry for entry in self._watched if any(ref() is not None for ref in entry[1])]
                self._bytes = sum(size for size, _ in self._watched)
            return self._bytes - in_use > MOST_KEPT_BYTES


def on_any_stream(batches: Iterable[Any], slab: Any) -> Iterable[Any]:
    """Return batches that lie in a slab, each safe on the CUDA stream that is current when it is taken."""
    if cards.in_use("cuda"):
        from croupier.rows.handover import handovers

        for handover in handovers(slab):
            batches = handover.each(batches)
    return batches


def _by_leaf(slab: Any, cut: Callable[[Any], Iterable[Any]]) -> Iterable[Any]:
    if type(slab) is np.ndarray or type(slab) is Ragged or (node := open_node(slab)) is None:
        return cut(slab)
    fields = zip(*[_by_leaf(value, cut) for value in node.values], strict=True)
    return fields if type(slab) is tuple else map(node.build, fields)


def _owner(leaf: Any) -> tuple[Any, int] | None:
    """Return what every part of a leaf keeps alive, and its bytes, if that can be found."""
    leaf = leaf.data if isinstance(leaf, RaggedRows) else leaf
    is_sparse = is_instance(leaf, "scipy.sparse", "sparray", "spmatrix")
    values = leaf.values if type(leaf) is Ragged else leaf.data if is_sparse else leaf
    if isinstance(values, np.ndarray):
        return (owner := owner_of(values), owner.nbytes)
    return (storage := values.untyped_storage(), storage.nbytes()) if is_tensor(values) else None


def _copies(size: int, leaf: Any) -> Iterable[Any]:
    if type(leaf) is np.ndarray:
        return map(np.copy, cut_array(leaf, size))
    rows = rows_of(leaf)
    return (rows.take(Span(IN_ORDER, at, min(size, rows.length - at))) for at in range(0, rows.length, size))
