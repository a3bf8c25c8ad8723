"""Deciding which split each row goes to, with `shuffle`, `stratify` and `groups`."""

from functools import partial
from typing import Any

import numpy as np

from croupier.kernels.cpu import splits as kernels
from croupier.ops.unique import unique
from croupier.order.maps import Gap, Lookup, Progression
from croupier.order.permutation import Permutation
from croupier.order.seeds import Seed, seed_tuple
from croupier.order.shares import quotas
from croupier.order.span import IN_ORDER, Order, Span, Then
from croupier.rows.arrays import ArrayRows
from croupier.rows.base import Rows
from croupier.runtime.arguments import check_bool
from croupier.runtime.memory import Array
from croupier.views.labels import Classes, classes_of
from croupier.views.subset import Subset


class Assignment:
    """An assignment shares out rows among splits, visiting them in order, or with `shuffle` in a random order."""

    def __init__(self, rows: Rows, name: str, shuffle: bool, seed: Seed | None, stratify: Any, groups: Any) -> None:
        self._rows, self._name = rows, name
        self._seed = seed_tuple(seed) if check_bool("shuffle", shuffle) else ()
        self._drawn = shuffle and seed is None
        self._visit = Permutation(rows.length, self._seed) if shuffle else IN_ORDER
        self.classes = None if stratify is None else classes_of(rows, stratify, "stratify")
        self._groups = None if groups is None else classes_of(rows, groups, "groups")
        self._splits: Array | None = None  # For each position of the visit. Without it, splits are consecutive.

    def assign(self, sizes: list[int]) -> None:
        """Fill splits of about these sizes. `self.sizes` then has the true ones, which only groups can make differ."""
        self.sizes, kind = sizes, np.min_scalar_type(len(sizes))
        if self._groups is not None:
            of_groups = _place_groups(self._groups, self.classes, sizes, self._seed).astype(kind)
            self._splits = self._as_visited(of_groups[self._groups.codes])
            self.sizes = np.bincount(self._splits, minlength=len(sizes)).tolist()
        elif self.classes is not None:
            self._splits, counts = np.empty(self._rows.length, kind), self.classes.counts
            kernels.fill_quotas(
                self._as_visited(self.classes.codes), quotas(counts, sizes), np.zeros_like(counts), self._splits
            )
        self._starts = np.cumsum([0, *self.sizes]).tolist()

    def _as_visited(self, values: Array) -> Array:
        return values if self._visit is IN_ORDER else ArrayRows(values).take(Span(self._visit, 0, len(values)))

    def view(self, split: int, *, inside: bool = True) -> Subset:
        """Return a view of the rows of a split, or of all the others."""
        size = self.sizes[split]
        order: Order
        if self._splits is None:
            order, order_input = (
                Progression(self._starts[split]) if inside else Gap(self._starts[split], size),
                self._starts[split],
            )
        else:
            order, order_input = Lookup(partial(_positions, self._splits, split, inside)), self._splits
        if self._visit is not IN_ORDER:
            order = Then(order, self._visit)
        length = size if inside else self._rows.length - size
        return Subset(self._rows, order, length, self._name, split, inside, self._seed, order_input, drawn=self._drawn)


def _positions(splits: Array, split: int, inside: bool) -> Array:
    return np.flatnonzero(splits == split if inside else splits != split)


def _place_groups(groups: Classes, classes: Classes | None, sizes: list[int], seed: tuple[int, ...]) -> Array:
    """Return the split of each group. Large groups are placed first, and the small ones even things out."""
    count, used = len(groups.counts), np.flatnonzero(sizes)
    if count < len(used):
        raise ValueError(
            f"There are {count} groups, too few for {len(used)} splits. Use fewer splits, or finer groups."
        )
    if classes is None:
        totals, starts, kinds, counts = (
            groups.counts.sum(keepdims=True),
            np.arange(count + 1),
            np.zeros(count, np.int64),
            groups.counts,
        )
    else:
        totals = classes.counts
        pairs, counts = unique(groups.codes.astype(np.int64) * len(totals) + classes.codes, return_counts=True)
        starts, kinds = pairs.searchsorted(np.arange(count + 1) * len(totals)), pairs % len(totals)
    visit = Permutation(count, (*seed, 0))[:] if seed else np.arange(count)
    weight = (
        np.frexp(groups.counts)[1] if seed else groups.counts
    )  # When shuffling, sizes within a factor of 2 are alike.
    visit = visit[np.argsort(-weight[visit], kind="stable")]
    wanted = np.outer(np.array(sizes, np.float64)[used], totals)
    splits = np.empty(count, np.int64)
    kernels.place_groups(visit, starts, kinds, counts, wanted, np.zeros((len(used), len(totals) + 1), np.int64), splits)
    return used[splits]
