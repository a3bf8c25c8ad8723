"""Views that draw rows: `sample`, `oversample` and `undersample`."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from croupier.ops.shuffle import shuffle
from croupier.ops.unique import unique
from croupier.order.draws import Draws, Weights, checked_weights
from croupier.order.permutation import MAX_LENGTH, Permutation
from croupier.order.seeds import Seed, SeedTuple, seed_tuple
from croupier.order.span import Span
from croupier.rows.base import rows_of
from croupier.runtime.arguments import check_bool, check_int
from croupier.runtime.memory import Array
from croupier.views.labels import classes_of
from croupier.views.subset import Subset, listed


def sample(data: Any, n: int, *, replace: bool = False, weights: Any = None, seed: Seed | None = None) -> Subset:
    """Return a view of random rows.

    Args:
        data: any container of rows, or a view.
        n: how many rows.
        replace: let a row be drawn more than once.
        weights: one for each row. Each draw then picks a row in proportion to its weight.
        seed: a non-negative int or a tuple of them. `None` draws one.
    """
    rows, n, key = rows_of(data), check_int("n", n, 0, MAX_LENGTH), seed_tuple(seed)
    replace = check_bool("replace", replace)
    chances = None if weights is None else checked_weights(weights, rows.length)
    available = rows.length if chances is None else np.count_nonzero(chances)
    if n > available and not (replace and available):
        raise ValueError(f"n is {n}, but only {available} rows can be drawn. Lower n, or pass replace=True.")
    if replace:
        table = None if chances is None else Weights(chances, rows.length)
        draws = Draws(rows.length, key, table)
        return Subset(rows, draws, n, "sample", key, table.fingerprint if table else "uniform", drawn=seed is None)
    if chances is None:
        return Subset(rows, Permutation(rows.length, key), n, "sample", key, drawn=seed is None)
    return listed(rows, _without_replacement(chances, n, key), "sample", seed is None)


def _without_replacement(weights: Array, n: int, seed: SeedTuple) -> Array:
    """Draw with replacement and pass over repeats, which is the same. Then drop the rows drawn, and go on."""
    chosen = [np.empty(0, np.int64)]
    while n:
        draws = Draws(len(weights), (*seed, len(chosen)), Weights(weights, len(weights)))
        chosen.append(unique(Span(draws, 0, max(2 * n + 64, len(weights) // 4)).array(), sorted=False)[:n])
        weights[chosen[-1]] = 0
        n -= len(chosen[-1])
    return np.concatenate(chosen)


def _rebalanced(data: Any, labels: Any, seed: Seed | None, name: str, sizes: Callable[[Array], Array]) -> Subset:
    """Return a shuffled view with `sizes(counts)` rows of the classes: whole rounds of each, and the rest at random."""
    rows, key = rows_of(data), seed_tuple(seed)
    classes = classes_of(rows, labels, "labels")
    chosen = [np.empty(0, np.int64)]
    wanted = sizes(classes.counts).tolist() if rows.length else []
    for number, (members, size) in enumerate(zip(classes.members(), wanted, strict=True)):
        rounds, rest = divmod(size, len(members))
        chosen += [np.tile(members, rounds), members[Permutation(len(members), (*key, number))[:rest]]]
    return listed(rows, shuffle(np.concatenate(chosen), seed=key), name, seed is None)


def oversample(data: Any, labels: Any, *, ratio: float = 1.0, seed: Seed | None = None) -> Subset:
    """Return a shuffled view with every row, and repeats of the smaller classes' rows.

    Args:
        data: any container of rows, or a view.
        labels: an array or a column's name, or several of either, whose combinations are then the classes.
        ratio: bring each class up to this share of the largest's rows.
        seed: a non-negative int or a tuple of them. `None` draws one.
    """
    if not (isinstance(ratio, int | float | np.floating) and 0 < ratio <= 1):
        raise ValueError(f"ratio must be above 0 and at most 1, but got {ratio!r}.")
    exact = Fraction(str(float(ratio)))
    return _rebalanced(
        data, labels, seed, "oversample", lambda counts: np.maximum(counts, math.ceil(exact * int(counts.max())))
    )


def undersample(data: Any, labels: Any, *, seed: Seed | None = None) -> Subset:
    """Return a shuffled view in which each class has as many rows, chosen at random, as the smallest.

    Args:
        data, labels, seed: as for `oversample`.
    """
    return _rebalanced(data, labels, seed, "undersample", lambda counts: np.full_like(counts, counts.min()))
