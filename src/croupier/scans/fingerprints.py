"""What a saved state holds about a scan."""

from typing import Any

from croupier.order.seeds import fingerprint
from croupier.scans.scan import Scan, SourceScan

OF_THE_FILES = ("files", "filter", "footers", "length", "decoded sizes")
"""These entries change with a scan's files, which they may between epochs."""
FIXED_ROWS = "mixed or split rows"
"""This entry is for the files that must never change."""


def fingerprint_of(scan: Scan) -> dict[str, Any]:
    own = {id(source): source.fingerprint() for source in scan.sources()}
    if not scan.parts:
        return own.popitem()[1]
    joined = {key: [each[key] for each in own.values()] for key in next(iter(own.values()))}
    fixed = [own[id(source)] for view in scan.walk() if view.needs_same_rows for source in view.sources()]
    numbers = {key: number for number, key in enumerate(own)}  # Scans of one source share what they read.
    leaves = tuple(numbers[id(view.source)] for view in scan.walk() if isinstance(view, SourceScan))
    return {key: _joined(values) for key, values in joined.items()} | {
        "view": fingerprint(leaves, *views_of(scan)),
        FIXED_ROWS: fingerprint(*(f"{each['files']} {each['filter']}" for each in fixed)),
    }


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
