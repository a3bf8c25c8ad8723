"""Where a loader's rows come from."""

from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple

from croupier.loading.cursor import Progress
from croupier.order.dealing import BatchRange, EpochPlan, History, ShardSpec
from croupier.order.seeds import SeedTuple
from croupier.order.span import Order, Span
from croupier.rows.base import Rows

_MOST_NAMED_ROWS = 512

RowPlace = tuple[str, int]
"""This has the words for what a row came from, such as a row group, and the row's number there."""


class Epoch(NamedTuple):
    """An epoch's order depends on these, and on its feed."""

    number: int
    seed: SeedTuple | None
    """This includes the number. It is `None` for the data's own order."""
    rule: int


class Slab(NamedTuple):
    """A slab is some batches of one size that are prepared together."""

    batch_range: BatchRange
    rows: Rows
    indices: Span
    """These index `rows`, for all the batches."""
    place_of: Callable[[int], RowPlace] | None = None
    """This says where the row for each of the indices came from, unless that is just the index."""
    lost: int = 0
    """A slab of one batch may lack this many rows, which were in damaged pages."""

    def name_rows(self, number: int = 0, place: int | None = None) -> str:
        """Name the rows of one of the batches, or the row at one place in it."""
        first, size = number * self.batch_range.size, self.batch_range.size - self.lost
        wanted = range(first, first + size) if place is None else range(first + place, first + place + 1)
        shown, by_home = wanted[: _MOST_NAMED_ROWS // (16 if self.place_of else 1)], dict[str, list[int]]()
        if self.place_of is None:
            by_home[""] = self.indices[shown.start : shown.stop].tolist()
        for home, row in map(self.place_of, shown) if self.place_of else ():
            by_home.setdefault(f" of {home}", []).append(row)
        names = [f"row{'s' * (len(rows) > 1)} {str(rows)[1:-1]}{home}" for home, rows in by_home.items()]
        return "; ".join(names) + f", and {len(wanted) - len(shown)} more" * (len(wanted) > len(shown))


SlabSizer = Callable[[Rows], int]
"""Given some rows, this says how many batches the next slab should have."""


class Feed:
    """A feed gives the rows of every epoch, in their order."""

    length: int | None
    in_shares = False
    pure = True
    """This says whether gathering only copies."""
    runs_code = False
    """This says whether gathering calls the user's datasets or functions. A list is not pure, but has no code."""
    on_gpu = False
    reads_ahead = False
    """This says whether it has threads of its own, which use the cores that gathering leaves idle."""
    row_bytes = 64
    slab_room = 1 << 62
    """The slabs that exist at a time may take this many bytes, unless single batches are too large for that."""

    def rows(self) -> Rows:
        """Return the data that the slabs index, for a feed that is not pure."""
        raise NotImplementedError

    def is_within(self, size: int) -> bool:
        """Return whether a whole epoch is known to take no more work than gathering `size` bytes."""
        return False

    def fingerprint(self, rule: int, epoch: int) -> dict[str, Any]:
        """Return what decides the order up to an epoch, beside the seed and `shuffle`. A state must agree on it all."""
        raise NotImplementedError

    def files(self) -> list[tuple[str, str]]:
        """Return the name and a fingerprint of each file, by which a refusal can say what has changed."""
        return []

    def views(self) -> list[tuple[str, str]]:
        """Return the same for each view, from the outside in."""
        return []

    def check_sharding(self) -> None:
        """Raise if ranks could not agree on the rows."""

    def check(self) -> None:
        """Raise if the data has been resized."""

    def hold(self) -> bool:
        """Make the data safe for other threads to read, whatever the consumer does with it. Say if that worked."""
        return True

    def outer_world_size(self) -> int | None:
        """Return the number of ranks, if the data itself is each rank's own part, and so depends on it."""
        return None

    def check_steps(self, shard: ShardSpec) -> None:
        """Raise if `drop_last` would leave nothing."""
        check_drop_last(self.length, shard)

    def batches(self, shard: ShardSpec) -> int:
        """Return how many batches a rank gets in a whole epoch."""
        return EpochPlan(self.length or 0, (), shard).batches

    def plan(self, epoch: Epoch, history: History, shard: ShardSpec) -> Progress:
        assert self.length is not None
        return EpochPlan(self.length, history, shard, self.in_shares)

    def slabs(self, epoch: Epoch, plan: Any, batches_per_slab: SlabSizer) -> Generator[Slab]:
        """Yield this rank's part of an epoch."""
        raise NotImplementedError


def check_seeds(views: Iterable[Any]) -> None:
    for view in views:
        if view.seed_was_drawn:
            raise ValueError(
                f"The view {view!r} drew its own seed, so each rank would see other rows in it. Give it a seed."
            )


def check_drop_last(n: int | None, shard: ShardSpec) -> None:
    if shard.drop_last and n and n < (step := shard.batch_size * shard.world_size):
        raise ValueError(
            f"drop_last=True would drop all {n} rows, since a step takes {step}. Lower batch_size, or pass "
            "drop_last=False."
        )


def span_of(order: Order, batch_range: BatchRange) -> Span:
    return Span(order, batch_range.start, batch_range.batches * batch_range.size, batch_range.size, batch_range.stride)
