"""Finding what PyArrow does not show in the Parquet footers that it writes.

A footer is a struct in Thrift's compact protocol. The numbers of its fields are those of parquet.thrift.
"""

from typing import Any

MAGIC = b"PAR1"
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, STRUCT = (*range(1, 11), 12)

Plan = dict[int, Any]
"""The fields of a struct that are to be found, by number: each has a name, or the plan of the structs in it."""
Found = list[tuple[Any, int, int]]
"""For each such field, its entry in the plan and where its value starts and stops, in the order in which they stop."""

_NOTHING: Plan = {}


def number(data: bytes, at: int) -> tuple[int, int]:
    """An unsigned varint, and where it stops."""
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def spelled(value: int) -> bytes:
    """An unsigned varint. A signed integer that is not negative is stored doubled."""
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def _list_header(data: bytes, at: int) -> tuple[int, int, int]:
    """A list's length, its elements' kind, and where they start."""
    count, stop = number(data, at + 1) if data[at] >> 4 == 15 else (data[at] >> 4, at + 1)
    return count, data[at] & 15, stop


def counts(data: bytes, at: int) -> list[int]:
    """A list of integers that are not negative."""
    length, _, at = _list_header(data, at)
    values = []
    for _ in range(length):
        doubled, at = number(data, at)
        values.append(doubled >> 1)
    return values


def walk(data: bytes, at: int, kind: int, plan: Plan, found: Found) -> int:
    """Where the value at `at` stops."""
    if kind == STRUCT:
        field = 0
        while header := data[at]:
            at, kind = at + 1, header & 15
            if header >> 4:
                field += header >> 4
            else:
                field, at = number(data, at)
                field >>= 1
            start, wanted = at, plan.get(field, _NOTHING)
            if _I16 <= kind <= _I64:  # Most fields are integers, so they get no call.
                while data[at] & 0x80:
                    at += 1
                at += 1
            elif kind > _FALSE:  # A boolean field's value is its kind.
                at = walk(data, at, kind, _NOTHING if type(wanted) is str else wanted, found)
            if wanted is not _NOTHING:
                found.append((wanted, start, at))
        return at + 1
    if kind in (_LIST, _SET):
        count, kind, at = _list_header(data, at)
        for _ in range(count):
            at = walk(data, at, kind, plan, found)
        return at
    if kind in (_TRUE, _FALSE, _BYTE, _DOUBLE):
        return at + (8 if kind == _DOUBLE else 1)
    if kind not in (_I16, _I32, _I64, _BINARY):
        raise NotImplementedError(f"This PyArrow writes Thrift type {kind} in Parquet footers. Install an older one.")
    value, at = number(data, at)
    return at + value if kind == _BINARY else at


def parts_of(file: Any) -> tuple[Any, bytes]:
    """The pages and the footer of a whole file in an Arrow buffer."""
    start = len(file) - 8 - int.from_bytes(file[-8:-4].to_pybytes(), "little")
    return file[len(MAGIC) : start], file[start:-8].to_pybytes()
