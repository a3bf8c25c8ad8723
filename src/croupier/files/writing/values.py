"""A leaf's values as Parquet stores them: plain, or as codes into a dictionary, with their least and greatest."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pyarrow import types

from croupier.kernels.cpu.parquet import encoding as kernels
from croupier.kernels.cpu.parquet import tables as t
from croupier.rows.arrow import ArrowRows
from croupier.rows.arrow_types import fixed_width, is_text, numpy_type, offsets_of, plain_type, view_of
from croupier.rows.numeric import as_dense
from croupier.runtime.memory import Allocator, Array, address
from croupier.runtime.properties import cached_property

_BYTE, _CODE = np.dtype(np.uint8), np.dtype(np.int32)
_SPARE_BYTES = 64
_FEW_VALUES = 2048  # A table for this many stays in the first cache, and how soon it fills tells of the rest.
_DICTIONARY_BYTES = 1 << 20  # A reader that seeks must load a dictionary whole.
_MOST_BOUND_BYTES = 256
_DAY_MILLISECONDS, _JULIAN_EPOCH = 86_400_000, 2_440_588

Bounds = tuple[bytes, bytes] | None


class Leaf(NamedTuple):
    """A leaf is a column of the Parquet schema."""

    path: list[str]
    physical: int
    length: int
    """A value of fixed length has this many bytes."""


class Fixed:
    """These are values of one width, in an array whose order is Parquet's unless `ordered` says otherwise."""

    text_bytes = None

    def __init__(self, values: Array, ordered: Array | None = None) -> None:
        self._values, self._ordered, self.count, self.nbytes = values, ordered, len(values), values.nbytes

    def plain(self, part: slice, allocator: Allocator) -> Array:
        own = self._values[part]
        return np.packbits(own, bitorder="little") if own.dtype == bool else own.view(_BYTE)

    @cached_property
    def _range(self) -> tuple[Any, Any]:
        return self._values.min(), self._values.max()

    def bounds(self) -> Bounds:
        """Readers disagree on where NaN belongs, so with one there are no bounds."""
        values, keys = self._values, self._values if self._ordered is None else self._ordered
        if not self.count or keys.dtype.kind == "V":
            return None
        if keys.dtype.kind == "S":
            return values[keys.argmin() :][:1].tobytes(), values[keys.argmax() :][:1].tobytes()
        least, most = self._range
        if values.dtype.kind == "f":
            if least != least:
                return None
            least, most = least or -values.dtype.type(0), most or values.dtype.type(0)
        return least.tobytes(), most.tobytes()

    def coded(self, allocator: Allocator) -> tuple[Fixed, Array] | None:
        """Return a dictionary and the codes, if that pays."""
        values, width = self._values, self._values.itemsize
        if width not in (4, 8) or values.dtype.kind not in "iuf" or self.count < 4:
            return None
        most = min(self.count // (3 if width == 8 else 4), _DICTIONARY_BYTES // width)
        codes, found = allocator.empty((self.count,), _CODE), None
        if values.dtype.kind != "f" and (span := int(self._range[1]) - int(self._range[0])) < min(4 * most, 1 << 18):
            table, distinct = np.zeros(1 << span.bit_length(), _CODE), np.empty(most, np.uint64)
            count = kernels.code_narrow(address(values), width, int(self._range[0]) % 2**32, table, distinct, codes)
            found = distinct[:count] if count > 0 else None
        else:
            found = _distinct(partial(kernels.code_numbers, address(values), width), most, np.uint64, codes)
        return None if found is None else (Fixed(found.astype(f"u{width}").view(values.dtype)), codes)


class Texts:
    """These are strings or bytes."""

    def __init__(self, array: Any) -> None:
        self._array, self._offsets, self.count = array, offsets_of(array).astype(np.int64), len(array)
        self._data = data.address if (data := array.buffers()[2]) is not None else 0
        self.text_bytes = int(self._offsets[-1] - self._offsets[0])
        self.nbytes = self.text_bytes + 4 * self.count

    def plain(self, part: slice, allocator: Allocator) -> Array:
        offsets = self._offsets[part.start : part.stop + 1]
        size = int(offsets[-1] - offsets[0]) + 4 * (len(offsets) - 1)
        kernels.put_texts(self._data, offsets, address(out := allocator.empty((size + _SPARE_BYTES,), _BYTE)))
        return out[:size]

    def bounds(self) -> Bounds:
        if not 0 < self.nbytes <= _MOST_BOUND_BYTES * self.count:
            return None
        least, most = (
            self._array[at].as_buffer().to_pybytes() for at in kernels.text_bounds(self._data, self._offsets)
        )
        return (least, most) if max(len(least), len(most)) <= _MOST_BOUND_BYTES else None

    def coded(self, allocator: Allocator) -> tuple[Texts, Array] | None:
        most = min(self.count // 2, _DICTIONARY_BYTES * self.count // (self.nbytes + 1))
        codes = allocator.empty((self.count,), _CODE)
        firsts = _distinct(partial(kernels.code_texts, self._data, self._offsets), most, np.int64, codes)
        return None if firsts is None else (Texts(ArrowRows(self._array).take(firsts)), codes)


def _distinct(code: Callable[..., int], most: int, kind: Any, codes: Array) -> Array | None:
    """Call a kernel that codes values, with room for few and then for `most`. Return what it found, if that fitted."""
    for room in sorted({min(most, _FEW_VALUES), most} - {0}):
        table, distinct = np.zeros(1 << (4 * room - 1).bit_length() - (room > 1 << 15), _CODE), np.empty(room, kind)
        if (found := code(table, distinct, codes)) > 0:
            return distinct[:found]
        if (-found - room) * 3 * most < room * room:  # `most` values would have repeated themselves more by now.
            break
    return None


class Values(NamedTuple):
    """These are a leaf's values, or with `codes` its dictionary."""

    stored: Fixed | Texts
    codes: Array | None
    text_bytes: int | None
    """If the values are text, they take this many bytes when decoded."""

    @classmethod
    def of(cls, array: Any, leaf: Leaf, keeps_dictionary: bool, allocator: Allocator) -> Values:
        """`keeps_dictionary` says that the array's own is to be written whole and in its order, as for categories."""
        if not types.is_dictionary(array.type):
            stored = _stored(array, leaf)
            own, coded = stored.coded(allocator) or (stored, None)
            return cls(own, coded, stored.text_bytes)
        if leaf.physical != t.BYTE_ARRAY or not len(array):
            return cls.of(array.cast(plain_type(array.type)), leaf, False, allocator)
        codes, dictionary = view_of(array.indices, numpy_type(array.type.index_type)), _as_text(array.dictionary)
        uses = np.bincount(codes, minlength=len(dictionary))
        size = int(uses @ np.diff(offsets_of(dictionary)))
        if not (keeps_dictionary or uses.all()):
            codes = ((uses > 0).cumsum(dtype=_CODE) - 1).take(codes)
            dictionary = ArrowRows(dictionary).take(np.flatnonzero(uses))
        return cls(Texts(dictionary), np.require(codes, _CODE, "W"), size)

    @property
    def width(self) -> int:
        """A code takes this many bits."""
        return max(1, (self.stored.count - 1).bit_length())

    @property
    def nbytes(self) -> int:
        """The data pages take about this many bytes for them."""
        return self.stored.nbytes if self.codes is None else len(self.codes) * self.width // 8

    def encoded(self, part: slice, allocator: Allocator) -> Array:
        if self.codes is None:
            return self.stored.plain(part, allocator)
        codes = self.codes[part]
        out = allocator.empty((len(codes) * self.width // 8 + _SPARE_BYTES,), _BYTE)
        return out[: kernels.put_codes(codes, self.width, address(out))]


def _as_text(array: Any) -> Any:
    return array if is_text(array.type) else array.cast(plain_type(array.type))


def _stored(array: Any, leaf: Leaf) -> Fixed | Texts:
    kind = array.type
    if leaf.physical == t.BYTE_ARRAY:
        return Texts(_as_text(array))
    if types.is_null(kind):
        return Fixed(np.empty(0, np.int32))
    if leaf.physical == t.BOOLEAN:
        return Fixed(as_dense(array, (), False, ""))
    if types.is_floating(kind):
        return Fixed(view_of(array, numpy_type(kind)))
    if leaf.physical == t.FIXED_LEN_BYTE_ARRAY:
        return _of_fixed_length(array, leaf.length)
    values = view_of(array, np.dtype(f"{'u' if types.is_unsigned_integer(kind) else 'i'}{fixed_width(kind)}"))
    if leaf.physical == t.INT96:
        return Fixed(_as_int96(values, kind.unit))
    if types.is_date64(kind) or (getattr(kind, "unit", None) == "s" and not types.is_duration(kind)):
        values = values // _DAY_MILLISECONDS if types.is_date64(kind) else values * 1000  # Parquet has no seconds.
    return Fixed(values.astype(f"{values.dtype.kind}{4 if leaf.physical == t.INT32 else 8}", copy=False))


def _of_fixed_length(array: Any, length: int) -> Fixed:
    """A decimal is stored with its highest byte first, in as few as its precision needs."""
    width = array.type.byte_width
    cells = view_of(array, np.dtype(f"V{width}")).view(_BYTE).reshape(-1, width)
    if types.is_decimal(array.type):
        cells = np.ascontiguousarray(cells[:, length - 1 :: -1])
    keys = cells ^ np.array([128] + [0] * (length - 1), _BYTE) if types.is_decimal(array.type) else cells
    return Fixed(cells.view(f"V{length}")[:, 0], keys.view(f"S{length}")[:, 0] if length <= _MOST_BOUND_BYTES else None)


def _as_int96(values: Array, unit: str) -> Array:
    nanoseconds = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}[unit]
    days, rest = np.divmod(values, _DAY_MILLISECONDS * 10**6 // nanoseconds)
    out = np.empty(len(values), [("nanoseconds", "<i8"), ("day", "<i4")])
    out["nanoseconds"], out["day"] = rest * nanoseconds, days + _JULIAN_EPOCH
    return out.view("V12")
