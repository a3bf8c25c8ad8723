"""`mix`, whose sources go on from epoch to epoch."""

from collections.abc import Iterable
from typing import Any

from croupier.order.maps import ByEpoch, Cycles, EachEpoch, Interleaving
from croupier.order.mixtures import Schedule
from croupier.order.permutation import MAX_LENGTH
from croupier.order.seeds import Seed, SeedTuple, seed_tuple
from croupier.order.span import Order, Then
from croupier.rows.base import Rows
from croupier.runtime.arguments import check_int
from croupier.scans.scan import MixScan, Scan
from croupier.views.base import over_epochs
from croupier.views.concat import Concat, parts_of
from croupier.views.subset import Subset


class Mix(Subset):
    """Indexed, a mix is its epoch 0."""

    def __init__(self, parts: list[Rows], schedule: Schedule, seed: SeedTuple, drawn: bool) -> None:
        self._parts, self.schedule, self._seed, counts = parts, schedule, seed, schedule.counts(0)
        cycled: list[Rows] = [
            Subset(part, Cycles(part.length, (*seed, number)), count, "cycled")
            for number, (part, count) in enumerate(zip(parts, counts, strict=True))
        ]
        order = Interleaving([count for count in counts if count])
        super().__init__(Concat(cycled), order, schedule.length, "mix", seed, drawn=drawn)

    def over_epochs(self, first: int, count: int) -> Rows:
        stages, epoch = list[Rows](), first
        for epochs, counts in self.schedule.stages(first, first + count):
            starts, given = self.schedule.before(epoch), [own for own in counts if own]
            cycled = [self._cycled(number, starts[number], epochs * own) for number, own in enumerate(counts)]
            order: Order = Interleaving(given)
            order = order if epochs == 1 else Then(EachEpoch(order, self.length, self.length), ByEpoch(given, epochs))
            stages.append(Subset(Concat(cycled), order, epochs * self.length, "mix"))
            epoch += epochs
        view = Concat(stages)
        view.weight_changes = self.schedule.changes(epoch - 1)
        return view

    def _cycled(self, number: int, start: int, count: int) -> Rows:
        """Return a range of a source's endless rows.

        If the source has a mix in it, the cycles of epoch 0 see that one's epoch 0, and each later cycle the next.
        """
        part, seed = self._parts[number], (*self._seed, number)
        n = part.length or 1
        held = max(0, self.schedule.counts(0)[number] - 1) // n
        first, last = (max(0, position // n - held) for position in (start, start + max(0, count - 1)))
        if (later := over_epochs(part, first, last - first + 1)) is None:
            return Subset(part, Cycles(part.length, seed, start), count, "cycled")
        return Subset(later, Cycles(n, seed, start, held + first), count, "cycled")


def mix(datasets: Iterable[Any], weights: Any, *, length: int | None = None, seed: Seed | None = None) -> Any:
    """Return a view in which each data set has the share of the rows that its weight says, spread evenly.

    Each data set goes through its rows in random order, and starts over in another when they run out. In a Loader, it
    goes on in each epoch from where the last one left it.

    Args:
        datasets: data sets whose rows have the same types and shapes, or scans whose batches do. Scans give a scan.
        weights: one for each data set; or a dict of such lists, by the epoch from which each holds.
        length: the rows in an epoch. By default, those of all the data sets.
        seed: decides the orders in which the data sets are gone through.
    """
    parts, key = parts_of(datasets), seed_tuple(seed)
    length = None if length is None else check_int("length", length, 0, MAX_LENGTH)
    if isinstance(parts[0], Scan):
        return MixScan(parts, weights, length, key, seed is None)
    lengths = [part.length for part in parts]
    return Mix(parts, Schedule(weights, lengths, sum(lengths) if length is None else length), key, seed is None)
