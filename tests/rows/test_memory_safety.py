"""Data whose memory moves or changes size, and batches that are kept."""

import itertools
import sys
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import run_python
from scipy import sparse

import croupier
from croupier.rows.torch_internals import memory_holder

VIEWS = {
    "itself": lambda x: x,
    "subset": lambda x: croupier.subset(x, slice(1, None)),
    "nested": lambda x: croupier.shuffled({"x": x}, seed=0),
    "concat": lambda x: croupier.concat([x, x]),
    "windows": lambda x: croupier.windows(x, 2),
    "mix of windows": lambda x: croupier.mix([croupier.windows(x, 2)] * 2, [1, 2], seed=0),
    "ragged": lambda x: croupier.shuffled(croupier.Ragged(x, np.arange(len(x) + 1)), seed=0),
}


def values(batch):
    return np.asarray(batch["x"] if isinstance(batch, dict) else batch[0] if isinstance(batch, tuple) else batch)


@pytest.mark.parametrize("can_hold", [True, False])
@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2, "threads": True, "transform": lambda batch: batch}], ids=["plain", "workers"]
)
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_tensor_may_move_to_shared_memory_at_any_time(view, options, can_hold, monkeypatch):
    if not can_hold:
        monkeypatch.setattr("croupier.rows.tensors.memory_holder", lambda tensor: None)
    x = torch.arange(5_000_000).reshape(-1, 100)  # The system takes a block this large back when it is freed.
    data, model = view(x), view(x.numpy().copy())
    ours, wanted = (croupier.Loader(each, 1000, shuffle=True, seed=0, **options) for each in (data, model))
    for step, (batch, same) in enumerate(zip(ours, wanted, strict=True)):
        if step == 1:
            x.share_memory_()
        assert np.array_equal(values(batch), values(same))
    x[:] = -1
    assert (values(croupier.take(data, [0, 5])) == -1).all()


def test_held_memory_outlives_a_move_and_no_longer():
    x = torch.arange(5_000_000)
    holder, old = memory_holder(x), x.numpy()
    assert memory_holder(x[5:]) is holder
    x.share_memory_()
    assert x.data_ptr() != old.ctypes.data
    assert np.array_equal(old, x)
    reference = weakref.ref(holder)
    del holder
    assert reference() is None


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_follows_a_tensor_that_is_given_other_values(view):
    data = view(x := torch.zeros(9, 2))
    x.data = torch.ones(9, 2)
    assert values(croupier.take(data, [0, 5])).all()


RESIZES = {
    "array grows": (lambda: np.ones((50_000, 20)), lambda x: x.resize((90_000, 20), refcheck=False)),
    "array shrinks": (lambda: np.ones((50_000, 20)), lambda x: x.resize((9, 20), refcheck=False)),
    "array is reshaped": (lambda: np.ones((50_000, 20)), lambda x: x.resize((25_000, 40), refcheck=False)),
    "tensor shrinks": (lambda: torch.ones(50_000, 20), lambda x: x.resize_(9, 20)),
    "tensor is replaced": (lambda: torch.ones(50_000, 20), lambda x: x.set_(torch.ones(9, 20))),
    "CSR shrinks": (lambda: sparse.eye_array(50_000, format="csr"), lambda x: x.resize(9, 50_000)),
    "CSR narrows": (lambda: sparse.eye_array(50_000, format="csr"), lambda x: x.resize(50_000, 9)),
    "frame shrinks": (lambda: pd.DataFrame({"a": range(50_000)}), lambda x: x.drop([0, 1], inplace=True)),
}


@pytest.mark.parametrize(("make", "resize"), RESIZES.values(), ids=RESIZES)
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_resized_data_is_an_error(view, make, resize):
    for in_mid_epoch in (False, True) if view is not VIEWS["itself"] else (True,):
        x = make()
        if sparse.issparse(x) and view is VIEWS["ragged"]:
            continue
        data = view(x)
        batches = iter(croupier.Loader(data, 500, shuffle=True))
        if in_mid_epoch:
            next(batches)
        with pytest.raises(ValueError, match=r"cannot resize|The data had"):
            resize(x)
            list(batches) if in_mid_epoch else data[[-1, 0]]


KEEPER = """
    import numpy as np, pandas as pd, polars as pl, pyarrow as pa, torch, croupier
    def resident():
        return int(next(line for line in open("/proc/self/status") if line.startswith("RssAnon")).split()[1]) * 1024
    x = np.ones((250_000, 100), np.float32)
    def through_a_buffer():
        buffer = croupier.ShuffleBuffer(5000, 10)
        for chunk in np.split(x, 250):
            buffer.add_many(chunk)
            while buffer.can_retrieve():
                yield buffer.retrieve()
    def loader(data, **options):
        return croupier.Loader(data, 100, shuffle=True, **options).__iter__
    croupier.set_num_threads(2)  # Each thread has slabs of its own in flight.
    epoch = {epoch}
    kept = [batch for _, batch in zip(range(2), epoch())]
    before = resident()
    kept = [{part} for _ in range(4) for step, batch in enumerate(epoch()) if step % 100 == 0]
    print(resident() - before)
"""
TABLE = "pa.table({'x': pa.FixedSizeListArray.from_arrays(x.ravel(), 100)})"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("epoch", "part"),
    [
        ("loader((x, x[:, 0]))", "batch[0][:5]"),
        ("loader(torch.from_numpy(x), transform=lambda batch: batch[:, 1:])", "batch"),
        (f"loader({TABLE})", "batch['x']"),
        ("loader(pd.DataFrame(x))", "batch"),
        ("loader(pl.DataFrame(x))", "batch"),
        ("through_a_buffer", "batch"),
        ("croupier.batched(x, 20).__iter__", "batch"),
        ("croupier.shuffled(torch.from_numpy(x).view(-1, 1000)).__iter__", "batch"),
    ],
)
def test_one_batch_in_a_hundred_keeps_little_else_alive(epoch, part):
    """About 4 MB are kept, out of 400. Slabs in flight, and those kept before that is noticed, come on top."""
    assert int(run_python(KEEPER.format(epoch=epoch, part=part))) < 128 << 20


def test_batches_are_the_same_whether_they_are_kept_or_not():
    x = np.arange(4_000_000).reshape(-1, 20)
    data = {"x": x, "t": torch.from_numpy(x), "s": sparse.csr_array(x), "r": croupier.Ragged(x, np.arange(len(x) + 1))}
    kept = list(croupier.Loader(data, 300, shuffle=True, seed=0))
    wanted = croupier.shuffle(x, seed=(0, 0))
    for get in (lambda b: b["x"], lambda b: b["t"], lambda b: b["s"].toarray(), lambda b: b["r"].values):
        assert np.array_equal(list(itertools.chain(*map(np.asarray, map(get, kept)))), wanted)
    assert sum(batch["x"].base is None for batch in kept) > len(kept) // 2
