"""Turning batches into tensors on a device."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from croupier.order.span import Indices
from croupier.rows.base import Rows
from croupier.rows.shortcuts import as_numeric
from croupier.rows.structure import map_leaves, open_node
from croupier.runtime.memory import Allocator


def as_torch(leaf: Any) -> Any:
    """Return a tensor on the leaf's memory, where torch can hold its values. Other leaves pass through."""
    if isinstance(leaf, np.generic):
        return as_torch(np.asarray(leaf)) if leaf.dtype.kind in "biufc" else leaf
    if not isinstance(leaf, np.ndarray) or leaf.dtype.char not in "?bBhHiIlLqQefdFD" or np.ma.isMaskedArray(leaf):
        return leaf
    if not (leaf.flags.behaved and leaf.dtype.isnative) or any(s < 0 or s % leaf.itemsize for s in leaf.strides):
        leaf = leaf.astype(leaf.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(leaf)


def as_tensors(batch: Any, name: str = "batch") -> Any:
    """Return a batch with tensors wherever torch can hold its values, on the devices where those are now."""
    if isinstance(batch, np.ndarray | np.generic | torch.Tensor):
        return as_torch(batch)
    if (node := open_node(batch)) is not None:
        return node.build([as_tensors(value, key) for key, value in zip(node.keys, node.values, strict=True)])
    if type(batch) is list:
        return batch if not batch or isinstance(batch[0], str | bytes) else [as_tensors(item, name) for item in batch]
    if not hasattr(batch, "__len__") or (numeric := as_numeric(batch, name)) is batch:
        return batch
    return map_leaves(as_torch, numeric)


def map_tensors(function: Callable[[torch.Tensor], torch.Tensor], batch: Any) -> Any:
    def visit(leaf: Any) -> Any:
        if type(leaf) is list and leaf and not isinstance(leaf[0], str | bytes):
            return [map_leaves(visit, item) for item in leaf]
        return function(leaf) if isinstance(leaf, torch.Tensor) else leaf

    return map_leaves(visit, batch)


class Mover:
    """A mover moves batches to a device. The base class uses torch's plain, blocking copies."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.on_host = device, device == torch.device("cpu")

    def slab(
        self, rows: Rows, indices: Indices, allocator: Allocator, cut: Callable[[Any], Iterable[Any]]
    ) -> Iterable[Any]:
        """Gather many batches, move them together, and cut them apart. The consumer iterates over the result."""
        return cut(self._moved(rows.take(indices, allocator)))

    def send(self, batch: Any) -> Callable[[], Any]:
        """Start to move a batch. The consumer calls the result, and gets the batch."""
        moved = self._moved(batch)
        return lambda: moved

    def _moved(self, batch: Any) -> Any:
        if type(batch) is np.ndarray and self.on_host:
            return as_torch(batch)
        return map_tensors(
            lambda tensor: tensor if tensor.device == self.device else tensor.to(self.device), as_tensors(batch)
        )
