"""Writing an output file: its records are gathered and encoded in chunks, on several threads."""

import itertools
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from croupier.files.inputs import Writer
from croupier.files.output import Target
from croupier.order.span import Span
from croupier.rows.base import Rows
from croupier.runtime.budget import ShuffleBudget
from croupier.runtime.memory import Allocator, MappedPool
from croupier.runtime.pool import TaskQueue
from croupier.runtime.prefetch import Prefetcher
from croupier.runtime.threads import get_num_threads, serially


class Encoder:
    def __init__(
        self, writer: Writer, chunk_bytes: int, record_bytes: int, budget: ShuffleBudget, folder: Path
    ) -> None:
        """Size the chunks from these arguments alone, so that any number of threads writes the same bytes."""
        self.writer, self.folder, self._budget = writer, folder, budget
        self._bytes, self._rows = chunk_bytes, max(1, chunk_bytes // max(1, record_bytes))
        self._most_threads = budget.memory // (4 * chunk_bytes)  # A chunk is held twice while it is encoded.

    def write(self, target: Target, parts: Iterable[tuple[Rows, Span]], report: Callable[[int], None]) -> None:
        """Write the rows of each span, and report how many as it goes."""
        queue = TaskQueue(min(get_num_threads(), self._most_threads))
        depth = min(queue.width, self._most_threads - 1)
        allocator = MappedPool(2 * self._bytes * (depth + 1))
        with target.open() as stream, self.writer.open(stream, self.folder) as write:
            for rows, span in parts:
                count = -(-len(span) // self._rows)
                cuts = itertools.pairwise([span.start + len(span) * i // count for i in range(count + 1)])
                jobs = (partial(serially, self._encode, rows, Span(span.order, a, b - a), allocator) for a, b in cuts)
                with Prefetcher(jobs, queue, depth) as chunks:
                    for done, encoded in chunks:
                        write(encoded)
                        report(done)
                        del encoded
                del rows, span

    def _encode(self, rows: Rows, span: Span, allocator: Allocator) -> tuple[int, Any]:
        encoded = self.writer.encode(rows.take(span, allocator), allocator)
        self._budget.trim()
        return len(span), encoded
