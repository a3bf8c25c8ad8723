"""Telling from a footer which bytes a block will need, so that a store can be asked for them in good time."""

import numpy as np

from croupier.kernels.cpu.parquet import tables as t
from croupier.runtime.memory import Array


def byte_ranges(chunks: Array, first: float, last: float, continues: bool) -> Array | None:
    """Return each chunk's (start, stop) for the rows between two shares of it, or `None` if too much is in doubt.

    A block that `continues` another one has the pages that the other has left, and the dictionary.
    """
    start, size, dictionary, pages = chunks[:, [t.CHUNK_START, t.CHUNK_SIZE, t.CHUNK_DICTIONARY_SIZE, t.CHUNK_PAGES]].T
    data = size - dictionary
    if last - first < 1 and 4 * (data / pages).sum() > (last - first) * size.sum():
        return None
    stops = dictionary + np.ceil(data * np.minimum(1, last + 1 / pages))
    # Pages are found by their headers, so a new reader goes through those before its own.
    starts = np.where(pages > 1, dictionary + data * first, size) if continues else 0 * size
    return start[:, None] + np.column_stack([starts, stops]).astype(np.int64)
