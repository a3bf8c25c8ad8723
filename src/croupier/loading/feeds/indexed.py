"""The feed for data whose rows can be gathered in any order."""

from collections.abc import Generator
from typing import Any

from croupier.loading.cursor import Progress
from croupier.loading.feeds.base import Epoch, Feed, Slab, SlabSizer, check_seeds, span_of
from croupier.order.dealing import EpochPlan, History, ShardSpec
from croupier.order.draws import Draws, Weights
from croupier.order.permutation import Permutation
from croupier.order.seeds import fingerprint
from croupier.order.span import IN_ORDER
from croupier.order.turns import Turns
from croupier.rows.base import Rows, resized, rows_of, walk
from croupier.views.base import View, over_epochs


class IndexedFeed(Feed):
    length: int

    def __init__(self, data: Any, weights: Any) -> None:
        self._data = data
        self._rows = rows_of(data)
        self.length, self.pure, self.row_bytes = self._rows.length, self._rows.pure, self._rows.row_bytes
        self.on_gpu, self.runs_code = self._rows.on_gpu, any(own.runs_code for own in walk(self._rows))
        self._weights = None if weights is None else Weights(weights, self.length)
        self._views: str | None = None
        self._changes: tuple[int, dict[str, str]] = -1, {}  # An epoch, and its fingerprint of the weights of mixes.

    def rows(self) -> Rows:
        return self._rows

    def is_within(self, size: int) -> bool:
        return self.length * max(self.row_bytes, 16) <= size

    def check(self) -> None:
        self._rows.check()

    def hold(self) -> bool:
        return self._rows.hold()

    def _all_views(self) -> list[View]:
        return [rows for rows in walk(self._rows) if isinstance(rows, View)]

    def _later(self, epoch: int) -> Rows | None:
        """Return an epoch's rows, if a mix gives each epoch others. `weights` are for those of epoch 0."""
        return None if self._weights else over_epochs(self._rows, epoch, 1)

    def fingerprint(self, rule: int, epoch: int) -> dict[str, Any]:
        if self._views is None:
            inputs = [value for view in self._all_views() for value in view.order_inputs()]
            self._views = fingerprint(*inputs) if inputs else ""
        if self._views and self._changes[0] != epoch:
            later = self._later(epoch)
            views = [] if later is None else [rows for rows in walk(later) if isinstance(rows, View)]
            changes = tuple(value for view in views for value in view.weight_changes)
            self._changes = epoch, {"mix weights": fingerprint(changes)} if changes else {}
        own = {"length": self.length, "weights": self._weights and self._weights.fingerprint}
        return own | {"view": self._views or None} | self._changes[1]

    def views(self) -> list[tuple[str, str]]:
        views = [(repr(view).partition("(")[0], view.order_inputs()) for view in self._all_views()]
        return [("mix" if name == "cycled" else name, fingerprint(*inputs)) for name, inputs in views if inputs]

    def check_sharding(self) -> None:
        check_seeds(self._all_views())

    def _look_again(self) -> None:
        rows = rows_of(self._data)  # Anew, since a dict may have been given other columns.
        if rows.length != self.length:
            raise resized(f"{self.length} rows", rows.length)
        self._rows = rows

    def plan(self, epoch: Epoch, history: History, shard: ShardSpec) -> Progress:
        self._look_again()
        return super().plan(epoch, history, shard)

    def slabs(self, epoch: Epoch, plan: EpochPlan, batches_per_slab: SlabSizer) -> Generator[Slab]:
        later, seed = self._later(epoch.number) if epoch.rule > 1 else None, epoch.seed
        rows, order = self._rows if later is None else later, IN_ORDER
        if later is not None and seed is None and plan.shard.world_size > 1:
            order = Turns(plan, epoch.number)
        if seed is not None:
            order = Draws(self.length, seed, self._weights) if self._weights else Permutation(self.length, seed)
        step = 0
        while step < plan.batches:
            batch_range = plan.batch_range(step, batches_per_slab(rows))
            step += batch_range.batches
            yield Slab(batch_range, rows, span_of(order, batch_range))
