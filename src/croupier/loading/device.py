"""Turning batches into tensors on a device."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from croupier.order.span import Indices
from croupier.rows.base import Rows
from croupier.rows.structure import map_leaves
from croupier.runtime.memory import Memory


def as_torch(leaf: Any) -> Any:
    """A tensor on the leaf's memory, where torch can hold its values. Other leaves pass through."""
    if isinstance(leaf, np.generic):
        return as_torch(np.asarray(leaf)) if leaf.dtype.kind in "biufc" else leaf
    if not isinstance(leaf, np.ndarray) or leaf.dtype.char not in "?bBhHiIlLqQefdFD" or np.ma.isMaskedArray(leaf):
        return leaf
    if not (leaf.flags.behaved and leaf.dtype.isnative) or any(s < 0 or s % leaf.itemsize for s in leaf.strides):
        leaf = leaf.astype(leaf.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(leaf)


class Mover:
    """Moves batches with torch's plain, blocking copies."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def slab(self, rows: Rows, indices: Indices, memory: Memory, cut: Callable[[Any], Iterable[Any]]) -> Iterable[Any]:
        """Gather many batches, move them together, and cut them apart."""
        return cut(self.batch(rows.take(indices, memory)))

    def batch(self, batch: Any) -> Any:
        return map_leaves(self._leaf, batch)

    def ready(self, batches: Iterable[Any]) -> Iterable[Any]:
        """Called on the thread that moved `batches`. The consumer iterates over the result."""
        return batches

    def _leaf(self, leaf: Any) -> Any:
        if type(leaf) is list:
            return leaf if not leaf or isinstance(leaf[0], str | bytes) else [self.batch(item) for item in leaf]
        leaf = as_torch(leaf)
        return self._move(leaf) if isinstance(leaf, torch.Tensor) and leaf.device != self.device else leaf

    def _move(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.device)


def mover_for(device: Any) -> Mover:
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device must be None, 'cpu', 'cuda' or a torch.device, but got {device!r}.") from error
    return Mover(device)
