import pickle
import sys

import numpy as np
import pyarrow as pa
import pytest
import torch
from helpers import check_resume_from_every_step, deal, flat, run_python
from scipy import stats

from croupier import Loader, ShuffleBuffer, from_chunks, subset

KINDS = {
    "array": (lambda ids: np.stack([ids, -ids], 1), lambda b: b[:, 0].tolist()),
    "tensor": (lambda ids: torch.tensor(ids, dtype=torch.float32), lambda b: b.int().tolist()),
    "columns": (lambda ids: [ids, torch.tensor(ids).bfloat16()], lambda b: type(b) is list and b[0].tolist()),
    "text": (
        lambda ids: {"s": np.array([str(i) for i in ids], str), "l": ids.tolist()},
        lambda b: [int(s) for s in b["s"]],
    ),
    "arrow": (lambda ids: pa.array(ids.astype(str), pa.string()), lambda b: [int(s) for s in b.to_pylist()]),
    "table": (
        lambda ids: pa.table({"id": ids, "l": pa.array([[i] for i in ids], pa.list_(pa.int64()))}),
        lambda b: flat(b["l"].to_pylist()),
    ),
    "batch": (lambda ids: pa.record_batch({"id": ids}), lambda b: b["id"].to_pylist()),
}


def run(kind, pause=lambda buffer: buffer, **options):
    """Push chunks of many sizes through a buffer: some empty, some larger than it."""
    make, read = KINDS[kind]
    buffer, batches, start = ShuffleBuffer(100, 8, **{"seed": 0, **options}), [], 0
    for size in [0, 5, 250, 0, *[3, 1, 11] * 40, 130]:
        buffer.add_many(make(np.arange(start, start + size)))
        start += size
        while (buffer := pause(buffer)).can_retrieve():
            batches.append(read(buffer.retrieve()))
        assert buffer.size == start - 8 * len(batches)
    buffer.finish()
    while (buffer := pause(buffer)).can_retrieve():
        batches.append(read(buffer.retrieve()))
    return batches


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_the_same_rows(kind):
    batches = run(kind)
    assert batches == run("array")
    assert sorted(flat(batches)) == flat(run(kind, shuffle=False)) == list(range(985))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_state_holds_the_rows(kind, shuffle):
    assert run(kind, lambda buffer: pickle.loads(pickle.dumps(buffer)), shuffle=shuffle) == run(kind, shuffle=shuffle)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("capacity", [4, 30])
def test_drawing_ahead_changes_neither_batches_nor_states(kind, capacity):
    """Rows too wide to be drawn ahead are the reference. Adds and retrieves come in any order that is allowed."""
    (make, read), rng, start = KINDS[kind], np.random.default_rng(capacity), 0
    buffer, wide = (ShuffleBuffer(capacity, 4, min_after_retrieve=capacity // 5, seed=1) for _ in range(2))
    for step in range(100):
        if step == 70:
            buffer.finish(), wide.finish()
        if buffer.can_add() and rng.random() < 0.6:
            ids = np.arange(start, start := start + int(rng.integers(25)))
            buffer.add_many(make(ids))
            wide.add_many(np.broadcast_to(ids[:, None], (len(ids), 5000)))
        elif buffer.can_retrieve():
            assert read(buffer.retrieve()) == wide.retrieve()[:, 0].tolist()
        state, wanted = buffer.state_dict(), wide.state_dict()
        assert (state["size"], state["drawn"]) == (wanted["size"], wanted["drawn"])
        if buffer.size:
            assert read(list(state["rows"]) if state["as_list"] else state["rows"]) == wanted["rows"][:, 0].tolist()
    assert buffer.size == 0


def test_loading_a_state_forgets_what_was_drawn_ahead():
    buffer = ShuffleBuffer(4, 2, seed=0)
    buffer.add_many(np.arange(40))
    state, first = buffer.state_dict(), buffer.retrieve().tolist()
    buffer.load_state_dict(state)
    assert buffer.retrieve().tolist() == first


@pytest.mark.parametrize("data", [np.arange(8), torch.arange(8).bfloat16(), np.zeros((8, 0)), torch.zeros(8, 0)])
def test_a_view_may_follow_a_plain_chunk(data):
    buffer = ShuffleBuffer(8, 2, seed=0)
    buffer.add_many(data[:3])
    buffer.add_many(subset(data, slice(3, 8)))
    buffer.finish()
    assert sorted(flat(buffer.retrieve().tolist() for _ in range(4))) == data.tolist()


def test_a_version_1_state_loads():
    """As users have stored it. It must load, and give these rows, in every later release."""
    state = {"format": "croupier.ShuffleBuffer", "version": 1, "shuffle": True, "seed": [4], "drawn": 16}
    state |= {"finished": True, "as_list": False, "size": 6, "rows": np.arange(6)}
    buffer = ShuffleBuffer(10, 6)
    for key in state:
        with pytest.raises(ValueError, match="state"):
            buffer.load_state_dict(state | {key: "x"})
    with pytest.raises(ValueError, match="seed"):
        ShuffleBuffer(10, 6, seed=5).load_state_dict(state)
    buffer.load_state_dict(state)
    assert buffer.retrieve().tolist() == [2, 3, 0, 4, 5, 1]


def test_each_row_is_uniform_over_those_held():
    counts = np.zeros((3, 7))
    for seed in range(3000):
        buffer = ShuffleBuffer(7, 3, seed=seed)
        buffer.add_many(np.arange(7))
        counts[range(3), buffer.retrieve()] += 1
    assert stats.chisquare(counts, axis=1).pvalue.min() > 1e-4


@pytest.mark.parametrize("shuffle", [False, True])
def test_chunks_are_copied(shuffle):
    chunk = np.arange(4)
    buffer = ShuffleBuffer(4, 4, shuffle=shuffle)
    buffer.add_many((chunk, torch.from_numpy(chunk), pa.array(chunk)))
    chunk[:] = -1
    assert [sorted(column.tolist()) for column in buffer.retrieve()] == [[0, 1, 2, 3]] * 3


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_chunk_of_another_form_changes_nothing(shuffle):
    good = {"a": np.zeros(2, np.float32), "b": torch.zeros(2, 3)}
    buffer = ShuffleBuffer(9, 1, shuffle=shuffle)
    buffer.add_many(good)
    changes = (
        {"a": np.zeros(2)},
        {"b": torch.zeros(2, 1)},
        {"b": np.zeros((2, 3), "f4")},
        {"a": good["a"][:1]},
        {"c": [1, 2]},
    )
    for change in changes:
        with pytest.raises((TypeError, ValueError)):
            buffer.add_many(good | change)
    assert buffer.size == len(buffer.state_dict()["rows"]["a"]) == 2


def test_misuse():
    with pytest.raises(ValueError, match="min_after_retrieve must be at most"):
        ShuffleBuffer(10, 4, min_after_retrieve=7)
    with pytest.raises(ValueError, match="batch_size"):
        ShuffleBuffer(3, 4)
    buffer = ShuffleBuffer(10, 4, min_after_retrieve=2)
    buffer.add_many(np.arange(5))
    with pytest.raises(RuntimeError, match="It needs 6"):
        buffer.retrieve()
    buffer.add_many(np.arange(5))
    with pytest.raises(RuntimeError, match="full"):
        buffer.add_many(np.arange(1))
    buffer.finish()
    assert [len(buffer.retrieve()) for _ in range(3)] == [4, 4, 2]
    with pytest.raises(RuntimeError, match="after finish"):
        buffer.add_many(np.arange(1))
    with pytest.raises(RuntimeError, match="finished"):
        buffer.retrieve()


def chunks(epoch):
    reused = np.empty(13, np.int64)
    for start in range(0, 100, 13):
        reused[:] = range(start, start + 13)
        yield reused[: 100 - start]


@pytest.mark.parametrize("length", [None, 100])
@pytest.mark.parametrize(
    "options", [{}, {"shuffle": False}, {"drop_last": True}, {"batch_size": 10}, {"num_workers": 0}]
)
def test_a_stream_resumes_from_every_step(options, length):
    def make():
        return Loader(
            from_chunks(chunks, length=length),
            **{"batch_size": 16, "shuffle": True, "seed": 0, "memory": 1000} | options,
        )

    rows = flat(deal(make()))
    assert len(set(rows)) == len(rows) == (96 if "drop_last" in options else 100)
    check_resume_from_every_step(make)


def test_a_streams_order_is_pinned_and_does_not_depend_on_the_batch_size():
    def rows(size, convert=lambda chunk: chunk):
        stream = from_chunks(lambda epoch: map(convert, chunks(epoch)))
        return flat(deal(Loader(stream, size, shuffle=True, seed=0, memory=1000)))

    assert rows(7) == rows(64) == rows(5, torch.from_numpy)
    assert rows(7)[:7] == [19, 26, 8, 23, 32, 20, 21]
    assert sorted(rows(7, list)) == list(range(100))


def test_a_stream_whose_rows_grow_keeps_to_its_budget():
    made = dealt = most = 0

    def growing(epoch):
        nonlocal made
        for size in range(1, 4000, 10):
            made += 40 * size
            yield {"text": pa.array(["x" * size] * 40)}

    for batch in Loader(from_chunks(growing), 8, shuffle=True, seed=0, memory="2MB"):
        dealt += sum(map(len, batch["text"].to_pylist()))
        most = max(most, made - dealt)
    assert dealt == made
    assert 600_000 < most < 2_000_000


def test_streams_say_what_they_cannot_do():
    with pytest.raises(TypeError, match="no length"):
        len(Loader(from_chunks(chunks), 4))
    with pytest.raises(TypeError, match="generator function"):
        from_chunks(chunks(0))
    with pytest.raises(ValueError, match="this rank's chunks"):
        Loader(from_chunks(chunks), 4, rank=0, world_size=2)
    with pytest.raises(ValueError, match="drop all 100 rows"):
        deal(Loader(from_chunks(chunks), 101, drop_last=True))
    for length in (99, 101):
        with pytest.raises(ValueError, match=f"length={length}"):
            deal(Loader(from_chunks(chunks, length=length), 4))
    with pytest.raises(TypeError, match="like the first"):
        deal(Loader(from_chunks(lambda epoch: [np.zeros(3, "f4"), np.zeros(3)]), 4))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("chunk", ["pa.table(columns)", "columns", "Ragged(np.ones(50 * n, 'u1'), np.arange(51) * n)"])
def test_the_peak_of_a_stream_whose_rows_grow(chunk):
    grown = run_python(f"""
        import numpy as np, pyarrow as pa
        from croupier import Loader, Ragged, from_chunks
        def peak():
            return int(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]) * 1024
        def run(count, memory):
            def chunks(epoch):
                for n in np.arange(count) ** 2 // 96 + 1:
                    columns = {{"id": np.arange(50), "text": pa.array(["x" * n] * 50)}}
                    yield {chunk}
            for _ in Loader(from_chunks(chunks), 16, shuffle=True, seed=0, memory=memory):
                pass
        run(200, "1MiB")
        before = peak()
        run(1400, "128MiB")
        print(peak() - before)
    """)
    assert int(grown) < 1.5 * (128 << 20)
