"""The dealing rule: which positions of an epoch each rank gets in each step. Ranks agree by arithmetic alone."""

from typing import NamedTuple

History = tuple[tuple[int, int], ...]
"""A history says what an epoch has dealt so far: a (world size, rows dealt) pair for each change of world size."""


class ShardSpec(NamedTuple):
    """A shard spec says which rank a loader deals to, and in what batches."""

    batch_size: int
    rank: int = 0
    world_size: int = 1
    drop_last: bool = False
    even_steps: bool = True


class BatchRange(NamedTuple):
    """A batch range is one rank's next `batches` batches, of `size` positions each, `stride` apart from `start` on."""

    start: int
    size: int
    stride: int
    batches: int


def rows_dealt(history: History) -> int:
    return sum(rows for _, rows in history) if history else 0


def share_start(rows: int, rank: int, world_size: int) -> int:
    """Return where a rank's share of `rows` begins. Lower ranks get the rows that do not divide evenly."""
    return rank * (rows // world_size) + min(rank, rows % world_size)


class EpochPlan:
    """An epoch plan lays out the steps that remain of an epoch of `n` rows after `history`.

    By default a step deals the next positions, split among the ranks. With `in_shares` each rank works through a
    contiguous share of the positions that remain, so that it needs only its own part of the data; batch ranges then
    count within those positions, and `locate` finds them in the epoch.
    """

    def __init__(self, n: int, history: History, shard: ShardSpec, in_shares: bool = False) -> None:
        self.n, self.history, self.shard, self.in_shares = n, history, shard, in_shares
        self.left = n - rows_dealt(history)
        ranks, self._step = shard.world_size, shard.batch_size * shard.world_size
        self._full, rest = divmod(self.left, self._step)
        self._tail = [rest] if rest and not shard.drop_last else []
        if self._tail and ranks > 1 and shard.even_steps:
            if self._full:  # Halve the last two steps, so that the last has a row for every rank.
                self._full, rest = self._full - 1, rest + self._step
                self._tail = [rest - rest // 2, rest // 2]
            if self._tail[-1] < ranks:
                raise ValueError(
                    f"{self.left} rows cannot be dealt to {ranks} ranks in equally many steps with batch_size="
                    f"{shard.batch_size}, since some batch would be empty. Pass drop_last=True to leave out the last "
                    "rows, or even_steps=False to let ranks differ by a step."
                )
        self.steps = self._full + len(self._tail)
        self.batches = self.steps - bool(self._tail and self._tail[-1] <= shard.rank)

    def dealt(self, steps: int) -> int:
        """Return how many rows the first `steps` steps deal, over all ranks."""
        return min(steps, self._full) * self._step + sum(self._tail[: max(0, steps - self._full)])

    def batch_range(self, step: int, most: int) -> BatchRange:
        """Return this rank's batches from `step` on: as many as are alike, up to `most`."""
        rank, ranks = self.shard.rank, self.shard.world_size
        if step < self._full:
            before, rows, count = self.left - step * self._step, self._step, min(most, self._full - step)
        else:
            before, rows, count = self.left - self.dealt(step), self._tail[step - self._full], 1
        share = (before + ranks - 1 - rank) // ranks
        size = share - (before - rows + ranks - 1 - rank) // ranks
        if self.in_shares:
            return BatchRange(share_start(self.left, rank + 1, ranks) - share, size, size, count)
        lower = share_start(before, rank, ranks) - share_start(before - rows, rank, ranks) if rank else 0
        return BatchRange(self.n - before + lower, size, self._step, count)

    def after(self, steps: int) -> tuple[History, bool]:
        """Return the history once `steps` steps are dealt, and whether they finish the epoch."""
        history, rows = self.history, self.dealt(steps)
        ranks = self.shard.world_size if self.in_shares else 1  # Otherwise what remains does not depend on it.
        if rows and history and history[-1][0] == ranks:
            history, rows = history[:-1], rows + history[-1][1]
        return ((*history, (ranks, rows)) if rows else history), steps == self.steps

    def locate(self, start: int, stop: int) -> list[tuple[int, int]]:
        """Return the epoch's (start, stop) ranges that hold the remaining positions from `start` to `stop`."""
        ranges, left = [(start, stop)], self.left
        for ranks, rows in reversed(self.history):
            ranges = [part for a, b in ranges for part in _before_dealing(a, b, left, left + rows, ranks)]
            left += rows
        return ranges


def _before_dealing(start: int, stop: int, left: int, earlier: int, ranks: int) -> list[tuple[int, int]]:
    """Map a range of the `left` positions that remain back to the `earlier` ones. Each share kept its end."""
    small, larger = divmod(left, ranks)
    in_larger = larger * (small + 1)
    ranges = []
    while start < stop:
        rank = start // (small + 1) if start < in_larger else larger + (start - in_larger) // small
        end = share_start(left, rank + 1, ranks)
        shift = share_start(earlier, rank + 1, ranks) - end
        ranges.append((start + shift, min(stop, end) + shift))
        start = end
    return ranges
