"""Text columns with few distinct values, which a shuffle moves as codes and hands to the writer as a dictionary."""

import itertools
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from croupier.ops.unique import unique
from croupier.order.windows import Block
from croupier.rows.arrow_types import index_list, plain_type, stored_bytes
from croupier.rows.numeric import as_dense
from croupier.sources.parquet.blocks import BlockReader
from croupier.sources.parquet.schema import Columns
from croupier.sources.parquet.survey import Group, constant_width, mostly_coded

# Each batch that is read looks its dictionary up among all the values, which must cost little beside its rows.
_MOST_VALUES, _MOST_BYTES, _ROWS_FOR_EACH_VALUE = 4096, 1 << 17, 8
_GROUPS_AT_ONCE = 256


def _with_dictionary(array: Any) -> Any:
    return array if type(array) is pa.DictionaryArray else array.cast(plain_type(array.type)).dictionary_encode()


class Vocabulary(NamedTuple):
    """All the values of a column. A value's code is its place among them."""

    name: str
    values: Any
    whole: bool = False
    """Whether the values are categories, which each row group is to list in full and in their order."""

    def codes(self, array: Any) -> Any:
        """The int32 codes of some values, with their nulls."""
        import pyarrow.compute as pc

        array = _with_dictionary(array)
        places = pc.index_in(array.dictionary, self.values)
        if places.null_count:
            raise ValueError(
                f"Column {self.name!r} has changed while it was read. Run again when nothing writes to it."
            )
        return places.take(array.indices)

    def as_dictionary(self, codes: Any) -> Any:
        """A dictionary array, as a rule with just the values that `codes` stand for."""
        if self.whole:
            return pa.DictionaryArray.from_arrays(codes, self.values, safe=False)
        used, indices = unique(as_dense(codes, (), len(self.values), self.name), return_inverse=True)
        values = self.values.take(index_list(used[used < len(self.values)].astype(np.int64)))
        indices = indices.astype(np.min_scalar_type(len(values)))  # The writer is quickest with narrow ones.
        kind = pa.dictionary(pa.from_numpy_dtype(indices.dtype), values.type)
        return pa.DictionaryArray.from_buffers(kind, len(codes), [codes.buffers()[0], pa.py_buffer(indices)], values)


def vocabularies(columns: Columns, schema: Any, groups: Sequence[Group], memory: int) -> dict[str, Vocabulary]:
    """Read the text columns that are stored as codes, and keep the values of those that have few."""
    coded = mostly_coded(groups)
    fields = [field for field in schema if field.name in coded and not pa.types.is_dictionary(field.type)]
    if not fields:
        return {}
    most = min(_MOST_VALUES, sum(group.rows for group in groups) // (_ROWS_FOR_EACH_VALUE * len(groups)))
    room = min(_MOST_BYTES, memory // (16 * len(fields)))
    known, lock = {field.name: pa.nulls(0, plain_type(field.type)) for field in fields}, threading.Lock()
    places = [i for i, field in enumerate(f for f in schema if constant_width(f.type) is None) if field.name in known]
    narrowed = [group._replace(sizes=tuple(group.sizes[i] for i in places)) for group in groups]
    reader = BlockReader(columns, pa.schema(fields), narrowed, None, memory // 2, frozenset(known))

    def note(block: int, at: int, names: tuple[str, ...], batch: Any) -> None:
        for name, array in zip(names, batch.columns, strict=True):
            found = _with_dictionary(array).dictionary
            with lock:
                if name in known:
                    known[name] = pa.concat_arrays([known[name], found]).unique()
                    if len(known[name]) > most or stored_bytes(known[name]) > room:
                        del known[name]

    blocks = (Block(number, 0, group.rows) for number, group in enumerate(groups))
    while known and (some := list(itertools.islice(blocks, _GROUPS_AT_ONCE))):
        reader.read_all(some, note)
    return {name: Vocabulary(name, values.sort()) for name, values in known.items()}  # Threads find them in any order.
