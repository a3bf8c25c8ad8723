"""`from_chunks`: data that can only be read from its start."""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

from croupier.loading.buffer.shuffle_buffer import ShuffleBuffer
from croupier.loading.buffer.stores import check_signature
from croupier.loading.buffer.streams import shuffled_stream
from croupier.loading.feeds.base import Epoch, Feed, RowPlace, Slab, SlabSizer, check_drop_last
from croupier.loading.feeds.segments import Segment, slabs_of
from croupier.migrations.streams import old_stream_order
from croupier.order.dealing import BatchRange, EpochPlan, History, ShardSpec, rows_dealt
from croupier.order.span import IN_ORDER
from croupier.rows.base import Rows, copy_of, rows_of
from croupier.runtime.arguments import check_int
from croupier.runtime.budget import StreamBudget
from croupier.runtime.cores import job_world_size


class Stream(NamedTuple):
    make_chunks: Callable[[int], Iterable[Any]]
    length: int | None


def from_chunks(make_chunks: Callable[[int], Iterable[Any]], *, length: int | None = None) -> Stream:
    """Return a stream as data for a `Loader`, which shuffles it through a buffer within its `memory`.

    Args:
        make_chunks: a function of the epoch that yields containers of rows, all of one type and with the same columns.
            It must yield the same ones whenever it gets the same epoch, since a resume replays it.
        length: the number of rows, which gives the loader its `len`.
    """
    if not callable(make_chunks):
        raise TypeError(
            f"make_chunks must be a function of the epoch, but got {type(make_chunks).__name__}. "
            "Pass the generator function, not its result."
        )
    return Stream(make_chunks, None if length is None else check_int("length", length))


def _place_in_epoch(position: int) -> RowPlace:
    return "this epoch of the stream", position


class _OpenPlan:
    """An open plan is an `EpochPlan` whose length becomes known only when the stream ends."""

    def __init__(self, history: History, shard: ShardSpec) -> None:
        self.history, self.shard = history, shard
        self._plan = EpochPlan(sys.maxsize, history, shard)
        self.steps = self.batches = self._plan.steps

    def end_at(self, length: int) -> None:
        self._plan = EpochPlan(length, self.history, self.shard)
        self.steps = self.batches = self._plan.steps

    def batch_range(self, step: int, most: int) -> BatchRange:
        return self._plan.batch_range(step, most)

    def after(self, steps: int) -> tuple[History, bool]:
        return self._plan.after(steps)


class StreamFeed(Feed):
    """`make_chunks` runs on the consumer's thread."""

    def __init__(self, chunks: Stream, memory: int) -> None:
        self._make_chunks, self.length, self._memory = *chunks, memory
        self.slab_room = StreamBudget(memory).slabs

    def fingerprint(self, rule: int, epoch: int) -> dict[str, Any]:
        return {"stream": True, "length": self.length, "memory": self._memory}

    def check_sharding(self) -> None:
        raise ValueError(
            "A from_chunks stream cannot be dealt to ranks. Let make_chunks yield only this rank's chunks, and pass "
            "distributed=False."
        )

    def outer_world_size(self) -> int:
        return job_world_size()

    def plan(self, epoch: Epoch, history: History, shard: ShardSpec) -> _OpenPlan:
        return _OpenPlan(history, shard)

    def slabs(self, epoch: Epoch, plan: _OpenPlan, batches_per_slab: SlabSizer) -> Generator[Slab]:
        yield from slabs_of(self._segments(self._portions(epoch), plan), plan, batches_per_slab)

    def _chunks(self, epoch: int) -> Iterator[Rows]:
        signature, count = None, 0
        for chunk in self._make_chunks(epoch):
            rows = rows_of(chunk)
            if rows.length:
                check_signature(rows.signature(), signature := signature or rows.signature())
                count += rows.length
                if self.length is not None and count > self.length:
                    break
                yield rows
        if self.length not in (None, count):
            found = f"at least {count}" if count > (self.length or 0) else count
            raise ValueError(
                f"from_chunks was given length={self.length}, but the stream has {found} rows. Correct it."
            )

    def _portions(self, epoch: Epoch) -> Iterator[Rows]:
        """Return the stream's rows in their order, in memory that `make_chunks` cannot overwrite."""
        chunks = self._chunks(epoch.number)
        if epoch.seed is None:
            return (rows_of(copy_of(rows)) for rows in chunks)
        if epoch.rule == 1:
            return old_stream_order(chunks, self._memory, epoch.seed, ShuffleBuffer)
        return shuffled_stream(chunks, self._memory, epoch.seed)

    def _segments(self, portions: Iterator[Rows], plan: _OpenPlan) -> Iterator[Segment]:
        """Skip what was dealt, and hold a batch back, so that the last batch is known to be the last."""
        dealt = rows_dealt(plan.history)
        held: deque[Segment] = deque()
        position = 0
        try:
            for rows in portions:
                skip = max(0, dealt - position)
                if skip < rows.length:
                    held.append(Segment(rows, IN_ORDER, skip, rows.length, position + skip, _place_in_epoch))
                position += rows.length
                while len(held) > 1 and position - held[1].position >= plan.shard.batch_size:
                    yield held.popleft()
        except Exception:
            yield from held
            raise
        if position < dealt:
            raise ValueError(
                f"The state says that {dealt} rows were dealt, but the stream now has {position}. make_chunks must "
                "yield the same chunks whenever it gets the same epoch."
            )
        check_drop_last(position, plan.shard)
        plan.end_at(position)
        yield from held
