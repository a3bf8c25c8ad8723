"""What a saved state holds about a scan."""

from collections.abc import Sequence
from typing import Any

from croupier.order.seeds import fingerprint
from croupier.scans.base import Source
from croupier.scans.scan import Scan, SourceScan

OF_THE_FILES = ("files", "filter", "footers", "length", "decoded sizes")
"""These entries change with a scan's files, which they may between epochs."""
FIXED_ROWS = "mixed or split rows"
"""This entry is for the files that must never change."""


def fingerprint_of(scan: Scan) -> dict[str, Any]:
    if not scan.parts:
        return joined_fingerprint(scan.sources())
    fixed = {id(source): source for view in scan.walk() if view.needs_same_rows for source in view.sources()}
    numbers: dict[int, int] = {}  # Scans of one source share what they read.
    leaves = [numbers.setdefault(id(own.source), len(numbers)) for own in scan.walk() if isinstance(own, SourceScan)]
    rows = (f"{own['files']} {own['filter']}" for own in (source.fingerprint() for source in fixed.values()))
    own = {"view": fingerprint(tuple(leaves), *views_of(scan)), FIXED_ROWS: fingerprint(*rows)}
    return joined_fingerprint(scan.sources()) | own


def joined_fingerprint(sources: Sequence[Source]) -> dict[str, Any]:
    each = [source.fingerprint() for source in sources]
    keys = dict.fromkeys(key for own in each for key in own)
    return {key: _joined([own.get(key) for own in each]) for key in keys}


def _joined(values: list[str | None]) -> str | None:
    return fingerprint(*map(str, values)) if len(values) > 1 and any(values) else values[0]


def files_of(scan: Scan) -> list[tuple[str, str]]:
    sources = scan.sources()
    prefixes = [f"scan {number}: " * (len(sources) > 1) for number in range(len(sources))]
    return [
        (prefix + name, own) for prefix, source in zip(prefixes, sources, strict=True) for name, own in source.files()
    ]


def views_of(scan: Scan) -> list[tuple[str, str]]:
    """Return the name and a fingerprint of each view, from the outside in."""
    return [(view.order_inputs()[0], fingerprint(*view.order_inputs())) for view in scan.walk() if view.parts]
