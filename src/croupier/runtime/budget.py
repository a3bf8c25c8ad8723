"""The shares of a `memory` budget. No order depends on anything here, so all of it may be tuned."""

from typing import NamedTuple

from croupier.runtime.memory import release_arrow_memory
from croupier.runtime.threads import get_num_threads

_MIB = 1 << 20
_ARROW_ROOM = 128 * _MIB  # Arrow's allocator keeps up to about a sixth of this for a thread.


class LoaderBudget(NamedTuple):
    """These are a loader's shares. With two windows they add up to 1.4, which leaves allocators a tenth of 1.5."""

    memory: int

    @property
    def window(self) -> int:
        """This is for one window. The window rule aims at two fifths, so its estimate may be an eighth too low."""
        return max(self.memory * 9 // 20, _MIB // 16)

    @property
    def only_window(self) -> int:
        """Data that fits has one window, which gets the shares of both, and some of that for pages."""
        return max(self.memory * 9 // 8, _MIB)

    @property
    def slabs(self) -> int:
        """This is for the batches that have been gathered ahead. Their idle buffers may take half as much again."""
        return min(self.memory * 3 // 25, max(self.memory // 20, 48 * _MIB))

    @property
    def indexes(self) -> int:
        """This is for what is worth remembering about row groups: where pages start, and which rows pass a filter."""
        return max(self.memory // 50, _MIB)

    @property
    def pages(self) -> int:
        """The rest is for the pages that are being decoded, or are kept for the next window, or were fetched ahead."""
        return max(self.memory // 2 - self.slabs * 3 // 2 - self.indexes, 12 * _MIB)


class StreamBudget(NamedTuple):
    """These are a stream's shares. Its rule fills half of the budget with rows, and dead ones take up to as much."""

    memory: int

    @property
    def slabs(self) -> int:
        """This is for the batches that have been gathered ahead."""
        return self.memory // 10

    @property
    def part(self) -> int:
        """The buffer copies this much at a time, since allocators keep several times what they have handed out."""
        return max(self.memory // 32, _MIB // 16)


class ShuffleBudget(NamedTuple):
    """These are a file shuffle's shares, for each task. Its phases follow each other, so each has all of it."""

    memory: int

    @property
    def record(self) -> int:
        """A text record may be this long."""
        return self.memory // 16

    @property
    def text_chunk(self) -> int:
        """Text is read this much at a time."""
        return min(self.memory // 32, 8 * _MIB)

    @property
    def parsed_chunk(self) -> int:
        """Text that is to be parsed is read this much at a time."""
        return min(self.memory // 32, 64 * _MIB)

    @property
    def table(self) -> int:
        """Parquet is read this much at a time."""
        return max(1, self.memory // 8)

    @property
    def run(self) -> int:
        """Records are spilled this much at a time. One run is read while another is cut into buckets."""
        return self.memory // 4

    @property
    def bucket(self) -> int:
        """A bucket is planned to have this size."""
        return self.memory // 3

    @property
    def largest_bucket(self) -> int:
        """A larger one is spilled again. One is read while another is written."""
        return self.memory * 2 // 5

    @property
    def idle(self) -> int:
        """This much is kept for reuse, of the buffers that runs and buckets have let go."""
        return self.memory // 2

    @property
    def row_group(self) -> int:
        """An output's row groups have this size, which is small enough that a Loader has many to mix."""
        return min(self.memory // 8, 32 * _MIB)

    @property
    def vocabularies(self) -> int:
        """This is for the values of all the text columns that are moved as codes."""
        return self.memory // 16

    def trim(self) -> None:
        """Have Arrow's allocator give back what it keeps for this thread, unless the budget has room for that."""
        if self.memory < _ARROW_ROOM * get_num_threads():
            release_arrow_memory()

    def halved(self) -> ShuffleBudget:
        """Return the budget of a phase that runs beside a reader and a writer, or within another phase."""
        return ShuffleBudget(self.memory // 2)
