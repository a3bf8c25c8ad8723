"""Keeping a CPU tensor's memory alive while other threads read it. This is the one use of torch's private parts.

`share_memory_()`, which torch also calls when it sends a tensor to another process, gives a storage new memory and
frees the old, whoever still refers to the storage.
"""

import ctypes
import threading
import weakref
from typing import Any

import torch

_lock = threading.Lock()


def memory_holder(tensor: torch.Tensor) -> Any:
    """Return an object that keeps the tensor's present memory alive, or `None` if there can be none.

    The storage keeps its address and its values, but from now on it only borrows the memory from that object.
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
