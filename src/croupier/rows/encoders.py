"""Turning text and integers into ids, by a vocabulary or by a hash."""

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from croupier.kernels.cpu import hashing as kernels
from croupier.order.seeds import fingerprint
from croupier.rows.arrow_types import is_text, numpy_type, offsets_of, plain_type, storage
from croupier.rows.casts import with_values
from croupier.rows.hashing import hash_integers, hash_text
from croupier.rows.numeric import as_dense, validity
from croupier.rows.text_references import by_reference
from croupier.runtime.arguments import check_int
from croupier.runtime.memory import Array, Holder, address
from croupier.runtime.optional import is_instance, is_tensor

_NO_REFERENCES = np.empty(0, np.int64)


class Encoder:
    """An encoder gives each value of a column its id."""

    dtype: np.dtype[Any] = np.dtype(np.int32)
    """This holds all ids."""
    fingerprint: str
    _reads_integers = True

    def __init__(self, kind: Any) -> None:
        self.takes_text = not types.is_integer(kind)

    def write(self, values: Array, out: Array) -> None:
        """Write the ids of integers, or of text by reference."""
        if self.takes_text:
            self._write(hash_text(values, self._reads_integers), values, out)
        else:
            self._write(hash_integers(values), _NO_REFERENCES, out)

    def _write(self, hashes: Array, references: Array, out: Array) -> None:
        raise NotImplementedError

    def encoded(self, array: Any) -> Any:
        """Return the ids of a flat Arrow array, which may have its text by reference. Nulls stay null."""
        if types.is_dictionary(array.type):
            return self.encoded(array.dictionary).take(array.indices)
        holder = Holder()
        array = array if types.is_integer(array.type) else by_reference(_as_text(array), holder)
        self.write(as_dense(array, (), 0, ""), ids := np.empty(len(array), self.dtype))
        return with_values(array, ids)


class HashEncoder(Encoder):
    def __init__(self, kind: Any, count: int) -> None:
        super().__init__(kind)
        self._count, self.fingerprint = count, fingerprint("hash", count)
        self.dtype = np.dtype(np.int32 if count <= 2**31 else np.int64)

    def _write(self, hashes: Array, references: Array, out: Array) -> None:
        kernels.scale(hashes, self._count, out)


class VocabularyEncoder(Encoder):
    """A value's id is 1 + its position in the vocabulary, or 0 if it is not there."""

    _reads_integers = False  # The table relies on the hash to tell short texts apart.

    def __init__(self, kind: Any, values: Any, argument: str) -> None:
        super().__init__(kind)
        self._arguments = kind, values, argument
        ids = np.flatnonzero(validity(values)) + 1 if values.null_count else np.arange(1, len(values) + 1)
        values, self._entries, references = values.drop_null(), np.empty(0, np.uint8), _NO_REFERENCES
        if self.takes_text:
            self._entries, references = _entries(values.cast(pa.large_binary()), ids)
            hashes = hash_text(references, False)
        else:
            numbers, limits = as_dense(values, (), None, ""), np.iinfo(numpy_type(kind))
            possible = (numbers >= limits.min) & (numbers <= limits.max)
            hashes = hash_integers(numbers)
        self.fingerprint = fingerprint(hashes, ids)
        if not self.takes_text:  # The others could be mistaken for values of the other sign.
            hashes, ids, values = hashes[possible], ids[possible], values.filter(possible)
        self._slots = np.zeros((1 << (2 * len(ids)).bit_length(), 2), np.uint64)
        self._text = address(self._entries) * self.takes_text
        if (twice := kernels.enter(self._slots, self._text, hashes, references, ids)) >= 0:
            raise ValueError(f"{argument} has {values[twice].as_py()!r:.80} twice. List each value once.")

    def __reduce__(self) -> tuple[Any, ...]:
        return VocabularyEncoder, self._arguments

    def _write(self, hashes: Array, references: Array, out: Array) -> None:
        kernels.look_up(self._slots, self._text, hashes, references, out)


def _as_text(array: Any) -> Any:
    """Bytes of a fixed size, such as UUIDs, count as any other bytes."""
    array = storage(array)
    return array.cast(pa.large_binary()) if types.is_fixed_size_binary(array.type) else array


def _entries(values: Any, ids: Array) -> tuple[Array, Array]:
    """Return memory that has each text after its id and its length, and a reference to each."""
    offsets = offsets_of(values)
    starts = offsets[:-1] - offsets[0] + 8 * np.arange(len(values))
    entries = np.zeros(int(offsets[-1] - offsets[0]) + 8 * len(values) + 64, np.uint8)
    is_text_byte, heads = np.ones(len(entries) - 64, bool), (starts[:, None] + np.arange(8)).ravel()
    is_text_byte[heads] = False
    entries[heads] = np.column_stack([ids, np.diff(offsets)]).astype("<u4").view(np.uint8).ravel()
    if offsets[-1] > offsets[0]:
        entries[:-64][is_text_byte] = np.frombuffer(values.buffers()[2], np.uint8)[offsets[0] : offsets[-1]]
    return entries, starts + address(entries) + 4


def encoder_for(name: str, kind: Any, given: Any) -> Encoder:
    """Return the encoder that an entry of `encode` stands for, for a column whose values have the type `kind`."""
    argument = f"encode[{name!r}]"
    kind = pa.large_binary() if types.is_fixed_size_binary(kind) else kind
    if not (is_text(kind) or types.is_integer(kind)):
        raise TypeError(
            f"{argument} takes a column of text or integers, or lists of them, but it has {kind}. Store it as one of "
            "those in every file, or cast it with dtypes and leave it out of encode."
        )
    if isinstance(given, int | np.integer):
        return HashEncoder(kind, check_int(argument, given, 1, 2**63 - 1))
    values = _as_text(_as_arrow(given, argument))
    values = values.cast(kind if types.is_null(values.type) else plain_type(values.type))
    if is_text(kind) != is_text(values.type) or not (is_text(kind) or types.is_integer(values.type)):
        raise TypeError(
            f"{argument} has values of type {values.type}, which a column of {kind} never has. Convert them."
        )
    return VocabularyEncoder(kind, values, argument)


def _as_arrow(given: Any, argument: str) -> Any:
    if is_instance(given, "polars", "Series"):
        given = given.to_arrow()
    elif is_tensor(given):
        given = given.cpu().numpy()
    if isinstance(given, str | bytes | set | frozenset | dict | float) or not np.iterable(given):
        raise TypeError(
            f"{argument} must be a number of ids, or values in the order of their ids, but got {given!r:.80}. "
            "Pass a list, such as sorted(values)."
        )
    try:
        try:
            values = given if isinstance(given, pa.Array | pa.ChunkedArray) else pa.array(given, from_pandas=True)
        except OverflowError:
            values = pa.array(given, pa.uint64())
    except (pa.ArrowException, OverflowError) as error:
        raise TypeError(f"{argument} must hold values of one type: {error}") from None
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
