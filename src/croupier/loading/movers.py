"""Which mover serves a device."""

from typing import Any

import torch

from croupier.loading.cuda import CudaMover
from croupier.loading.device import Mover
from croupier.rows import tensors


def checked_device(device: Any) -> torch.device:
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device must be None, 'cpu', 'cuda' or a torch.device, but got {device!r}.") from error
    if device.type == "cuda" and not torch.cuda.is_available():
        raise RuntimeError(f"device is {device}, but torch finds no CUDA device. Pass device='cpu'.")
    return device


def mover_for(device: torch.device) -> Mover:
    """Return the mover for one pass. A device with no index is the caller's current card."""
    if not tensors.on_gpu(device):
        return Mover(device)
    return CudaMover(torch.device(device.type, torch.cuda.current_device()) if device.index is None else device)
