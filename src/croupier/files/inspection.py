"""What a Loader will make of a Parquet set: its columns, its windows, and how well its batches are mixed."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from croupier.loading.feeds.windows import ParquetFeed
from croupier.order.seeds import SeedTuple
from croupier.order.span import Span
from croupier.order.windows import Block
from croupier.rows.arrow_types import plain_type
from croupier.runtime.memory import Array
from croupier.sources.parquet.blocks import BlockReader
from croupier.sources.parquet.chunks import Chunks
from croupier.sources.parquet.scan import ParquetScan
from croupier.sources.parquet.survey import constant_width

WELL_MIXED = 1.25
"""Up to this many times a full shuffle's distance, batches count as well mixed."""
_BLOCKS_PER_CLASS = 6
_MOST_CLASSES = 1000
_SAMPLED_BATCHES = 400


class Mixing(NamedTuple):
    labels: list[Any]
    shares: Array
    """For batches from all through an epoch, each label's share."""
    distance: float
    """The mean total-variation distance between a batch's labels and the whole set's."""
    full_shuffle: float


def describe(scan: ParquetScan, feed: ParquetFeed, seed: SeedTuple) -> dict[str, Any]:
    windows = feed.rule.windows(seed)
    columns = []
    for column in feed.columns:
        stored = scan.schema.field(column.sources[0].name).type
        shape = "".join(f"[{size}]" for size in column.shape)
        delivered = f"Arrow {plain_type(stored)}" if column.dtype is None else f"NumPy {column.dtype}{shape}"
        columns.append({"name": column.name, "stored": str(stored), "delivered": delivered})
    return {
        "files": len(scan.files),
        "rows": feed.length,
        "row_groups": len(feed.row_groups),
        "decoded_bytes": sum(feed.sizes),
        "columns": columns,
        "memory": feed.memory,
        "windows": len(windows),
        "blocks_per_window": sum(map(len, windows)) // max(1, len(windows)),
    }


def _labels(reader: BlockReader, blocks: list[Block], label: str) -> Any:
    chunks = Chunks([label], len(blocks), np.empty(0, np.uint8))
    reader.read_all(blocks, lambda block, _at, _names, batch: chunks.add(label, block, batch.column(0)))
    return chunks.joined()[label]


def mixing(scan: ParquetScan, feed: ParquetFeed, label: str, batch_size: int, seed: SeedTuple | None) -> Mixing:
    """Follow an epoch's order, reading only the label column."""
    schema = scan.columns.schema([label])
    if schema.types[0].num_fields or not feed.length:
        raise ValueError(f"The label column must have rows of plain values, but {label!r} is {schema.types[0]}.")
    sized = constant_width(schema.types[0]) is None
    groups = [group._replace(sizes=(32 * group.rows,) * sized) for group in feed.row_groups]
    reader = BlockReader(scan.columns, schema, groups, None, feed.memory)
    batch_size, totals, batches = min(batch_size, feed.length), Counter[str](), []
    step, done = max(batch_size, feed.length // _SAMPLED_BATCHES), 0
    values: dict[str, Any] = {}
    for number, blocks in enumerate(feed.rule.windows(seed)):
        column = _labels(reader, blocks, label)
        coded = pa.concat_arrays(column.cast(plain_type(column.type)).chunks).dictionary_encode("encode")
        names, codes = list(map(repr, coded.dictionary[: _MOST_CLASSES + 1].to_pylist())), coded.indices.to_numpy()
        values |= dict(zip(names, coded.dictionary.to_pylist() if len(names) <= _MOST_CLASSES else names, strict=True))
        if len(values) > _MOST_CLASSES:
            raise ValueError(f"{label!r} has more than {_MOST_CLASSES} distinct values. Name a column of classes.")
        totals.update(dict(zip(names, np.bincount(codes).tolist(), strict=True)))
        order = feed.rule.order(seed, number, len(codes))
        for start in range(-done % step, len(codes), step):
            first = max(0, min(start, len(codes) - batch_size))
            counts = np.bincount(codes[Span(order, first, min(batch_size, len(codes)))[:]], minlength=len(names))
            batches.append(dict(zip(names, counts / counts.sum(), strict=True)))
        done += len(codes)
    names = sorted(totals, key=lambda name: (values[name] is None, values[name] if values[name] is not None else 0))
    due = np.array([totals[name] for name in names]) / feed.length
    shares = np.array([[batch.get(name, 0) for name in names] for batch in batches])
    ideal = np.random.default_rng(0).multinomial(batch_size, due, 2000) / batch_size
    distances = (float(np.abs(each - due).sum(axis=1).mean() / 2) for each in (shares, ideal))
    return Mixing([values[name] for name in names], shares, *distances)


def advice(facts: dict[str, Any], mixed: Mixing) -> str:
    """What to do about batches that are badly mixed."""
    wanted = _BLOCKS_PER_CLASS * len(mixed.labels)
    if mixed.distance <= WELL_MIXED * mixed.full_shuffle or facts["windows"] <= 1:
        return "Batches are well mixed."
    blocks = max(wanted, 2 * facts["blocks_per_window"])
    memory = min(facts["decoded_bytes"], facts["decoded_bytes"] * blocks * 5 // (2 * facts["row_groups"]))
    return (
        f"Batches are badly mixed. Raise memory to {-(-memory // 2**20)}MiB, or rewrite the files once with "
        "'croupier shuffle', after which any memory will do."
    )
