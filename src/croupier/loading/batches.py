"""The work on a loader's batches: gather, collate, transform, and move to the device."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from croupier.loading.feeds.base import Slab
from croupier.order.seeds import SeedTuple, derive_key
from croupier.order.span import index_array
from croupier.rows.arrays import cut_array
from croupier.rows.base import items
from croupier.rows.slabs import Cutter
from croupier.runtime.memory import BufferPool

if TYPE_CHECKING:
    from croupier.loading.device import Mover


class BatchPlan(NamedTuple):
    """A batch plan says how one pass turns slabs into batches. An executor decides where and when that happens."""

    collate_fn: Callable[[list[Any]], Any] | None
    transform: Callable[..., Any] | None
    mover: "Mover | None"
    seed: SeedTuple | None
    """The transform's generators are made from this, if it takes any."""
    pool: BufferPool
    cutter: Cutter

    @property
    def has_functions(self) -> bool:
        """This says whether the caller gave a function for the batches."""
        return self.collate_fn is not None or self.transform is not None

    def gather(self, slab: Slab) -> Iterable[Any]:
        """Return the slab's batches, collated. Those that need the caller's code are made as they are asked for."""
        rows, indices, collate_fn = slab.rows, slab.indices, self.collate_fn
        if rows.pure and collate_fn is None:
            return self._cut(slab, rows.take(indices, self.pool))
        parts = (indices,) if slab.batch_range.batches == 1 else cut_array(index_array(indices), slab.batch_range.size)
        return (rows.batch(part, self.pool) if collate_fn is None else collate_fn(items(rows, part)) for part in parts)

    def finish(self, slab: Slab, batches: Iterable[Any]) -> Iterator[Any]:
        """Transform gathered batches, and start to move them. The consumer must pass the results to `receive`."""
        for batch, position in zip(batches, itertools.count(slab.batch_range.start, slab.batch_range.stride)):
            if self.transform is not None:
                options = {} if self.seed is None else {"rng": _generator(self.seed, position)}
                batch = self.transform(batch, **options)
            yield self.mover.send(batch) if self.mover else batch

    def receive(self, finished: Iterable[Any]) -> Iterable[Any]:
        return (arrival() for arrival in finished) if self.mover else finished

    def copy(self, slab: Slab) -> Iterable[Any]:
        """Do all the work at once, for a slab that needs none of the caller's code."""
        if self.mover is None:
            return self.gather(slab)
        cut = partial(self._cut, slab) if slab.batch_range.batches > 1 else None
        return self.mover.slab(slab.rows, slab.indices, self.pool, cut)

    def _cut(self, slab: Slab, gathered: Any) -> Iterable[Any]:
        """A slab is cut only when its first batch is wanted, when it is known what became of the earlier ones."""
        if slab.batch_range.batches == 1:
            return (gathered,)
        in_use = self.pool.spare // 2 if self.has_functions else len(slab.indices) * slab.rows.row_bytes

        def cut(gathered: Any) -> Iterable[Any]:
            return self.cutter.cut(gathered, slab.batch_range.size, in_use, self.pool.is_overdrawn())

        return itertools.chain.from_iterable(map(cut, [gathered]))


def takes_rng(transform: Callable[..., Any] | None) -> bool:
    try:
        return transform is not None and "rng" in inspect.signature(getattr(transform, "forward", transform)).parameters
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        return False


def _generator(seed: SeedTuple, position: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(derive_key(b"transform", position, seed) % 2**64))
