"""Rows of varying length, as flat values and offsets."""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from croupier.order.span import Indices
from croupier.rows.base import Rows, join, rows_of
from croupier.rows.runs import Runs
from croupier.runtime.memory import FRESH, Allocator, Array
from croupier.runtime.optional import is_tensor


class Ragged(NamedTuple):
    """A `Ragged` holds rows of varying length: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    Args:
        values: an array or tensor with all the rows end to end.
        offsets: where each row starts, and then where the last ends. In a batch they are int64, from 0 to
            `len(values)`, as `EmbeddingBag(include_last_offset=True)` and `torch.nested.nested_tensor_from_jagged`
            expect.
    """

    values: Any
    offsets: Any

    def __iter__(self) -> Iterator[Any]:
        """Show Lightning the rows, since it weights a logged mean by the length of the first tensor that it finds."""
        if sys._getframe(1).f_code.co_name == "_extract_batch_size":
            return iter([self.offsets[1:]])
        return tuple.__iter__(self)


class RaggedRows(Rows):
    def __init__(self, data: Ragged, host_offsets: Any = None) -> None:
        """Offsets that are on a GPU are read back, unless `host_offsets` has a copy."""
        self.data = data
        self._values = rows_of(data.values)
        offsets = data.offsets if host_offsets is None else host_offsets
        offsets = np.asarray(offsets.cpu() if is_tensor(offsets) else offsets)
        if offsets.ndim != 1 or offsets.dtype.kind not in "iu" or not len(offsets):
            raise TypeError(f"Ragged offsets must be integers, one more than the rows, but got {data.offsets!r:.80}.")
        if offsets[0] < 0 or offsets[-1] > self._values.length or (offsets[1:] < offsets[:-1]).any():
            raise ValueError(f"Ragged offsets must rise, and stay within the {self._values.length} values.")
        self._offsets = offsets.astype(np.int64)  # A copy cannot move, or change after these checks.
        self.length, self.pure, self.on_gpu = len(offsets) - 1, self._values.pure, self._values.on_gpu
        self.row_bytes = 8 + self._values.nbytes() // (self.length or 1)

    def check(self) -> None:
        self._values.check()

    def hold(self) -> bool:
        return self._values.hold()

    def _with(self, values: Any, offsets: Array) -> Ragged:
        if is_tensor(self.data.offsets):
            return Ragged(values, sys.modules["torch"].from_numpy(offsets).to(self.data.offsets.device))
        return Ragged(values, offsets)

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        runs = Runs.of(self._offsets, indices)
        values = self.data.values
        if type(values) is np.ndarray and values.flags.c_contiguous and not values.dtype.hasobject:
            self.check()
            return self._with(runs.take(values, allocator), runs.offsets)
        return self._with(self._values.take(runs.indices(), allocator), runs.offsets)

    def row(self, index: int) -> Any:
        return self._values.part(*self._offsets[index : index + 2].tolist())

    def part(self, start: int, stop: int) -> Any:
        offsets = self._offsets[start : stop + 1]
        values = self._values.part(first := int(offsets[0]), int(offsets[-1]))
        if self.on_gpu and is_tensor(self.data.offsets):  # A copy from the host would wait for the card.
            return Ragged(values, self.data.offsets[start : stop + 1].long() - first)
        return self._with(values, offsets - first)

    def join(self, parts: list[Any], allocator: Allocator = FRESH) -> Any:
        rows = [RaggedRows(part) for part in parts]
        offsets = np.cumsum(np.concatenate([[0], *(np.diff(part._offsets) for part in rows)]), dtype=np.int64)
        return self._with(join([part.part(0, part.length).values for part in rows], allocator), offsets)

    def signature(self) -> str:
        return f"Ragged of {self._values.signature()}"
