"""Gathering the results of batches that differ in size between ranks."""

from functools import partial
from typing import Any

import torch
from accelerate.utils import gather, gather_object, recursively_apply

from croupier.rows.structure import leaves


def gather_rows(results: Any, is_repeat: bool) -> Any:
    """Return all ranks' results end to end, without those of ranks that only repeated a batch."""
    if not all(isinstance(leaf, torch.Tensor) for leaf in leaves(results)):
        return gather_object([] if is_repeat else results)
    return recursively_apply(partial(_gather_tensor, is_repeat=is_repeat), results, error_on_other_type=True)


def _gather_tensor(tensor: torch.Tensor, is_repeat: bool) -> torch.Tensor:
    own = torch.atleast_1d(tensor)[: 0 if is_repeat else None]
    counts = gather(torch.tensor([len(own)], device=own.device)).tolist()
    most = max(counts)
    gathered = gather(torch.cat([own, own.new_zeros((most - len(own), *own.shape[1:]))]))
    return torch.cat([gathered[rank * most : rank * most + count] for rank, count in enumerate(counts)])
