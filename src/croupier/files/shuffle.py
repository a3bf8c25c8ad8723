"""`shuffle_files`: the plan, and its two kinds of task."""

import concurrent.futures
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from croupier.files import spill
from croupier.files.encoding import Encoder
from croupier.files.inputs import Piece, Progress, Scanned, find
from croupier.files.output import LocalOutput, Output, Target
from croupier.files.segments import Placed
from croupier.files.stores import StoreOutput
from croupier.files.tasks import Tasks
from croupier.files.text_inputs import scan_text
from croupier.order.permutation import Permutation
from croupier.order.seeds import Seed, SeedTuple, plain_seed, seed_tuple
from croupier.order.span import Span
from croupier.runtime.arguments import check_bool, check_int, check_size
from croupier.runtime.budget import ShuffleBudget
from croupier.runtime.memory import Array
from croupier.runtime.signals import clean_exit_on_signals
from croupier.sources.storage import Paths, is_store, locate
from croupier.sources.text.dialect import TextFormat

LEAST_MEMORY = 1 << 12
_MOST_SCATTER_TASKS = 2000


class Shuffled(NamedTuple):
    """`Shuffled` reports what `shuffle_files` did."""

    records: int
    seed: int | SeedTuple
    files: list[str]
    spilled_bytes: int


def shuffle_files(
    inputs: Paths,
    output: str | os.PathLike[str],
    *,
    seed: Seed | None = None,
    memory: int | str = "1GiB",
    shards: int | None = None,
    format: str | None = None,
    header: bool = True,
    quotes: bool | None = None,
    to: str | None = None,
    columns: Sequence[str] | None = None,
    tmp: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    executor: concurrent.futures.Executor | None = None,
    progress: Progress | None = None,
) -> Shuffled:
    """Write the records of some files, of any size, in the order `permutation(n, seed=seed)`.

    Args:
        inputs: files, folders or globs of Parquet, CSV, TSV, JSON Lines or plain lines; `"-"` is standard input.
        output: a file, or with `shards` a folder of that many files. It may be a store's URI, or `"-"` for standard
            output. CSV, TSV and JSON Lines become Parquet if it is named so.
        seed: a non-negative int or a tuple of them. `None` draws one, which the result gives.
        shards: the number of files to write.
        memory: the budget, for each task. A text record may take a sixteenth of it.
        format: "parquet", "csv", "tsv", "jsonl" or "lines". By default the extension says.
        header: whether CSV and TSV files start with a header.
        quotes: whether a quoted field of a CSV or TSV file may hold line ends. By default it may, but a TSV file that
            can be read both ways is an error.
        to: "parquet" converts the records to Parquet, whatever the output's name.
        columns: the columns to write, for Parquet output.
        tmp: the folder for spill files. By default they go beside the output, or else in the system's.
        overwrite: replace an existing output.
        executor: runs the tasks. Its workers must see the inputs, `tmp` and the output at the same paths.
        progress: called with a phase's name, how many more units of it are done, and its total or `None`.
    """
    seed, budget, name = seed_tuple(seed), ShuffleBudget(check_size("memory", memory, LEAST_MEMORY)), os.fspath(output)
    shards = None if shards is None else check_int("shards", shards, 1, 10**6)
    header, quotes = check_bool("header", header), None if quotes is None else check_bool("quotes", quotes)
    on_store = is_store(name)
    path = locate([name], None)[1][0] + "/" * name.endswith("/") if "://" in name and not on_store else name
    listing, format, to = find(inputs, format, name.partition("?")[0] if on_store else path, to)
    names, report, overwrite = _checked_columns(columns, to), progress or _quiet, check_bool("overwrite", overwrite)
    text = TextFormat(format, header and format in ("csv", "tsv"), quotes)
    with (
        clean_exit_on_signals(),
        (StoreOutput if on_store else LocalOutput)(path, shards, listing, to, tmp, overwrite) as out,
    ):
        out.prepare()
        tasks = None if executor is None else out.enter_context(closing(Tasks(executor, out.spill)))
        if format == "parquet":
            from croupier.files.parquet_inputs import scan_parquet_inputs

            scanned = scan_parquet_inputs(listing, names, out.folder, budget, tasks is not None)
        elif to == "parquet":
            from croupier.files.conversion.inputs import scan_converted

            scanned = scan_converted(listing, text, names, budget, tasks, out.spill, report)
        else:
            scanned = scan_text(listing, text, budget, tasks, out.spill, report)
        order = Permutation(sum(piece.records for piece in scanned.pieces), seed)
        bounds = [order.n * i // len(out.targets) for i in range(len(out.targets) + 1)]
        size = sum(piece.size for piece in scanned.pieces)
        encoder = Encoder(scanned.writer, scanned.chunk_bytes, size // (order.n or 1), budget, out.spill)
        if size <= budget.memory:
            spilled = _in_memory(scanned.pieces, order, bounds, out, encoder, report)
        else:
            room = budget.halved() if to == "parquet" else budget  # Its reader and writer need the rest.
            spilled = _through_spill(scanned, order, bounds, out, encoder, room, tasks, report)
        return Shuffled(order.n, plain_seed(seed), out.publish(), spilled)


def _checked_columns(columns: Any, to: str) -> list[str] | None:
    if columns is None:
        return None
    names = [columns] if isinstance(columns, str) else list(columns)
    if not names or len(set(names)) < len(names) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"columns must be some names, each given once, but got {columns!r:.200}.")
    if to != "parquet":
        raise ValueError("Only Parquet output can have chosen columns. Name the output .parquet, or pass --to parquet.")
    return names


def _quiet(phase: str, done: int, total: int | None) -> None:
    pass


def _in_memory(
    pieces: list[Piece],
    order: Permutation,
    bounds: list[int],
    out: Output,
    encoder: Encoder,
    progress: Progress,
) -> int:
    tables = [table for piece in pieces for table in piece.read()]
    rows = [encoder.writer.rows(pa.concat_tables(tables))] if order.n else []
    out.begin()
    for target, (start, stop) in zip(out.targets, itertools.pairwise(bounds), strict=True):
        parts = [(each, Span(order, start, stop - start)) for each in rows if start < stop]
        encoder.write(target, parts, lambda done: progress("Writing", done, order.n))
    return 0


def _scatter(
    order: Permutation,
    lengths: list[int],
    budget: ShuffleBudget,
    report: Callable[[int], None],
    job: tuple[Path, int, list[Piece]],
) -> Array:
    """Spill some pieces, as one task. The job gives the number of their first record."""
    path, first, pieces = job

    def placed(first: int) -> Iterator[Placed]:
        for piece in pieces:
            for table in piece.read():
                yield table, order.inverse[first : first + len(table)]
                first += len(table)
                report(len(table))

    return spill.scatter(placed(first), lengths, budget, path)


def _gather(
    encoder: Encoder, budget: ShuffleBudget, report: Callable[[int], None], job: tuple[Target, list[spill.Bucket]]
) -> None:
    """Write one output file from its buckets, as one task."""
    parts = itertools.starmap(
        lambda table, order: (encoder.writer.rows(table), Span(order, 0, len(table))),
        spill.ordered(job[1], budget, encoder.folder),
    )
    encoder.write(job[0], parts, report)


def _through_spill(
    scanned: Scanned,
    order: Permutation,
    bounds: list[int],
    out: Output,
    encoder: Encoder,
    budget: ShuffleBudget,
    tasks: Tasks | None,
    progress: Progress,
) -> int:
    pieces, size = scanned.pieces, sum(piece.size for piece in scanned.pieces)
    most = max(1, spill.fan_out(budget, scanned.columns) // len(out.targets))
    by_shard = [
        spill.bucket_lengths(b - a, size * (b - a) // order.n, budget, most) for a, b in itertools.pairwise(bounds)
    ]
    lengths = list(itertools.chain(*by_shard))

    def run(phase: str, task: Callable[..., Any], jobs: list[Any], rows: list[int], tasks: Tasks | None) -> list[Any]:
        if tasks is None:
            return [task(lambda done: progress(phase, done, order.n), job) for job in jobs]
        results = []
        for result, done in zip(tasks.map(task, jobs), rows, strict=True):
            results.append(result)
            progress(phase, done, order.n)
        return results

    # Without an executor there is one task, and so one spill file.
    each = size if tasks is None else max(budget.memory, size // _MOST_SCATTER_TASKS)
    jobs: list[tuple[Path, int, list[Piece]]] = []
    used, first = each, 0
    for piece in pieces:
        if used >= each:
            used = 0
            jobs.append((out.spill / f"{len(jobs)}.spill", first, []))
        jobs[-1][2].append(piece)
        used, first = used + piece.size, first + piece.records
    rows = [sum(piece.records for piece in job[2]) for job in jobs]
    indexes = run("Spilling", partial(_scatter, order, lengths, budget), jobs, rows, tasks)
    buckets = iter(spill.buckets_in(lengths, [(job[0], index) for job, index in zip(jobs, indexes, strict=True)]))
    shards = [
        (target, list(itertools.islice(buckets, len(own)))) for target, own in zip(out.targets, by_shard, strict=True)
    ]
    gather = partial(_gather, encoder, budget)
    out.begin()
    run("Writing", gather, shards, list(map(sum, by_shard)), None if out.is_pipe else tasks)
    return sum(int(index[-1, -1]) for index in indexes)
