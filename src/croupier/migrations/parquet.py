"""The windows that a state of format version 1 stands for. It counted text as decoded, so that is read here."""

from typing import Any

import numpy as np

from croupier.migrations.window_rule import WindowRule
from croupier.order.seeds import fingerprint
from croupier.rows.arrow_types import decoded_bytes
from croupier.rows.base import rows_of
from croupier.sources.parquet.widening import converted

_PLAIN_ENCODINGS = {"PLAIN", "RLE", "BIT_PACKED", "DELTA_LENGTH_BYTE_ARRAY"}
_PHYSICAL_BYTES = {"BOOLEAN": 1, "INT32": 4, "INT64": 8, "INT96": 8, "FLOAT": 4, "DOUBLE": 8}


class OldRule(WindowRule):
    def __init__(self, source: Any, memory: int) -> None:
        self._source, self._memory = source, memory
        self._decoded = source.survey.columns.files.each(self._group_size, range(len(source.survey.groups)))
        super().__init__(source.survey.rows, self._decoded, len(source.schema), memory)

    def fingerprint(self) -> dict[str, Any]:
        return self._source.fingerprint() | {"decoded sizes": fingerprint(tuple(self._decoded)), "memory": self._memory}

    def _group_size(self, number: int) -> int:
        rows, size = int(self._source.survey.rows[number]), 0
        for field, width in self._source.selection.widths():
            size += self._column_size(number, field) if width is None else rows * width
        return max(rows, size)

    def _column_size(self, number: int, field: Any) -> int:
        survey = self._source.survey
        (index, group), files, rows = survey.groups[number], survey.columns.files, int(survey.rows[number])
        if not survey.columns.is_stored(index, field.name):
            return rows * decoded_bytes(survey.columns.supplied(index, field, 0, 1))
        file, (bits,) = files.files[index], survey.masks([number])
        footer, leaves = files.footer(file), file.layout.leaves[field.name]
        pairs = [(footer.row_group(group).column(leaf), footer.schema.column(leaf)) for leaf in leaves]
        texts = [chunk for chunk, _ in pairs if chunk.physical_type == "BYTE_ARRAY"]
        if bits is None and all(_PLAIN_ENCODINGS.issuperset(chunk.encodings) for chunk in texts):
            return sum(chunk.total_uncompressed_size for chunk in texts) + sum(
                8 * rows * column.max_repetition_level
                + chunk.num_values
                * (_PHYSICAL_BYTES | {"BYTE_ARRAY": 8}).get(chunk.physical_type, max(16, column.length))
                for chunk, column in pairs
            )
        mask, size = None if bits is None else np.unpackbits(bits), 0
        for array in files.arrays(file, leaves, group=group, rows=1024):
            array = converted(array, field.type)
            if mask is not None:
                own, mask = mask[: len(array)], mask[len(array) :]
                array = array if own.all() else rows_of(array).take(np.flatnonzero(own))
            size += decoded_bytes(array)
        return size
