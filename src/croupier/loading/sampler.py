"""The Loader's order, for torch's DataLoader."""

from collections.abc import Iterator
from typing import Any

from croupier.loading.accelerate import Caller, accelerates_call
from croupier.loading.cursor import Place, Progress
from croupier.loading.lightning import running_fit
from croupier.loading.loader import EpochHook, Loader
from croupier.order.permutation import MAX_LENGTH
from croupier.order.seeds import Seed
from croupier.order.span import Indices, index_array
from croupier.rows.base import Rows
from croupier.runtime.arguments import check_int
from croupier.runtime.memory import FRESH, Allocator


class _Numbers(Rows):
    """`_Numbers` stands in for the data: its row `i` is the number `i`."""

    pure, row_bytes = True, 8

    def __init__(self, length: int) -> None:
        self.length = length

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        return index_array(indices)

    def __reduce__(self) -> Any:
        return _Numbers, (self.length,)


class _StepLoader(Loader):
    """A step loader is a Loader whose place is set by counting steps."""

    def plan(self, epoch: int = 0) -> Progress:
        """Return the plan of a whole epoch."""
        return self._feed.plan(self._epoch(Place(epoch)), (), self._shard())

    def start_at(self, epoch: int, step: int) -> None:
        self._cursor.load(Place(epoch, self.plan(epoch).after(step)[0]), None, None)


class BatchSampler:
    """A `BatchSampler` lists the row numbers of a `Loader`'s batches, for `DataLoader(dataset, batch_sampler=...)`.

    A DataLoader reads ahead of its consumer, so the sampler cannot know what has been used: it has no state, and takes
    its position from `set_epoch`, or else from a Lightning trainer.

    Args:
        n: the number of rows.
        batch_size, shuffle, seed, drop_last, weights, max_tokens: as for a `Loader`.
        distributed, rank, world_size, even_steps: as for a `Loader`.
        lengths: each row's length, for batches of rows of similar length.
    """

    def __init__(
        self,
        n: int,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: Seed | None = None,
        drop_last: bool = False,
        weights: Any = None,
        distributed: bool | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        even_steps: bool = True,
        lengths: Any = None,
        max_tokens: int | None = None,
    ) -> None:
        self._loader = _StepLoader(
            _Numbers(check_int("n", n, 0, MAX_LENGTH)),
            batch_size,
            shuffle=shuffle,
            seed=seed,
            drop_last=drop_last,
            weights=weights,
            num_workers=0,
            distributed=distributed,
            rank=rank,
            world_size=world_size,
            even_steps=even_steps,
            lengths=lengths,
            max_tokens=max_tokens,
        )
        self.batch_size, self.drop_last, self.seed = self._loader.batch_size, drop_last, self._loader.seed
        self._next, self._chosen = (0, 0), False  # Whether `set_epoch` chose that place.
        self._shuffle, self._passes = shuffle or weights is not None, 0

    @property
    def sampler(self) -> EpochHook:
        """Return a hook for trainers that call `dataloader.batch_sampler.sampler.set_epoch`."""
        return EpochHook(self.batch_size, self._follow_trainer)

    def _follow_trainer(self, epoch: int) -> None:
        if accelerates_call() is Caller.USER:
            self.set_epoch(epoch)
        elif not self._chosen and not self._passes:
            self._next = epoch, 0

    @property
    def epoch(self) -> int:
        """Return the epoch of the next pass."""
        return self._next[0]

    def set_epoch(self, epoch: int, step: int = 0) -> None:
        """Make the next pass epoch `epoch`, without its first `step` batches. Later passes are whole epochs."""
        if (caller := accelerates_call()) is Caller.PASS:  # Accelerate counts passes from 0, whatever was chosen here.
            return self._follow_trainer(epoch)
        if caller is Caller.USER and epoch == self.epoch:  # It has no step to pass on.
            step = self._next[1]
        step = check_int("step", step)
        if step:
            check_int("step", step, 0, self._loader.plan().steps)
        self._next = check_int("epoch", epoch), step
        self._chosen = True

    def __len__(self) -> int:
        """Return the number of batches in a whole epoch."""
        return len(self._loader)

    def __iter__(self) -> Iterator[list[int]]:
        if accelerates_call() is Caller.SHARD and self._loader._shard().world_size > 1:
            raise ValueError(
                "accelerator.prepare shares out this BatchSampler's batches, which are already one rank's, so most "
                "rows would be lost. Give the sampler distributed=False, or do not prepare the DataLoader."
            )
        epoch, step = self._next
        if (
            fit := running_fit()
        ):  # Lightning starts a DataLoader's workers before it gives the epoch, and gives no step.
            fit.check(self._shuffle)
            epoch, step = (epoch, step) if self._chosen else fit.place(len(self))
        self._next, self._passes = (epoch + 1, 0), self._passes + 1
        self._loader.start_at(epoch, step)
        for batch in self._loader:
            yield batch.tolist()
