"""Putting row groups into a file, each followed by its offset indexes, and ending it with the footer."""

import os
import shutil
from typing import IO, Any, NamedTuple

import croupier
from croupier.files.writing.pages import Chunk
from croupier.sources.parquet import thrift
from croupier.sources.parquet.thrift import MAGIC, int32, int64

_PARTS_AT_ONCE = 1024  # Linux and macOS take no more in one call.


class RowGroup(NamedTuple):
    rows: int
    chunks: list[Chunk]


def _write(file: Any, parts: list[Any]) -> None:
    """Write to a file that has no buffer, in few calls, since each has to wait for the GIL afterwards."""
    for start in range(0, len(parts), _PARTS_AT_ONCE):
        some = parts[start : start + _PARTS_AT_ONCE]
        done = os.writev(file.fileno(), some) if hasattr(os, "writev") else 0
        for part in some:
            if done < len(part):
                file.write(part[done:])
            done = max(0, done - len(part))


class FileWriter:
    """This writes row groups to a stream. Their entries for the footer wait in `entries`, an empty file."""

    def __init__(self, stream: Any, entries: IO[bytes]) -> None:
        self._stream, self._entries = stream, entries
        self._at, self._rows, self._groups = len(MAGIC), 0, 0
        stream.write(MAGIC)

    def add(self, group: RowGroup) -> None:
        start, size = self._at, sum(chunk.size for chunk in group.chunks)
        columns, indexes = [], bytearray()
        for chunk in group.chunks:
            pages = [{1: int64(self._at + offset), 2: int32(own), 3: int64(row)} for offset, own, row in chunk.pages]
            index, first = thrift.struct_of({1: thrift.structs(pages)}), chunk.pages[0][0]
            metadata = chunk.metadata | {9: int64(self._at + first)} | ({11: int64(self._at)} if first else {})
            place = {4: int64(start + size + len(indexes)), 5: int32(len(index))}
            columns.append({2: int64(0), 3: thrift.struct(metadata)} | place)
            self._at, indexes = self._at + chunk.size, indexes + index
        _write(self._stream, [*(part for chunk in group.chunks for part in chunk.parts), indexes])
        sizes = {2: int64(sum(chunk.raw_size for chunk in group.chunks)), 5: int64(start), 6: int64(size)}
        self._entries.write(thrift.struct_of({1: thrift.structs(columns), 3: int64(group.rows)} | sizes))
        self._at, self._rows, self._groups = self._at + len(indexes), self._rows + group.rows, self._groups + 1

    def finish(self, empty: Any) -> None:
        """Write the footer: that of `empty`, a file with the schema and no row groups, with the groups put in."""
        fields = thrift.fields_of(thrift.parts_of(empty)[1])
        fields |= {3: int64(self._rows), 4: (thrift.LIST, thrift.list_header(self._groups))}
        fields[6] = thrift.binary(f"croupier version {croupier.__version__}".encode())
        footer = thrift.struct_of(fields)
        cut = len(thrift.struct_of({number: value for number, value in fields.items() if number <= 4})) - 1
        if (size := len(footer) + self._entries.tell()) >= 2**31:
            raise ValueError(
                f"{self._groups} row groups are too many for one Parquet footer. Raise memory, or use shards."
            )
        self._stream.write(footer[:cut])
        self._entries.seek(0)
        shutil.copyfileobj(self._entries, self._stream)
        self._stream.write(footer[cut:] + size.to_bytes(4, "little") + MAGIC)
