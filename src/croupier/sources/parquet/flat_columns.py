"""Packing columns whose decoded cells go to the records as they are."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from croupier.kernels.cpu.parquet import tables as t
from croupier.kernels.cpu.parquet.values import NO_NULLS, lay_out_strip, mark_nulls, select_rows
from croupier.rows.arrow_types import is_number, numpy_type, plain_type
from croupier.rows.numeric import needs_fill
from croupier.rows.records import Packer, RecordLayout, table_of
from croupier.rows.text_references import is_referenced
from croupier.runtime.memory import Array, address
from croupier.sources.parquet.groups import GroupReader
from croupier.sources.parquet.leaves import Decoded, is_stored_as_it_is, leaf_row
from croupier.sources.parquet.recoding import Recoder
from croupier.sources.parquet.targets import Cursors, RowRange, Target

_BYTE, _FLAGS = np.dtype(np.uint8), np.dtype(np.uint16)


class FlatLeaf(NamedTuple):
    target: Target
    row: list[int]
    """This is its row for the kernels' table."""
    kind: Any
    """This is the Arrow type of its cells."""
    recoder: Recoder | None = None


def as_flat(reader: GroupReader, layout: RecordLayout, target: Target) -> FlatLeaf | None:
    source, file, encoder = target.source, reader.file, target.encoder
    in_records = target.name in layout.fields and (encoder or not target.convert) and not source.type.num_fields
    if not in_records or not reader.columns.is_stored(reader.group.file, source.name):
        return None
    own = plain_type(reader.columns.own_field(reader.group.file, source.name).type)
    if own != source.type and not (is_referenced(own) and is_referenced(source.type)):
        return None
    leaf = file.layout.leaves[source.name][0]
    row = leaf_row(
        leaf, file.layout.stored.column(leaf), own, 0, target.fill if is_number(own) and not encoder else None
    )
    if (
        not is_stored_as_it_is(row, own)
        or row[t.LEAF_REPETITION]
        or (encoder and row[t.LEAF_TYPE] == t.FIXED_LEN_BYTE_ARRAY)
    ):
        return None
    if encoder is None:
        return FlatLeaf(target, row, source.type)
    recoder, width = Recoder(np.array(row), pa.types.is_unsigned_integer(own), encoder), encoder.dtype.itemsize
    row[t.LEAF_TYPE], row[t.LEAF_FILL] = t.INT32 if width == 4 else t.INT64, target.fill
    row[t.LEAF_WIDTH] = row[t.LEAF_CELL_WIDTH] = width
    return FlatLeaf(target, row, pa.from_numpy_dtype(encoder.dtype), recoder)


class FlatColumns:
    """Flat columns are decoded a strip of rows at a time, one bundle of leaves after another, and then packed together.

    So few pages are held at a time, and yet each record is written only once.
    """

    def __init__(
        self, layout: RecordLayout, bundles: Sequence[Sequence[FlatLeaf]], tables: list[Array], strip_bytes: int
    ) -> None:
        """`tables` has the rows of each bundle."""
        self.tables, self._targets = tables, [leaf.target for bundle in bundles for leaf in bundle]
        self._bounds = list(itertools.pairwise(itertools.accumulate(map(len, bundles), initial=0)))
        self._texts = [bool((table[:, t.LEAF_TYPE] == t.BYTE_ARRAY).any()) for table in tables]
        self.has_text, self._casts = any(self._texts), list[tuple[int, np.dtype[Any]]]()
        self._masks: dict[int, int] = {}  # For each record with flags, the bits that belong to these columns.
        self._recoders = [{n: leaf.recoder for n, leaf in enumerate(bundle) if leaf.recoder} for bundle in bundles]
        kinds = [leaf.kind for bundle in bundles for leaf in bundle]
        places, used = [target.place(layout) for target in self._targets], Counter[int]()
        self._flags = np.zeros((len(places), 2), np.int64)  # For each leaf, its column of flags and its bit there.
        for number, (target, (record, _, width)) in enumerate(zip(self._targets, places, strict=True)):
            field, kind = layout.fields[target.name], kinds[number]
            used[record] += width
            if field.flagged:
                self._masks[record] = self._masks.get(record, 0) | (bit := 1 << layout.bits[target.name])
                self._flags[number] = len(places) + list(self._masks).index(record), bit
            elif field.kind is None and target.fill is None and not pa.types.is_floating(kind):
                self._flags[number, 1] = NO_NULLS
            if field.kind is None and numpy_type(kind) != field.dtype:
                self._casts.append((number, numpy_type(kind)))
        self._entire = all(size == layout.field_bytes[record] for record, size in used.items())
        flags = [(*layout.places[record], _FLAGS.itemsize) for record in self._masks]
        self._places, self._order = table_of(places + flags * self._entire)
        self._widths = np.array(
            [leaf.row[t.LEAF_CELL_WIDTH] for b in bundles for leaf in b] + [_FLAGS.itemsize] * len(flags)
        )
        self.strip_rows = max(1, strip_bytes // int(self._widths.sum()))

    def recoders(self, table: Array) -> dict[int, Recoder]:
        """Return the recoders of one of its tables, by row."""
        return next(recoders for own, recoders in zip(self.tables, self._recoders, strict=True) if own is table)

    def pack(self, reader: GroupReader, cursors: Cursors, rows: RowRange, packer: Packer) -> Iterator[None]:
        """Pack the rows, and yield after each round."""
        strips, columns = rows.cut(-(-(rows.stop - rows.start) // self.strip_rows)), np.empty_like(self._widths)
        longest = strips[-1].stop - strips[-1].start
        room = reader.access.scratch.empty((lay_out_strip(self._widths, longest, 0, columns),), _BYTE)
        lay_out_strip(self._widths, longest, address(room), columns)

        def column(number: int, dtype: np.dtype[Any], count: int) -> Array:
            return room[columns[number] - address(room) :][: count * dtype.itemsize].view(dtype)

        for strip in strips:
            count = strip.length
            flags = [column(len(self._targets) + number, _FLAGS, count) for number in range(len(self._masks))]
            for own in flags:
                own.fill(0)
            for bundle in range(len(self.tables) if count else 0):
                yield from self._decode(bundle, reader, cursors, strip, columns, packer)
            cast = {n: self._targets[n].widened(column(n, dtype, count), packer.layout) for n, dtype in self._casts}
            addresses = columns.copy()
            for number, values in cast.items():
                addresses[number] = address(values)
            packer.write(self._places, addresses[self._order], strip.at, count, self._entire)
            for own, (record, mask) in zip(flags, () if self._entire else self._masks.items(), strict=False):
                packer.merge_flags(record, own, mask, strip.at)

    def _decode(
        self, bundle: int, reader: GroupReader, cursors: Cursors, strip: RowRange, columns: Array, packer: Packer
    ) -> Iterator[None]:
        """Decode a bundle's leaves to their columns of a strip."""
        (a, b), has_text, done = self._bounds[bundle], self._texts[bundle], 0
        with cursors(self.tables[bundle], strip.stop) as cursor:
            for start, stop in reader.rounds(cursor, strip.start, strip.stop, b - a):
                picked = strip.picked(start, stop)
                if not (count := stop - start if picked is None else len(picked)):
                    continue
                decoded = Decoded(cursor, start, stop, reader.access.scratch)
                if has_text:
                    decoded.keep_dictionaries(packer.arena, count / (stop - start))
                decoded.run_into(columns[a:b] + done * self._widths[a:b] if done else columns[a:b])
                if picked is not None:
                    select_rows(cursor.leaves, picked)
                if has_text:
                    decoded.keep_text(count, packer.arena)
                if (
                    decoded.has_levels
                    and (leaf := mark_nulls(cursor.leaves, self._flags[a:b], columns, done, count)) >= 0
                ):
                    raise needs_fill(self._targets[a + leaf].source.name)
                done += count
                del decoded
                yield
