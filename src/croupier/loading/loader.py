"""The Loader."""

import itertools
import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any, Literal, NamedTuple

from croupier.loading import state as states
from croupier.loading.batches import BatchPlan, Prepared, Skipped, takes_rng
from croupier.loading.changes import Names
from croupier.loading.cursor import Cursor, Pass, Place
from croupier.loading.executors import Executor, executor_for
from croupier.loading.feeds.base import Epoch
from croupier.loading.feeds.choice import feed_by_length, feed_for
from croupier.loading.feeds.stream import Stream, StreamFeed
from croupier.loading.lightning import running_fit
from croupier.loading.options import explains_dataloader_options
from croupier.loading.ranks import Ranks
from croupier.order.dealing import ShardSpec
from croupier.order.seeds import Seed, SeedTuple, plain_seed, seed_tuple
from croupier.rows.slabs import Cutter
from croupier.runtime.arguments import check_bool, check_int, check_size
from croupier.runtime.memory import BufferPool, MappedPool
from croupier.runtime.optional import require
from croupier.runtime.pool import TaskQueue
from croupier.runtime.properties import cached_property
from croupier.scans.scan import Scan


class Loader:
    """A loader deals the rows of `data` in batches, each row once an epoch. Each pass over it is the next epoch.

    Args:
        data: an array, tensor, table, list, dataset or view; a tuple, dict or dataclass of these; a scan; or the
            result of `from_chunks`.
        batch_size: the rows in a batch, on each rank.
        shuffle: deal epoch `e` in the order `permutation(n, seed=(*seed, e))`.
        seed: a non-negative int or a tuple of them. `None` draws one, or adopts that of a loaded state.
        drop_last: leave out the rows that do not fill a step.
        weights: one for each row. An epoch is then `n` draws with replacement. It implies `shuffle`.
        collate_fn: makes a batch from a list of rows. By default lists of items go to `collate`, and arrays need none.
        transform: applied to each batch, ahead of the consumer. If it has a parameter named `rng`, that gets a NumPy
            generator that depends only on the seed, the epoch and the batch's position.
        device: deliver tensors on this device; tables become dicts, and text passes through. `None` keeps the data's
            own kind.
        num_workers: the processes that run your code: a dataset's methods, `mapped`, `collate_fn` and `transform`.
            They seed `random`, NumPy and torch for each batch. With none of your code they are threads. 0 prepares
            batches on the caller's thread. By default gathers use all cores, `transform` gets one thread, and a
            dataset's methods are called on the caller's.
        threads: make the workers threads, for code that is thread-safe and releases the GIL.
        on_error: "raise", or "skip" to leave out the rows that fail, log each, and count them in `skipped`.
        distributed: `True` gives each rank of torch.distributed its own rows; `False` gives it all rows.
        rank, world_size: the same, without torch.distributed.
        even_steps: give all ranks the same number of steps.
        memory: for Parquet and streams, the budget of each rank: bytes, or text such as "512MiB" or "2GB".
        interleave: for Parquet that does not fit `memory`, the least number of places that each window draws its rows
            from. More mix better and are slower to read. By default there are as many as are cheap.
        lengths: each row's length, or the name of a column of lengths or of sequences. A batch then has rows of similar
            length. It needs random access.
        max_tokens: with `lengths`, the most that a batch's rows times its longest length may be. `batch_size` is then
            the most rows.
    """

    _checked: ShardSpec | None = None

    @explains_dataloader_options
    def __init__(
        self,
        data: Any,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: Seed | None = None,
        drop_last: bool = False,
        weights: Any = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        transform: Callable[..., Any] | None = None,
        device: Any = None,
        num_workers: int | None = None,
        distributed: bool | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        even_steps: bool = True,
        memory: int | str = "1GiB",
        interleave: int | None = None,
        lengths: Any = None,
        max_tokens: int | None = None,
        threads: bool = False,
        on_error: Literal["raise", "skip"] = "raise",
    ) -> None:
        self._batch_size = check_int("batch_size", batch_size, 1)
        self._shuffle = check_bool("shuffle", shuffle) or weights is not None
        self._drop_last, self._even_steps = check_bool("drop_last", drop_last), check_bool("even_steps", even_steps)
        self._seed, self._seed_given = seed_tuple(seed), seed is not None
        self._has_seed = self._seed_given or self._shuffle  # Without one, workers use 0.
        self._ranks = Ranks(distributed, rank, world_size)
        self._num_workers = None if num_workers is None else check_int("num_workers", num_workers)
        for name, function in (("collate_fn", collate_fn), ("transform", transform)):
            if function is not None and not callable(function):
                raise TypeError(f"{name} must be a function or None, but got {function!r}.")
        if on_error not in ("raise", "skip"):
            raise ValueError(f"on_error must be 'raise' or 'skip', but got {on_error!r}.")
        skips, self._skipped = on_error == "skip", 0
        pool = MappedPool() if isinstance(data, Scan | Stream) else BufferPool()  # Those have a budget to keep.
        self._batch_plan = BatchPlan(collate_fn, transform, None, None, pool, Cutter(), skips)
        self._device = None if device is None else _movers().checked_device(device)
        self._takes_rng, self._queue = takes_rng(transform), TaskQueue(0)
        tensors = device is not None and transform is None and collate_fn is None
        interleave = None if interleave is None else check_int("interleave", interleave, 1)
        if lengths is None and max_tokens is None:
            memory = check_size("memory", memory)
            self._feed = feed_for(data, weights, memory, interleave, tensors, num_workers != 0, skips)
        else:
            self._feed = feed_by_length(data, weights, lengths, self._batch_size, max_tokens)
        self._cursor, self._workers = Cursor(), None
        has_code = (self._feed.runs_code or self._batch_plan.has_functions) and not self._feed.on_gpu
        if not check_bool("threads", threads) and self._num_workers and has_code:
            self._workers = _processes().Workers(self._num_workers)
        if self._ranks.given or not distributed:
            self._check(ShardSpec(self._batch_size, *(self._ranks.given or (0, 1)), self._drop_last, self._even_steps))

    @property
    def batch_size(self) -> int:
        """This is the number of rows in a full batch, on each rank."""
        return self._batch_size

    @property
    def seed(self) -> int | SeedTuple:
        """This is the seed that was given, drawn, or adopted from a state."""
        return plain_seed(self._seed)

    @property
    def epoch(self) -> int:
        """This is the epoch in progress, or else the one that the next pass deals."""
        return self._cursor.epoch()

    @property
    def skipped(self) -> int:
        """This is the number of rows that `on_error="skip"` has left out on this rank, since the loader was made."""
        return self._skipped

    @property
    def sampler(self) -> EpochHook:
        """This serves trainers that call `loader.sampler.set_epoch`."""
        return EpochHook(self._batch_size, self._follow_trainer)

    batch_sampler = sampler

    def _follow_trainer(self, epoch: int) -> None:
        """A fresh loader starts at a trainer's epoch. For any other, a changed one closes the epoch in progress."""
        own_epoch = epoch
        if fit := running_fit():
            fit.check(self._shuffle)
            own_epoch, _ = fit._replace(epoch=epoch, step=0).place(None if self._feed.length is None else len(self))
        self._cursor.set_sampler_epoch(epoch, own_epoch)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass epoch `epoch`, whole. If a state of that epoch was just loaded, it goes on from there."""
        self._cursor.set_epoch(check_int("epoch", epoch))

    def __len__(self) -> int:
        """Return the number of batches in a whole epoch, on this rank."""
        if self._feed.length is None:
            raise TypeError("This loader's data has no length. Give from_chunks its length in rows.")
        return self._feed.batches(self._shard())

    def __bool__(self) -> bool:
        return self._feed.length != 0

    def __iter__(self) -> Iterator[Any]:
        return self._pass(None)

    def repeat(self, epochs: int | None = None) -> Iterator[Any]:
        """Yield the batches of `epochs` epochs in a row, or of endlessly many.

        After loading a state that was saved during a `repeat`, the epochs of that one count too, so a restarted
        script stops where it would have stopped.
        """
        return self._repeat(None if epochs is None else check_int("epochs", epochs))

    def _repeat(self, epochs: int | None) -> Iterator[Any]:
        cursor = self._cursor
        first = cursor.repeat_start if cursor.resuming() else None
        if first is None:
            first = cursor.next_start().epoch
        while epochs is None or cursor.next_start().epoch < first + epochs:
            start = cursor.next_start()
            if not (yield from self._pass(first)) and not start.history:  # A whole epoch had no rows.
                return

    def _pass(self, repeat_start: int | None) -> Generator[Any, None, int]:
        """Yield the batches of the next pass, and return how many there were."""
        cursor, feed, shard = self._cursor, self._feed, self._shard()
        if (fit := running_fit()) and fit.fetched_ahead and cursor.sampler_epoch is None:
            self.sampler.set_epoch(fit.epoch)  # Lightning will do that only after it has this pass's first batch.
        start = cursor.next_start()
        if start.finished:
            cursor.skip_finished()
            return 0
        states.check_world_size(start.world_size if start.history else None, feed.outer_world_size())
        plan = feed.plan(epoch := self._epoch(start), start.history, shard)
        current = Pass(start._replace(world_size=feed.outer_world_size()), plan, repeat_start)
        if fit:
            current.unused, current.in_mid_epoch = fit.fetched_ahead, fit.step > 0
        try:
            with closing(self._prepared(epoch, plan)) as prepared:
                for batches, error, skipped in prepared:
                    if skipped and not (batches := self._remainder(batches, skipped)):
                        if not current.steps:
                            cursor.enter(current)
                        current.steps, current.passed_over = current.steps + 1, current.passed_over + 1
                    if not current.steps:
                        batches = iter(batches)
                        for batch in batches:
                            cursor.enter(current)
                            current.steps = 1
                            yield batch
                            break
                    for current.steps, batch in enumerate(batches, current.steps + 1):  # noqa: B020
                        cursor.latest = current
                        yield batch
                    if error is not None:
                        raise error
            feed.check()  # Rows that were gathered ahead may have outlived their data.
        except Exception:
            cursor.fail(current)
            raise
        finally:
            current.open = False
        if not (dealt := current.steps) and feed.length != 0:
            cursor.enter(current)
        current.steps, current.unused = plan.steps, 0  # Other ranks may have had one more.
        if dealt and dealt == current.passed_over and not start.history:
            raise RuntimeError(f"{_nothing_left(skipped)} So it was with every batch of the epoch. Mend the cause.")
        return dealt - current.passed_over

    def _prepared(self, epoch: Epoch, plan: Any, only: int | None = None) -> Generator[Prepared]:
        """Prepare all the batches of a plan, or `only` that of one step."""
        executor = self._executor(epoch)
        sizer = executor.batches_per_slab if only is None else lambda rows: min(1, executor.batches_per_slab(rows))
        with closing(self._feed.slabs(epoch, plan, sizer)) as slabs:
            yield from executor.run(slabs if only is None else itertools.islice(slabs, only, only + 1))

    def _executor(self, epoch: Epoch) -> Executor:
        mover = None if self._device is None else _movers().mover_for(self._device)
        plan = self._batch_plan._replace(mover=mover, seed=(*self._seed, epoch.number) if self._takes_rng else None)
        if self._workers is None:
            return executor_for(plan, self._feed, self._batch_size, self._num_workers, self._queue)
        seed = (*(self._seed if self._has_seed or self._takes_rng else (0,)), epoch.number)
        executor: Executor = _processes().ProcessExecutor(
            plan, self._feed, self._batch_size, self._workers, epoch, seed
        )
        return executor

    def _remainder(self, batches: Iterable[Any], skipped: Skipped) -> list[Any]:
        """Log and count the rows that were left out of a batch. Return a list with the batch, if any is left."""
        for message in skipped.messages:
            logging.getLogger("croupier").warning("Skipping %s", message)
        ranks = max(self._shard().world_size, self._feed.outer_world_size() or 1)
        if not (left := list(batches)) and ranks > 1 and self._even_steps:
            raise RuntimeError(
                f"{_nothing_left(skipped)} This rank cannot pass over a step that the others take. Raise batch_size, "
                "or remove the rows that fail."
            )
        self._skipped += skipped.rows
        return left

    def peek(self, step: int = 0, *, epoch: int | None = None) -> Any:
        """Return the batch that this rank gets in one step of an epoch, by default the current one. No state changes.

        Steps count from the epoch's start, under the present batch size and world size.
        """
        step, feed, shard, place = check_int("step", step), self._feed, self._shard(), self._cursor.place()
        number = self.epoch if epoch is None else check_int("epoch", epoch)
        own = self._epoch(place if place.epoch == number else Place(number))
        if feed.length is None or step < len(self):
            jumped = 0 if isinstance(feed, StreamFeed) else step  # A stream must be replayed in any case.
            plan = feed.plan(own, feed.plan(own, (), shard).after(jumped)[0], shard)
            with closing(self._prepared(own, plan, step - jumped)) as prepared:
                for batches, error, skipped in prepared:
                    for batch in batches:
                        return batch
                    raise error or ValueError(f"{_nothing_left(skipped)} Peek at another step.")
        count = "" if feed.length is None else f", {len(self)}"
        raise IndexError(f"step must be below the number of batches in an epoch{count}, but got {step}.")

    def _epoch(self, place: Place) -> Epoch:
        return Epoch(place.epoch, (*self._seed, place.epoch) if self._shuffle else None, place.rule)

    def _shard(self) -> ShardSpec:
        ranks = self._ranks.resolve()
        if self._checked is None or self._checked[1:3] != ranks:
            self._check(shard := ShardSpec(self._batch_size, *ranks, self._drop_last, self._even_steps))
            self._checked = shard
        return self._checked

    def _check(self, shard: ShardSpec) -> None:
        if shard.world_size > 1:
            self._feed.check_sharding()
            if self._is_random() and not self._seed_given:
                raise ValueError(
                    "A loader that shuffles or draws for several ranks needs a seed, since each rank would draw "
                    "another. Pass the same seed on all ranks."
                )
        self._feed.check_steps(shard)

    def _is_random(self) -> bool:
        return self._shuffle or self._takes_rng

    def _order(self, rule: int, epoch: int) -> dict[str, Any]:
        return {"shuffle": self._shuffle, **self._feed.fingerprint(rule, epoch)}

    @cached_property
    def _names(self) -> Names:
        return Names(self._feed.files(), self._feed.views())

    def state_dict(self) -> dict[str, Any]:
        """Return a small dict of JSON values that says which rows were handed out. It is the same on all ranks."""
        cursor, seed = self._cursor, self._seed if self._is_random() or (self._workers and self._has_seed) else None
        saved = states.Saved(seed, cursor.place(), cursor.sampler_epoch, cursor.repeat_start)
        return states.encode(saved, self._order(saved.place.rule, saved.place.epoch), self._names)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on where `state` was saved, under any batch size and world size.

        A state that stands for another order is refused, and then nothing changes.
        """
        saved = states.decode(
            state, self._order, self._names, self._seed if self._seed_given else None, self._feed.outer_world_size()
        )
        if saved.seed is not None:
            self._seed, self._has_seed = saved.seed, True
        self._cursor.load(saved.place, saved.sampler_epoch, saved.repeat_start)

    def __repr__(self) -> str:
        rows = "a stream" if self._feed.length is None else f"{self._feed.length} rows"
        return f"Loader({rows}, batch_size={self._batch_size}, shuffle={self._shuffle}, epoch={self.epoch})"


class EpochHook(NamedTuple):
    """Trainers find this hook where a DataLoader has its sampler and its batch sampler."""

    batch_size: int
    follow: Callable[[int], None]

    def set_epoch(self, epoch: int) -> None:
        self.follow(check_int("epoch", epoch))


def _nothing_left(skipped: Skipped | None) -> str:
    example = skipped.messages[0] if skipped and skipped.messages else "they are in damaged pages"
    return f"No row is left of a batch, since all failed ({example})."


def _movers() -> Any:
    require("torch", "torch", "device=")
    from croupier.loading import movers

    return movers


def _processes() -> Any:
    from croupier.loading.workers import executor

    return executor
