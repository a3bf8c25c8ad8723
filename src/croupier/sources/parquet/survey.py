"""The first scan: each row group's rows and decoded size, and which columns have nulls.

The footers say most of it. Only the columns that they leave in doubt are decoded.
"""

import itertools
import threading
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from croupier.order.seeds import fingerprint
from croupier.rows.arrow_types import decoded_bytes, fixed_width, is_number, is_text, plain_type
from croupier.rows.numeric import has_nulls
from croupier.runtime.memory import Array
from croupier.sources.parquet.reader import CODE, GroupReader, OpenFile, passing, with_codes
from croupier.sources.parquet.schema import Columns
from croupier.sources.parquet.sizes import StatedSizes, has_sizes

if TYPE_CHECKING:
    from croupier.sources.parquet.filters import Filter

_PLAIN_ENCODINGS = {"PLAIN", "RLE", "BIT_PACKED", "DELTA_LENGTH_BYTE_ARRAY"}
_CODED_ENCODINGS = {"PLAIN", "RLE", "BIT_PACKED", "PLAIN_DICTIONARY", "RLE_DICTIONARY"}
_PHYSICAL_BYTES = {"BOOLEAN": 1, "INT32": 4, "INT64": 8, "INT96": 8, "FLOAT": 4, "DOUBLE": 8}
_BATCH_BYTES = 1 << 20
_PROBE_ROWS = 16
_MOST_BATCH_ROWS = 1 << 14
_ENTRY_BYTES = 1 << 14  # Python walks over a chunk's entry in a footer in the time that decoding this much takes.


class Group(NamedTuple):
    """A row group that has rows to deal."""

    file: int
    number: int
    rows: int
    """Those that pass the filter."""
    sizes: tuple[int, ...]
    """The decoded bytes of each column whose width varies, for those rows."""
    passed: str
    """With a filter, a fingerprint of which rows those are."""
    coded: frozenset[str] = frozenset()
    """The text columns that are mostly codes into a small dictionary."""


class Survey(NamedTuple):
    groups: list[Group]
    nullable: frozenset[str]


def constant_width(kind: Any) -> int | None:
    """The decoded bytes of each value, if all have the same."""
    if isinstance(kind, pa.BaseExtensionType):
        return constant_width(kind.storage_type)
    if types.is_fixed_size_list(kind):
        inner = constant_width(kind.value_type)
        return None if inner is None else inner * kind.list_size
    return 1 if types.is_boolean(kind) or types.is_null(kind) else fixed_width(kind) or None


def survey(columns: Columns, schema: Any, null_checks: Collection[str], where: "Filter | None") -> Survey:
    """Measure the columns of `schema`, and find out which of `null_checks` have nulls."""
    files, varying = columns.files, [field.name for field in schema if constant_width(field.type) is None]
    nullable: set[str] = set()

    footer_of = lru_cache(8)(lambda index: files.footer(files.files[index]))
    stated_in, walking = lru_cache(8)(lambda index: StatedSizes(footer_of(index))), threading.Lock()

    def measure(job: tuple[int, int]) -> Group:
        index, group = job
        part = files.files[index]
        file, rows = OpenFile(columns, index, False), part.group_rows[group]
        kept = passing(file, group, where.schema, where.expression) if where else None
        count = rows if kept is None else int(np.bitwise_count(kept).sum())
        passed = "" if kept is None else fingerprint(files.relative(part), group, kept)
        if not count or not (varying or len(nullable) < len(null_checks)):
            return Group(index, group, count, (0,) * len(varying), passed)
        facts = _Footer(columns, index, footer_of(index), group)
        coded = frozenset(filter(facts.is_coded, varying))
        file = OpenFile(columns, index, False, coded=coded) if coded else file
        sizes = {name: facts.size(name) if count == rows else None for name in varying}
        if count == rows and (stated := facts.worth_looking_up([n for n in sizes if sizes[n] is None], schema)):
            with walking:
                statistics = stated_in(index)
            sizes |= {field.name: statistics.size(group, rows, field, leaves) for field, leaves in stated}
        for name in null_checks:
            if name not in nullable:
                found = facts.has_nulls(name)
                if (found and count == rows) or (
                    found is not False
                    and any(has_nulls(column) for column in _decoded(file, group, schema, name, kept))
                ):
                    nullable.add(name)
        for name, size in sizes.items():
            if size is None:
                sizes[name] = sum(map(decoded_bytes, _decoded(file, group, schema, name, kept)))
        return Group(index, group, count, tuple(size or 0 for size in sizes.values()), passed, coded)

    indices = range(len(files.files))
    candidates = (
        files.each(where.candidates, indices)
        if where
        else [[group for group, rows in enumerate(file.group_rows) if rows] for file in files.files]
    )
    jobs = [(index, group) for index, groups in enumerate(candidates) for group in groups]
    reads = varying or where or any(part.footer is None for part in files.files)
    measured = files.each(measure, jobs) if reads or not files.storage.local else list(map(measure, jobs))
    return Survey([group for group in measured if group.rows], frozenset(nullable))


def mostly_coded(groups: Sequence[Group]) -> frozenset[str]:
    rows: Counter[str] = Counter()
    for group in groups:
        rows.update(dict.fromkeys(group.coded, group.rows))
    half = sum(group.rows for group in groups) // 2
    return frozenset(name for name, count in rows.items() if count > half)


def _decoded(file: OpenFile, group: int, schema: Any, name: str, kept: Array | None) -> Any:
    """One column of a group, in pieces of a bounded size. A few rows are decoded first, to see how large they are."""
    coded = name in file.coded
    own = pa.schema([with_codes(schema.field(name)) if coded else schema.field(name)])
    size = CODE.itemsize if coded else constant_width(own.types[0])
    if size is None:
        probes = (batch.column(0) for batch in GroupReader(file, group, own, _PROBE_ROWS).read())
        first = next(probes)
        size = decoded_bytes(first) // len(first)
        if kept is None and _BATCH_BYTES // 8 <= size * _PROBE_ROWS <= 4 * _BATCH_BYTES:
            return itertools.chain([first], probes)  # Starting over would decode a large dictionary page again.
        del probes
    rows = max(1, min(_MOST_BATCH_ROWS * (4 if coded else 1), _BATCH_BYTES // max(1, size)))
    return (batch.column(0) for batch in GroupReader(file, group, own, rows, kept).read())


class _Footer:
    """What a footer settles about a row group. `None` means that only decoding can tell."""

    def __init__(self, columns: Columns, index: int, footer: Any, group: int) -> None:
        self._files, self._index, self._footer, self._group = columns.files, index, footer, footer.row_group(group)
        self._schema, _, _, self._leaves = columns.files.files[index].layout
        self._is_stored = partial(columns.is_stored, index)

    def size(self, name: str) -> int | None:
        rows = self._group.num_rows
        if name in self._files.partitions:
            return rows * decoded_bytes(self._files.partitions[name].slice(self._index, 1))
        if not self._is_stored(name):
            return None
        total = 0
        for leaf in self._leaves[name]:
            chunk, column = self._group.column(leaf), self._footer.schema.column(leaf)
            total += 8 * rows * column.max_repetition_level
            if chunk.physical_type != "BYTE_ARRAY":
                total += chunk.num_values * _PHYSICAL_BYTES.get(chunk.physical_type, max(16, column.length))
            elif _PLAIN_ENCODINGS.issuperset(chunk.encodings):
                total += chunk.num_values * 8 + chunk.total_uncompressed_size
            else:
                return None
        return total

    def worth_looking_up(self, names: list[str], schema: Any) -> list[tuple[Any, list[int]]]:
        """The fields, with their leaves, whose size statistics can be trusted, unless decoding is quicker."""
        found, work = [], 0
        for name in filter(self._is_stored, names) if has_sizes(self._footer) else ():
            field, chunks = self._schema.field(name), [self._group.column(leaf) for leaf in self._leaves[name]]
            if field.type == schema.field(name).type and all(_CODED_ENCODINGS.issuperset(c.encodings) for c in chunks):
                found.append((field, self._leaves[name]))
                work += sum(chunk.total_uncompressed_size + CODE.itemsize * chunk.num_values for chunk in chunks)
        return found if work >= _ENTRY_BYTES * self._footer.num_columns else []

    def is_coded(self, name: str) -> bool:
        """A value that is stored plain takes more than a code, so a chunk this small has few such."""
        if not self._is_stored(name) or not is_text(plain_type(self._schema.field(name).type)):
            return False
        chunk = self._group.column(self._leaves[name][0])
        small = chunk.total_uncompressed_size <= CODE.itemsize * self._group.num_rows
        return bool(small and chunk.has_dictionary_page and _CODED_ENCODINGS.issuperset(chunk.encodings))

    def has_nulls(self, name: str) -> bool | None:
        if name in self._files.partitions:
            return not self._files.partitions[name][self._index].is_valid
        if not self._is_stored(name):
            return None
        leaf = self._leaves[name][0]
        statistics = self._group.column(leaf).statistics
        if statistics is not None and statistics.has_null_count:
            if not statistics.null_count:
                return False
            return True if is_number(self._schema.field(name).type) else None  # An empty list counts there too.
        return None if self._footer.schema.column(leaf).max_definition_level else False
