"""The feed for batches of rows of similar length."""

from collections.abc import Generator
from typing import Any

import numpy as np

from croupier.loading.feeds.base import Epoch, Slab, SlabSizer
from croupier.loading.feeds.indexed import IndexedFeed
from croupier.order.dealing import History, ShardSpec
from croupier.order.length_classes import LengthClasses, LengthPlan, steps_of
from croupier.order.maps import Lookup
from croupier.order.seeds import fingerprint
from croupier.order.span import IN_ORDER, Span
from croupier.rows.base import Rows, rows_of
from croupier.rows.ragged import Ragged
from croupier.rows.tokens import list_lengths
from croupier.runtime.arguments import check_int
from croupier.runtime.memory import Array
from croupier.runtime.optional import is_instance
from croupier.views.base import over_epochs
from croupier.views.labels import as_array

_READ_BYTES = 1 << 24


class LengthFeed(IndexedFeed):
    def __init__(self, data: Any, lengths: Any, batch_size: int, max_tokens: int | None) -> None:
        super().__init__(data, None)
        if over_epochs(self._rows, 0, 1) is not None:
            raise ValueError(
                "lengths needs the same rows in every epoch, but a mix goes on to others. Pass subset(data, "
                "slice(None)) for its first epoch, with a length that covers all that you want to train on."
            )
        lengths = _of_column(self._rows.column(lengths)) if isinstance(lengths, str) else as_array(lengths, "lengths")
        if lengths.shape != (self.length,) or (self.length and (lengths.dtype.kind not in "iu" or lengths.min() < 0)):
            raise ValueError(
                f"lengths must be a count for each of the {self.length} rows, or a column's name, but has "
                f"{lengths.dtype} of shape {lengths.shape}."
            )
        lengths, max_tokens = (
            lengths.astype(np.int64),
            None if max_tokens is None else check_int("max_tokens", max_tokens, 1),
        )
        if max_tokens is not None and lengths.max(initial=0) > max_tokens:
            raise ValueError(
                f"Row {lengths.argmax()} has a length of {lengths.max()}, more than max_tokens={max_tokens}. Raise "
                "that, leave the row out with subset, or give the lengths as they will be once cut."
            )
        self._classes = LengthClasses(lengths, batch_size, max_tokens)
        self._limits = {"lengths": fingerprint(lengths), "batch_size": batch_size, "max_tokens": max_tokens}

    def fingerprint(self, rule: int, epoch: int) -> dict[str, Any]:
        return super().fingerprint(rule, epoch) | self._limits

    def check_steps(self, shard: ShardSpec) -> None:
        if self.length and not steps_of(self._classes.batches, shard)[0]:
            raise ValueError(
                f"drop_last=True would drop all {self._classes.batches} batches, since a step takes "
                f"{shard.world_size}. Lower batch_size or max_tokens, or pass drop_last=False."
            )

    def batches(self, shard: ShardSpec) -> int:
        return steps_of(self._classes.batches, shard)[1]

    def plan(self, epoch: Epoch, history: History, shard: ShardSpec) -> LengthPlan:
        self._look_again()
        return LengthPlan(*self._classes.order(epoch.seed), history, shard)

    def slabs(self, epoch: Epoch, plan: Any, batches_per_slab: SlabSizer) -> Generator[Slab]:
        rows, members = self._rows, Lookup(self._classes.members(epoch.seed))
        batches_per_slab(rows)  # That sets aside memory for reuse. Batches differ in size, so each is a slab.
        for batch_range, first in map(plan.batch, range(plan.batches)):
            yield Slab(batch_range, rows, Span(members, first, batch_range.size))


def _of_column(column: Rows) -> Array:
    """Return a column's counts, or else the lengths of its sequences."""
    step, parts = max(1, _READ_BYTES // max(1, column.row_bytes)), [np.empty(0, np.int64)]
    for start in range(0, column.length, step):
        values = column.take(Span(IN_ORDER, start, min(step, column.length - start)))
        if isinstance(values, Ragged):
            parts.append(np.diff(as_array(values.offsets, "lengths")))
        elif is_instance(values, "pyarrow", "Array", "ChunkedArray") and values.type.num_fields == 1:
            parts += map(list_lengths, getattr(values, "chunks", [values]))
        elif hasattr(first := rows_of(values).row(0), "__len__") and getattr(first, "shape", None) != ():
            parts.append(np.fromiter((0 if own is None else len(own) for own in rows_of(values).each()), np.int64))
        else:
            parts.append(as_array(values, "lengths"))
    return np.concatenate(parts[len(parts) > 1 :])
