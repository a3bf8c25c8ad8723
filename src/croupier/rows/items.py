"""Lists, and users' own objects: those that give one item at a time, and those that gather for themselves."""

import sys
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

import numpy as np

from croupier.order.span import Indices, index_array
from croupier.rows.base import Rows, rows_of
from croupier.rows.collate import collate_into
from croupier.rows.structure import open_node
from croupier.rows.writable import Writable, mismatch, unwritable
from croupier.runtime.memory import FRESH, Allocator, Array
from croupier.runtime.properties import cached_property


class ItemRows(Writable):
    """`ItemRows` adapts anything with `__len__` and `__getitem__`, and gives lists of its items."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.length = len(data)
        self._get_many = getattr(data, "__getitems__", None)
        self.runs_code = type(data) not in (list, range) and not self._is_tensor_dataset()

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        wanted = index_array(indices).tolist()
        if self._get_many is None:
            return list(itemgetter(*wanted)(self.data)) if len(wanted) > 1 else [self.data[i] for i in wanted]
        items = self._get_many(wanted)
        if not isinstance(items, list | tuple) or len(items) != len(wanted):
            raise ValueError(
                f"{type(self.data).__name__}.__getitems__ must return a list of the {len(wanted)} items asked for. "
                "To return a whole batch, define take_rows(indices, out=None) instead."
            )
        return list(items)

    def row(self, index: int) -> Any:
        return self.data[index]

    def batch(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        if self._is_tensor_dataset():
            return self._tensors.take(indices, allocator)  # The same as stacking its items.
        return collate_into(self.take(indices), allocator)

    @cached_property
    def _tensors(self) -> Rows:
        return rows_of(tuple(self.data.tensors))

    def hold(self) -> bool:
        return not self._is_tensor_dataset() or self._tensors.hold()

    def _is_tensor_dataset(self) -> bool:
        return type(self.data) is getattr(sys.modules.get("torch.utils.data"), "TensorDataset", None)

    def each(self) -> Iterable[Any]:
        return self.data if type(self.data) is list else super().each()

    def join(self, parts: list[Any], allocator: Allocator = FRESH) -> Any:
        return [item for part in parts for item in part]

    def column(self, key: Any) -> Rows:
        return ItemRows([item[key] if hasattr(item, "__getitem__") else getattr(item, key) for item in self.each()])

    def nbytes(self) -> int:
        return sum(map(_item_size, self.each()))

    def signature(self) -> str:
        return "list"

    def check_out(self, out: Any, count: int, name: str) -> list[Array]:
        if not isinstance(out, list):
            raise TypeError(mismatch(name, "type", "list", type(out).__name__))
        if len(out) != count:
            raise ValueError(mismatch(name, "length", count, len(out)))
        return []

    def fill(self, indices: Indices, out: Any) -> None:
        out[:] = self.take(indices)


def _item_size(item: Any) -> int:
    """Return the bytes that a Python object counts as, by a fixed rule: 64, and its contents."""
    node = open_node(item)
    if node is not None or isinstance(item, list):
        return 64 + sum(map(_item_size, item if node is None else node.values))
    return 64 + (len(item) if isinstance(item, str | bytes) else int(getattr(item, "nbytes", 0)))


class CustomRows(Writable):
    """`CustomRows` adapts an object with `__len__` and `take_rows(indices, out=None)`."""

    runs_code = True

    def __init__(self, data: Any) -> None:
        self.data = data
        self.length = len(data)

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        return self.data.take_rows(index_array(indices).copy())  # The object may sort them, or keep them.

    def signature(self) -> str:
        return rows_of(self.take(np.arange(min(1, self.length), dtype=np.int64))).signature()

    def check_out(self, out: Any, count: int, name: str) -> list[Array]:
        if out is self.data:
            raise unwritable(self, name)
        return []

    def fill(self, indices: Indices, out: Any) -> None:
        self.data.take_rows(index_array(indices).copy(), out=out)
