"""Many narrow columns, stored side by side, so that gathering a row costs one cache miss and not one a column."""

import itertools
import math
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from croupier.kernels.cpu import records as kernels
from croupier.kernels.cpu.intrinsics import LINE
from croupier.rows.arrow_types import capsule_pointer
from croupier.rows.layout import INDEX_BLOCK, Sliced, gather_bytes, row_cost
from croupier.runtime.memory import FRESH, Allocator, Array, address
from croupier.runtime.threads import parallel_ranges

Field = tuple[tuple[int, ...], np.dtype[Any]]
"""The shape and dtype of a column's rows."""

Piece = tuple[int, int, int]
"""The address of a packed column, its offset in the record, and its width."""

_MOST_BYTES = 1 << 10  # With wider records, a tile of them would not stay in the L1 cache while it is cut up.
_WIDE_BYTES = 256  # A column this wide fills its cache lines by itself, so it is stored apart.


def field_bytes(field: Field) -> int:
    return math.prod(field[0]) * field[1].itemsize


class Record:
    """Where each of some columns lies in a record of `size` bytes. The records' memory is the caller's."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self.fields = dict(sorted(fields.items(), key=lambda item: -field_bytes(item[1])))  # Like widths move together.
        widths = [field_bytes(field) for field in self.fields.values()]
        self.size = sum(widths)
        self._table = np.array([[0] * len(widths), np.cumsum(widths) - widths, widths, widths], np.int64)
        self.offsets = dict(zip(self.fields, self._table[1].tolist(), strict=True))

    def write(self, target: int, count: int, pieces: list[Piece]) -> None:
        """Store `count` rows of some columns in the records from the address `target` on."""
        table = np.empty((4, len(pieces)), np.int64)
        table.T[:, :3] = sorted(pieces, key=itemgetter(1))
        kernels.pack_records(table, count, target, self.size)

    def gather(
        self, base: int, stride: int, indices: Sliced, count: int, allocator: Allocator = FRESH
    ) -> dict[str, Array]:
        """The columns of the records at `base + index * stride`, each in memory of its own."""
        out = {name: allocator.empty((count, *shape), dtype) for name, (shape, dtype) in self.fields.items()}
        if len(out) == 1:
            gather_bytes(base, stride, indices, next(iter(out.values())), fresh=allocator is FRESH)
        elif size := self.size:
            table = self._table.copy()
            table[0] = [address(column) for column in out.values()]
            parallel_ranges(
                lambda a, b: kernels.gather_records(base, stride, size, indices[a:b], table, a),
                count,
                row_cost(size) + len(out) / 4,
                INDEX_BLOCK,
            )
        return out


def room_for(records: Sequence[Record], count: int, size: int, allocator: Allocator) -> tuple[list[Array], Array]:
    """A matrix of bytes for `count` of each record, and what they leave of `size` bytes.

    They share one buffer, so that it can have huge pages.
    """
    sizes = [count * record.size for record in records]
    starts = list(itertools.accumulate((own + -own % LINE for own in sizes), initial=0))
    room = allocator.empty((max(size, starts[-1]),), np.dtype(np.uint8))
    stores = [room[at : at + own].reshape(count, r.size) for r, at, own in zip(records, starts, sizes, strict=False)]
    return stores, room[starts[-1] :]


class Packer:
    """Copies columns of Arrow batches into records, byte for byte, with no Python object for each column."""

    def __init__(self, records: Sequence[Record], places: Sequence[tuple[int, int, int, int]]) -> None:
        """A place is the number of a batch's column, that of its record, its offset there, and its width."""
        self._plans, self._numbers = [], sorted({place[0] for place in places})
        for home, some in itertools.groupby(sorted(places, key=itemgetter(1, 2)), itemgetter(1)):
            numbers, _, offsets, widths = zip(*some, strict=True)
            chosen = np.searchsorted(self._numbers, numbers)
            table = np.array([chosen, offsets, widths, widths, chosen], np.int64)
            self._plans.append((home, records[home].size, table))

    def write(self, batch: Any, stores: Sequence[Array], at: int) -> list[int]:
        """Fill the records of `stores` from `at` on. Return the columns that may have nulls."""
        if not self._plans:
            return []
        if len(self._numbers) < batch.num_columns:  # Older PyArrow crashes on exporting a view of short strings.
            batch = batch.select(self._numbers)
        _, capsule = batch.__arrow_c_array__()
        exported, suspects = capsule_pointer(capsule, b"arrow_array"), list[int]()
        for home, size, model in self._plans:
            table = model.copy()
            count = kernels.pack_batch(exported, table[4], table, address(stores[home]) + at * size, size)
            suspects += map(self._numbers.__getitem__, table[4, :count].tolist())
        return suspects


def bundled(fields: Mapping[str, Field]) -> list[Record]:
    """The records that hold some columns."""
    apart: list[dict[str, Field]] = []
    narrow: list[dict[str, Field]] = []
    used, rest = _MOST_BYTES + 1, dict(fields)
    for width in (4, 8):  # A record of just one cache line is written whole, and read with one miss.
        alike, count = [name for name, field in fields.items() if field_bytes(field) == width], LINE // width
        for start in range(0, len(alike) - count + 1, count):
            apart.append({name: rest.pop(name) for name in alike[start : start + count]})
    for name, field in rest.items():
        width = field_bytes(field)
        if width >= _WIDE_BYTES:
            apart.append({name: field})
            continue
        if (used := used + width) > _MOST_BYTES:
            narrow.append({})
            used = width
        narrow[-1][name] = field
    return [Record(some) for some in apart + narrow]
