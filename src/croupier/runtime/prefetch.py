"""Running jobs ahead of their consumer, with the results delivered in order."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, repeat, takewhile
from typing import Any

from croupier.runtime.cards import on_callers_card
from croupier.runtime.pool import Task, TaskQueue


class Prefetcher[T]:
    """This iterates over the results of some jobs, while up to `depth` later ones are queued or running.

    `jobs` is advanced on the consumer's thread, whose card and stream each job gets. With `helping`, a consumer that
    would have to wait runs a queued job itself. Leaving the context cancels the jobs that have not started.
    """

    def __init__(self, jobs: Iterator[Callable[[], T]], queue: TaskQueue, depth: int, *, helping: bool = False) -> None:
        self._jobs, self._queue, self._depth, self._helping = map(on_callers_card, jobs), queue, depth, helping
        self._pending: deque[Task[T]] = deque(map(Task, islice(jobs, helping)))  # A lone job then wakes no thread.

    def start(self, count: int) -> None:
        """Start jobs until `count` have results that are yet to be taken."""
        self._pending.extend(map(self._queue.submit, islice(self._jobs, max(0, count - len(self._pending)))))

    def __iter__(self) -> Iterator[T]:
        while True:
            self.start(self._depth + 1)
            if not self._pending:
                return
            while self._helping and not self._pending[0].done and any(task.run() for task in self._pending):
                pass
            yield self._pending.popleft().result()

    def __enter__(self) -> Prefetcher[T]:
        return self

    def __exit__(self, *error: Any) -> None:
        for task in self._pending:
            task.cancel()


def one_ahead[T](items: Iterator[T]) -> Iterator[T]:
    """Yield the items, none of which is `None`, and make each on another thread while the one before is used."""
    with Prefetcher(repeat(partial(next, items, None)), TaskQueue(1), 1) as results:
        yield from takewhile(lambda item: item is not None, results)
