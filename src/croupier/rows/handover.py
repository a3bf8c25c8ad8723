"""Handing out tensors that one CUDA stream has written to a consumer who may be on another."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from croupier.rows import tensors, torch_internals
from croupier.rows.ragged import RaggedRows
from croupier.rows.structure import leaves


class Handover:
    """A handover marks the place in a card's current stream by which some tensors on that card are written."""

    def __init__(self, own: list[torch.Tensor], device: torch.device) -> None:
        self._tensors, self._card = own, device.index
        self._written = torch.cuda.current_stream(self._card).record_event()
        self._safe = {torch_internals.current_stream_handle(self._card)}

    def secure(self) -> None:
        """Have the current stream wait for the tensors, and keep their memory from reuse until it has read them."""
        if (handle := torch_internals.current_stream_handle(self._card)) not in self._safe:
            stream = torch.cuda.current_stream(self._card)
            stream.wait_event(self._written)
            for tensor in self._tensors:
                tensor.record_stream(stream)
            self._safe.add(handle)

    def each(self, batches: Iterable[Any]) -> Iterator[Any]:
        """Yield batches that are made from the tensors, each safe on the stream that is current when it is taken."""
        self.secure()
        for batch in batches:
            yield batch
            self.secure()


def handovers(tree: Any) -> list[Handover]:
    """Return a handover for each card on which a batch or slab has tensors."""
    by_card: dict[torch.device, list[torch.Tensor]] = {}
    for leaf in leaves(tree):
        for part in leaf.data if isinstance(leaf, RaggedRows) else (leaf,):
            if isinstance(part, torch.Tensor) and tensors.on_gpu(part) and part.layout is torch.strided:
                by_card.setdefault(part.device, []).append(part)
    return [Handover(own, device) for device, own in by_card.items()]
