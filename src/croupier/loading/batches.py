"""The work on a loader's batches: gather, collate, transform, and move to the device."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from croupier.loading.failures import Outcome, note_rows, without_failures
from croupier.loading.feeds.base import Slab
from croupier.order.seeds import SeedTuple, derive_key
from croupier.order.span import Indices, index_array
from croupier.rows.arrays import cut_array
from croupier.rows.base import Rows, items
from croupier.rows.slabs import Cutter, on_any_stream
from croupier.runtime.memory import Array

if TYPE_CHECKING:
    from croupier.loading.device import Mover


class Skipped(NamedTuple):
    """These are the rows that were left out of one batch."""

    rows: int
    messages: list[str]


class Prepared(NamedTuple):
    """These are some of a slab's batches. If one failed, they are the ones before it."""

    batches: Iterable[Any]
    error: BaseException | None = None
    skipped: Skipped | None = None
    """With this there is one batch, or none if no row is left of it."""


class BatchPlan(NamedTuple):
    """A batch plan says how one pass turns slabs into batches. An executor decides where and when that happens."""

    collate_fn: Callable[[list[Any]], Any] | None
    transform: Callable[..., Any] | None
    mover: Mover | None
    seed: SeedTuple | None
    """The transform's generators are made from this, if it takes any."""
    pool: Any
    """This is a `BufferPool`, except in a worker, which needs only an allocator."""
    cutter: Cutter
    skips: bool
    """This says whether rows that fail are left out."""

    @property
    def has_functions(self) -> bool:
        """This says whether the caller gave a function for the batches."""
        return self.collate_fn is not None or self.transform is not None

    def gather(self, slab: Slab) -> Iterable[Any]:
        """Return the slab's batches, collated. Those that need the caller's code are made as they are asked for."""
        if slab.rows.pure and self.collate_fn is None:
            return self._cut(slab, slab.rows.take(slab.indices, self.pool))
        return self._collated(slab)

    def _collated(self, slab: Slab) -> Iterator[Any]:
        for number, part in enumerate(_parts(slab)):
            try:
                yield self._collate(slab.rows, part)
            except Exception as error:
                note_rows(error, slab, number)
                raise

    def _collate(self, rows: Rows, indices: Indices) -> Any:
        return rows.batch(indices, self.pool) if self.collate_fn is None else self.collate_fn(items(rows, indices))

    def _transformed(self, batch: Any, position: int) -> Any:
        if self.transform is None:
            return batch
        return (
            self.transform(batch) if self.seed is None else self.transform(batch, rng=_generator(self.seed, position))
        )

    def finish(self, slab: Slab, batches: Iterable[Any]) -> Iterator[Any]:
        """Transform gathered batches, and start to move them. The consumer must pass the results to `receive`."""
        for number, batch in enumerate(batches):
            try:
                batch = self._transformed(batch, slab.batch_range.start + number * slab.batch_range.stride)
            except Exception as error:
                note_rows(error, slab, number)
                raise
            yield self.mover.send(batch) if self.mover else batch

    def make(self, position: int, rows: Rows, indices: Array) -> Any:
        """Gather, collate and transform one batch."""
        return self._transformed(self._collate(rows, indices), position)

    def attempt(self, position: int, rows: Rows, indices: Array) -> Outcome:
        """Make one batch, without the rows that fail if those are to be skipped."""
        try:
            return Outcome((self.make(position, rows, indices),) if len(indices) else (), {})
        except Exception:
            if not self.skips:
                raise
        return without_failures(partial(self.make, position), rows, indices)

    def one_by_one(self, slab: Slab) -> Iterator[Prepared]:
        """Attempt each of a slab's batches by itself."""
        for number, part in enumerate(_parts(slab)):
            try:
                position = slab.batch_range.start + number * slab.batch_range.stride
                yield self.prepared(slab, number, self.attempt(position, slab.rows, index_array(part)))
            except Exception as error:
                yield Prepared((), note_rows(error, slab, number))
                return

    def prepared(self, slab: Slab, number: int, outcome: Outcome) -> Prepared:
        """Start to move what became of one of a slab's batches."""
        batches, failures = outcome
        messages = [f"{slab.name_rows(number, place)}: {reason}" for place, reason in sorted(failures.items())]
        skipped = Skipped(len(failures) + slab.lost, messages) if failures or slab.lost else None
        if self.mover is None:
            return Prepared(on_any_stream(batches, batches), None, skipped)
        return Prepared(self.receive([self.mover.send(batch) for batch in batches]), None, skipped)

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


def _parts(slab: Slab) -> Iterable[Indices]:
    """Return the indices of each batch."""
    if slab.batch_range.batches == 1:
        return (slab.indices,)
    return cut_array(index_array(slab.indices), slab.batch_range.size)


def takes_rng(transform: Callable[..., Any] | None) -> bool:
    try:
        return transform is not None and "rng" in inspect.signature(getattr(transform, "forward", transform)).parameters
    except TypeError, ValueError:  # Some built-in functions have no signature.
        return False


def _generator(seed: SeedTuple, position: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(derive_key(b"transform", position, seed) % 2**64))
