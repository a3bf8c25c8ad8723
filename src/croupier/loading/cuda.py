"""Moving batches from the host to a GPU: through reused pinned memory, on a side stream, in one transfer each.

Pinned memory comes from torch's caching allocator, which reuses a block only after its copy has finished. Device memory
is recorded on the consumer's stream, so it is not reused until the work queued there has read it.
"""

import itertools
import math
import operator
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from croupier.loading.device import Mover, as_tensors, map_tensors
from croupier.order.span import Indices
from croupier.rows.base import Rows, rows_of, walk
from croupier.rows.cuda import current
from croupier.rows.ragged import RaggedRows
from croupier.rows.tensors import is_plain
from croupier.runtime.memory import Allocator, Array

_ALIGNMENT = 256  # What cudaMalloc gives, and kernels may assume.


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT


class _Parcel(Allocator):
    """A parcel is one pinned block, which arrays are gathered straight into. What does not fit goes to fresh memory."""

    def __init__(self, size: int, pinned: bool) -> None:
        self.block = torch.empty(size, dtype=torch.uint8, pin_memory=pinned)
        self._bytes = self.block.numpy()
        self._lock = threading.Lock()
        self.used = 0

    def claim(self, size: int) -> int | None:
        with self._lock:
            if self.used + _padded(size) > len(self._bytes):
                return None
            self.used += _padded(size)
            return self.used - _padded(size)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        at = self.claim(size) if dtype.kind in "biufc" else None
        return np.empty(shape, dtype) if at is None else np.ndarray(shape, dtype, self._bytes, at)

    def offset_of(self, tensor: torch.Tensor) -> int | None:
        at = tensor.data_ptr() - self.block.data_ptr()
        return at if 0 <= at < self.used and not at % tensor.element_size() else None


def _view(block: torch.Tensor, at: int, like: torch.Tensor, strides: tuple[int, ...] | None) -> torch.Tensor:
    """Return a tensor on a block's memory that is no view of it to autograd, so that it has a version of its own."""
    empty = torch.empty(0, dtype=like.dtype, device=block.device)
    return empty.set_(block.untyped_storage(), at // like.element_size(), like.shape, strides or ())


class CudaMover(Mover):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._pinned = device.type == "cuda"
        self._stream = torch.cuda.Stream(device)

    def __reduce__(self) -> tuple[Any, ...]:
        return CudaMover, (self.device,)

    def slab(
        self, rows: Rows, indices: Indices, allocator: Allocator, cut: Callable[[Any], Iterable[Any]]
    ) -> Iterable[Any]:
        if rows.on_gpu:
            return Mover(self.device).slab(rows, indices, allocator, cut)
        parcel = _Parcel(len(indices) * rows.row_bytes * 9 // 8 + 2 * _ALIGNMENT * rows.leaves, self._pinned)
        slab = as_tensors(rows.take(indices, parcel))
        if any(isinstance(part, RaggedRows) for part in walk(rows_of(slab))):  # Offsets are cut up on the host.
            return map(operator.call, [self._send(batch, None) for batch in cut(slab)])
        return itertools.chain.from_iterable(map(cut, map(operator.call, [self._send(slab, parcel)])))

    def send(self, batch: Any) -> Callable[[], Any]:
        return self._send(as_tensors(batch), None)

    def _send(self, batch: Any, parcel: _Parcel | None) -> Callable[[], Any]:
        tensors: list[torch.Tensor] = []
        map_tensors(lambda tensor: tensors.append(tensor) or tensor, batch)  # type: ignore[func-returns-value]
        own = [tensor for tensor in tensors if tensor.is_cpu and is_plain(tensor) and tensor.numel()]
        loose = [tensor for tensor in own if parcel is None or parcel.offset_of(tensor) is None]
        if parcel is None or parcel.used + sum(_padded(tensor.nbytes) for tensor in loose) > len(parcel.block):
            parcel, loose = _Parcel(sum(_padded(tensor.nbytes) for tensor in own), self._pinned), own
        places: dict[int, tuple[int, tuple[int, ...] | None]] = {
            id(t): (parcel.offset_of(t) or 0, t.stride()) for t in own
        }
        for tensor in loose:
            places[id(tensor)] = (at := parcel.claim(tensor.nbytes) or 0), None
            _view(parcel.block, at, tensor, None).copy_(tensor)
        with current(self.device), torch.cuda.stream(self._stream):  # A new thread's current device is the first.
            block = parcel.block[: parcel.used].to(self.device, non_blocking=True, copy=True)
            arrived = self._stream.record_event()

        def placed(tensor: torch.Tensor) -> torch.Tensor:
            if id(tensor) not in places:  # It is empty, sparse or tracked, or already on a GPU.
                return tensor.to(self.device)
            at, strides = places[id(tensor)]
            return _view(block, at, tensor, strides)

        moved = map_tensors(placed, batch)

        def receive() -> Any:
            consumer = torch.cuda.current_stream(self.device)
            consumer.wait_event(arrived)
            block.record_stream(consumer)
            return moved

        return receive
