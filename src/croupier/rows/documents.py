"""Rows of one size that are made of documents. Each part of a document within a row is a segment."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from croupier.kernels.cpu.columns import expand_runs
from croupier.kernels.cpu.packing import copy_segments, fit_best
from croupier.order.span import Indices, Order, index_array, through
from croupier.rows.base import Rows
from croupier.rows.layout import row_cost
from croupier.rows.tokens import Tokens
from croupier.runtime.memory import FRESH, Allocator, Array, address
from croupier.runtime.threads import parallel_ranges

POSITIONS = "position_ids"


def by_column(argument: str, given: Any, dtypes: Mapping[str, np.dtype[Any]]) -> dict[str, Any]:
    """Return the token that an argument gives each column, in that column's type."""
    if POSITIONS in dtypes:
        raise ValueError(f"packed makes the column {POSITIONS!r} itself, but the data has one. Leave that out.")
    values = dict(given) if isinstance(given, Mapping) else dict.fromkeys(dtypes, given)
    if values.keys() != dtypes.keys():
        raise ValueError(
            f"{argument} must have a value for each of the columns {list(dtypes)}, but has {list(values)}."
        )
    for name, dtype in dtypes.items():
        value = values[name]
        try:
            values[name] = np.array(value, dtype)[()]
            fits = np.ndim(value) == 0 and not isinstance(value, str) and (dtype.kind == "f" or values[name] == value)
        except TypeError, ValueError, OverflowError:
            fits = False
        if not fits or value is None:
            raise ValueError(
                f"{argument} is {value!r}, which column {name!r}, of {dtype}, cannot hold. Give a dict by column, or "
                "cast the column."
            )
    return values


def ends_of(lengths: Array, has_eos: bool) -> Array:
    """Return where each document that is not empty ends, when they are laid end to end. The first entry is 0."""
    ends = np.zeros(1 + np.count_nonzero(lengths), np.int64)
    ends[1:] = lengths if len(lengths) < len(ends) else lengths[lengths > 0]
    ends[1:] += has_eos
    return np.cumsum(ends, out=ends)


class _Segments(NamedTuple):
    documents: Array
    starts: Array
    stops: Array
    """These two count in all the documents, end to end."""
    places: Array
    """These count in the rows that are being made, end to end."""


def _expanded(firsts: Array, counts: Array) -> Array:
    offsets = np.concatenate([[0], counts.cumsum()])
    expand_runs(firsts, offsets, out := np.empty(offsets[-1], np.int64))
    return out


class DocumentRows(Rows):
    """A row is a dict of the columns and of each token's position. This base class copies segments into rows."""

    pure = True

    def __init__(self, columns: Mapping[str, Tokens], ends: Array, size: int, eos: Any, pad: Any = None) -> None:
        """`eos` has a token by column, or an array of one for each document, or is `None`."""
        self.columns, self.ends, self.size, self._eos, self._pad = columns, ends, size, eos, pad
        self.leaves = 4 * (1 + len(columns))
        self.row_bytes = size * (8 + sum(tokens.dtype.itemsize for tokens in columns.values()))
        self._counting = np.arange(size)

    def _segments(self, rows: Array) -> _Segments:
        raise NotImplementedError

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        rows, size, has_eos = index_array(indices), self.size, self._eos is not None
        documents, starts, stops, places = self._segments(rows)
        is_ended = (stops == self.ends[documents + 1]) & has_eos
        lengths, batch = stops - starts, {}
        for name, tokens in self.columns.items():
            out = allocator.empty((len(rows), size), tokens.stored)
            if self._pad is not None:
                out.fill(self._pad[name])
            _copy(tokens.addresses(starts - documents * has_eos), lengths - is_ended, places, out)
            if tokens.dtype != tokens.stored:
                out, narrow = allocator.empty(out.shape, tokens.dtype), out
                out[...] = narrow
            if has_eos:
                eos = self._eos[name]
                out.reshape(-1)[(places + lengths - 1)[is_ended]] = eos[documents[is_ended]] if eos.ndim else eos
            batch[name] = tokens.wrapped(out)
        if self._pad is not None:  # The padding counts as one more document.
            places = np.union1d(places, places + lengths)
            lengths = np.diff(places, append=len(rows) * size)
        out = allocator.empty((len(rows), size), self._counting.dtype)
        _copy(np.full(len(places), address(self._counting)), lengths, places, out)
        return batch | {POSITIONS: tokens.wrapped(out)}

    def children(self) -> Iterable[Rows]:
        return [tokens.chunks[0] for tokens in self.columns.values()]

    __reduce__ = object.__reduce__


def _copy(addresses: Array, counts: Array, places: Array, out: Array) -> None:
    def copy(a: int, b: int) -> None:
        copy_segments(addresses[a:b], counts[a:b], places[a:b], out.itemsize, address(out))

    parallel_ranges(copy, len(places), 8 + row_cost(out.nbytes / (len(places) or 1)))


class CutRows(DocumentRows):
    """These rows are cut from the documents end to end, each from the token that the order `starts` gives for it."""

    def __init__(
        self, columns: Mapping[str, Tokens], ends: Array, size: int, eos: Any, starts: Order, length: int
    ) -> None:
        super().__init__(columns, ends, size, eos)
        self._starts, self.length = starts, length

    def _segments(self, rows: Array) -> _Segments:
        starts, ends = index_array(through(rows, self._starts)), self.ends
        firsts = ends.searchsorted(starts, "right") - 1
        counts = ends.searchsorted(starts + self.size) - firsts
        documents, origins = _expanded(firsts, counts), starts.repeat(counts)
        own = np.maximum(ends[documents], origins)
        places = own + (np.arange(len(rows)) * self.size - starts).repeat(counts)
        return _Segments(documents, own, np.minimum(ends[documents + 1], origins + self.size), places)


class FittedRows(DocumentRows):
    """These rows have whole documents, which were put in longest first, each where it left the least room."""

    def __init__(self, columns: Mapping[str, Tokens], ends: Array, size: int, eos: Any, pad: Any) -> None:
        super().__init__(columns, ends, size, eos, pad)
        lengths = np.diff(ends)
        longest_first = (size - lengths).astype(np.min_scalar_type(size)).argsort(kind="stable")
        links, rows, places = np.zeros((3, len(lengths)), np.int64)
        heads, used = np.zeros(size + 1, np.int64), np.zeros(size // 64 + 1, np.uint64)
        fit_best(lengths[longest_first], size, heads, used, links, rows, places)
        by_row = rows.argsort(kind="stable")
        self._members, self._places = longest_first[by_row], places[by_row]
        self._firsts = np.concatenate([[0], np.bincount(rows).cumsum()])
        self.length = len(self._firsts) - 1

    def _segments(self, rows: Array) -> _Segments:
        counts = self._firsts[rows + 1] - self._firsts[rows]
        entries = _expanded(self._firsts[rows], counts)
        documents, places = (
            self._members[entries],
            self._places[entries] + (np.arange(len(rows)) * self.size).repeat(counts),
        )
        return _Segments(documents, self.ends[documents], self.ends[documents + 1], places)
