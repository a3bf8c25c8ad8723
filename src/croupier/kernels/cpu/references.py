"""Text that is held by reference: the address of four bytes that give a value's length, and come just before it.

That is how Parquet lays out plain pages and dictionaries, so their values can be gathered from where they lie. A null
has the reference 0. The memory behind a value must go on for `SLACK` more bytes.
"""

from croupier.kernels.cpu.gather import copy_row, prefetch_row
from croupier.kernels.cpu.intrinsics import half_word_at, i64, move, prefetch, u32, u64
from croupier.kernels.cpu.jit import inline, kernel
from croupier.kernels.cpu.simd import array_at, splat, store_at
from croupier.runtime.memory import Array

SLACK = 32
# A call serves many columns, each with a row of this table. OFFSETS, of OFFSET_SIZE bytes each, and TEXT are written.
REFERENCES, OFFSETS, OFFSET_SIZE, TEXT, BYTES, NULLS, COLUMNS = range(7)

_AHEAD = 96


@inline
def _length(reference: int) -> int:
    return i64(u32(half_word_at(reference))) if reference else 0


@inline
def _measure(references: Array, offsets: Array) -> tuple[int, int]:
    total = nulls = offsets[0] = 0
    for i in range(len(references)):
        prefetch(references[u64(min(i + _AHEAD, len(references) - 1))])
        total, nulls = total + _length(references[i]), nulls + (references[i] == 0)
        offsets[u64(i + 1)] = total
    return total, nulls


@inline
def _copy(references: Array, offsets: Array, target: int) -> None:
    for i in range(len(references)):
        start, size = i64(offsets[i]), i64(offsets[u64(i + 1)]) - i64(offsets[i])
        if (
            size <= SLACK
        ):  # Branches on a short value's length would be mispredicted. The next one overwrites the excess.
            move(target + start, references[i] + 4 if size else target, SLACK)
        else:
            later = u64(min(i + 4, len(references) - 1))
            prefetch_row(references[later], i64(offsets[later + u64(1)]) - i64(offsets[later]))
            copy_row(target + start, references[i] + 4, size)


@kernel
def measure_text(table: Array, count: int) -> None:
    """Write the offsets of each column's `count` values, and their total bytes and nulls."""
    for column in table:
        references = array_at(column[REFERENCES], count, i64)
        if column[OFFSET_SIZE] == 4:
            column[BYTES], column[NULLS] = _measure(references, array_at(column[OFFSETS], count + 1, u32))
        else:
            column[BYTES], column[NULLS] = _measure(references, array_at(column[OFFSETS], count + 1, i64))


@kernel
def copy_text(table: Array, count: int) -> None:
    """Lay each column's values end to end, at the offsets that `measure_text` wrote."""
    for column in table:
        references = array_at(column[REFERENCES], count, i64)
        if column[OFFSET_SIZE] == 4:
            _copy(references, array_at(column[OFFSETS], count + 1, u32), column[TEXT])
        else:
            _copy(references, array_at(column[OFFSETS], count + 1, i64), column[TEXT])


@kernel
def move_text(references: Array, kept: Array, target: int) -> int:
    """Move the values that lie in none of the `kept` (start, stop) ranges to `target`, and return their bytes.

    With a target of 0 they are only measured.
    """
    total = 0
    for i in range(len(references)):
        reference, inside = references[i], references[i] == 0
        for start, stop in kept:
            inside |= start <= reference < stop
        if not inside:
            size = 4 + _length(reference)
            if target:
                copy_row(target + total, reference, size)
                references[i] = target + total
            total += size
    return total


@kernel
def add_lengths(offsets: Array, text: int, target: int, references: Array) -> None:
    """Copy values that are laid end to end to `target`, each after its length, and write a reference to each."""
    for i in range(len(references)):
        references[i], size = target, offsets[i + 1] - offsets[i]
        store_at(target, splat(u32(size), 1))
        copy_row(target + 4, text + offsets[i], size)
        target += 4 + size
