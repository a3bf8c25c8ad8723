"""Which feed serves a Loader's data."""

from typing import Any

from croupier.loading.feeds.base import Feed
from croupier.loading.feeds.indexed import IndexedFeed
from croupier.loading.feeds.lengths import LengthFeed
from croupier.loading.feeds.stream import Stream, StreamFeed
from croupier.loading.feeds.windows import WindowFeed
from croupier.scans.scan import Scan


def feed_for(
    data: Any, weights: Any, memory: int, interleave: int | None, tensors: bool, background: bool, skips: bool
) -> Feed:
    if isinstance(data, list | tuple) and data and isinstance(data[0], Scan):
        raise TypeError("data is several scans. Pass concat(scans) or mix(scans, weights).")
    if not isinstance(data, Scan | Stream):
        return IndexedFeed(data, weights)
    if weights is not None:
        raise ValueError(
            f"weights need random access, which {data!r} lacks. Load the rows. To rebalance a scan's classes, pass "
            "mix(grouped(scan, 'label').values(), weights)."
        )
    if isinstance(data, Scan):
        return WindowFeed(data, memory, interleave, tensors, background, skips)
    if interleave is not None:
        raise ValueError("interleave is for Parquet, since a stream can be read at only one place. Leave it out.")
    return StreamFeed(data, memory)


def feed_by_length(data: Any, weights: Any, lengths: Any, batch_size: int, max_tokens: int | None) -> Feed:
    if lengths is None:
        raise ValueError("max_tokens needs the rows' lengths. Pass lengths: an array of them, or a column's name.")
    if isinstance(data, Scan | Stream):
        raise ValueError(
            f"lengths needs random access, which {data!r} lacks. Load the rows with .read(), or use packed."
        )
    if weights is not None:
        raise ValueError(
            "lengths cannot be used with weights, whose draws would give each epoch other lengths. Use sample."
        )
    return LengthFeed(data, lengths, batch_size, max_tokens)
