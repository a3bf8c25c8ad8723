"""Reading and writing what PyArrow does not show in a Parquet footer.

A footer is a struct in Thrift's compact protocol. The numbers of its fields are those of parquet.thrift.
"""

from typing import Any

MAGIC = b"PAR1"
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, LIST, _SET, _MAP, STRUCT = range(1, 13)

Value = tuple[int, bytes]
"""A value is its kind and its encoded bytes."""
Fields = dict[int, Value]
"""These are the fields of a struct, by number."""

_SMALL = [bytes([value]) for value in range(0x80)]


def number(data: bytes, at: int) -> tuple[int, int]:
    """Return an unsigned varint, and where it stops."""
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def varint(value: int) -> bytes:
    """Return an unsigned varint. A signed integer that is not negative is stored doubled."""
    if value < 0x80:
        return _SMALL[value]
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


def _end_of(data: bytes, at: int, kind: int) -> int:
    """Return where the value at `at` stops."""
    if kind == STRUCT:
        return _fields_at(data, at)[1]
    if kind in (LIST, _SET):
        count, kind, at = _list_header(data, at)
        for _ in range(count):
            at = _end_of(data, at, kind)
        return at
    if kind in (_TRUE, _FALSE, _BYTE, _DOUBLE):
        return at + (8 if kind == _DOUBLE else 1)
    if kind not in (_I16, _I32, _I64, _BINARY):
        raise NotImplementedError(f"A Parquet footer has the Thrift type {kind}, which parquet.thrift does not use.")
    value, at = number(data, at)
    return at + value if kind == _BINARY else at


def _fields_at(data: bytes, at: int) -> tuple[Fields, int]:
    fields, field = {}, 0
    while header := data[at]:
        doubled, start = (2 * (field + (header >> 4)), at + 1) if header >> 4 else number(data, at + 1)
        field, kind = doubled >> 1, header & 15
        at = _end_of(data, start, kind) if kind > _FALSE else start
        fields[field] = kind, data[start:at]
    return fields, at + 1


def fields_of(struct: bytes) -> Fields:
    return _fields_at(struct, 0)[0]


def struct_of(fields: Fields) -> bytes:
    """This is the inverse of `fields_of`."""
    out, last = bytearray(), 0
    for field, (kind, value) in sorted(fields.items()):
        out += bytes([field - last << 4 | kind]) if field - last < 16 else bytes([kind]) + varint(2 * field)
        out, last = out + value, field
    return bytes(out + b"\0")


def structs_in(data: bytes) -> list[Fields]:
    """Return the fields of each struct in a list."""
    (count, _, at), structs = _list_header(data, 0), []
    for _ in range(count):
        fields, at = _fields_at(data, at)
        structs.append(fields)
    return structs


def list_header(count: int, kind: int = STRUCT) -> bytes:
    """Return what comes before the elements of a list."""
    return bytes([min(count, 15) << 4 | kind]) + varint(count) * (count >= 15)


def list_of(structs: list[Fields]) -> bytes:
    """This is the inverse of `structs_in`."""
    return list_header(len(structs)) + b"".join(map(struct_of, structs))


def parts_of(file: Any) -> tuple[Any, bytes]:
    """Return the pages and the footer of a whole file in an Arrow buffer."""
    start = len(file) - 8 - int.from_bytes(file[-8:-4].to_pybytes(), "little")
    return file[len(MAGIC) : start], file[start:-8].to_pybytes()


def int32(value: int) -> Value:
    return _I32, varint(2 * value if value >= 0 else -2 * value - 1)


def int64(value: int) -> Value:
    return _I64, varint(2 * value)


def boolean(value: bool) -> Value:
    return _TRUE if value else _FALSE, b""


def binary(value: bytes) -> Value:
    return _BINARY, varint(len(value)) + value


def struct(fields: Fields) -> Value:
    return STRUCT, struct_of(fields)


def structs(elements: list[Fields]) -> Value:
    return LIST, list_of(elements)


def list_value(elements: list[Value]) -> Value:
    """Return a list of some values of one kind."""
    return LIST, list_header(len(elements), elements[0][0]) + b"".join(data for _, data in elements)


NO_INTEGERS, NO_BINARIES = (LIST, bytes([_I32])), (LIST, bytes([_BINARY]))
