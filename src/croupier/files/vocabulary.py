"""Text columns with few distinct values, which a shuffle moves as codes and hands to the writer as a dictionary."""

import threading
from typing import Any, NamedTuple

import pyarrow as pa

from croupier.kernels.cpu.parquet import tables as t
from croupier.rows.arrow_types import is_text, plain_type
from croupier.sources.parquet.groups import GroupReader, RowGroup
from croupier.sources.parquet.survey import Survey

# Each batch that is read looks its dictionary up among all the values, which must cost little beside its rows.
_MOST_VALUES, _MOST_BYTES, _ROWS_FOR_EACH_VALUE = 4096, 1 << 17, 8


def as_codes(field: Any) -> Any:
    """Return the field as which a column of text is read, for it to stay as its codes."""
    return field.with_type(pa.dictionary(pa.int32(), plain_type(field.type)))


class Vocabulary(NamedTuple):
    """A vocabulary has all the values of a column. A value's code is its place among them."""

    name: str
    values: Any

    def codes(self, array: Any) -> Any:
        """Return the int32 codes of the values in a dictionary array, with their nulls."""
        import pyarrow.compute as pc

        places = pc.index_in(array.dictionary, self.values)
        if places.null_count:
            raise ValueError(
                f"Column {self.name!r} has changed while it was read. Run again when nothing writes to it."
            )
        return places.take(array.indices)

    def as_dictionary(self, codes: Any) -> Any:
        return pa.DictionaryArray.from_arrays(codes, self.values, safe=False)


def vocabularies(survey: Survey, schema: Any, room: int) -> dict[str, Vocabulary]:
    """Read the text columns that are stored as codes, and keep the values of those that have few, in `room` bytes."""
    columns, lock = survey.columns, threading.Lock()
    fields = [field for field in schema if is_text(plain_type(field.type)) and not pa.types.is_dictionary(field.type)]
    if not fields or not survey.groups:
        return {}
    most = min(_MOST_VALUES, int(survey.rows.sum()) // (_ROWS_FOR_EACH_VALUE * len(survey.groups)))
    known, room = (
        {field.name: pa.nulls(0, plain_type(field.type)) for field in fields},
        min(_MOST_BYTES, room // len(fields)),
    )

    def may_be_coded(reader: GroupReader, name: str) -> bool:
        """A code takes at most two bytes, and a plain value at least four."""
        leaves = reader.file.layout.leaves[name] if columns.is_stored(reader.group.file, name) else []
        return bool(reader.chunks[leaves, t.CHUNK_RAW_SIZE].sum() <= 3 * reader.rows + 2 * room)

    def note(name: str, found: Any) -> None:
        with lock:
            if name in known:
                known[name] = pa.concat_arrays([known[name], found]).unique()
                if len(known[name]) > most or known[name].nbytes > room:
                    del known[name]

    def read(group: RowGroup) -> None:
        reader = GroupReader(columns, group)
        for field in fields:
            if not may_be_coded(reader, field.name):
                with lock:
                    known.pop(field.name, None)
            for array in reader.arrays(as_codes(field)) if field.name in known else ():
                note(field.name, array.dictionary)

    columns.files.each(read, survey.groups)
    return {name: Vocabulary(name, values.sort()) for name, values in known.items()}  # Threads find them in any order.
