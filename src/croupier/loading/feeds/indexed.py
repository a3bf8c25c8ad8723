"""The feed for data whose rows can be gathered in any order."""

from collections.abc import Generator
from typing import Any

from croupier.loading.cursor import Progress
from croupier.loading.feeds.base import Epoch, Feed, Slab, SlabSizer, span_of
from croupier.order.dealing import EpochPlan, History, ShardSpec
from croupier.order.draws import Draws, Weights
from croupier.order.permutation import Permutation
from croupier.order.seeds import fingerprint
from croupier.order.span import IN_ORDER, Order
from croupier.rows.base import resized, rows_of, walk
from croupier.views.base import View


class IndexedFeed(Feed):
    length: int

    def __init__(self, data: Any, weights: Any) -> None:
        self._data = data
        self._rows = rows_of(data)
        self.length, self.pure, self.row_bytes = self._rows.length, self._rows.pure, self._rows.row_bytes
        self.on_gpu = self._rows.on_gpu
        self._weights = None if weights is None else Weights(weights, self.length)
        self._views: str | None = None

    def is_within(self, size: int) -> bool:
        return self.length * max(self.row_bytes, 16) <= size

    def check(self) -> None:
        self._rows.check()

    def hold(self) -> bool:
        return self._rows.hold()

    def fingerprint(self, rule: int) -> dict[str, Any]:
        if self._views is None:
            inputs = [value for rows in walk(self._rows) if isinstance(rows, View) for value in rows.order_inputs()]
            self._views = fingerprint(*inputs) if inputs else ""
        return {
            "length": self.length,
            "weights": self._weights and self._weights.fingerprint,
            "view": self._views or None,
        }

    def check_sharding(self) -> None:
        for rows in walk(self._rows):
            if isinstance(rows, View) and rows.seed_was_drawn:
                raise ValueError(
                    f"The view {rows!r} drew its own seed, so each rank would see other rows in it. Give it a seed."
                )

    def plan(self, history: History, shard: ShardSpec) -> Progress:
        rows = rows_of(self._data)  # Anew, since a dict may have been given other columns.
        if rows.length != self.length:
            raise resized(f"{self.length} rows", rows.length)
        self._rows = rows
        return super().plan(history, shard)

    def slabs(self, epoch: Epoch, plan: EpochPlan, batches_per_slab: SlabSizer) -> Generator[Slab, None, None]:
        rows, seed = self._rows, epoch.seed
        order: Order = IN_ORDER
        if seed is not None:
            order = Draws(self.length, seed, self._weights) if self._weights else Permutation(self.length, seed)
        step = 0
        while step < plan.batches:
            batch_range = plan.batch_range(step, batches_per_slab(rows))
            step += batch_range.batches
            yield Slab(batch_range, rows, span_of(order, batch_range))
