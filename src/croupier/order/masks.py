"""Sets of rows as bits, eight to a byte, with the first row in the highest bit."""

import numpy as np

from croupier.runtime.memory import Array


def mask_between(bits: Array, start: int, stop: int) -> Array:
    return np.unpackbits(bits[start // 8 : -(-stop // 8)])[start % 8 :][: stop - start].view(bool)


def rows_ranked(bits: Array, ranks: list[int]) -> list[int]:
    """Return the rows of a set that have so many of its rows before them. A rank past its last row gives -1."""
    words = np.concatenate([bits, np.zeros(-len(bits) % 8, np.uint8)]).view(np.uint64)
    counts, rows = np.bitwise_count(words).cumsum(dtype=np.int64), []
    for rank, word in zip(ranks, counts.searchsorted(ranks, "right").tolist(), strict=True):
        own = np.flatnonzero(np.unpackbits(bits[8 * word : 8 * word + 8]))
        rows.append(64 * word + int(own[rank - counts[word]]) if len(own) else -1)
    return rows
