"""How many rows each source of a mix gives, up to any epoch and position. Stored states depend on it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from croupier.order.draws import checked_weights
from croupier.order.shares import apportion, counts_among
from croupier.runtime.arguments import check_int


class Schedule:
    """A schedule has each source's rows in an epoch of `length` rows, from each of some epochs on."""

    def __init__(self, weights: Any, lengths: Sequence[int], length: int) -> None:
        """`weights` has one for each source, whose own rows are `lengths`, or is a dict of such by first epoch."""
        given = weights if isinstance(weights, Mapping) else {0: weights}
        if 0 not in given or not all(
            hasattr(epoch, "__index__") and hasattr(own, "__len__") for epoch, own in given.items()
        ):
            raise ValueError(
                f"weights must be a list, or a dict of lists by their first epoch that has epoch 0, but is "
                f"{weights!r:.80}. Pass one such as {{0: [6, 3, 1], 4: [3, 6, 1]}}."
            )
        self.length, self._stages = length, list[tuple[int, list[int]]]()
        for epoch in sorted(given):
            counts = apportion(length, checked_weights(given[epoch], len(lengths), "data set").tolist())
            for number, (count, own) in enumerate(zip(counts, lengths, strict=True)):
                if count and not own:
                    raise ValueError(
                        f"Data set number {number} is to give {count} rows, but has none. Give it a weight of 0."
                    )
            if not self._stages or counts != self._stages[-1][1]:
                self._stages.append((check_int("An epoch in weights", epoch), counts))

    def stages(self, first: int, stop: int) -> Iterator[tuple[int, list[int]]]:
        """Yield how many of the epochs from `first` to `stop` have the same counts in a row, with those counts."""
        ends = [epoch for epoch, _ in self._stages[1:]]
        for (start, counts), end in zip(self._stages, [*ends, stop], strict=True):
            if (epochs := min(end, stop) - max(start, first)) > 0:
                yield epochs, counts

    def counts(self, epoch: int) -> list[int]:
        return next(self.stages(epoch, epoch + 1))[1]

    def before(self, epoch: int, position: int = 0) -> list[int]:
        """Return how many rows each source has given in all, before a position of an epoch."""
        given = counts_among(self.counts(epoch), position)
        for epochs, counts in self.stages(0, epoch):
            given = [earlier + epochs * count for earlier, count in zip(given, counts, strict=True)]
        return given

    def changes(self, epoch: int) -> tuple[int, ...]:
        """Return the changes up to an epoch, each as its epoch and its counts. Later ones are free to differ."""
        return tuple(value for start, counts in self._stages[1:] if start <= epoch for value in (start, *counts))
