"""Telling those who pass a DataLoader's options to a Loader what to use instead."""

import functools
from collections.abc import Callable
from typing import Any, cast

_REPAIRS = {
    "pin_memory": "Pass device='cuda', which moves batches through pinned memory",
    "pin_memory_device": "Pass device",
    "generator": "Pass seed",
    "sampler": "Pass shuffle, weights or distributed, or choose the rows with croupier.subset",
    "batch_sampler": "Pass batch_size, or keep the DataLoader",
    "worker_init_fn": "Leave it out: workers seed random, NumPy and torch for each batch. Open files on first use",
    "dataset": "Pass the data first, or as data",
    **dict.fromkeys(
        ("persistent_workers", "prefetch_factor", "multiprocessing_context", "timeout", "in_order"),
        "Leave it out: the Loader keeps its workers, and prepares batches ahead and in order",
    ),
}


def explains_dataloader_options[F: Callable[..., None]](initializer: F) -> F:
    @functools.wraps(initializer)
    def checked(*arguments: Any, **options: Any) -> None:
        for name in options:
            if name in _REPAIRS:
                raise TypeError(f"{name} is an option of torch's DataLoader, not of a Loader. {_REPAIRS[name]}.")
        initializer(*arguments, **options)

    return cast(F, checked)
