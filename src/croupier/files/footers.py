"""Joining Parquet files of one row group each into one file, by moving the offsets in their footers.

PyArrow encodes a file on one thread, and holds a kilobyte or more for each column chunk until it is closed. It has no
way to add a row group that is already encoded.
"""

import shutil
from typing import IO, Any, NamedTuple

from croupier.sources.parquet.thrift import MAGIC, STRUCT, Plan, Spans, list_header, number, parts_of, varint, walk

_CHUNK: Plan = {3: dict.fromkeys((9, 10, 11, 14), "offset"), 2: "offset", 4: "offset", 6: "offset"}
_GROUP: Plan = {1: _CHUNK, 3: "rows", 5: "offset", 7: "ordinal"}


class RowGroup(NamedTuple):
    """A `RowGroup` holds the encoded pages of a row group, with the footer of a file of its own."""

    pages: Any
    footer: bytes
    spans: Spans


def only_group(file: Any) -> RowGroup:
    """Return the row group of a file that has just one."""
    group = RowGroup(*parts_of(file), [])
    walk(group.footer, 0, STRUCT, {4: _GROUP}, group.spans)
    return group


class Joiner:
    """A joiner writes row groups to a stream. Their entries for the footer wait in `entries`, an empty file."""

    def __init__(self, stream: Any, entries: IO[bytes]) -> None:
        self._stream, self._entries = stream, entries
        self._bytes = self._rows = self._groups = 0
        stream.write(MAGIC)

    def add(self, group: RowGroup) -> None:
        footer, (*fields, (_, done, end)) = group.footer, group.spans
        if footer[done] != 1 << 4 | STRUCT:
            raise AssertionError("The file does not have one row group.")
        done, entry = done + 1, bytearray()
        for name, start, stop in fields:
            value = number(footer, start)[0] >> 1
            if name == "rows":
                self._rows += value
            elif name == "ordinal" or (name == "offset" and value):  # An offset of 0 means that there is none.
                value = value + self._bytes if name == "offset" else min(self._groups, 2**15 - 1)
                entry += footer[done:start] + varint(2 * value)
                done = stop
        self._stream.write(group.pages)
        self._entries.write(entry + footer[done:end])
        self._bytes, self._groups = self._bytes + len(group.pages), self._groups + 1

    def finish(self, empty: Any) -> None:
        """Write the footer: that of `empty`, a file with the schema and no row groups, with the groups put in."""
        _, footer = parts_of(empty)
        spans: Spans = []
        walk(footer, 0, STRUCT, {3: "rows", 4: "groups"}, spans)
        (_, rows, after_rows), (_, groups, after_groups) = spans
        count = self._groups
        head = footer[:rows] + varint(2 * self._rows) + footer[after_rows:groups]
        head += list_header(count)
        size = len(head) + self._entries.tell() + len(footer) - after_groups
        if size >= 2**31:
            raise ValueError(f"{count} row groups are too many for one Parquet footer. Raise memory, or use shards.")
        self._stream.write(head)
        self._entries.seek(0)
        shutil.copyfileobj(self._entries, self._stream)
        self._stream.write(footer[after_groups:] + size.to_bytes(4, "little") + MAGIC)
