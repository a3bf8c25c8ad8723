"""Packing a column that is put together as an Arrow array first."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import pyarrow as pa

from croupier.rows.arrow import ArrowRows
from croupier.rows.arrow_types import has_text, view_of
from croupier.rows.numeric import as_dense, validity
from croupier.rows.records import Packer, table_of
from croupier.rows.text_references import is_referenced, references_in, resolved, with_text_in
from croupier.runtime.memory import FRESH, Array, address
from croupier.sources.parquet.groups import GroupReader
from croupier.sources.parquet.targets import Cursors, RowRange, Target

_CHECKED_VALUES = 1 << 20


class OtherColumn:
    """Such a column is nested, needs converting, or is not stored in the file."""

    def __init__(self, reader: GroupReader, targets: list[Target]) -> None:
        self._targets, self._source = targets, targets[0].source
        self.tables = [nesting.table] if (nesting := reader.nesting(self._source)) else []
        self.has_text = has_text(self._source.type) and not all(target.convert for target in targets)
        """This says whether any text is kept."""

    def recoders(self, table: Array) -> dict[int, Any]:
        return {}

    def pack(self, reader: GroupReader, cursors: Cursors, rows: RowRange, packer: Packer) -> Iterator[None]:
        """Pack the rows, and yield after each round."""
        layout, start, at = packer.layout, rows.start, rows.at
        loose = any(target.name in layout.loose and not target.convert for target in self._targets)
        stays = loose and (layout.by_reference or not self.has_text)  # Whether what is decoded is what is kept.
        arena = packer.arena if stays and rows.chosen is None else None
        with cursors(self.tables[0], rows.stop) if self.tables else nullcontext() as cursor:
            for array in reader.references(self._source, start, rows.stop, cursor, arena):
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

    def _check_shape(self, array: Any, target: Target) -> None:
        """A loose column gets its shape in each batch, where an error could no longer name the file."""
        step = _CHECKED_VALUES // (math.prod(target.shape) + 1) + 1  # A sparse vector may stand for very many values.
        for start in range(0, len(array), step):
            as_dense(array[start : start + step], target.shape, target.fill, self._source.name)

    def _store(self, array: Any, target: Target, at: int, packer: Packer) -> None:
        layout, kind = packer.layout, self._source.type
        if target.convert is not None:
            array = target.convert(array)
            kind = array.type
        if target.name in layout.loose:
            if target.shape:
                self._check_shape(array, target)
            if target.convert is not None:  # It may share buffers with what was decoded, whose memory is reused.
                array = ArrowRows(array).take(np.arange(len(array)), packer.arena)
            return packer.add(target.name, at, array if layout.by_reference else resolved(array, kind, packer.arena))
        field = layout.fields[target.name]
        if field.kind is None:
            cells = target.widened(
                as_dense(resolved(array, kind, FRESH), target.shape, target.fill, self._source.name), layout
            )
        elif is_referenced(field.kind):
            cells = references_in(array)
        else:
            cells = as_dense(array, (), False, "") if pa.types.is_boolean(field.kind) else view_of(array, field.dtype)
        cells = np.ascontiguousarray(cells)
        packer.write(table_of([target.place(layout)])[0], address(cells), at, len(array))
        if field.flagged:
            bit = np.uint16(1 << layout.bits[target.name])
            flags = ~validity(array) * bit if array.null_count else np.zeros(len(array), bit.dtype)
            packer.merge_flags(layout.places[target.name][0], flags, int(bit), at)
