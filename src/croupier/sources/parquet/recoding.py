"""Replacing the values in a column's pages with their ids, so that a dictionary is encoded once for all its rows."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from croupier.kernels.cpu.hashing import list_text
from croupier.kernels.cpu.parquet import tables as t
from croupier.runtime.memory import Allocator, Array, address, bytes_at

if TYPE_CHECKING:
    from croupier.rows.encoders import Encoder


class Recoder(NamedTuple):
    """A recoder serves one leaf, which the kernels take for one of integers."""

    leaf: Array
    """This is its row for the kernels' table, as it is stored."""
    unsigned: bool
    encoder: Encoder

    def recode(self, page: Array, scratch: Allocator) -> Array:
        """Change a page of plain values or a dictionary. Return the memory that it then has its values in."""
        start, size, entries = page[[t.PAGE_VALUES, t.PAGE_VALUES_SIZE, t.PAGE_ENTRIES]].tolist()
        if self.leaf[t.LEAF_TYPE] == t.BYTE_ARRAY:
            values = scratch.empty((min(entries, size // 4),), np.dtype(np.int64))
            values = values[: list_text(start, size, values)]
        else:
            width = int(self.leaf[t.LEAF_WIDTH])
            count = min(entries, size // width)
            values = bytes_at(start if count else address(page), count * width).view(f"{'iu'[self.unsigned]}{width}")
        home = scratch.empty(((size := len(values) * self.encoder.dtype.itemsize) + t.SLACK,), np.dtype(np.uint8))
        self.encoder.write(values, home[:size].view(self.encoder.dtype))
        page[[t.PAGE_VALUES, t.PAGE_VALUES_HOME, t.PAGE_VALUES_SIZE]] = address(home), address(home), size
        return home
