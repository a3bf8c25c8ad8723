"""Writing gathered rows to the caller's `out`. Everything is checked before anything is written."""

import contextlib
from typing import Any

import numpy as np

from croupier.order.span import Indices, Span
from croupier.rows.arrays import COPIED_BYTES
from croupier.rows.base import Rows
from croupier.rows.nested import paired
from croupier.rows.writable import Writable, same_memory
from croupier.runtime.memory import Array
from croupier.runtime.signals import signals_deferred


def write_out(rows: Rows, indices: Indices, out: Any) -> None:
    writes: list[tuple[Writable, Any, bool]] = []
    written: list[tuple[Array, Rows, bool, str]] = []
    for leaf, part, name in paired(rows, out, "out"):
        targets = leaf.check_out(part, len(indices), name)
        in_place = leaf.stored_in(part)
        if any(_repeats(leaf, part, other, earlier) for other, earlier, _ in writes):
            continue
        for target in targets:
            _refuse_overlap(target, name, written)
            written.append((target, leaf, in_place, name))
        writes.append((leaf, part, in_place))
    for leaf, part, in_place in writes:
        for target, owner, _, name in written:
            if not (in_place and owner is leaf) and any(np.shares_memory(target, read) for read in leaf.footprint()):
                raise _overlap(name, "the data, without being the same rows")
        if in_place and any(part is other and not inside for _, other, inside in writes):
            raise _overlap("out", "itself")
    if isinstance(indices, np.ndarray) and any(np.may_share_memory(indices, target) for target, *_ in written):
        indices = indices.copy()
    elif (
        isinstance(indices, Span)
        and len(writes) > 2
        and not rows.on_gpu
        and not any(in_place for *_, in_place in writes)
    ):
        indices.share()

    # Half of a shuffle in place would have lost rows. A little data in one piece is written in a single step.
    one_step = len(writes) == 1 and rows.length * rows.row_bytes <= COPIED_BYTES and type(out) is np.ndarray
    with signals_deferred() if any(in_place for *_, in_place in writes) and not one_step else contextlib.nullcontext():
        for leaf, part, in_place in writes:
            if in_place:
                leaf.reorder(indices)
            else:
                leaf.fill(indices, part)


def _repeats(leaf: Writable, part: Any, other: Writable, earlier: Any) -> bool:
    """Return whether this is an earlier write over again, as for `(x, x)`, which must be permuted only once."""
    if leaf.data is other.data and part is earlier:
        return True
    mine, theirs = leaf.footprint(), other.footprint()
    twins = len(mine) == len(theirs) == 1 and same_memory(mine[0], theirs[0])
    return twins and leaf.stored_in(part) and other.stored_in(earlier)


def _refuse_overlap(target: Array, name: str, written: list[tuple[Array, Rows, bool, str]]) -> None:
    if not target.flags.forc and target.size and _overlaps_itself(target):
        raise _overlap(name, "itself, as a broadcast or a sliding window does")
    for earlier, _, _, earlier_name in written:
        if np.shares_memory(target, earlier):
            raise _overlap(name, earlier_name)


def _overlaps_itself(array: Array) -> bool:
    """Return whether two elements share memory.

    They can only if, along the first axis where they differ, a later part overlaps the first.
    """
    while array.ndim:
        if np.shares_memory(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def _overlap(name: str, what: str) -> ValueError:
    return ValueError(f"{name} overlaps {what}, so rows would be lost. Pass separate memory, or leave out= out.")
