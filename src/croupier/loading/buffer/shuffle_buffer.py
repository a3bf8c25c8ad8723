"""The shuffling buffer."""

from collections import deque
from collections.abc import Mapping
from functools import partial
from typing import Any

from croupier.loading.buffer.stores import Store, before_draw, check_signature, store_for
from croupier.loading.state import check_format, field, is_count, is_counts
from croupier.order.seeds import Seed, derive_key, seed_tuple
from croupier.rows.base import Rows, rows_of
from croupier.rows.slabs import Cutter
from croupier.runtime.arguments import check_bool, check_int

_FORMAT, _VERSION = "croupier.ShuffleBuffer", 1
_SLAB_BYTES = 1 << 18  # Small batches are drawn together, up to what stays in the cache until they are retrieved.


class ShuffleBuffer:
    """A shuffle buffer takes chunks of rows, and gives batches in which each row is drawn uniformly from those held.

    Args:
        capacity: a chunk of any size is taken while fewer rows than this are held.
        batch_size: the rows that `retrieve` returns. After `finish`, the last batch may be short.
        min_after_retrieve: the rows that must remain after a `retrieve`, until `finish`. By default, and at most,
            `capacity - batch_size`.
        shuffle: `False` gives the rows first in, first out.
        seed: a non-negative int or a tuple of them. `None` draws one, or adopts that of a loaded state.
    """

    def __init__(
        self,
        capacity: int,
        batch_size: int,
        *,
        min_after_retrieve: int | None = None,
        shuffle: bool = True,
        seed: Seed | None = None,
    ) -> None:
        self.capacity = check_int("capacity", capacity, 1)
        self.batch_size = check_int("batch_size", batch_size, 1, self.capacity)
        most = self.capacity - self.batch_size
        self.min_after_retrieve = (
            most if min_after_retrieve is None else check_int("min_after_retrieve", min_after_retrieve)
        )
        if self.min_after_retrieve > most:
            raise ValueError(
                f"min_after_retrieve must be at most capacity - batch_size, {most}, but got {min_after_retrieve}: the "
                "buffer could be too full to add to and too empty to retrieve from. Lower it, or raise capacity."
            )
        self._shuffle = check_bool("shuffle", shuffle)
        self._seed, self._seed_given = seed_tuple(seed), seed is not None
        self._key = derive_key(b"buffer", 0, self._seed)
        self._store: Store | None = None
        self._ready: deque[Any] = deque()  # Drawn ahead. They count as held, and as not drawn yet.
        self._cutter = Cutter()
        self._size = self._drawn = self._most_ready = 0
        self._finished = self._as_list = False

    @property
    def size(self) -> int:
        """Return the number of rows held."""
        return self._size

    def can_add(self) -> bool:
        """Return whether the buffer takes another chunk."""
        return self._size < self.capacity and not self._finished

    def can_retrieve(self) -> bool:
        """Return whether the buffer has a batch to give."""
        return self._size >= (1 if self._finished else self.min_after_retrieve + self.batch_size)

    def add_many(self, chunk: Any) -> None:
        """Copy in a chunk: any container of rows, or a list of columns, in which case batches are such lists too."""
        as_list = isinstance(chunk, list)
        self.add_rows(tuple(chunk) if as_list else chunk)
        self._as_list = as_list

    def add_rows(self, chunk: Any) -> None:
        """Copy in a chunk as `add_many` does, but read a list as a list of rows."""
        if self._finished:
            raise RuntimeError("Nothing can be added after finish(). Make a new buffer for more rows.")
        if self._size >= self.capacity:
            raise RuntimeError(f"The buffer is full, with {self._size} rows. Retrieve some until can_add() is true.")
        if not (rows := rows_of(chunk)).length:
            return
        store = self._store or self._store_for(rows)
        check_signature(rows.signature(), self._signature)
        store.append(store.prepared(rows), self._size)
        self._store, self._size = store, self._size + rows.length

    def _store_for(self, rows: Rows) -> Store:
        self._signature = rows.signature()
        self._most_ready = (
            _SLAB_BYTES // (self.batch_size * max(8, rows.row_bytes)) if self._shuffle and rows.pure else 0
        )
        return store_for(rows, self.capacity, self._shuffle)

    def retrieve(self) -> Any:
        """Remove a batch and return it."""
        count = min(self.batch_size, self._size)
        batch = self._ready.popleft() if self._ready else self._draw(count)
        self._size -= count
        self._drawn += count
        return list(batch) if self._as_list else batch

    def _draw(self, count: int) -> Any:
        """Draw the next batch, and with it those that must be retrieved before anything can be added."""
        if self._store is None or not self.can_retrieve():
            needed = self.min_after_retrieve + self.batch_size
            repair = "It is finished." if self._finished else f"It needs {needed}: add more, or call finish()."
            raise RuntimeError(f"Nothing can be retrieved, since the buffer holds {self._size} rows. {repair}")
        certain = self._size // count if self._finished else (self._size - self.capacity) // count + 1
        batches = min(certain, self._most_ready)
        if batches < 2:
            return self._store.remove((self._key, self._drawn, count, self._size))
        cut = partial(self._cutter.cut, size=count, in_use=_SLAB_BYTES)
        self._ready.extend(self._store.remove_batches((self._key, self._drawn, batches * count, self._size), cut))
        return self._ready.popleft()

    def _contents(self) -> Any:
        ready = len(self._ready) * self.batch_size
        left = [self._store.contents(self._size - ready)] if self._store and self._size > ready else []
        if ready:
            return before_draw((self._key, self._drawn, ready, self._size), list(self._ready), left)
        return left[0] if left else None

    def finish(self) -> None:
        """Say that no more rows will come, so that the rest can be retrieved."""
        self._finished = True

    def state_dict(self) -> dict[str, Any]:
        """Return the state, with a copy of the rows held."""
        return {
            "format": _FORMAT,
            "version": _VERSION,
            "shuffle": self._shuffle,
            "seed": list(self._seed),
            "drawn": self._drawn,
            "finished": self._finished,
            "as_list": self._as_list,
            "size": self._size,
            "rows": self._contents(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replace what is held with a saved state. One with another `shuffle` or seed is refused."""
        check_format(state, _FORMAT, _VERSION)
        shuffle, finished, as_list = (
            field(state, k, lambda v: type(v) is bool) for k in ("shuffle", "finished", "as_list")
        )
        drawn, size = field(state, "drawn", is_count), field(state, "size", is_count)
        seed = tuple(field(state, "seed", is_counts))
        if shuffle != self._shuffle or (shuffle and self._seed_given and seed != self._seed):
            raise ValueError(
                f"The state was saved with shuffle={shuffle} and seed={seed}, but this buffer has {self._shuffle} and "
                f"{self._seed}. Build it as it was then."
            )
        rows = field(state, "rows", lambda value: _length(value) == size)
        store = self._store_for(rows_of(rows)) if size else None
        if store:
            store.append(store.prepared(rows_of(rows)), 0)
        self._ready.clear()
        self._store, self._size, self._drawn, self._finished, self._as_list = store, size, drawn, finished, as_list
        self._seed, self._key = seed, derive_key(b"buffer", 0, seed)

    def __reduce__(self) -> tuple[Any, ...]:
        options: dict[str, Any] = {"min_after_retrieve": self.min_after_retrieve, "shuffle": self._shuffle}
        return partial(ShuffleBuffer, **options), (self.capacity, self.batch_size), self.state_dict()

    __setstate__ = load_state_dict

    def __repr__(self) -> str:
        return f"ShuffleBuffer({self._size} of {self.capacity} rows, batch_size={self.batch_size})"


def _length(rows: Any) -> int | None:
    try:
        return 0 if rows is None else rows_of(rows).length
    except TypeError, ValueError:
        return None
