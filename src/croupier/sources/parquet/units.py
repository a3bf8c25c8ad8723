"""Sharing out the columns of a row group among jobs. A unit is the columns that one job reads."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from croupier.kernels.cpu.parquet import tables as t
from croupier.rows.records import RecordLayout
from croupier.runtime.memory import Array
from croupier.sources.parquet.flat_columns import FlatColumns, FlatLeaf, as_flat
from croupier.sources.parquet.groups import GroupReader
from croupier.sources.parquet.other_columns import OtherColumn
from croupier.sources.parquet.targets import Target

Unit = FlatColumns | OtherColumn

_LONG_TEXT_BYTES = 64  # A column with more for each row is a unit of its own, since it is most of the work.
_LEAST_ROUND_ROWS = 1 << 15


def page_bytes(chunks: Array, share: float) -> Array:
    """Return about what each chunk's pages take, as stored and decompressed, while a share of its rows is decoded."""
    both = chunks[:, t.CHUNK_SIZE] + chunks[:, t.CHUNK_RAW_SIZE]
    dictionary = chunks[:, t.CHUNK_DICTIONARY_SIZE] / np.maximum(1, chunks[:, t.CHUNK_SIZE])
    return (both * np.minimum(1, dictionary + np.maximum(share, 1 / chunks[:, t.CHUNK_PAGES]))).astype(np.int64)


def leaves_of(units: Sequence[Unit]) -> list[int]:
    return [leaf for unit in units for table in unit.tables for leaf in table[:, t.LEAF_NUMBER].tolist()]


class Units:
    """These are the units for row groups like a given one. `room` is what one job may hold of pages, and of cells."""

    def __init__(self, reader: GroupReader, layout: RecordLayout, targets: Sequence[Target], room: int) -> None:
        others, records, chunks = defaultdict(list), defaultdict(list), reader.chunks
        bundles: list[list[FlatLeaf]] = []
        for target in targets:
            if (leaf := as_flat(reader, layout, target)) is None:
                others[target.source.name].append(target)
            elif (
                leaf.row[t.LEAF_TYPE] == t.BYTE_ARRAY
                and chunks[leaf.row[0], t.CHUNK_RAW_SIZE] > _LONG_TEXT_BYTES * reader.rows
            ):
                bundles.append([leaf])
            else:
                records[target.place(layout)[0]].append(leaf)
        held = page_bytes(chunks, min(1, _LEAST_ROUND_ROWS / reader.rows)).tolist()
        groups = [[bundle] for bundle in bundles] + _bundled(
            [records[r] for r in sorted(records)], held, min(room, 3 * reader.access.round_bytes)
        )
        self._others: list[Unit] = [OtherColumn(reader, own) for own in others.values()]
        self._choices = []
        for group in groups:
            tables = [np.array([leaf.row for leaf in bundle], np.int64) for bundle in group]
            together = FlatColumns(layout, group, tables, room)
            fits = len(group) == 1 or sum(held[leaf.row[0]] for leaf in itertools.chain(*group)) <= 2 * room
            apart = (
                [together]
                if fits
                else [FlatColumns(layout, [b], [own], room) for b, own in zip(group, tables, strict=True)]
            )
            self._choices.append((together, apart))
        self.leaves = leaves_of(self.of(0))

    def of(self, rows: int) -> list[Unit]:
        """Return the units for so many rows. With several strips, a unit holds all its bundles' pages at once."""
        flat = ([together] if rows <= together.strip_rows else apart for together, apart in self._choices)
        return [*self._others, *itertools.chain(*flat)]


def _bundled(records: list[list[FlatLeaf]], held: list[int], room: int) -> list[list[list[FlatLeaf]]]:
    """Return groups of bundles, whose pages take up to `room`. A group is one record, or one bundle of several."""
    groups: list[list[list[FlatLeaf]]] = []
    used = room
    for leaves in records:
        sizes = [held[leaf.row[0]] for leaf in leaves]
        if used + sum(sizes) <= room:
            groups[-1][0] += leaves
            used += sum(sizes)
            continue
        count, bundles = -(-sum(sizes) // room), defaultdict(list)
        for leaf, before in zip(leaves, itertools.accumulate(sizes, initial=0), strict=False):
            bundles[before * count // max(1, sum(sizes))].append(leaf)
        groups.append(list(bundles.values()))
        used = sum(sizes) if len(bundles) == 1 else room
    return [[sorted(bundle, key=lambda leaf: leaf.row[0]) for bundle in group] for group in groups]
