"""How many threads to use, and loops that are shared among them."""

import threading
from collections.abc import Callable
from functools import partial

from croupier.runtime.arguments import check_int
from croupier.runtime.cores import own_cores
from croupier.runtime.pool import SharedIterator, TaskQueue

# Waking a thread and passing it the GIL takes some tens of microseconds, so a share must be worth several of those.
_LEAST_SHARE_NS = 100_000
# Shares are claimed one at a time, so having several for each thread evens out a late or slow one.
_SHARES_PER_THREAD = 4

_chosen: int | None = None
_helpers = TaskQueue(0)
_local = threading.local()


def set_num_threads(n: int | None) -> None:
    """Set how many threads each operation may use. No result depends on it.

    Args:
        n: the most threads, the caller's included. `None` restores the default.
    """
    global _chosen
    _chosen = None if n is None else check_int("n", n, 1)


def get_num_threads() -> int:
    """Return the number of threads in use: by default this process's share of the machine's cores."""
    return own_cores() if _chosen is None else _chosen


def serially[T](call: Callable[..., T], *arguments: object) -> T:
    """Make a call whose loops all stay on this thread, since the other threads have work of their own."""
    outer, _local.serial = _is_serial(), True
    try:
        return call(*arguments)
    finally:
        _local.serial = outer


def _is_serial() -> bool:
    return getattr(_local, "serial", False)


def threads_at_hand() -> int:
    """Return how many threads a loop that starts here would get."""
    return 1 if _is_serial() else get_num_threads()


def parallel_map[T](work: Callable[[int], T], count: int) -> list[T]:
    """Return `[work(0), ..., work(count - 1)]`, computed by the caller and by whichever threads are free.

    The caller never waits for a thread that has not started, so nested and concurrent calls cannot block each other.
    """
    if count == 1:
        return [work(0)]
    helpers = threads_at_hand() - 1 if count else 0
    if not helpers:
        return [work(i) for i in range(count)]
    results: dict[int, T] = {}
    errors: dict[int, BaseException] = {}
    unclaimed = SharedIterator(range(count))

    def claim() -> None:
        for i in unclaimed:
            try:
                results[i] = work(i)
            except BaseException as error:
                errors[i] = error
            if errors:
                return

    _helpers.width = helpers
    tasks = [_helpers.submit(partial(serially, claim)) for _ in range(min(helpers, count - 1))]
    try:
        serially(claim)
    finally:
        for task in tasks:
            task.cancel()
            task.wait()
    if errors:
        raise errors[min(errors)]
    return [results[i] for i in range(count)]


def _share_count(total: int, ns_each: float, per_thread: int) -> int:
    shares = min(int(total * ns_each / _LEAST_SHARE_NS), total)
    if shares <= 1 or (threads := threads_at_hand()) == 1:
        return 1
    return min(shares - shares % threads or shares, threads * per_thread)


def shares_of(total: int, ns_each: float, most_shares: int = 1 << 30) -> list[tuple[int, int]]:
    """Cut `range(total)` into at most one (start, stop) share for each thread, for loops that keep a state for each.

    `ns_each` is a rough cost of one element in nanoseconds: a small job is one share.
    """
    shares = min(_share_count(total, ns_each, 1), most_shares)
    return [(0, total)] if shares == 1 else [(total * i // shares, total * (i + 1) // shares) for i in range(shares)]


def parallel_ranges[T](work: Callable[[int, int], T], total: int, ns_each: float, most: int | None = None) -> list[T]:
    """Cover `range(total)` with calls of `work(start, stop)`, and return their results in order.

    A small job, by `ns_each`, stays on the caller's thread. No call gets more than `most` elements.
    """
    shares = 1 if total * ns_each < _LEAST_SHARE_NS else _share_count(total, ns_each, _SHARES_PER_THREAD)
    if most is not None and total > most:
        shares = max(shares, -(-total // most))
    if shares == 1:
        return [work(0, total)]
    return parallel_map(lambda i: work(total * i // shares, total * (i + 1) // shares), shares)
