"""Moving batches from the host to a GPU: through reused pinned memory, on a side stream, many columns at a time.

Pinned memory comes from torch's caching allocator, which reuses a block only after its copy has finished.
"""

import functools
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from croupier.loading.device import Cut, Mover, as_tensors, cut_on_arrival, map_tensors
from croupier.order.span import Indices
from croupier.rows import cuda, tensors
from croupier.rows.base import Rows
from croupier.rows.handover import Handover, handovers
from croupier.rows.ragged import Ragged, RaggedRows
from croupier.rows.structure import leaves, open_node
from croupier.runtime.memory import Allocator, Array

_ALIGNMENT = 256  # What cudaMalloc gives, and kernels may assume.
# A consumer that never waits for its card is held back once the card has this much left to read. Else memory would
# grow with the queue. A transfer counts for at least a mebibyte, which bounds the events.
_MOST_UNREAD_BYTES, _LEAST_COUNTED_BYTES = 128 << 20, 1 << 20


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT


class _Parcel(Allocator):
    """A parcel is one pinned block, which arrays are gathered straight into. What does not fit goes to fresh memory."""

    def __init__(self, size: int) -> None:
        self.block = cuda.pinned(_padded(size), torch.uint8)
        self._bytes, self._start = self.block.numpy(), self.block.data_ptr()
        self._lock, self._used = threading.Lock(), 0

    def _claim(self, size: int) -> int | None:
        with self._lock:
            if self._used + _padded(size) > len(self._bytes):
                return None
            self._used += _padded(size)
            return self._used - _padded(size)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        at = self._claim(math.prod(shape) * dtype.itemsize) if dtype.kind in "biufc" else None
        return np.empty(shape, dtype) if at is None else np.ndarray(shape, dtype, self._bytes, at)

    def extent_of(self, tensor: torch.Tensor) -> tuple[int, int] | None:
        """Return the bytes of the block at which a tensor starts and stops, if it lies there."""
        at, size = tensor.data_ptr() - self._start, tensor.element_size()
        if not 0 <= at < self._used or at % size:
            return None
        return at, at + size * (1 + sum([(n - 1) * step for n, step in zip(tensor.shape, tensor.stride())]))  # noqa: B905

    def copy_in(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return a copy of a tensor in the block, which must have room. A dense layout, as channels last, is kept."""
        at, strides = self._claim(tensor.nbytes), torch.empty_like(tensor, device="meta").stride()
        assert at is not None
        return (
            self.block.view(tensor.dtype).as_strided(tensor.shape, strides, at // tensor.element_size()).copy_(tensor)
        )


@functools.cache
def _side_stream(device: torch.device) -> Any:
    """There is one for each card, since torch's allocator keeps idle memory for each stream."""
    return torch.cuda.Stream(device)


class CudaMover(Mover):
    slab_scale, sends_ahead = 4, True

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._unread: deque[tuple[Any, int]] = deque()
        self._unread_bytes = 0

    def slab(self, rows: Rows, indices: Indices, allocator: Allocator, cut: Cut | None) -> Iterable[Any]:
        if rows.on_gpu:
            return Mover(self.device).slab(rows, indices, allocator, cut)
        parcel = _Parcel(len(indices) * rows.row_bytes * 9 // 8 + 2 * _ALIGNMENT * rows.leaves)
        slab = as_tensors(rows.take(indices, parcel))
        moved, arrive = self._start(slab, parcel)
        if cut is not None:
            moved = _with_host_offsets(moved, slab)
        return cut_on_arrival(functools.partial(arrive, moved), cut)

    def send(self, batch: Any) -> Callable[[], Any]:
        moved, arrive = self._start(as_tensors(batch), None)
        return functools.partial(arrive, moved)

    def _start(self, batch: Any, gathered: _Parcel | None) -> tuple[Any, Callable[[Any], Any]]:
        """Start to copy a batch's tensors. Return them on the card, and the function that the consumer gets them by."""
        found = {id(leaf): leaf for leaf in leaves(batch) if isinstance(leaf, torch.Tensor)}
        plain = {key: t for key, t in found.items() if t.is_cpu and not tensors.on_gpu(t) and tensors.is_plain(t)}
        placed, handed, size = dict[int, torch.Tensor](), [], 0
        for parcel, own in _packed({key: t for key, t in plain.items() if t.numel()}, gathered):
            with cuda.current(self.device), torch.cuda.stream(_side_stream(self.device)):
                block, on_card = _copied(parcel, own, self.device)
                handed.append(Handover([block], self.device))
            placed, size = placed | on_card, size + len(block)
        if others := {key: t.to(self.device) for key, t in found.items() if key not in placed}:
            handed += handovers(others)  # They are empty, sparse or tracked, or were on a GPU already.
        placed |= others

        def arrive(moved: Any) -> Any:
            for handover in handed:
                handover.secure()
            self._keep_pace(max(size, _LEAST_COUNTED_BYTES))
            return moved

        return map_tensors(lambda tensor: placed[id(tensor)], batch), arrive

    def _keep_pace(self, size: int) -> None:
        self._unread.append((torch.cuda.current_stream(self.device).record_event(), size))
        self._unread_bytes += size
        while len(self._unread) > 2 and self._unread_bytes > _MOST_UNREAD_BYTES:
            reached, size = self._unread.popleft()
            reached.synchronize()
            self._unread_bytes -= size


_Packed = list[tuple[tuple[int, int], int, torch.Tensor]]
"""For each tensor in a parcel, this has its extent, the key of the tensor that it stands for, and itself."""


def _packed(own: dict[int, torch.Tensor], gathered: _Parcel | None) -> list[tuple[_Parcel, _Packed]]:
    """Return the parcel that tensors were gathered into, and a new one with copies of those that lie elsewhere."""
    inside = [(extent, key, t) for key, t in own.items() if gathered and (extent := gathered.extent_of(t))]
    parcels = [(gathered, inside)] if gathered and inside else []
    if loose := own.keys() - {key for _, key, _ in inside}:
        parcel = _Parcel(sum(_padded(own[key].nbytes) for key in loose))
        copies = {key: parcel.copy_in(own[key]) for key in loose}
        parcels.append((parcel, [(parcel.extent_of(t) or (0, 0), key, t) for key, t in copies.items()]))
    return parcels


def _copied(parcel: _Parcel, own: _Packed, device: torch.device) -> tuple[torch.Tensor, dict[int, torch.Tensor]]:
    """Start to copy the runs of a parcel that hold tensors, and so no text, to one block on the card."""
    runs: list[list[int]] = []  # Each has its start and stop in the parcel, and its start in the block.
    places = []
    for (start, stop), key, tensor in sorted(own, key=lambda entry: entry[0]):
        first = start - start % _ALIGNMENT
        if not runs or first > runs[-1][1]:
            runs.append([first, first, runs[-1][2] + runs[-1][1] - runs[-1][0] if runs else 0])
        runs[-1][1] = max(runs[-1][1], _padded(stop))
        places.append((key, tensor, start - runs[-1][0] + runs[-1][2]))
    block = torch.empty(sum(stop - start for start, stop, _ in runs), dtype=torch.uint8, device=device)
    for start, stop, at in runs:
        block[at : at + stop - start].copy_(parcel.block[start:stop], non_blocking=True)
    typed = {dtype: block.view(dtype) for dtype in {tensor.dtype for _, tensor, _ in places}}
    # Unlike a view, `data` has an autograd version of its own, so that each column may be changed in place.
    return block, {key: typed[t.dtype].as_strided(t.shape, t.stride(), at // t.itemsize).data for key, t, at in places}


def _with_host_offsets(moved: Any, slab: Any) -> Any:
    """Return a moved slab whose ragged rows can be cut without reading their offsets back from the card."""
    if type(slab) is Ragged:
        return RaggedRows(moved, slab.offsets) if isinstance(slab.values, torch.Tensor) else moved
    if (node := open_node(moved)) is None or (original := open_node(slab)) is None:
        return moved
    return node.build(map(_with_host_offsets, node.values, original.values, strict=True))
