"""Decoding a range of a row group's rows straight into packed records."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from croupier.kernels.cpu.parquet import tables as t
from croupier.kernels.cpu.parquet.values import select_rows
from croupier.rows.arrow import ArrowRows
from croupier.rows.arrow_types import has_text, is_number, numpy_type, plain_type, view_of
from croupier.rows.numeric import as_dense, needs_fill, validity
from croupier.rows.records import Packer, RecordLayout, table_of
from croupier.rows.text_references import REFERENCE, is_referenced, keep_text, references_in, resolved, with_text_in
from croupier.runtime.memory import FRESH, Array, address
from croupier.sources.parquet.footers import page_counts
from croupier.sources.parquet.groups import GroupReader
from croupier.sources.parquet.leaves import Decoded, is_stored_as_it_is, leaf_row
from croupier.sources.parquet.pages import PageCursor

_LONG_TEXT_BYTES = 64  # A column with more for each row is decoded alone, into the window's own memory.
_LEAST_ROUND_ROWS = 1 << 15


class Target(NamedTuple):
    """A target says where a column of the files goes: to a field of the records, a part of one, or a loose column."""

    source: Any
    """This is the Arrow field that is read."""
    name: str
    offset: int = 0
    shape: tuple[int, ...] = ()
    fill: Any = None
    """These two say how the column becomes a NumPy array, if its field is one."""
    encode: Callable[[Any], Any] | None = None
    """This turns an Arrow array into the one that is stored."""


class RowRange(NamedTuple):
    """These are the stored rows from `start` to `stop`, or those of them that the mask `chosen` picks."""

    start: int
    stop: int
    chosen: Array | None
    at: int
    """They go to the packed rows from this one on."""

    def picked(self, start: int, stop: int) -> Array | None:
        """Return the numbers of the chosen rows within a range, counted from its start, unless all are chosen."""
        mask = None if self.chosen is None else self.chosen[start - self.start : stop - self.start]
        return None if mask is None or mask.all() else np.flatnonzero(mask)


class FlatColumns:
    """Flat columns are those whose decoded cells go to the records as they are. One call decodes many of them."""

    def __init__(self, layout: RecordLayout, leaves: Sequence[tuple[int, list[int], list[Target]]]) -> None:
        """Each leaf comes with its number in the file, its row for the kernels, and its targets."""
        self.leaves, self.table = [leaf for leaf, _, _ in leaves], np.array([row for _, row, _ in leaves], np.int64)
        self._row_bytes = int((self.table[:, t.LEAF_WIDTH] + 1).sum())
        self.has_text = bool((self.table[:, t.LEAF_TYPE] == t.BYTE_ARRAY).any())
        uses = [(number, target) for number, (_, _, targets) in enumerate(leaves) for target in targets]
        self._places, order = table_of([_place(layout, target) for _, target in uses])
        uses = [uses[use] for use in order.tolist()]
        self._sources = np.array([number for number, _ in uses])
        self._casts, self._without_nulls, flags = [], dict[int, str](), defaultdict(list)
        for column, (number, target) in enumerate(uses):
            field, kind = layout.fields[target.name], target.source.type
            if field.kind is None and numpy_type(kind) != field.dtype:
                self._casts.append((column, number, numpy_type(kind), target))
            if field.kind is None and target.fill is None and not pa.types.is_floating(kind):
                self._without_nulls[number] = target.source.name
            if field.flagged:
                flags[layout.places[target.name][0]].append((number, layout.bits[target.name]))
        self._flags = {record: np.array(pairs).T.copy() for record, pairs in flags.items()}

    def pack(self, reader: GroupReader, cursor: PageCursor, rows: RowRange, packer: Packer) -> Iterator[None]:
        """Pack the rows, and yield after each round."""
        at, leaves, scratch = rows.at, cursor.leaves, reader.access.scratch
        for start, stop in reader.rounds(cursor, rows.start, rows.stop, self._row_bytes):
            picked = rows.picked(start, stop)
            if not (count := stop - start if picked is None else len(picked)):
                continue
            decoded = Decoded(cursor, start, stop, scratch)
            if self.has_text:
                decoded.keep_dictionaries(packer.arena, count / (stop - start))
            decoded.run(scratch, False)
            if picked is not None:
                select_rows(leaves, picked)
            if leaves[:, t.LEAF_DEFINITIONS].any():
                self._check_nulls(decoded, count)
            for leaf in decoded.text_outside(packer.arena) if self.has_text else ():
                keep_text(decoded.cells(leaf, count).view(REFERENCE), packer.arena)
            addresses, cast = leaves[self._sources, t.LEAF_OUT], []
            for column, leaf, dtype, target in self._casts:
                cast.append(_widened(decoded.cells(leaf, count).view(dtype), packer.layout, target))
                addresses[column] = address(cast[-1])
            packer.write(self._places, addresses, at, count)
            for record, (own, bits) in self._flags.items():
                packer.mark_nulls(
                    record, bits, leaves[own, t.LEAF_DEFINITIONS], leaves[own, t.LEAF_DEFINITION], at, count
                )
            at += count
            del decoded, cast
            yield

    def _check_nulls(self, decoded: Decoded, count: int) -> None:
        for leaf, name in self._without_nulls.items():
            if decoded.leaves[leaf, t.LEAF_DEFINITIONS] and not decoded.levels(leaf, t.LEAF_DEFINITIONS)[:count].all():
                raise needs_fill(name)


class OtherColumn:
    """Any other column is put together as an Arrow array first."""

    def __init__(self, reader: GroupReader, targets: list[Target]) -> None:
        self._targets, self._source = targets, targets[0].source
        nesting = reader.nesting(self._source)
        self.leaves, self.table = (
            (nesting.leaves, nesting.table) if nesting else ([], np.empty((0, t.LEAF_COLUMNS), np.int64))
        )
        self.has_text = has_text(self._source.type)

    def pack(self, reader: GroupReader, cursor: PageCursor | None, rows: RowRange, packer: Packer) -> Iterator[None]:
        """Pack the rows, and yield after each round."""
        layout, start, at = packer.layout, rows.start, rows.at
        loose = any(target.name in layout.loose for target in self._targets)
        stays = loose and (layout.by_reference or not self.has_text)  # Whether what is decoded is what is kept.
        for array in reader.references(
            self._source, start, rows.stop, cursor, packer.arena if stays and rows.chosen is None else None
        ):
            picked, start = rows.picked(start, start + len(array)), start + len(array)
            if rows.chosen is not None and (picked is not None or stays):
                picked = np.arange(len(array)) if picked is None else picked
                array = ArrowRows(array).take(picked, packer.arena if stays else reader.access.scratch)
            if len(array) and self.has_text and layout.by_reference:
                array = with_text_in(array, self._source.type, packer.arena)
            for target in self._targets if len(array) else ():
                self._store(array, target, at, packer)
            at += len(array)
            yield

    def _store(self, array: Any, target: Target, at: int, packer: Packer) -> None:
        layout, kind = packer.layout, self._source.type
        if target.name in layout.loose:
            return packer.add(target.name, at, array if layout.by_reference else resolved(array, kind, packer.arena))
        field = layout.fields[target.name]
        if target.encode is not None:
            array = target.encode(resolved(array, kind, FRESH))
        if field.kind is None:
            cells = _widened(
                as_dense(resolved(array, kind, FRESH), target.shape, target.fill, self._source.name), layout, target
            )
        elif is_referenced(field.kind):
            cells = references_in(array)
        else:
            cells = as_dense(array, (), False, "") if pa.types.is_boolean(field.kind) else view_of(array, field.dtype)
        cells = np.ascontiguousarray(cells)
        packer.write(table_of([_place(layout, target)])[0], address(cells), at, len(array))
        if field.flagged:
            valid = validity(array) if array.null_count else None
            bits, levels, greatest = np.array(
                [[layout.bits[target.name]], [0 if valid is None else address(valid)], [1]]
            )
            packer.mark_nulls(layout.places[target.name][0], bits, levels, greatest, at, len(array))


Unit = FlatColumns | OtherColumn
"""A unit is the columns that one job reads together."""


def units_of(reader: GroupReader, layout: RecordLayout, targets: Sequence[Target], room: int) -> list[Unit]:
    """Share out the targets among units, for files like the reader's. A unit's pages should fit in `room` bytes."""
    by_source: dict[str, list[Target]] = defaultdict(list)
    for target in sorted(targets, key=lambda target: (layout.places.get(target.name, (-1, 0)), target.offset)):
        by_source[target.source.name].append(target)
    chunks = reader.chunks
    held = page_bytes(chunks, min(reader.rows, _LEAST_ROUND_ROWS) / reader.rows).tolist()
    units: list[Unit] = []
    records: dict[int, list[tuple[int, list[int], list[Target]]]] = defaultdict(list)
    for own in by_source.values():
        if (flat := _as_flat(reader, layout, own)) is None:
            units.append(OtherColumn(reader, own))
        elif (
            flat[1][t.LEAF_TYPE] == t.BYTE_ARRAY and chunks[flat[0], t.CHUNK_RAW_SIZE] > _LONG_TEXT_BYTES * reader.rows
        ):
            units.append(FlatColumns(layout, [flat]))
        else:
            records[layout.places[own[0].name][0]].append(flat)
    bundles: list[list[tuple[int, list[int], list[Target]]]] = []
    used = room
    for leaves in records.values():  # A record is best written whole, so a unit ends with one if it can.
        for number, leaf in enumerate(leaves):
            coming = held[leaf[0]] if number else 2 * sum(held[other[0]] for other in leaves) + used
            if used + coming > room:
                bundles.append([])
                used = 0
            bundles[-1].append(leaf)
            used += held[leaf[0]]
    return units + [FlatColumns(layout, sorted(bundle, key=lambda leaf: leaf[0])) for bundle in bundles]


def page_bytes(chunks: Array, share: float) -> Array:
    """Return about what each chunk's pages take, as stored and decompressed, while a share of its rows is decoded."""
    both = chunks[:, t.CHUNK_SIZE] + chunks[:, t.CHUNK_RAW_SIZE]
    dictionary = chunks[:, t.CHUNK_DICTIONARY_SIZE] / np.maximum(1, chunks[:, t.CHUNK_SIZE])
    return (both * np.minimum(1, dictionary + np.maximum(share, 1 / page_counts(chunks)))).astype(np.int64)


def _as_flat(
    reader: GroupReader, layout: RecordLayout, targets: list[Target]
) -> tuple[int, list[int], list[Target]] | None:
    source, file = targets[0].source, reader.file
    in_records = all(target.name in layout.fields and target.encode is None for target in targets)
    if not in_records or source.type.num_fields or not reader.columns.is_stored(reader.group.file, source.name):
        return None
    own = plain_type(reader.columns.own_field(reader.group.file, source.name).type)
    if own != source.type and not (is_referenced(own) and is_referenced(source.type)):
        return None
    leaf = file.layout.leaves[source.name][0]
    row = leaf_row(file.layout.stored.column(leaf), own, 0, targets[0].fill if is_number(own) else None)
    return (leaf, row, targets) if is_stored_as_it_is(row, own) and not row[t.LEAF_REPETITION] else None


def _place(layout: RecordLayout, target: Target) -> tuple[int, int, int]:
    field, (record, offset) = layout.fields[target.name], layout.places[target.name]
    return record, offset + target.offset, field._replace(shape=target.shape).width


def _widened(values: Array, layout: RecordLayout, target: Target) -> Array:
    wide = values.astype(layout.fields[target.name].dtype, copy=False)
    if values.dtype.kind in "iu" and values.itemsize == 8 and wide.dtype.kind == "f":
        suspects = np.abs(wide) >= 2**53
        if values[suspects].tolist() != wide[suspects].tolist():
            raise ValueError(
                f"columns[{target.name!r}] stacks {target.source.name!r} as {wide.dtype}, which cannot hold all its "
                "values exactly. Give that column an entry of its own."
            )
    return wide
