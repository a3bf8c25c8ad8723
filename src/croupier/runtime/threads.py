"""How many threads to use, and loops that are shared among them."""

import os
from collections.abc import Callable
from typing import TypeVar

from croupier.runtime.arguments import whole
from croupier.runtime.pool import Lanes

T = TypeVar("T")

# Waking a thread and passing it the GIL takes some tens of microseconds, so a share must be worth several of those.
_LEAST_SHARE_NS = 100_000
# Shares are claimed one at a time, so having several for each thread evens out a late or slow one.
_SHARES_PER_THREAD = 4

_chosen: int | None = None
_helpers = Lanes(0)


def set_num_threads(n: int | None) -> None:
    """Use at most `n` threads for each operation, the caller's included. `None` restores the default."""
    global _chosen
    _chosen = None if n is None else whole("n", n, 1)


def get_num_threads() -> int:
    """The number of threads in use: by default the cores that this process may run on, shared among local ranks."""
    if _chosen is not None:
        return _chosen
    everywhere = os.cpu_count() or 1 if not hasattr(os, "sched_getaffinity") else len(os.sched_getaffinity(0))
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(1, everywhere // max(1, int(ranks))) if ranks.isdecimal() else everywhere


def parallel_map(work: Callable[[int], T], count: int) -> list[T]:
    """Return `[work(0), ..., work(count - 1)]`, computed by the caller and by whichever threads are free.

    The caller never waits for a thread that has not started, so nested and concurrent calls cannot block each other.
    """
    helpers = get_num_threads() - 1 if count > 1 else 0
    if not helpers:
        return [work(i) for i in range(count)]
    results: dict[int, T] = {}
    errors: dict[int, BaseException] = {}
    unclaimed = iter(range(count))

    def claim() -> None:
        for i in unclaimed:
            try:
                results[i] = work(i)
            except BaseException as error:
                errors[i] = error
            if errors:
                return

    _helpers.width = helpers
    tasks = [_helpers.submit(claim) for _ in range(min(helpers, count - 1))]
    try:
        claim()
    finally:
        for task in tasks:
            task.cancel()
            task.wait()
    if errors:
        raise errors[min(errors)]
    return [results[i] for i in range(count)]


def parallel_ranges(work: Callable[[int, int], T], total: int, ns_each: float, most: int | None = None) -> list[T]:
    """Cover `range(total)` with calls of `work(start, stop)`, and return their results in order.

    `ns_each` is a rough cost of one element in nanoseconds: small jobs stay on the caller's thread.
    No call gets more than `most` elements.
    """
    shares = min(int(total * ns_each / _LEAST_SHARE_NS), total)
    if shares > 1:
        threads = get_num_threads()
        shares = min(shares - shares % threads or shares, threads * _SHARES_PER_THREAD) if threads > 1 else 1
    if most is not None and total > most:
        shares = max(shares, -(-total // most))
    if shares <= 1:
        return [work(0, total)]
    return parallel_map(lambda i: work(total * i // shares, total * (i + 1) // shares), shares)
