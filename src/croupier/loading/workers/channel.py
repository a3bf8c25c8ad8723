"""The link between a Loader's process and one worker: a pipe for messages, and shared memory in each direction."""

import itertools
import pickle
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from croupier.loading.workers.pickling import dump_batch, load_batch
from croupier.loading.workers.shared_memory import LEAST_SHARED, Block, Inbox, Outbox

Parcel = list[Any]
"""A parcel is a pickle and then its buffers. Each is bytes or a block, which becomes an array when it is received."""


class Ends(NamedTuple):
    """These are one process's ends of a channel."""

    pipe: Connection
    outgoing: Connection | None
    incoming: Connection | None


class Channel:
    """Each message has a header and some parcels, and gives back the blocks that its sender is done with."""

    def __init__(self, ends: Ends) -> None:
        self.pipe, self.outbox, self._inbox = ends.pipe, Outbox(ends.outgoing), Inbox(ends.incoming)

    def pack(self, make: Callable[[], Any]) -> Parcel:
        """Make a value and pack it. Arrays that it got from `outbox` are not copied, unless their maker keeps them."""
        blocks: list[Block] = []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            block = self.outbox.place(data) if (data := buffer.raw()).nbytes >= LEAST_SHARED else None
            blocks.extend([block] if block else [])
            return block is None

        try:
            data = dump_batch(make(), self.outbox, in_band)
        except BaseException:
            self.outbox.give_back([block for block in self.outbox.seal(blocks) if isinstance(block, Block)])
            raise
        placed = self.outbox.place(memoryview(data)) if len(data) >= 4 * LEAST_SHARED else None
        return [placed or data, *self.outbox.seal(blocks)]

    def send(self, header: Any, parcels: list[Parcel]) -> None:
        self.pipe.send_bytes(pickle.dumps((self._inbox.released(), header, parcels), 5))

    def open(self, message: bytes) -> tuple[Any, list[Parcel], int]:
        """Return the header, the parcels and the size of a message from the pipe."""
        returned, header, parcels = pickle.loads(message)
        self.outbox.give_back(returned)
        blocks = [part for part in itertools.chain(*parcels) if type(part) is Block]
        if blocks:
            arrays = iter(self._inbox.open(blocks))
            parcels = [[next(arrays) if type(part) is Block else part for part in parcel] for parcel in parcels]
        return header, parcels, len(message) + sum(block.size for block in blocks)

    def close(self) -> None:
        for part in (self.pipe, self.outbox, self._inbox):
            part.close()


def unpacked(parcel: Parcel) -> Any:
    return load_batch(parcel[0], [np.frombuffer(part, np.uint8) for part in parcel[1:]])
