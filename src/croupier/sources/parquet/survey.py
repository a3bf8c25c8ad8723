"""The first scan: which row groups have rows to deal, how large they are, and which columns have nulls.

The footers say nearly all of it. Only a filter's columns are read, and those whose nulls a footer leaves in doubt.
"""

import copy
import itertools
import threading
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from croupier.kernels.cpu.parquet import tables as t
from croupier.order.masks import mask_between
from croupier.order.seeds import fingerprint
from croupier.order.windows import GroupSizes
from croupier.rows.arrow_types import is_number
from croupier.rows.base import rows_of
from croupier.rows.numeric import has_nulls
from croupier.runtime.memory import Array
from croupier.scans.base import DamagedFile
from croupier.sources.parquet.damage import damaged_rows
from croupier.sources.parquet.estimates import Estimator
from croupier.sources.parquet.groups import GroupReader, RowGroup
from croupier.sources.parquet.schema import Columns

if TYPE_CHECKING:
    from croupier.sources.parquet.filters import Filter


class Survey:
    """A survey lists the row groups in which some rows pass a filter, and remembers what it can of them."""

    def __init__(self, columns: Columns, where: Filter | None) -> None:
        self.columns, self._where, files = columns, where, columns.files
        self.room = 1 << 22
        """What is remembered may take this many bytes. A reader sets it from its budget."""
        self._remembered: dict[Hashable, Any] = {}
        self._lock, self._added = threading.Lock(), 0
        numbers = range(len(files.files))
        if where is None:
            found = [[group for group, rows in enumerate(file.group_rows) if rows] for file in files.files]
        else:
            columns.check_chunks(where.schema.names)
            found = files.each(where.candidates, numbers)
        self.groups = [RowGroup(number, group) for number in numbers for group in found[number]]
        self.stored_rows = self.rows = np.array([files.files[i].group_rows[g] for i, g in self.groups], np.int64)
        self.passed: list[str] = []
        """With a filter, this has a fingerprint of the rows that pass in each group."""
        if where is not None:
            counts = files.each(self._count, self.groups)
            self.rows = np.array([count for count, _ in counts], np.int64)
            self.passed = [digest for count, digest in counts if count]
            self.groups = [group for group, (count, _) in zip(self.groups, counts, strict=True) if count]
            self.stored_rows, self.rows = self.stored_rows[self.rows > 0], self.rows[self.rows > 0]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_remembered": {}, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def part(self, start: int, stop: int) -> Survey:
        """Return a copy for a task that reads only some row groups, so that it is sent only their files' footers."""
        own = copy.copy(self)
        own.groups, own.rows, own.stored_rows = (
            self.groups[start:stop],
            self.rows[start:stop],
            self.stored_rows[start:stop],
        )
        own.columns = self.columns.of_files(range(own.groups[0].file, own.groups[-1].file + 1))
        return own

    def _count(self, group: RowGroup) -> tuple[int, str]:
        bits, files = self._passing(group), self.columns.files
        return int(np.bitwise_count(bits).sum()), fingerprint(
            files.relative(files.files[group.file]), group.number, bits
        )

    def _passing(self, group: RowGroup) -> Array:
        where: Any = self._where
        return self.remembered(group, lambda: GroupReader(self.columns, group).passing(where.schema, where.expression))

    def masks(self, numbers: Sequence[int]) -> list[Array | None]:
        """Return the bits of the rows that pass in some groups, or `None` for a group in which all do."""

        def mask(number: int) -> Array | None:
            return self._passing(self.groups[number]) if self.rows[number] < self.stored_rows[number] else None

        return [None] * len(numbers) if self._where is None else self.columns.files.each(mask, numbers)

    def remembered[T](self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what is remembered under a key, or make it. What was used longest ago is forgotten first."""
        with self._lock:
            if key in self._remembered:
                return self._remembered.setdefault(key, self._remembered.pop(key))
        made: Any = make()
        with self._lock:
            made, self._added = self._remembered.setdefault(key, made), self._added + made.nbytes + (1 << 12)
            if self._added > self.room // 4:
                self._added, size = 0, 0
                for other in reversed(list(self._remembered)):
                    if (size := size + self._remembered[other].nbytes + 256) > self.room:
                        del self._remembered[other]
        return made

    def by_file(self) -> list[tuple[int, list[int]]]:
        """Return the number of each file that has rows to deal, with those of its row groups that have some."""
        found: dict[int, list[int]] = {}
        for file, number in self.groups:
            found.setdefault(file, []).append(number)
        return list(found.items())

    def sizes(self, schema: Any, widths: Sequence[int | None]) -> GroupSizes:
        """Estimate the groups' sizes. A column counts as its bytes in `widths` for each row, or else as stored."""
        self.columns.check_chunks(schema.names)
        return Estimator(self.columns, schema, widths).sizes(self.by_file(), self.rows, self.stored_rows)

    def list_counts(self, name: str) -> Array:
        """Return each group's elements in a column of lists, and its lists that have any, or -1 if that is unknown.

        The null count of such a column is that of its empty and null lists, if it has no null elements.
        """
        counts, files = [np.empty((0, 2), np.int64)], self.columns.files
        for (number, groups), chunks in zip(
            by_file := self.by_file(), files.all_chunks([n for n, _ in by_file]), strict=True
        ):
            file, own = files.files[number], np.full((len(groups), 2), -1)
            if self.columns.is_stored(number, name):
                values, nulls = chunks[groups, file.layout.leaves[name][0]][:, [t.CHUNK_VALUES, t.CHUNK_NULLS]].T
                own[nulls >= 0] = (np.column_stack([values, np.array(file.group_rows)[groups]]) - nulls[:, None])[
                    nulls >= 0
                ]
            counts.append(own)
        return np.where((self.rows == self.stored_rows)[:, None], np.concatenate(counts), -1)

    def nullable(self, fields: Collection[Any]) -> frozenset[str]:
        """Return the names of those of some columns of numbers that have a null which NaN cannot stand for."""
        columns, found, doubts, first = self.columns, set[str](), list[tuple[int, Any]](), 0
        by_file = self.by_file() if fields else []
        for (number, groups), chunks in zip(by_file, columns.files.all_chunks([n for n, _ in by_file]), strict=True):
            file = columns.files.files[number]
            stored = [field for field in fields if columns.is_stored(number, field.name)]
            counts = chunks[:, [file.layout.leaves[f.name][0] for f in stored], t.CHUNK_NULLS][groups]
            doubts += [
                (first + g, f)
                for f in fields
                if len(stored) < len(fields) and f not in stored
                for g in range(len(groups))
            ]
            for group, column in np.argwhere(counts).tolist():
                field, entire = stored[column], self.rows[first + group] == self.stored_rows[first + group]
                if counts[group, column] > 0 and entire and is_number(field.type):  # An empty list counts there too.
                    found.add(field.name)
                elif field.type.num_fields or columns.own_field(number, field.name).nullable:
                    doubts.append((first + group, field))
            first += len(groups)

        def look(doubt: tuple[int, Any]) -> None:
            if doubt[1].name not in found and self._has_nulls(*doubt):
                found.add(doubt[1].name)

        columns.files.each(look, doubts)
        return frozenset(found)

    def _has_nulls(self, number: int, field: Any) -> bool:
        constant = field.name in self.columns.files.partitions
        try:
            return any(map(has_nulls, itertools.islice(self.values(number, field), 1 if constant else None)))
        except DamagedFile:  # Reading those rows will raise, or skip them.
            reader = GroupReader(self.columns, self.groups[number])
            bounds = [0, *itertools.chain(*damaged_rows(reader, field, 0, reader.rows)), reader.rows]
            intact = [(start, stop) for start, stop in zip(bounds[::2], bounds[1::2], strict=True) if start < stop]
            return any(has_nulls(array) for rows in intact for array in self.values(number, field, *rows))

    def values(self, number: int, field: Any, start: int = 0, stop: int | None = None) -> Iterator[Any]:
        """Yield a column's values in the rows of a group that pass, as Arrow arrays that are not empty."""
        (bits,), done = self.masks([number]), start
        for array in GroupReader(self.columns, self.groups[number]).arrays(field, start, stop):
            mask, done = None if bits is None else mask_between(bits, done, done + len(array)), done + len(array)
            if mask is None or mask.any():
                yield array if mask is None else rows_of(array).take(np.flatnonzero(mask))
