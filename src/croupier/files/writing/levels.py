"""Taking a column apart into its leaves, each with the levels that say where its values belong."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from croupier.kernels.cpu.parquet import encoding as kernels
from croupier.rows.arrow import ArrowRows
from croupier.rows.arrow_types import fixed_width, offsets_of, own_values, storage
from croupier.rows.numeric import validity
from croupier.runtime.memory import Allocator, Array, address
from croupier.sources.parquet.thrift import varint

_BYTE = np.dtype(np.uint8)


class Runs(NamedTuple):
    """Each run is the values of one innermost list, or else has no values and stands for a null or an empty list."""

    repetitions: Array
    """Each run's first entry has this level, and its others the greatest."""
    definitions: Array
    """A run with no values has this level."""
    counts: Array


class PageLevels(NamedTuple):
    """These are the encoded levels of some rows, which have a range of the leaf's values."""

    rows: int
    entries: int
    values: slice
    repetitions: bytes
    definitions: bytes


class Levels(NamedTuple):
    """These are the levels of some rows, down to some depth. Few columns need `runs`, which is slow for short ones."""

    rows: int
    repetition: int = 0
    definition: int = 0
    valid: Array | None = None
    """In a flat column with nulls, this says which rows have a value."""
    runs: Runs | None = None

    def _one_by_one(self) -> Runs:
        """Return runs of at most one value."""
        if self.runs is None:
            counts = np.ones(self.rows, np.int64) if self.valid is None else self.valid.astype(np.int64)
            return Runs(np.zeros(self.rows, _BYTE), np.zeros(self.rows, _BYTE), counts)
        repetitions, definitions, counts = self.runs
        if counts.max(initial=0) <= 1:
            return Runs(repetitions, definitions.copy(), counts.copy())
        entries = np.maximum(counts, 1)
        each = np.full(entries.sum(), self.repetition, _BYTE)
        each[entries.cumsum() - entries] = repetitions
        return Runs(each, definitions.repeat(entries), np.minimum(counts, 1).repeat(entries))

    def _with_counts(self, counts: Array) -> Runs:
        """Return the runs in which each value so far has become so many. None means that it ends at this depth."""
        runs = self._one_by_one()
        present = slice(None) if len(counts) == len(runs.counts) else runs.counts > 0
        runs.definitions[present], runs.counts[present] = self.definition, counts
        return runs

    def optional(self, valid: Array | None) -> Levels:
        if valid is None or (self.runs is None and not self.definition):
            return self._replace(definition=self.definition + 1, valid=self.valid if valid is None else valid)
        return Levels(self.rows, self.repetition, self.definition + 1, None, self._with_counts(valid))

    def repeated(self, lengths: Array) -> Levels:
        return Levels(self.rows, self.repetition + 1, self.definition + 1, None, self._with_counts(lengths))

    def pages(self, count: int) -> Iterator[PageLevels]:
        """Cut the rows evenly into pages. Shuffled rows are alike, so those have about equal sizes."""
        cuts, done = [self.rows * page // count for page in range(count + 1)], 0
        runs = self._one_by_one() if self.valid is not None and self.definition > 1 else self.runs
        firsts = np.append(np.flatnonzero(runs.repetitions == 0), len(runs.counts))[cuts].tolist() if runs else cuts
        for page in range(count):
            rows, own = cuts[page + 1] - cuts[page], slice(firsts[page], firsts[page + 1])
            if runs is not None:
                entries, values, repetitions, definitions = self._encoded(Runs(*(part[own] for part in runs)))
            elif self.valid is not None:
                bits = np.packbits(self.valid[own], bitorder="little").tobytes()
                entries, values, repetitions = rows, int(np.count_nonzero(self.valid[own])), b""
                definitions = varint(2 * len(bits) + 1) + bits
            else:
                entries, values, repetitions = rows, rows, b""
                definitions = varint(2 * rows) + bytes([self.definition]) if self.definition else b""
            yield PageLevels(rows, entries, slice(done, done + values), repetitions, definitions)
            done += values

    def _encoded(self, runs: Runs) -> tuple[int, int, bytes, bytes]:
        """Return the entries of some runs, their values, and both kinds of their levels."""
        values, empty = int(runs.counts.sum()), runs.counts == 0
        entries, definitions = values + int(np.count_nonzero(empty)), np.where(empty, runs.definitions, self.definition)

        def encoded(firsts: Array, most: int) -> bytes:
            width, others = most.bit_length(), np.full(len(firsts), most, _BYTE)
            out = np.empty(min(entries, 32 * len(firsts)) * (width + 1) // 4 + 8 * len(firsts) + 32, _BYTE)
            return (
                out[: kernels.put_levels(firsts, others, runs.counts, width, address(out))].tobytes() if most else b""
            )

        return entries, values, encoded(runs.repetitions, self.repetition), encoded(definitions, self.definition)


def leaves_of(array: Any, field: Any, levels: Levels, allocator: Allocator) -> Iterator[tuple[Levels, Any]]:
    """Yield the levels of each leaf of a column, and its values, of which none is null."""
    array, kind = storage(array), getattr(field.type, "storage_type", field.type)
    if types.is_null(array.type):
        yield levels.optional(np.zeros(len(array), bool)), array[:0]
        return
    valid = validity(array) if array.null_count else None
    if field.nullable:
        levels, array = levels.optional(valid), array if valid is None else _without_nulls(array, valid, allocator)
    elif valid is not None:
        raise ValueError(f"The field {field.name!r} has nulls, which its schema forbids. Make it nullable.")
    if types.is_struct(kind):
        for number, child in enumerate(kind):
            yield from leaves_of(array.field(number), child, levels, allocator)
    elif kind.num_fields:
        lengths, values = _lists(array)
        yield from leaves_of(values, kind.field(0), levels.repeated(lengths), allocator)
    else:
        yield levels, array


def _lists(array: Any) -> tuple[Array, Any]:
    if types.is_fixed_size_list(array.type):
        return np.full(len(array), array.type.list_size), own_values(array)
    if types.is_list_view(array.type) or types.is_large_list_view(array.type):
        return array.sizes.to_numpy(), array.flatten()
    return np.diff(offsets_of(array)), own_values(array)


def _without_nulls(array: Any, valid: Array, allocator: Allocator) -> Any:
    if types.is_dictionary(array.type):
        codes = _without_nulls(array.indices, valid, allocator)
        return pa.DictionaryArray.from_arrays(codes, array.dictionary, ordered=array.type.ordered, safe=False)
    if (width := fixed_width(array.type)) not in (4, 8):
        return ArrowRows(array).take(np.flatnonzero(valid), allocator)
    count = len(array) - array.null_count
    out = allocator.empty((count * width + 8,), _BYTE)
    kernels.drop_nulls(array.buffers()[1].address + array.offset * width, width, valid.view(_BYTE), address(out))
    return pa.Array.from_buffers(array.type, count, [None, pa.py_buffer(out)])
