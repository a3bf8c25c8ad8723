"""Turning batches into tensors on a device."""

import itertools
import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch

from croupier.order.span import Indices
from croupier.rows.base import Rows
from croupier.rows.shortcuts import as_numeric
from croupier.rows.structure import map_leaves, open_node
from croupier.runtime.memory import Allocator

Cut = Callable[[Any], Iterable[Any]]
"""This cuts a slab into its batches."""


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
    return map_leaves(partial(_mapped_leaf, function), batch)


def _mapped_leaf(function: Callable[[torch.Tensor], torch.Tensor], leaf: Any) -> Any:
    if type(leaf) is list and leaf and not isinstance(leaf[0], str | bytes):
        return [map_tensors(function, item) for item in leaf]
    return function(leaf) if isinstance(leaf, torch.Tensor) else leaf


def cut_on_arrival(arrive: Callable[[], Any], cut: Cut | None) -> Iterable[Any]:
    """Return a slab's batches. `arrive` gives the slab, and is called when the consumer asks for the first."""
    arrived = map(operator.call, [arrive])
    return arrived if cut is None else itertools.chain.from_iterable(map(cut, arrived))


class Mover:
    """A mover moves batches to a device.

    The base class uses torch's plain copies, on the consumer's thread: not every backend is safe on several threads.
    """

    slab_scale = 1
    """Slabs should be this many times as large as usual, to be worth a transfer."""
    sends_ahead = False
    """This says whether `send` does the work, which is then worth another thread."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def slab(self, rows: Rows, indices: Indices, allocator: Allocator, cut: Cut | None) -> Iterable[Any]:
        """Gather batches, move them together, and cut them apart if there are several. The consumer iterates."""
        return cut_on_arrival(self.send(rows.take(indices, allocator)), cut)

    def send(self, batch: Any) -> Callable[[], Any]:
        """Start to move a batch. The consumer calls the result, and gets the batch."""
        return partial(map_tensors, self._moved, as_tensors(batch))

    def _moved(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if tensor.device == self.device else tensor.to(self.device)
