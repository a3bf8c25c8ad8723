"""`shuffle_files`: the plan, and its two kinds of task."""

import concurrent.futures
import itertools
import os
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from croupier.files import spill
from croupier.files.inputs import Mapper, Piece, Progress, Scanned, find
from croupier.files.lots import Lots
from croupier.files.output import Output, Target
from croupier.files.segments import Placed
from croupier.files.text_inputs import scan_text
from croupier.order.permutation import Permutation
from croupier.order.seeds import Parts, Seed, plain_seed, seed_parts
from croupier.order.span import Span
from croupier.runtime.arguments import byte_count, flag, whole
from croupier.runtime.memory import Array
from croupier.sources.paths import Paths, as_list

LEAST_MEMORY = 1 << 12
_MOST_SCATTER_TASKS = 2000


class Shuffled(NamedTuple):
    """What `shuffle_files` did."""

    records: int
    seed: int | Parts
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
    tmp: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    executor: concurrent.futures.Executor | None = None,
    progress: Progress | None = None,
) -> Shuffled:
    """Write the records of some files, of any size, in the order `permutation(n, seed=seed)`.

    Args:
        inputs: files, folders or globs of Parquet, CSV, TSV, JSON Lines or plain lines; `"-"` is standard input.
        output: a file, or with `shards` a folder of that many files; `"-"` is standard output.
        memory: the budget, for each task. A text record may take a sixteenth of it.
        format: "parquet", "csv", "tsv", "jsonl" or "lines". By default the extension says.
        header: whether CSV and TSV files start with a header.
        tmp: the folder for spill files. By default they go beside the output.
        overwrite: replace an existing output.
        executor: runs the tasks. Its workers must see the inputs, `tmp` and the output at the same paths.
        progress: called with a phase's name, how many more units of it are done, and its total or `None`.
    """
    parts, budget, name = seed_parts(seed), byte_count("memory", memory, LEAST_MEMORY), os.fspath(output)
    shards = None if shards is None else whole("shards", shards, 1, 10**6)
    inputs = as_list(inputs)
    found, report = find(inputs, format, name), progress or _quiet
    mapper = None if executor is None else partial(_on, executor)
    with Output(name, shards, found, tmp, flag("overwrite", overwrite)) as out:
        if found.format == "parquet":
            from croupier.files.parquet_inputs import scan_parquet_inputs
            from croupier.sources.parquet.files import open_files

            if any(file.size < 0 for file in found.files):
                raise ValueError("Parquet cannot be read from standard input or a pipe. Save it to a file first.")
            scanned = scan_parquet_inputs(open_files(inputs, sort=False), budget, executor is not None)
        else:
            scanned = scan_text(
                found, flag("header", header), budget, mapper, lambda: out.spill / uuid.uuid4().hex, report
            )
        order = Permutation(sum(piece.records for piece in scanned.pieces), parts)
        bounds = [order.n * i // len(out.targets) for i in range(len(out.targets) + 1)]
        size = sum(piece.size for piece in scanned.pieces)
        out.spill.mkdir(exist_ok=True)
        lots = Lots(scanned.writer, scanned.lot_bytes, size // (order.n or 1), budget, out.spill)
        if size <= budget:
            spilled = _in_memory(scanned.pieces, order, bounds, out.targets, lots, report)
        else:
            room = budget // 2 if found.format == "parquet" else budget  # Its reader and writer need the rest.
            spilled = _through_spill(scanned, order, bounds, out, lots, room, mapper, report)
        return Shuffled(order.n, plain_seed(parts), out.publish(), spilled)


def _quiet(phase: str, done: int, total: int | None) -> None:
    pass


def _on(executor: concurrent.futures.Executor, task: Callable[[Any], Any], jobs: list[Any]) -> Iterator[Any]:
    futures = [executor.submit(task, job) for job in jobs]
    try:
        yield from (future.result() for future in futures)
    finally:  # No task may still be writing when its folder is removed.
        concurrent.futures.wait([future for future in futures if not future.done() and not future.cancel()])


def _in_memory(
    pieces: list[Piece], order: Permutation, bounds: list[int], targets: list[Target], lots: Lots, progress: Progress
) -> int:
    tables = [table for piece in pieces for table in piece.read()]
    rows = [lots.writer.rows(pa.concat_tables(tables))] if order.n else []
    for target, (start, stop) in zip(targets, itertools.pairwise(bounds), strict=True):
        parts = [(each, Span(order, start, stop - start)) for each in rows if start < stop]
        lots.write(target, parts, lambda done: progress("Writing", done, order.n))
    return 0


def _scatter(
    order: Permutation,
    lengths: list[int],
    memory: int,
    report: Callable[[int], None] | None,
    job: tuple[Path, int, list[Piece]],
) -> Array:
    """A task: spill some pieces, the first of whose records has the given number."""
    path, first, pieces = job

    def placed(first: int) -> Iterator[Placed]:
        for piece in pieces:
            for table in piece.read():
                yield table, order.inverse[first : first + len(table)]
                first += len(table)
                if report:
                    report(len(table))

    return spill.scatter(placed(first), lengths, memory, path)


def _gather(
    lots: Lots, memory: int, report: Callable[[int], None] | None, job: tuple[Target, list[spill.Bucket]]
) -> None:
    """A task: write one output file from its buckets."""
    parts = itertools.starmap(
        lambda table, order: (lots.writer.rows(table), Span(order, 0, len(table))),
        spill.ordered(job[1], memory, lots.folder),
    )
    lots.write(job[0], parts, report or (lambda rows: None))


def _through_spill(
    scanned: Scanned,
    order: Permutation,
    bounds: list[int],
    out: Output,
    lots: Lots,
    memory: int,
    mapper: Mapper | None,
    progress: Progress,
) -> int:
    pieces, size = scanned.pieces, sum(piece.size for piece in scanned.pieces)
    most = max(1, spill.fan_out(memory, scanned.columns) // len(out.targets))
    by_shard = [
        spill.bucket_lengths(b - a, size * (b - a) // order.n, memory, most) for a, b in itertools.pairwise(bounds)
    ]
    lengths = list(itertools.chain(*by_shard))

    def run(phase: str, task: Callable[..., Any], jobs: list[Any], rows: list[int], mapper: Mapper | None) -> list[Any]:
        if mapper is None:
            return [task(lambda done: progress(phase, done, order.n), job) for job in jobs]
        results = []
        for result, done in zip(mapper(partial(task, None), jobs), rows, strict=True):
            results.append(result)
            progress(phase, done, order.n)
        return results

    # Without an executor there is one task, and so one spill file.
    each = size if mapper is None else max(memory, size // _MOST_SCATTER_TASKS)
    jobs: list[tuple[Path, int, list[Piece]]] = []
    used, first = each, 0
    for piece in pieces:
        if used >= each:
            used = 0
            jobs.append((out.spill / f"{len(jobs)}.spill", first, []))
        jobs[-1][2].append(piece)
        used, first = used + piece.size, first + piece.records
    rows = [sum(piece.records for piece in job[2]) for job in jobs]
    indexes = run("Spilling", partial(_scatter, order, lengths, memory), jobs, rows, mapper)
    buckets = iter(spill.buckets_in(lengths, [(job[0], index) for job, index in zip(jobs, indexes, strict=True)]))
    shards = [
        (target, list(itertools.islice(buckets, len(own)))) for target, own in zip(out.targets, by_shard, strict=True)
    ]
    gather = partial(_gather, lots, memory)
    run("Writing", gather, shards, list(map(sum, by_shard)), None if out.is_pipe else mapper)
    return sum(int(index[-1, -1]) for index in indexes)
