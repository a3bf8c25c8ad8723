"""Finding out which rank a loader deals to."""

import sys

from croupier.runtime.arguments import check_int


class Ranks:
    """`Ranks` holds the `distributed`, `rank` and `world_size` arguments, and asks torch.distributed only if needed."""

    def __init__(self, distributed: bool | None, rank: int | None, world_size: int | None) -> None:
        if distributed not in (None, True, False):
            raise TypeError(f"distributed must be True, False or None, but got {distributed!r}.")
        if (rank is None) != (world_size is None):
            raise ValueError(f"rank and world_size go together, but got {rank} and {world_size}. Give both or neither.")
        self._distributed = distributed
        self.given: tuple[int, int] | None = None
        if world_size is not None:
            world_size = check_int("world_size", world_size, 1)
            self.given = check_int("rank", rank, 0, world_size - 1), world_size
            if distributed is False and world_size > 1:
                raise ValueError(f"distributed=False contradicts world_size={world_size}. Leave one of them out.")

    def adopt(self, rank: int, world_size: int) -> None:
        """Take a trainer's ranks, unless `distributed=False` says that each of them is to see all its rows."""
        if self._distributed is False:
            self.given = None
        elif self.given not in (None, (rank, world_size)):
            raise ValueError(
                f"The Loader has (rank, world_size) = {self.given}, but this process is rank {rank} of {world_size}. "
                "Leave rank and world_size out."
            )
        else:
            self.given = rank, world_size

    def resolve(self) -> tuple[int, int]:
        """Return the rank and the world size."""
        if self.given is not None:
            return self.given
        if self._distributed is False:
            return 0, 1
        dist = sys.modules.get("torch.distributed")
        if dist is None or not (dist.is_available() and dist.is_initialized()):
            if self._distributed:
                raise RuntimeError(
                    "distributed=True needs a process group, but torch.distributed has none. Call init_process_group "
                    "before the first len() or batch, or give rank and world_size, or leave distributed out."
                )
            return 0, 1
        rank, world_size = dist.get_rank(), dist.get_world_size()
        if self._distributed is None and world_size > 1:
            raise RuntimeError(
                f"This process is one of {world_size} ranks, and all would get the same batches. Pass distributed=True "
                "to give each its own rows, or distributed=False if all are meant to see every row."
            )
        return rank, world_size
