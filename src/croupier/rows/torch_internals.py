"""The uses of torch's private parts, each with a public way to fall back on."""

import contextlib
import ctypes
import threading
import weakref
from typing import Any

import torch

_lock = threading.Lock()


def _public_stream_handle(card: int) -> int:
    return int(torch.cuda.current_stream(card).cuda_stream)


current_stream_handle = getattr(torch._C, "_cuda_getCurrentRawStream", _public_stream_handle)
"""This returns a number for a card's current stream. The public way costs several times as much as a batch."""


def memory_holder(tensor: torch.Tensor) -> Any:
    """Return an object that keeps the tensor's present memory alive, or `None` if there can be none.

    `share_memory_()`, which torch also calls when it sends a tensor to another process, gives a storage new memory and
    frees the old, whoever still refers to the storage. So from now on the storage, which keeps its address and its
    values, only borrows the memory from that object.
    """
    storage: Any = tensor.untyped_storage()
    if storage.is_shared() or not storage.nbytes():
        return storage
    if not hasattr(storage, "_swap_data_ptr_") or tensor.is_pinned():  # torch knows pinned memory by its owner.
        return None
    with _lock:
        holder: Any = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
        known = getattr(storage, "_croupier_holder", lambda: None)()
        if known is not None and ctypes.addressof(known) == storage.data_ptr():
            return known
        holder.owner = torch.frombuffer(holder, dtype=torch.uint8).untyped_storage()
        storage._swap_data_ptr_(holder.owner)
        storage._croupier_holder = weakref.ref(holder)
    return holder


def set_worker_info(number: int, workers: int, seed: int, dataset: Any) -> None:
    """Have `get_worker_info()` describe this process. There is no public way, and it may then go on giving `None`."""
    with contextlib.suppress(AttributeError, TypeError):
        module: Any = torch.utils.data._utils.worker
        module._worker_info = module.WorkerInfo(id=number, num_workers=workers, seed=seed, dataset=dataset)
