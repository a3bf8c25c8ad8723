"""Where the columns of files go in a packed table, and which of a row group's rows do."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from croupier.rows.casts import cast
from croupier.rows.records import RecordLayout
from croupier.runtime.memory import Array
from croupier.sources.parquet.pages import PageCursor


class Target(NamedTuple):
    """A target says where a column of the files goes: to a field of the records, a part of one, or a loose column."""

    source: Any
    """This is the Arrow field that is read."""
    name: str
    offset: int = 0
    shape: tuple[int, ...] = ()
    fill: Any = None
    """These two say how the column becomes a NumPy array, if its field is one."""
    convert: Callable[[Any], Any] | None = None
    """This turns an Arrow array, with its text by reference, into the one that is stored."""
    encoder: Any = None
    """If `convert` makes ids, this can do so for whole pages."""
    is_cast: bool = False
    """This says whether the caller has asked for the type of its field."""

    def place(self, layout: RecordLayout) -> tuple[int, int, int]:
        """Return its record, its offset in that, and its width."""
        field, (record, offset) = layout.fields[self.name], layout.places[self.name]
        return record, offset + self.offset, field._replace(shape=self.shape).width

    def widened(self, values: Array, layout: RecordLayout) -> Array:
        """Return its values in the type of its field, which they may share with other columns."""
        if self.is_cast:
            return cast(values, layout.fields[self.name].dtype, self.name)
        wide = values.astype(layout.fields[self.name].dtype, copy=False)
        if values.dtype.kind in "iu" and values.itemsize == 8 and wide.dtype.kind == "f":
            suspects = np.abs(wide) >= 2**53
            if values[suspects].tolist() != wide[suspects].tolist():
                raise ValueError(
                    f"columns[{self.name!r}] stacks {self.source.name!r} as {wide.dtype}, which cannot hold all its "
                    "values exactly. Give that column an entry of its own, or allow rounding with dtypes."
                )
        return wide


class RowRange(NamedTuple):
    """A row range is the stored rows from `start` to `stop`, or those of them that the mask `chosen` picks."""

    start: int
    stop: int
    chosen: Array | None
    at: int
    """They go to the packed rows from this one on."""

    @property
    def length(self) -> int:
        return self.stop - self.start if self.chosen is None else int(np.count_nonzero(self.chosen))

    def picked(self, start: int, stop: int) -> Array | None:
        """Return the numbers of the chosen rows within a range, counted from its start, unless all are chosen."""
        mask = None if self.chosen is None else self.chosen[start - self.start : stop - self.start]
        return None if mask is None or mask.all() else np.flatnonzero(mask)

    def cut(self, parts: int) -> list[RowRange]:
        ranges, at, count = [], self.at, self.stop - self.start
        for part in range(parts):
            a, b = count * part // parts, count * (part + 1) // parts
            ranges.append(
                RowRange(self.start + a, self.start + b, None if self.chosen is None else self.chosen[a:b], at)
            )
            at += ranges[-1].length
        return ranges


Cursors = Callable[[Array, int], AbstractContextManager[PageCursor]]
"""Given a table of leaves and the row up to which they will be read, this lends a job its cursor for them."""
