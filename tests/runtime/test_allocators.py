"""The allocators that reuse memory: nothing that is still held may be lent again."""

import numpy as np
import pytest

from croupier.runtime.memory import FRESH, BufferPool, MappedPool, address
from croupier.runtime.regions import Arena, Heap, OutOfRoom

BYTE, MIB = np.dtype(np.uint8), 1 << 20


@pytest.mark.parametrize(
    "make", [lambda: Heap(FRESH, MIB), lambda: BufferPool(MIB), lambda: MappedPool(MIB), lambda: Arena(FRESH, 9, None)]
)
def test_a_view_that_is_held_is_never_overwritten(make):
    allocator, rng, held = make(), np.random.default_rng(0), {}
    for turn in range(1000):
        array = allocator.empty((int(rng.integers(1, 10 ** rng.integers(3, 7)) // 3 + 2),), BYTE)
        array[:] = turn % 251
        held[rng.integers(12)] = turn % 251, array[1:]
        assert all((view == value).all() for value, view in held.values())


def test_a_heap_joins_the_gaps_that_are_let_go():
    heap = Heap(FRESH, MIB)
    parts = [heap.empty((MIB // 8,), BYTE) for _ in range(8)]
    start = address(parts[0])
    for number in (3, 1, 7, 2, 0, 5, 4, 6):
        parts[number] = None
    assert address(heap.empty((MIB,), BYTE)) == start


def test_a_pool_gives_up_the_sizes_that_have_been_out_of_use_longest(monkeypatch):
    pool, fresh = BufferPool(8 * MIB), []
    monkeypatch.setattr(pool, "_allocate", lambda size: fresh.append(size // MIB) or np.empty(size, BYTE))
    for size in (3, 1, 2, 1, 2, 4, 1, 2, 4, 3):
        pool.empty((size * MIB,), BYTE)
    assert fresh == [3, 1, 2, 4, 3]


def test_an_arena_keeps_to_its_limit():
    arena = Arena(FRESH, 1000, 100_000)
    parts = [arena.empty((3000,), np.dtype(np.int64)) for _ in range(4)]
    assert all(arena.has(address(part)) and arena.has(address(part[-1:])) for part in parts)
    assert not arena.has(address(np.empty(9)))
    with pytest.raises(OutOfRoom):
        arena.empty((5000,), BYTE)
