"""Masked arrays: the mask travels with the values."""

from typing import Any

import numpy as np

from croupier.order.span import Indices
from croupier.rows.arrays import ArrayRows
from croupier.rows.base import resized
from croupier.rows.writable import Writable, mismatch
from croupier.runtime.memory import FRESH, Allocator, Array


class MaskedRows(Writable):
    pure = True

    def __init__(self, data: Any) -> None:
        self.data = data
        self._values = ArrayRows(np.asarray(data))
        self.length, self.row_bytes = self._values.length, self._values.row_bytes

    def check(self) -> None:
        if len(self.data) != self.length:
            raise resized(f"{self.length} rows", len(self.data))

    def _mask_of(self, indices: Indices) -> Any:
        self.check()
        mask = self.data.mask
        return mask if mask is np.ma.nomask else ArrayRows(mask).take(indices)

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        values, mask = self._values.take(indices, allocator), self._mask_of(indices)
        return np.ma.MaskedArray(values, mask, fill_value=self.data.fill_value, hard_mask=self.data.hardmask)

    def row(self, index: int) -> Any:
        self.check()
        return self.data[index]

    def part(self, start: int, stop: int) -> Any:
        return self.data[start:stop]

    def join(self, parts: list[Any], allocator: Allocator = FRESH) -> Any:
        joined = np.ma.concatenate(parts)
        joined.fill_value = self.data.fill_value
        return joined

    def signature(self) -> str:
        return f"masked {self._values.signature()}"

    def check_out(self, out: Any, count: int, name: str) -> list[Array]:
        if not isinstance(out, np.ma.MaskedArray):
            raise TypeError(mismatch(name, "type", "MaskedArray", type(out).__name__))
        return self._values.check_out(np.asarray(out), count, name)

    def fill(self, indices: Indices, out: Any) -> None:
        mask = self._mask_of(indices)
        self._values.fill(indices, np.asarray(out))
        _set_mask(out, mask)

    def reorder(self, indices: Indices) -> None:
        mask = self._mask_of(indices)
        self._values.reorder(indices)
        _set_mask(self.data, mask)

    def footprint(self) -> list[Array]:
        return self._values.footprint()


def _set_mask(out: Any, mask: Any) -> None:
    if out.mask is np.ma.nomask:
        if mask is not np.ma.nomask:
            out.mask = mask
    else:
        out.mask[...] = mask  # Assigning to the attribute would not clear a hard mask.
