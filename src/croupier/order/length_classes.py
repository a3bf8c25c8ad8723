"""Batches of rows of similar length, and how they are dealt to ranks. Stored states depend on all of it."""

import numpy as np

from croupier.order.dealing import BatchRange, History, ShardSpec, rows_dealt
from croupier.order.permutation import Permutation
from croupier.order.seeds import SeedTuple
from croupier.runtime.memory import Array

_WIDTH, _LEAST_BATCHES = 25, 2


class LengthClasses:
    """The rows, longest first, form narrow classes. Each has a fixed number of batches, drawn anew each epoch."""

    def __init__(self, lengths: Array, batch_size: int, max_tokens: int | None) -> None:
        top = int(lengths.max(initial=0))
        shortfalls = (top - lengths).astype(np.min_scalar_type(top))
        self._sorted, self._bounds, firsts = shortfalls.argsort(kind="stable"), [0], []
        shortfalls = shortfalls[self._sorted]
        while (start := self._bounds[-1]) < len(lengths):
            longest = top - int(shortfalls[start])
            size = batch_size if max_tokens is None else min(batch_size, max_tokens // max(1, longest))
            near = (
                int(shortfalls.searchsorted(shortfalls.dtype.type(top - longest + longest // _WIDTH), "right")) - start
            )
            self._bounds.append(min(len(lengths), start + size * max(_LEAST_BATCHES, near // size)))
            firsts.append(np.arange(start, self._bounds[-1], size))
        self._firsts = np.concatenate([*firsts, [len(lengths)]]).astype(np.int64)
        self.batches = len(self._firsts) - 1

    def members(self, seed: SeedTuple | None) -> Array:
        """Return the rows of all batches, class after class."""
        members = self._sorted.copy()
        for number, start in enumerate(self._bounds[:-1] if seed else ()):
            own = members[start : self._bounds[number + 1]]
            own[:] = own[Permutation(len(own), (*(seed or ()), 0, number))[:]]
        return members

    def order(self, seed: SeedTuple | None) -> tuple[Array, Array]:
        """Return where each of an epoch's batches starts among the members, and its rows."""
        order = np.arange(self.batches) if seed is None else Permutation(self.batches, (*seed, 1))[:]
        return self._firsts[order], np.diff(self._firsts)[order]


def steps_of(batches: int, shard: ShardSpec) -> tuple[int, int]:
    """Return the steps that so many batches make, and how many batches this rank gets."""
    steps, rest = divmod(batches, shard.world_size)
    if shard.drop_last or not rest:
        return steps, steps
    return steps + 1, steps + (shard.even_steps or shard.rank < rest)


class LengthPlan:
    """This lays out what remains of an epoch of batches. A step gives the next batch to each rank in turn."""

    def __init__(self, firsts: Array, sizes: Array, history: History, shard: ShardSpec) -> None:
        self._dealt, self._shard = rows_dealt(history), shard
        left = np.minimum(sizes, sizes.cumsum() - self._dealt)
        firsts, sizes = (firsts + sizes - left)[left > 0], left[left > 0]
        self.steps, self.batches = steps_of(len(sizes), shard)
        extra, pieces = (self.steps * shard.world_size - len(sizes)) * shard.even_steps, np.ones_like(sizes)
        if extra > sizes.sum() - len(sizes):
            raise ValueError(
                f"{sizes.sum()} rows in {len(sizes)} batches cannot be dealt to {shard.world_size} ranks in equally "
                "many steps, since some batch would be empty. Pass drop_last=True to leave out the last batches, or "
                "even_steps=False to let ranks differ by a step."
            )
        while extra > 0:  # The last batches are split, so that every rank has a last step.
            last = np.flatnonzero(pieces < sizes)[-extra:]
            pieces[last], extra = pieces[last] + 1, extra - len(last)
        later = pieces.cumsum().repeat(pieces) - 1 - np.arange(pieces.sum())  # How many pieces follow in the batch.
        stops = sizes.cumsum().repeat(pieces) - later * (sizes // pieces).repeat(pieces)
        self._bounds = np.concatenate([[0], stops]).astype(np.int64)
        self._firsts = self._bounds[:-1] + (firsts - sizes.cumsum() + sizes).repeat(pieces)

    def batch(self, step: int) -> tuple[BatchRange, int]:
        """Return this rank's batch in a step, as positions of the epoch, and where it starts among the members."""
        number = step * self._shard.world_size + self._shard.rank
        start, stop = self._bounds[number : number + 2].tolist()
        return BatchRange(self._dealt + start, stop - start, stop - start, 1), int(self._firsts[number])

    def after(self, steps: int) -> tuple[History, bool]:
        rows = self._dealt + int(self._bounds[min(steps * self._shard.world_size, len(self._bounds) - 1)])
        return ((1, rows),) if rows else (), steps == self.steps
