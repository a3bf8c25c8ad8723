"""The verbs and their options. Anything slow to import is imported only when a verb runs."""

import atexit
import contextlib
import csv
import gc
import json
import os
import sys
import time
from typing import Annotated, Any

import typer
from typer import Argument, Option

import croupier
from croupier.cli import display
from croupier.runtime.signals import clean_exit_on_signals

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

Memory = Annotated[str, Option(metavar="SIZE", help="The memory budget, such as 512MiB or 2GB.")]


def _version(asked: bool) -> None:
    if asked:
        print(f"croupier {croupier.__version__}")
        raise typer.Exit


@app.callback()
def _croupier(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    """Shuffle and inspect training data."""


@app.command()
def shuffle(
    inputs: Annotated[list[str], Argument(help="Files, folders or globs; - is standard input.")],
    output: Annotated[
        str,
        Option("--output", "-o", metavar="PATH", help="A file, a folder of shards, or a URI; - is standard output."),
    ],
    seed: Annotated[int | None, Option(help="By default one is drawn. The summary gives it.")] = None,
    memory: Memory = "1GiB",
    shards: Annotated[int | None, Option(help="Write this many files into the output folder.")] = None,
    format: Annotated[
        str | None, Option(help="parquet, csv, tsv, jsonl or lines. By default the extension says.")
    ] = None,
    header: Annotated[bool, Option(help="Whether CSV and TSV files start with a header.")] = True,
    quotes: Annotated[
        bool | None,
        Option(
            help="Whether a quoted field may hold line ends. By default it may, but a TSV file must leave no doubt."
        ),
    ] = None,
    to: Annotated[
        str | None,
        Option(metavar="FORMAT", help="parquet, to convert CSV, TSV or JSON Lines. By default the extension says."),
    ] = None,
    columns: Annotated[
        list[str] | None, Option(metavar="A,B", help="Write only these columns, to Parquet. May be repeated.")
    ] = None,
    tmp: Annotated[
        str | None, Option(metavar="FOLDER", help="Where spill files go. By default beside the output.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing output.")] = False,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster, with shared storage.")
    ] = None,
) -> None:
    """Shuffle the records of files of any size."""
    started = time.perf_counter()
    from croupier.order.seeds import seed_tuple
    from croupier.runtime.optional import require
    from croupier.sources.storage import redacted

    with contextlib.ExitStack() as stack:
        executor = None
        if scheduler is not None:
            client = stack.enter_context(require("distributed", "dask", "--scheduler").Client(scheduler))
            executor = client.get_executor(pure=False)
        (chosen,) = seed_tuple(seed)
        progress = display.progress_bars(stack) if sys.stderr.isatty() and output != "-" else None
        try:
            done = croupier.shuffle_files(
                inputs,
                output,
                seed=chosen,
                memory=memory,
                shards=shards,
                format=format,
                header=header,
                quotes=quotes,
                to=to,
                columns=[name for names in csv.reader(columns) for name in names] if columns else None,
                tmp=tmp,
                overwrite=overwrite,
                executor=executor,
                progress=progress,
            )
        except BrokenPipeError:  # The reader, such as head, has all that it wants.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return
    place = (
        "standard output"
        if output == "-"
        else f"{display.counted(len(done.files), 'file')} in {redacted(output)}"
        if shards
        else redacted(output)
    )
    spilled = f", through {display.size(done.spilled_bytes)} of spill" * bool(done.spilled_bytes)
    display.say(
        f"Shuffled {display.counted(done.records, 'record')} into {place} with seed {chosen} "
        f"in {time.perf_counter() - started:.1f} s{spilled}."
    )


@app.command()
def inspect(
    paths: Annotated[list[str], Argument(help="Parquet files, folders or globs.")],
    memory: Memory = "1GiB",
    interleave: Annotated[
        int | None, Option(min=1, help="The least number of places for a window to draw from.")
    ] = None,
    column: Annotated[list[str] | None, Option(metavar="NAME", help="Load only this column. May be repeated.")] = None,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="Measure how well this column's classes, numbers or times are mixed.")
    ] = None,
    batch_size: Annotated[int, Option(min=1, help="The batch size for --label.")] = 512,
    plot: Annotated[str | None, Option(metavar="FILE", help="Draw the labels over an epoch, as in mix.png.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Show a Parquet set as a Loader will deliver it."""
    from croupier.files import inspection
    from croupier.loading.feeds.windows import WindowFeed
    from croupier.runtime.arguments import check_size

    if plot is not None and label is None:
        raise ValueError("--plot draws a column of labels. Name it with --label.")
    scan, size, seed = croupier.scan_parquet(paths, columns=column or None), check_size("memory", memory), (0, 0)
    source: Any = scan.source
    rule = WindowFeed(scan, size, interleave, tensors=False, background=False, skips=False).rule
    summary = inspection.describe(source, rule, size, seed)
    if label is not None:
        mixed = inspection.mixing(source, rule, size, label, batch_size, seed)
        summary["mixing"] = {
            "label": label,
            "classes": len(mixed.labels),
            "in_ranges": mixed.in_ranges,
            "batch_size": batch_size,
            "distance": mixed.distance,
            "full_shuffle_distance": mixed.full_shuffle,
            "advice": inspection.advice(summary, mixed),
        }
        if plot is not None:
            from croupier.cli.plot import draw

            unshuffled = inspection.mixing(source, rule, size, label, batch_size, None)
            draw(plot, label, {"In file order": unshuffled, f"From the Loader, with memory={memory}": mixed})
    print(json.dumps(summary, indent=2) if as_json else display.report(summary))


def main() -> None:
    gc.set_threshold(1_000_000)  # Collections during the imports, and at exit, would take a tenth of a short run.
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads would spin while NumPy loads.
    try:
        with clean_exit_on_signals():
            app(prog_name="croupier")
    except (ValueError, TypeError, OSError, ImportError, MemoryError, NotImplementedError) as error:
        full = "No space left" in str(error) or "File too large" in str(error)
        display.say(f"croupier: error: {error}" + " Free some space, or choose another --tmp or output." * full)
        sys.exit(1)
