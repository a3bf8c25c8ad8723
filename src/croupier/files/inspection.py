"""What a Loader will make of a Parquet set: its columns, its windows, and how well its batches are mixed."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from croupier.order.seeds import SeedTuple
from croupier.order.span import Span
from croupier.order.windows import LEAST_PLACES, WindowRule, row_order
from croupier.rows.arrow_types import plain_type
from croupier.runtime.budget import LoaderBudget
from croupier.runtime.memory import FRESH, Array
from croupier.runtime.regions import Arena
from croupier.sources.parquet.alike import alike_columns
from croupier.sources.parquet.decoder import ParquetDecoder
from croupier.sources.parquet.selection import Selection
from croupier.sources.parquet.source import ParquetSource

WELL_MIXED = 1.25
"""Up to this many times a full shuffle's distance, batches count as well mixed."""
_MOST_CLASSES, _RANGES = 1000, 10
_SAMPLED_BATCHES, _SAMPLED_ROWS = 400, 1 << 18


class Mixing(NamedTuple):
    labels: list[Any]
    shares: Array
    """This has each label's share, for batches from all through an epoch."""
    distance: float
    """This is the mean total-variation distance between a batch's labels and the whole set's."""
    full_shuffle: float
    in_ranges: bool
    """This says whether each label stands for a range of numbers or times."""


def describe(source: ParquetSource, rule: WindowRule, memory: int, seed: SeedTuple) -> dict[str, Any]:
    windows, columns = rule.windows(seed), []
    for column in source.decoder([source], "arrays").columns:
        stored = column.parts[0].field.type
        shape = "".join(f"[{size}]" for size in column.shape)
        delivered = f"Arrow {plain_type(stored)}" if column.dtype is None else f"NumPy {column.dtype}{shape}"
        columns.append({"name": column.name, "stored": str(stored), "delivered": delivered})
    return {
        "files": len(source.survey.columns.files.files),
        "rows": int(source.groups.rows.sum()),
        "row_groups": len(source.groups.rows),
        "decoded_bytes": int(source.groups.sizes.sum()),
        "columns": columns,
        "memory": memory,
        "windows": len(windows),
        "blocks_per_window": sum(map(len, windows)) // max(1, len(windows)),
        "pages_too_large": rule.pages_too_large,
    }


def mixing(
    source: ParquetSource, rule: WindowRule, memory: int, label: str, batch_size: int, seed: SeedTuple | None
) -> Mixing:
    """Follow an epoch's order, reading only the label column."""
    schema, length = source.survey.columns.schema([label]), int(source.groups.rows.sum())
    if schema.types[0].num_fields or not length:
        raise ValueError(f"The label column must have rows of plain values, but {label!r} is {schema.types[0]}.")
    selection, windows = Selection(source.columns, [label]), rule.windows(seed)
    columns = alike_columns([selection], [source.survey.nullable(selection.null_checks("arrays"))], "arrays")
    reader = ParquetDecoder([source.survey], columns).reader(windows, LoaderBudget(memory))
    batch_size = min(batch_size, length)
    step, share, done = max(batch_size, length // _SAMPLED_BATCHES), min(1, _SAMPLED_ROWS / length), 0
    samples, batches, generator = [], [], np.random.default_rng(0)
    for number in range(len(windows)):
        rows = reader.read(number, Arena(FRESH, 0, None))
        samples.append(rows.take(generator.choice(rows.length, round(rows.length * share), replace=False))[label])
        order = row_order(rule, seed, number, rows.length)
        for start in range(-done % step, rows.length, step):
            first = max(0, min(start, rows.length - batch_size))
            batches.append(rows.take(Span(order, first, min(batch_size, rows.length)))[label])
        done += rows.length
    parts = [part if isinstance(part, pa.Array) else pa.array(part) for part in samples + batches]
    names, codes, in_ranges = _classes(pa.concat_arrays(parts), label)
    everything, *each = np.split(codes, np.cumsum(list(map(len, parts)))[len(samples) - 1 : -1])
    due, *shares = (np.bincount(own, minlength=len(names)) / len(own) for own in (everything, *each))
    ideal = generator.multinomial(batch_size, due, 2000) / batch_size
    distance, full_shuffle = (float(np.abs(own - due).sum(axis=1).mean() / 2) for own in (np.array(shares), ideal))
    return Mixing(names, np.array(shares), distance, full_shuffle, in_ranges)


def _classes(values: Any, label: str) -> tuple[list[Any], Array, bool]:
    """Return the classes in their order, each value's, and whether they are ranges of about equal counts."""
    ranks = pc.rank(values, tiebreaker="dense").to_numpy().astype(np.int64) - 1
    in_ranges, kind = ranks.max() >= _MOST_CLASSES, values.type
    if in_ranges:
        if not any(
            test(kind)
            for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_temporal)
        ):
            raise ValueError(
                f"{label!r} has more than {_MOST_CLASSES} distinct values. Name a column of classes, numbers or times."
            )
        starts = np.unique(np.sort(ranks)[np.arange(_RANGES) * len(ranks) // _RANGES])
    else:
        starts = np.arange(ranks.max() + 1)
    firsts = values.take(np.unique(ranks, return_index=True)[1][starts])
    names = [f"from {first}" for first in firsts] if in_ranges else firsts.to_pylist()
    return names, starts.searchsorted(ranks, "right") - 1, bool(in_ranges)


def advice(summary: dict[str, Any], mixed: Mixing) -> str:
    """Say what to do about batches that are badly mixed."""
    if mixed.distance <= WELL_MIXED * mixed.full_shuffle or summary["windows"] <= 1:
        return "Batches are well mixed."
    places = max(LEAST_PLACES, 8 * len(mixed.labels), 2 * summary["blocks_per_window"])
    return (
        f"Batches are not mixed as by a full shuffle. Pass interleave={places}, which is slower to read unless memory "
        "grows too, or rewrite the files once with 'croupier shuffle', after which any settings will do."
    )
