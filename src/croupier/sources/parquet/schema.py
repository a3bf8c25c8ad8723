"""One schema for many Parquet files: their columns are united by name, in types that hold every value."""

import copy
import difflib
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from croupier.rows.arrow_types import as_int64_array
from croupier.runtime.properties import cached_property
from croupier.sources.parquet.errors import check
from croupier.sources.parquet.files import ParquetFiles
from croupier.sources.parquet.int96 import int96_leaves, int96_needs
from croupier.sources.parquet.statistics import bounds_of
from croupier.sources.parquet.widening import converted, may_lose, widened
from croupier.sources.storage import redacted

UNNAMED_INDEX = "__index_level_0__"
"""The column in which pandas stores an index that has no name and is no range."""
_SPARK = b"org.apache.spark.version"  # Spark's timestamps are whole microseconds.


class Columns:
    """These are the columns of a set of files.

    A file stores a column, or its folder or metadata gives it, or it is null there. A column's type is chosen when it
    is first asked for, which reads its values only if the footers leave a doubt.
    """

    def __init__(self, files: ParquetFiles, prefer_microseconds: bool = False) -> None:
        """INT96 timestamps that both units can hold are nanoseconds, as in PyArrow, unless Spark wrote them."""
        self.files, self._prefer_microseconds = files, prefer_microseconds
        # Files with no rows have no say, unless all are empty.
        self._voters = [number for number, file in enumerate(files.files) if any(file.group_rows)] or [0]
        self._layouts = list({id(files.files[i].layout): files.files[i].layout for i in self._voters}.values())
        stored = dict.fromkeys(name for layout in self._layouts for name in layout.schema.names)
        partial = [name for name in stored if any(name not in layout.leaves for layout in self._layouts)]
        dropped = [name for name in partial if name.startswith("__index_level_")]
        self.names = [name for name in stored | files.partitions if name not in dropped]
        self.in_nanoseconds: set[str] = set()
        """The columns whose INT96 timestamps are read as nanoseconds."""
        self.row_index: str | None = None
        """This names a column that has each row's number in the files."""
        self._partial, self._fields = partial, dict[str, Any]()
        self._blank: dict[str, set[int]] = {}
        self.plans: dict[Any, Any] = {}
        """Readers keep here what they have worked out for a layout, under a key that has its `id`."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"plans": {}}

    @cached_property
    def range_indexes(self) -> list[tuple[str, range] | None]:
        """For each file, the column that a pandas range index stands for, with its labels."""
        found = self.files.each(self.files.range_index, self.files.files)
        return [index and (UNNAMED_INDEX if index[0] is None else index[0], index[1]) for index in found]

    @cached_property
    def _first_rows(self) -> list[int]:
        return list(itertools.accumulate((sum(file.group_rows) for file in self.files.files), initial=0))

    def schema(self, names: Sequence[str]) -> Any:
        """Return the schema of some columns. Files that disagree on them are an error."""
        for name in names:
            if name not in self._fields:
                self._fields[name] = self._field(name)
        return pa.schema([self._fields[name] for name in names], metadata=self._layouts[0].schema.metadata)

    def of_files(self, numbers: range) -> Columns:
        """Return a copy for a task that reads only some files, so that it is sent only their footers."""
        own = copy.copy(self)
        own.files = copy.copy(self.files)
        own.files.files = {number: self.files.files[number] for number in numbers}  # type: ignore[assignment]
        return own

    def has(self, number: int, name: str) -> bool:
        """Return whether a file stores a column, or has it as its range index."""
        return name in self.files.files[number].layout.leaves or self._labels(number, name) is not None

    def is_stored(self, number: int, name: str) -> bool:
        """Return whether a file's values for a column are to be read from its pages."""
        stored = name in self.files.files[number].layout.leaves and name not in self.files.partitions
        return stored and number not in self._blank.get(name, ())

    def blank_in(self, number: int) -> frozenset[str]:
        """Return the columns that a file stores with another type than the rest, and with no values."""
        return frozenset(name for name, numbers in self._blank.items() if number in numbers)

    def way_to_read(self, number: int) -> Hashable:
        """Return a value that is equal for files whose columns are read in the same way, even in other sets."""
        others = self.blank_in(number), frozenset(self.files.partitions), frozenset(self.in_nanoseconds)
        return self.files.files[number].layout.digest, *others

    def own_field(self, number: int, name: str) -> Any:
        """Return the field that a file stores for a column."""
        file = self.files.files[number]
        if name not in self.in_nanoseconds:
            return file.layout.schema.field(name)
        if (key := (id(file.layout), "ns")) not in self.plans:
            self.plans[key] = self.files.own_schema(file, "ns")
        return self.plans[key].field(name)

    def check_chunks(self, names: Sequence[str]) -> None:
        """Raise if a footer's word on one of some columns cannot be used."""
        for file in self.files.files:
            if file.faults is not None:
                with self.files.naming(file):
                    check(
                        min(
                            (file.faults[leaf] for name in names for leaf in file.layout.leaves.get(name, ())),
                            default=0,
                        )
                    )

    def supplied(self, number: int, field: Any, start: int, count: int) -> Any:
        """Return a file's values for a column that it does not store, from its row `start` on."""
        if field.name == self.row_index:
            return as_int64_array(np.arange(start, start + count) + self._first_rows[number])
        if field.name in self.files.partitions:
            value = self.files.partitions[field.name].slice(number, 1)
            return pa.repeat((value if value.type == field.type else value.cast("string").cast(field.type))[0], count)
        if (labels := self._labels(number, field.name)) is not None:
            return converted(as_int64_array(np.arange(start, start + count) * labels.step + labels.start), field.type)
        return pa.nulls(count, field.type)

    def _labels(self, number: int, name: str) -> range | None:
        index = None if name in self.files.files[number].layout.leaves else self.range_indexes[number]
        return index[1] if index and index[0] == name else None

    def _field(self, name: str) -> Any:
        if name in self.files.partitions:
            return pa.field(name, self.files.partitions[name].type)
        self._check_name(name)
        fields = self._own_fields(name)
        try:
            return self._united(name, fields)
        except _Mismatch:  # pandas writes a column with no values as floats, whatever it holds in other files.
            self._blank[name] = {number for number in fields if self._is_blank(number, name)}
            some = {number: field for number, field in fields.items() if number not in self._blank[name]}
            return self._united(name, some or dict([fields.popitem()]))

    def _check_name(self, name: str) -> None:
        if name not in self.names and not all(self.has(number, name) for number in self._voters):
            close = difflib.get_close_matches(str(name), self.names, 3, 0.5)
            hint = f"Similar ones: {close}." if close else f"They are {self.names[:20]}."
            raise ValueError(f"There is no column {name!r} in {self._path(0)!r}. {hint}")
        for other in self._partial if name in self._partial else ():
            if other != name and other.strip().casefold() == name.strip().casefold():
                ours, theirs = ({i for i in self._voters if self.is_stored(i, each)} for each in (name, other))
                if not ours & theirs:
                    raise ValueError(
                        f"{self._path(min(ours))!r} has the column {name!r}, and {self._path(min(theirs))!r} has "
                        f"{other!r}. They may be one column or two. Give them one name, or leave them out."
                    )

    def _own_fields(self, name: str) -> dict[int, Any]:
        """Return the field that each file has for a column, by the file's number."""
        files, fields, of_layout = self.files.files, {}, {}
        holders = [number for number in self._voters if name in files[number].layout.leaves]
        examples = {id(files[number].layout): number for number in reversed(holders)}
        int96 = {key for key, number in examples.items() if int96_leaves(files[number], name)}
        if int96 and self._takes_nanoseconds(name, [i for i in holders if id(files[i].layout) in int96]):
            self.in_nanoseconds.add(name)
        for key, number in examples.items():
            if (count := len(files[number].layout.schema.get_all_field_indices(name))) > 1:
                raise ValueError(
                    f"{self._path(number)!r} has {count} columns {name!r}. Leave out those columns, or that file."
                )
            of_layout[key] = self.own_field(number, name)
        for number in self._voters:
            if (key := id(files[number].layout)) in of_layout:
                fields[number] = of_layout[key]
            elif self._labels(number, name) is not None:
                fields[number] = pa.field(name, pa.int64())
        return fields

    def _united(self, name: str, fields: dict[int, Any]) -> Any:
        distinct = {id(field): (number, field) for number, field in reversed(fields.items())}
        (first, united), *others = sorted(distinct.values(), key=lambda entry: entry[0])
        for number, field in others:
            if (kind := widened(united.type, field.type)) is None:
                raise self._mismatch(name, field.type, number, united.type, first)
            united = united.with_type(kind).with_nullable(united.nullable or field.nullable)
        doubtful = {key for key, (_, field) in distinct.items() if may_lose(field.type, united.type)}
        for number, field in fields.items() if doubtful else ():
            if id(field) in doubtful and not self._fits(number, name, united.type):
                other = next(i for i in fields if fields[i].type != field.type)
                raise self._mismatch(name, field.type, number, fields[other].type, other)
        return united.with_nullable(united.nullable or len(fields) < len(self._voters))

    def _mismatch(self, name: str, kind: Any, number: int, other_kind: Any, other: int) -> _Mismatch:
        return _Mismatch(
            f"Column {name!r} is {kind} in {self._path(number)!r} but {other_kind} in {self._path(other)!r}, and no "
            "type holds all their values exactly. Rewrite one of them, or leave the column out."
        )

    def _path(self, number: int) -> str:
        return redacted(self.files.files[number].path)

    def _arrays(self, number: int, name: str) -> Iterator[Any]:
        file = self.files.files[number]
        if (labels := self._labels(number, name)) is not None:
            return iter([as_int64_array(np.arange(labels.start, labels.stop, labels.step))])
        return self.files.arrays(file, file.layout.leaves[name], "ns" if name in self.in_nanoseconds else "us")

    def _fits(self, number: int, name: str, kind: Any) -> bool:
        """Return whether `kind` holds all of a file's values. A safe cast of the bounds shows it for those between."""
        file = self.files.files[number]
        bounds = bounds_of(file, self.files.footer(file), (name,))
        if bounds is not None and not bounds.least.null_count:
            try:
                pa.concat_arrays([bounds.least, bounds.most]).cast(kind)
                return True
            except pa.ArrowInvalid:
                pass
        try:
            for array in self._arrays(number, name):
                converted(array, kind)
        except pa.ArrowInvalid:
            return False
        return True

    def _is_blank(self, number: int, name: str) -> bool:
        """Return whether a file has nothing but nulls and NaN in a column."""
        file = self.files.files[number]
        if (bounds := bounds_of(file, self.files.footer(file), (name,))) is not None:
            if not any(bounds.has_values):
                return True
            if bounds.least.null_count < len(bounds.least):
                return False
        return all(array.is_null(nan_is_null=True).false_count == 0 for array in self._arrays(number, name))

    def _takes_nanoseconds(self, name: str, numbers: list[int]) -> bool:
        """INT96 has both nanoseconds and distant years, but 64 bits hold only one of the two."""
        files = self.files.files
        if all(_SPARK in (self.files.footer(files[number]).metadata or ()) for number in numbers):
            return False
        found = self.files.each(lambda number: int96_needs(self.files, files[number], name), numbers)
        fine, distant = ([number for number, needs in zip(numbers, found, strict=True) if needs[i]] for i in (0, 1))
        if fine and distant:
            raise ValueError(
                f"Column {name!r} has nanoseconds in {self._path(fine[0])!r}, and years outside 1678 to 2261 in "
                f"{self._path(distant[0])!r}. No timestamp type holds both. Round it, or leave the column out."
            )
        return bool(fine) or not (distant or self._prefer_microseconds)


class _Mismatch(ValueError):
    """Files have types for a column that cannot be united."""
