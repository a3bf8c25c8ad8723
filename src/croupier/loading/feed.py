"""Where a loader's rows come from. This file has the common form, and the feed for random-access data."""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from croupier.loading.cursor import Progress
from croupier.order.dealing import Deal, Hand, History, Table
from croupier.order.draws import Draws, Weights
from croupier.order.permutation import Permutation
from croupier.order.seeds import Parts, fingerprint
from croupier.order.span import IN_ORDER, Order, Span
from croupier.rows.base import Rows, resized, rows_of


class Group(NamedTuple):
    """Batches that are prepared together. They have one size, but the last may be short."""

    hand: Hand
    rows: Rows
    indices: Span
    """Into `rows`, for all the batches."""


Pace = Callable[[Rows], int]
"""Given some rows, how many batches the next group should have."""


class Feed:
    """The rows of every epoch, in their order."""

    length: int | None
    in_shares = False
    bulk = True
    """Whether gathering runs none of the user's code."""
    on_gpu = False
    row_bytes = 64
    slab_limit = 1 << 62
    """The most bytes to gather at once, unless one batch is larger."""

    def is_within(self, size: int) -> bool:
        """Whether a whole epoch is known to take no more work than gathering `size` bytes."""
        return False

    def order(self) -> dict[str, Any]:
        """What the order depends on, beside the seed and `shuffle`. A saved state must agree on all of it."""
        raise NotImplementedError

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

    def deal(self, history: History, table: Table) -> Progress:
        assert self.length is not None
        return Deal(self.length, history, table, self.in_shares)

    def groups(self, seed: Parts | None, epoch: int, deal: Any, pace: Pace) -> Generator[Group, None, None]:
        """This rank's part of an epoch. `seed` includes the epoch, and is `None` for the data's own order."""
        raise NotImplementedError


class IndexedFeed(Feed):
    """Data whose rows can be gathered in any order."""

    length: int

    def __init__(self, data: Any, weights: Any) -> None:
        self._data = data
        self._rows = rows_of(data)
        self.length, self.bulk, self.row_bytes = self._rows.length, self._rows.bulk, self._rows.row_bytes
        self.on_gpu = self._rows.on_gpu
        self._weights = None if weights is None else Weights(weights, self.length)
        self._views: str | None = None

    def is_within(self, size: int) -> bool:
        return self.length * max(self.row_bytes, 16) <= size

    def check(self) -> None:
        self._rows.check()

    def hold(self) -> bool:
        return self._rows.hold()

    def order(self) -> dict[str, Any]:
        if self._views is None:
            facts = [fact for rows in self._rows.walk() for fact in rows.facts()]
            self._views = fingerprint(*facts) if facts else ""
        return {
            "length": self.length,
            "weights": self._weights and self._weights.fingerprint,
            "view": self._views or None,
        }

    def check_sharding(self) -> None:
        for rows in self._rows.walk():
            if getattr(rows, "seed_was_drawn", False):
                raise ValueError(
                    f"The view {rows!r} drew its own seed, so each rank would see other rows in it. Give it a seed."
                )

    def deal(self, history: History, table: Table) -> Progress:
        rows = rows_of(self._data)  # Anew, since a dict may have been given other columns.
        if rows.length != self.length:
            raise resized(f"{self.length} rows", rows.length)
        self._rows = rows
        return super().deal(history, table)

    def groups(self, seed: Parts | None, epoch: int, deal: Deal, pace: Pace) -> Generator[Group, None, None]:
        rows = self._rows
        order: Order = IN_ORDER
        if seed is not None:
            order = Draws(self.length, seed, self._weights) if self._weights else Permutation(self.length, seed)
        step = 0
        while step < deal.batches:
            hand = deal.hand(step, most := pace(rows))
            step, span = step + hand.batches, span_of(order, hand)
            if step + 1 == deal.batches and hand.batches < most and deal.table.world_size == 1:
                # An epoch's short last batch comes along, since on little data a group costs more than its rows.
                step, span = step + 1, Span(order, hand.start, self.length - hand.start)
                hand = Hand(hand.start, hand.size, hand.stride, hand.batches + 1)
            yield Group(hand, rows, span)


def check_drop_last(n: int | None, table: Table) -> None:
    if table.drop_last and n and n < (step := table.batch_size * table.world_size):
        raise ValueError(
            f"drop_last=True would drop all {n} rows, since a step takes {step}. Lower batch_size, or pass "
            "drop_last=False."
        )


def span_of(order: Order, hand: Hand) -> Span:
    return Span(order, hand.start, hand.batches * hand.size, hand.size, hand.stride)
