"""What the command prints. Users' file and column names are never read as markup, or as terminal commands."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(line: str) -> None:
    print(printable(line), file=sys.stderr)


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.3g} TiB"


def progress_bars(stack: contextlib.ExitStack) -> Callable[[str, int, int | None], None]:
    """Show a bar for each phase, on standard error, until `stack` closes."""
    from rich.console import Console
    from rich.progress import Progress

    bars = stack.enter_context(Progress(console=Console(stderr=True), transient=True, redirect_stdout=False))
    tasks = {}

    def advance(phase: str, done: int, total: int | None) -> None:
        if phase not in tasks:
            tasks[phase] = bars.add_task(phase, total=total)
        bars.advance(tasks[phase], done)

    return advance


def report(summary: dict[str, Any]) -> str:
    table = [("Column", "Stored as", "Delivered as"), *(tuple(map(printable, c.values())) for c in summary["columns"])]
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    windows = f"{summary['windows']:,} windows, each from about {counted(summary['blocks_per_window'], 'place')}"
    if summary["windows"] <= 1:
        windows = "it fits, so each epoch is a full shuffle"
    lines = [
        f"{summary['rows']:,} rows in {counted(summary['row_groups'], 'row group')} of "
        f"{counted(summary['files'], 'file')}, {size(summary['decoded_bytes'])} when decoded.",
        "",
        *("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in table),
        "",
        f"With memory={size(summary['memory'])}: {windows}.",
    ]
    if summary["pages_too_large"]:
        lines.append("The pages are too large for more places to be cheap. Raise memory, or pass interleave.")
    if mixed := summary.get("mixing"):
        kinds = counted(mixed["classes"], "range" if mixed["in_ranges"] else "value")
        lines += [
            f"{mixed['label']!r} has {kinds}. In a batch of {mixed['batch_size']}, their shares are "
            f"{mixed['distance']:.3f} from the whole set's; after a full shuffle, "
            f"{mixed['full_shuffle_distance']:.3f}.",
            mixed["advice"],
        ]
    return "\n".join(lines)
