"""What a trainer that drives a Loader needs of it, beyond its public methods."""

import copy
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, cast

import numpy as np

from croupier.loading.cursor import Cursor
from croupier.loading.feeds.base import Epoch, Feed, Slab, SlabSizer
from croupier.loading.feeds.lengths import LengthFeed
from croupier.loading.feeds.stream import StreamFeed
from croupier.loading.loader import Loader
from croupier.loading.ranks import Ranks
from croupier.order.dealing import EpochPlan
from croupier.order.maps import Lookup
from croupier.order.span import Span, index_array


class Driven:
    """This is a trainer's handle on a loader, which from now on deals to the trainer's rank."""

    def __init__(self, loader: Loader, rank: int, world_size: int) -> None:
        loader._ranks.adopt(rank, world_size)
        self.loader, self._rank, self._world_size = loader, rank, world_size
        self.rows = loader._feed.length
        """This is the length of the data, which a stream may lack."""
        self.has_functions = loader._batch_plan.has_functions

    def check_training(self) -> None:
        """Raise unless all ranks take the same number of steps."""
        shard = self.loader._shard()
        if shard.world_size > 1 and not (shard.even_steps or shard.drop_last):
            raise ValueError(
                "With even_steps=False ranks may differ by a step, and training would then hang. Leave it out, or "
                "pass drop_last=True."
            )

    def check_evaluation(self, filled: bool) -> None:
        """Raise unless all ranks have the same rows in the same order, and are meant to share them out."""
        if self._world_size > 1 and (isinstance(self.loader._feed, StreamFeed) or self.loader._ranks.given is None):
            raise ValueError(
                f"Evaluation on {self._world_size} ranks shares out the rows, which a from_chunks stream and "
                "distributed=False do not allow. Give all ranks the same arrays or scan, and leave distributed out."
            )
        if self._world_size > 1 and filled and isinstance(self.loader._feed, LengthFeed):
            raise ValueError(
                "gather_for_metrics needs batches of one size on all ranks, which lengths does not give. Evaluate "
                "with a Loader that has no lengths and max_tokens, or with croupier.hf.Trainer."
            )
        if self._world_size > 1 and self.loader._batch_plan.skips:
            raise ValueError(
                f"Evaluation on {self._world_size} ranks must know how many rows each has, which on_error='skip' "
                "leaves open. Leave it out, and remove the rows that fail with subset or a filter."
            )
        self.loader._shard()

    def steps_left(self) -> int:
        """Return the number of steps in the next pass, for a loader that has a length."""
        feed, shard, start = self.loader._feed, self.loader._shard(), self.loader._cursor.next_start()
        if start.finished:
            return 0
        if isinstance(feed, StreamFeed):  # Its own plan has no end until the stream has one.
            return EpochPlan(self.rows or 0, start.history, shard).steps
        return feed.plan(self.loader._epoch(start), start.history, shard).steps

    def is_finished(self) -> bool:
        """Return whether the batch that was handed out last ended its epoch."""
        latest = self.loader._cursor.latest
        return latest is not None and latest.place().finished

    def whole_batches(self, filled: bool) -> WholeBatches:
        """Return a pass for evaluation, which leaves the loader where it is."""
        alone = copy.copy(self.loader)
        alone._ranks, alone._checked, alone._cursor = Ranks(False, None, None), None, Cursor()
        alone.set_epoch(self.loader.epoch)
        return WholeBatches(alone, self._rank, self._world_size, filled)


class WholeBatches:
    """This deals the batches of a single process to the ranks in turn, so that no result depends on their number.

    A rank that the last step has no batch for repeats the last batch. With `filled`, that batch is also filled up with
    repeats of its rows. Either way the repeats come after all the real rows, in the order of the ranks.
    """

    def __init__(self, alone: Loader, rank: int, world_size: int, filled: bool) -> None:
        self._alone, self._feed, self._rank, self._world_size = alone, alone._feed, rank, world_size
        self._filled = filled and world_size > 1
        self._real_rows: deque[int] = deque()  # For each batch that is being prepared.
        alone._feed = cast(Feed, _OwnSlabs(self._feed, self._slabs))

    def __len__(self) -> int:
        return -(-len(self._alone) // self._world_size)

    @property
    def rows(self) -> int:
        """This is the number of real rows on all ranks, for a loader that has a length."""
        return min(self._feed.length or 0, len(self._alone) * self._alone.batch_size)

    def __iter__(self) -> Iterator[tuple[Any, int, bool]]:
        """Yield each batch, its number of real rows, and whether it is the last."""
        steps = None if self._feed.length is None else len(self)
        alone, done, skipped = self._alone, 0, self._alone.skipped
        for batch in alone:
            step = alone._cursor.latest.steps if alone._cursor.latest else 0  # Some batches may have been passed over.
            rows = sum(self._real_rows.popleft() for _ in range(step - done)) - (alone.skipped - skipped)
            done, skipped = step, alone.skipped
            yield batch, rows, alone._cursor.place().finished if steps is None else step == steps

    def _slabs(self, epoch: Epoch, plan: Any, batches_per_slab: SlabSizer) -> Generator[Slab]:
        """Other ranks' slabs are only passed over, so their rows are not gathered, collated or transformed."""
        ranks = self._world_size
        last = len(self._alone) - 1 if ranks > 1 else None
        with closing(self._feed.slabs(epoch, plan, lambda rows: min(1, batches_per_slab(rows)))) as slabs:
            for number, slab in enumerate(slabs):
                size, turn = slab.batch_range.size, number % ranks
                if turn == self._rank or (number == last and turn < self._rank):
                    self._real_rows.append(size if turn == self._rank else 0)
                    yield _filled_up(slab, self._alone.batch_size) if self._filled and number == last else slab


class _OwnSlabs:
    """This stands in for a feed, with other slabs."""

    def __init__(self, feed: Feed, slabs: Any) -> None:
        self._feed, self.slabs = feed, slabs

    def __getattr__(self, name: str) -> Any:
        return getattr(self._feed, name)


def _filled_up(slab: Slab, size: int) -> Slab:
    repeated = Lookup(np.resize(index_array(slab.indices), size))
    return slab._replace(batch_range=slab.batch_range._replace(size=size, stride=size), indices=Span(repeated, 0, size))
