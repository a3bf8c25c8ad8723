"""Picking numbers out of Thrift's compact protocol, in which footers, page headers and offset indexes are written."""

from typing import Any

import numpy as np

from croupier.kernels.cpu.intrinsics import i64, u64
from croupier.kernels.cpu.jit import inline, kernel
from croupier.kernels.cpu.parquet.tables import ABSENT, BAD_THRIFT
from croupier.kernels.cpu.simd import scratch
from croupier.runtime.memory import Array

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT = range(1, 13)
CUT_SHORT = -100
"""`extract` returns this if the bytes end too soon."""

_FIELDS, _DEPTH = 20, 32


def plan_of(root: dict[Any, Any]) -> Array:
    """Compile a description of what to pick out of a struct, for `extract`.

    It maps a field's number to the column for its value, or to the description of the structs in it. A field that is no
    integer gives where it starts, and in the next column where it stops. A struct with the key "row" gets a row of its
    own, with that key's value in column 0.
    """
    structs, plan = [{}, root], []
    for struct in structs:
        plan.append([struct.get("row", 0)] + [0] * (_FIELDS - 1))
        for field, wanted in struct.items():
            if isinstance(wanted, dict):
                plan[-1][field] = -len(structs)
                structs.append(wanted)
            elif field != "row":
                plan[-1][field] = wanted
    return np.array(plan, np.int64)


@inline
def varint(data: Array, at: int, size: int) -> tuple[int, int]:
    """Return an unsigned varint, and where it stops. That is past `size` if it is cut short or too long."""
    value, shift = u64(0), 0
    while at < size and shift < 64:
        byte = data[u64(at)]
        value, shift, at = value | u64(byte & 127) << u64(shift), shift + 7, at + 1
        if byte < 128:
            return i64(value), at
    return 0, size + 1


@inline
def _signed(value: int) -> int:
    return i64(u64(value) >> u64(1)) ^ -(value & 1)


@kernel
def extract(data: Array, at: int, plan: Array, out: Array, row: int) -> tuple[int, int]:
    """Write what `plan` picks from the struct at `at` to `out`, from `row` on.

    Return where the struct stops, or a fault, and the row after the last. Rows past the end of `out` are only counted.
    """
    size, depth, rows = len(data), 0, row + 1
    # For each open struct or list: its entry in the plan, its row, its last field or elements' kind, what is left.
    entries, homes, lasts, lefts = (
        scratch(_DEPTH, i64),
        scratch(_DEPTH, i64),
        scratch(_DEPTH, i64),
        scratch(_DEPTH, i64),
    )
    out[row, :] = ABSENT
    kind, entry = STRUCT, -1
    while True:
        value = at
        if kind in (STRUCT, LIST, SET):
            if depth == _DEPTH:
                return BAD_THRIFT, rows
            last, left = 0, -1
            if kind != STRUCT:
                if at >= size:
                    return CUT_SHORT, rows
                last, left, at = i64(data[at]) & 15, i64(data[at]) >> 4, at + 1
                if left == 15:
                    left, at = varint(data, at, size)
                if left < 0:
                    return BAD_THRIFT, rows
            elif entry < 0 and plan[-entry, 0]:
                row, rows = rows, rows + 1
                if row < len(out):
                    out[row, :] = ABSENT
                    out[row, 0] = plan[-entry, 0]
            entries[depth], homes[depth], lasts[depth], lefts[depth] = entry, row, last, left
            depth += 1
        elif I16 <= kind <= I64 or kind == BINARY:
            number, at = varint(data, at, size)
            if kind != BINARY:
                value = _signed(number)
            else:
                at = at + number if 0 <= number <= size else size + 1
        elif TRUE <= kind <= DOUBLE:
            at += 8 if kind == DOUBLE else 1
        else:
            return BAD_THRIFT, rows
        if entry > 0 and row < len(out):
            out[row, entry] = value
        while True:  # Find the next value.
            if at > size:
                return CUT_SHORT, rows
            if not depth:
                return at, rows
            top = depth - 1
            row, entry = homes[top], entries[top]
            if lefts[top] > 0:
                kind, entry, lefts[top] = lasts[top], min(entry, 0), lefts[top] - 1
                break
            if lefts[top] < 0 and at == size:
                return CUT_SHORT, rows
            header = 0 if not lefts[top] else i64(data[at])
            at += lefts[top] < 0
            if not header:
                depth = top
                if entry > 0 and not lefts[top] and row < len(out) and entry + 1 < out.shape[1]:
                    out[row, entry + 1] = at
                continue
            kind, field = header & 15, lasts[top] + (header >> 4)
            if not header >> 4:
                field, at = varint(data, at, size)
                field = _signed(field)
            lasts[top], entry = field, plan[-entry, field] if entry < 0 and 0 < field < _FIELDS else 0
            if kind != TRUE and kind != FALSE:
                break
            if entry > 0 and row < len(out):  # A boolean field's value is its kind.
                out[row, entry] = kind == TRUE
