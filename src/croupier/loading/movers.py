"""Which mover serves a device."""

from typing import Any

import torch

from croupier.loading.cuda import CudaMover
from croupier.loading.device import Mover


def mover_for(device: Any) -> Mover:
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device must be None, 'cpu', 'cuda' or a torch.device, but got {device!r}.") from error
    if device.type != "cuda":
        return Mover(device)
    if not torch.cuda.is_available():
        raise RuntimeError(f"device is {device}, but torch finds no CUDA device. Pass device='cpu'.")
    return CudaMover(torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index))
