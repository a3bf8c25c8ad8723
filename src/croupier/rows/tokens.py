"""Columns of documents, each of which is a run of tokens that can be found by its address."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from croupier.order.chunks import ChunkIndex
from croupier.rows.base import Rows, rows_of
from croupier.rows.shortcuts import array_of
from croupier.runtime.memory import Array, address


class Tokens:
    """These are the tokens of a column's documents, end to end, in one array or tensor or in several arrays."""

    def __init__(self, chunks: list[Any], dtype: np.dtype[Any] | None = None) -> None:
        """No document lies in two chunks. The tokens come out as `dtype`, if that is given."""
        self.chunks: list[Rows] = list(map(rows_of, chunks))
        self._index, self.stored = ChunkIndex([chunk.length for chunk in self.chunks]), self._arrays()[0].dtype
        self.dtype = dtype or self.stored
        self._fixed = self._addresses() if len(chunks) > 1 else None  # A caller's one tensor may be given other memory.

    def _arrays(self) -> list[Any]:
        return [array_of(chunk) for chunk in self.chunks]

    def _addresses(self) -> Any:
        return self._index.addresses(list(map(address, self._arrays())), self.stored.itemsize)

    def addresses(self, indices: Array) -> Array:
        self.chunks[0].check()
        return (self._fixed or self._addresses()).at(np.minimum(indices, self._index.length - 1))

    def wrapped(self, array: Array) -> Any:
        """Return an array as a tensor, if the tokens were one."""
        return array if isinstance(self.chunks[0].data, np.ndarray) else sys.modules["torch"].from_numpy(array)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokens, ([chunk.data for chunk in self.chunks], self.dtype)


def list_lengths(array: Any) -> Array:
    """Return the length of each list in an Arrow array, with 0 for a null."""
    from croupier.rows.arrow_types import offsets_of, storage
    from croupier.rows.numeric import validity

    size = getattr((array := storage(array)).type, "list_size", None)
    lengths = np.diff(offsets_of(array)) if size is None else np.full(len(array), size)
    return lengths * validity(array) if array.null_count else lengths


def token_type(name: str, kind: Any) -> np.dtype[Any]:
    """Return the type of the tokens in an Arrow column, which must have lists of numbers."""
    from croupier.rows.numeric import numbers_in

    if (numbers := numbers_in(kind)) is None or len(numbers.sizes) != 1:
        raise TypeError(
            f"packed takes columns that are lists of numbers, but {name!r} is {kind}. Leave it out, as with "
            "scan_parquet's columns or a table's select."
        )
    return numbers.dtype


def tokens_in_arrow(name: str, column: Any, dtype: np.dtype[Any] | None = None) -> tuple[Tokens, Array]:
    """Return an Arrow column's tokens, which stay where they are, and the length of each document."""
    from croupier.rows.arrow_types import storage
    from croupier.rows.numeric import as_dense

    arrays, lengths = [np.empty(0, token_type(name, column.type))], [np.empty(0, np.int64)]
    for chunk in map(storage, getattr(column, "chunks", [column])):
        if (values := chunk.flatten()).null_count:
            raise ValueError(f"Column {name!r} has a null token, which cannot be packed. Remove it from its document.")
        arrays.append(as_dense(values, (), None, name))
        lengths.append(list_lengths(chunk))
    return Tokens([array for array in arrays if len(array)] or arrays[:1], dtype), np.concatenate(lengths)


def common_lengths(lengths: Iterable[tuple[str, Array]]) -> Array:
    """Return the documents' lengths, which must be the same in each of some named columns."""
    (first, wanted), *others = lengths
    for name, own in others:
        if not np.array_equal(own, wanted):
            raise ValueError(
                f"Columns that are packed together must have lists of equal lengths in each row, but {first!r} and "
                f"{name!r} do not. Leave one out."
            )
    return wanted
