"""Splits and folds. Each part is a view, whose `.indices` say which rows it has."""

import math
import numbers
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, overload

import numpy as np

from croupier.order.maps import Gap, Progression
from croupier.order.seeds import Seed
from croupier.order.shares import apportion
from croupier.rows.base import Rows, rows_of
from croupier.runtime.arguments import check_int
from croupier.scans.scan import Scan
from croupier.scans.splits import ScanAssignment
from croupier.views.assignment import Assignment
from croupier.views.subset import Subset

_HASHED_SHARES = 2**63

Fold = tuple[Any, Any]


class Folds(Sequence[Fold]):
    """`Folds` is a sequence of (train, valid) pairs, each made when it is asked for."""

    def __init__(self, make: Callable[[int], Fold], count: int) -> None:
        self._make, self._numbers = make, range(count)

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, at: int) -> Fold: ...
    @overload
    def __getitem__(self, at: slice) -> list[Fold]: ...
    def __getitem__(self, at: int | slice) -> Fold | list[Fold]:
        return list(map(self._make, self._numbers[at])) if isinstance(at, slice) else self._make(self._numbers[at])

    def __repr__(self) -> str:
        return f"Folds({len(self)} pairs)"


def _sizes(sizes: Any, n: int) -> tuple[list[int], bool]:
    """Return the number of rows in each split, and whether they were given as counts."""
    given = list(sizes) if np.iterable(sizes) else [sizes]
    if not given or not all(isinstance(size, numbers.Real) and not isinstance(size, bool) for size in given):
        raise TypeError(f"sizes must be a count or a fraction, or several, but got {sizes!r}.")
    counts = all(isinstance(size, numbers.Integral) for size in given)
    total = n if counts else 1
    if not np.iterable(sizes):
        given.append(n - sizes if counts else float(1 - Decimal(str(float(sizes)))))
    if not all(size >= 0 for size in given) or not math.isclose(sum(given), total, rel_tol=0, abs_tol=1e-6):
        kind = f"counts that add up to the {n} rows" if counts else "fractions that add up to 1"
        raise ValueError(f"sizes must be {kind}, none negative, but got {sizes!r}. Add a split for any rows left over.")
    return [int(size) for size in given] if counts else apportion(n, given), counts


def split_rows(
    data: Any, sizes: Any, *, shuffle: bool = False, seed: Seed | None = None, stratify: Any = None, groups: Any = None
) -> tuple[Any, ...]:
    """Return a tuple of views that share out the rows of `data`.

    A scan gives scans. It takes no `stratify`, and its `groups` are columns, which are split by a hash of their values
    and of `seed`, so that a key keeps its side when files are added.

    Args:
        data: any container of rows, a view or a scan.
        sizes: counts or fractions, one for each split. A single one means itself and the rest.
        shuffle: choose rows at random. Otherwise earlier rows go to earlier splits.
        seed: a non-negative int or a tuple of them. `None` draws one.
        stratify: labels, or a column's name, or several of either. Each class is split in the same proportions.
        groups: the same. Rows with one label stay together, so sizes are only approximate.
    """
    if isinstance(data, Scan):
        return _split_scan(data, sizes, ScanAssignment(data, "split", shuffle, seed, stratify, groups))
    rows = rows_of(data)
    wanted, exact = _sizes(sizes, rows.length)
    assignment = Assignment(rows, "split", shuffle, seed, stratify, groups)
    assignment.assign(wanted)
    if exact and assignment.sizes != wanted:
        raise ValueError(f"Whole groups give splits of {assignment.sizes} rows, not {wanted}. Give sizes as fractions.")
    return tuple(map(assignment.view, range(len(wanted))))


def _split_scan(scan: Scan, sizes: Any, assignment: ScanAssignment) -> tuple[Scan, ...]:
    by_hash = assignment.columns is not None
    if by_hash and all(isinstance(size, numbers.Integral) for size in (sizes if np.iterable(sizes) else [sizes])):
        raise ValueError(f"A split by hash cannot have the exact counts {sizes!r}. Give sizes as fractions.")
    assignment.assign(wanted := _sizes(sizes, _HASHED_SHARES if by_hash else len(scan))[0])
    return tuple(map(assignment.view, range(len(wanted))))


def _around(assignment: Assignment | ScanAssignment, fold: int) -> Fold:
    return assignment.view(fold, inside=False), assignment.view(fold)


def kfolds(
    data: Any, k: int = 5, *, shuffle: bool = False, seed: Seed | None = None, stratify: Any = None, groups: Any = None
) -> Folds:
    """Return (train, valid) pairs of views that validate each row once.

    Args:
        k: the number of pairs.
        data, shuffle, seed, stratify, groups: as for `split_rows`.
    """
    rows, k = data if isinstance(data, Scan) else rows_of(data), check_int("k", k, 2)
    if k > (length := len(rows) if isinstance(rows, Scan) else rows.length):
        raise ValueError(f"k must be at most the number of rows, {length}, but got {k}.")
    sizes = [length // k + (fold < length % k) for fold in range(k)]
    if isinstance(rows, Scan):
        of_scan = ScanAssignment(rows, "fold", shuffle, seed, stratify, groups)
        of_scan.assign(sizes if groups is None else [1] * k)
        return Folds(partial(_around, of_scan), k)
    assignment = Assignment(rows, "fold", shuffle, seed, stratify, groups)
    if (classes := assignment.classes) is not None and classes.counts.min() < k:
        raise ValueError(
            f"Class {classes.names()[classes.counts.argmin()]!r} has {classes.counts.min()} rows, too few for {k} "
            "folds. Lower k, or merge or leave out that class."
        )
    assignment.assign(sizes)
    return Folds(partial(_around, assignment), k)


def _block(rows: Rows, start: int, size: int) -> Subset:
    return Subset(rows, Progression(start), size, "fold", start)


def _leaving_out(rows: Rows, p: int, fold: int) -> Fold:
    start, size = fold * p, min(p, rows.length - fold * p)
    return Subset(rows, Gap(start, size), rows.length - size, "fold", "around", start), _block(rows, start, size)


def leave_p_out(data: Any, p: int = 1) -> Folds:
    """Return a (train, valid) pair of views for each block of consecutive rows.

    Args:
        data: any container of rows, or a view.
        p: the rows in a block. The last block may be shorter.
    """
    rows, p = rows_of(data), check_int("p", p, 1)
    if p >= rows.length:
        raise ValueError(
            f"p must be below the number of rows, {rows.length}, so that some are left to train on, but got {p}."
        )
    return Folds(partial(_leaving_out, rows, p), -(-rows.length // p))


def _up_to(rows: Rows, first: int, size: int, gap: int, fold: int) -> Fold:
    return _block(rows, 0, first + fold * size - gap), _block(rows, first + fold * size, size)


def time_folds(data: Any, k: int = 5, *, gap: int = 0) -> Folds:
    """Return (train, valid) pairs of views, each of which validates on a block and trains on the rows before it.

    Args:
        data: rows in the order of time.
        k: the number of pairs, whose blocks are the last `k`.
        gap: the rows to leave out before each block.
    """
    rows, k, gap = rows_of(data), check_int("k", k, 1), check_int("gap", gap)
    size = rows.length // (k + 1)
    first = rows.length - k * size
    if not size or first <= gap:
        raise ValueError(f"{rows.length} rows are too few for {k} folds with a gap of {gap}. Lower k or gap.")
    return Folds(partial(_up_to, rows, first, size, gap), k)
