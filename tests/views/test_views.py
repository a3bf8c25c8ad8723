import itertools
import pickle
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
import torch
from helpers import check_resume_from_every_step, deal, flat
from torch.utils.data import DataLoader

import croupier as c

rng = np.random.default_rng(0)


class Custom:
    def __init__(self, array):
        self.array, self.outs = array, []

    def __len__(self):
        return len(self.array)

    def take_rows(self, indices, out=None):
        self.outs.append(out)
        return self.array.take(indices, 0, out)


SOURCES = {
    "array": lambda x: x,
    "tensor": torch.from_numpy,
    "dict": lambda x: {"x": x, "t": torch.from_numpy(x)},
    "list": list,
    "custom": Custom,
}


def values(batch):
    return np.asarray(batch["x"] if isinstance(batch, dict) else batch)


def is_even(row):
    return values(row).ravel()[0] % 4 == 0


def random_stack(view, model):
    """Put a random view on top, and do the same to a NumPy model of it."""
    n, seed = len(model), int(rng.integers(99))
    picks, mask = rng.integers(-n, n, n + 2), rng.random(n) < 0.8
    mask[0] = True
    choices = [
        lambda: (c.subset(view, picks), model[picks]),
        lambda: (c.subset(view, mask), model[mask]),
        lambda: (c.subset(view, slice(None, None, -2)), model[::-2]),
        lambda: (c.subset(view, slice(n // 4, None)), model[n // 4 :]),
        lambda: (c.subset(view, c.Permutation(n, seed).inverse), model[np.argsort(c.permutation(n, seed=seed))]),
        lambda: (c.shuffled(view, seed=seed), model[c.permutation(n, seed=seed)]),
        lambda: (c.concat([view, c.subset(view, []), c.subset(view, picks)]), np.r_[model, model[picks]]),
        lambda: (c.concat([view, view]), np.r_[model, model]),
        lambda: (c.mix([view, view], [1, 2], seed=seed), model[c.mix([np.arange(n)] * 2, [1, 2], seed=seed)[:]]),
    ]
    if n > 2 and model.ndim < 3:
        choices.append(lambda: (c.windows(view, 2, stride=2), np.stack([model[i : i + 2] for i in range(0, n - 1, 2)])))
    return choices[rng.integers(len(choices))]()


@pytest.mark.parametrize("kind", SOURCES)
def test_any_stack_of_views_acts_like_its_model(kind):
    for _ in range(60):
        model = np.arange(60).reshape(30, 2)
        view = SOURCES[kind](model)
        for _ in range(rng.integers(1, 5)):
            view, model = random_stack(view, model)
        view, n = pickle.loads(pickle.dumps(view)), len(model)
        picks = rng.integers(-n, n, 7)
        assert len(view) == n
        assert np.array_equal(values(view[-1]), model[-1])
        assert np.array_equal(values(view[picks]), model[picks])
        assert np.array_equal([values(row) for row in view], model)
        assert np.array_equal(
            np.concatenate([values(b) for b in c.Loader(view, 4, shuffle=True, seed=1)]), c.shuffle(model, seed=(1, 0))
        )
        out = view[np.zeros(7, int)]
        assert c.take(view, picks, out=out) is out
        assert np.array_equal(values(out), model[picks])
        with pytest.raises(IndexError):
            view[n]


def test_large_stacks(threads):
    x = np.arange(600_000, dtype=np.int32).reshape(-1, 3)
    train, _ = c.split_rows(c.concat([x[:70_000], x[70_000:]]), 0.9, shuffle=True, seed=1)
    view = c.shuffled(c.concat([train, c.subset(x, slice(9))]), seed=2)
    wanted = c.shuffle(np.r_[c.shuffle(x, seed=1)[:180_000], x[:9]], seed=2)
    assert np.array_equal(view[:], wanted)
    assert np.array_equal(np.concatenate(list(c.Loader(view, 100))), wanted)


def test_out_reaches_a_custom_object():
    source, out = Custom(np.arange(20)), np.zeros(3, int)
    c.take(c.shuffled(c.subset(source, slice(5, None)), seed=0), [0, 1, 2], out=out)
    assert source.outs[-1] is out
    x = np.arange(6)
    with pytest.raises(ValueError, match="overlaps"):
        c.shuffle(c.subset(x, slice(None)), out=x)


def test_views_are_immutable():
    indices = np.array([3, 1])
    view = c.subset(np.arange(5) * 10, indices)
    indices[:] = 0
    assert (view[:].tolist(), view.indices.tolist(), view.indices.flags.writeable) == ([30, 10], [3, 1], False)
    drawn = c.shuffled(np.arange(99))
    assert drawn[:].tolist() == list(drawn) == pickle.loads(pickle.dumps(drawn))[:].tolist()


def test_batched():
    x = np.arange(25)
    view = c.batched(x, 10)
    assert (
        [batch.tolist() for batch in view]
        == [view[i].tolist() for i in range(3)]
        == [x[i : i + 10].tolist() for i in (0, 10, 20)]
    )
    assert [batch[0] for batch in c.subset(view, [2, 0])] == [20, 0]
    assert len(c.batched(x, 10, drop_last=True)) == 2
    assert list(c.batched(list("abc"), 2, collate_fn="".join)) == ["ab", "c"]
    again = c.shuffled(view, seed=0)
    assert [len(batch) for batch in again] == [10, 10, 5]
    assert flat(again) == flat(c.shuffled(c.batched(x, 99), seed=0)) == c.shuffle(x, seed=0).tolist()
    out = np.zeros((2, 10), int)
    assert c.take(view, [1, 0], out=out)[:, 0].tolist() == [10, 0]
    with pytest.raises(ValueError, match="shape"):
        c.take(view, [0, 2], out=out)
    assert out[:, 0].tolist() == [10, 0]


def test_mapped_and_filtered():
    x = np.arange(10)
    for view in (
        c.mapped(x, np.square),
        c.mapped(x, np.square, batched=True),
        c.mapped(list(x), np.square, batched=True),
    ):
        assert (view[3], list(view[[1, 2]]), flat(deal(c.Loader(view, 4)))) == (9, [1, 4], (x * x).tolist())
        assert c.take(view, [4, 5], out=np.zeros(2, int)).tolist() == [16, 25]
    with pytest.raises(ValueError, match="keep every row"):
        c.mapped(x, lambda batch: batch[1:], batched=True)[:]
    for batched in (False, True):
        assert c.filtered({"x": x}, lambda row: row["x"] % 3 == 0, batched=batched).indices.tolist() == [0, 3, 6, 9]
    with pytest.raises(ValueError, match="10 booleans"):
        c.filtered(x, lambda rows: rows % 2, batched=True)


def test_grouped():
    groups = c.grouped(c.subset({"x": np.arange(5), "y": list("babca")}, slice(1, None)), "y")
    assert {name: view[:]["x"].tolist() for name, view in groups.items()} == {"a": [1, 4], "b": [2], "c": [3]}
    assert list(groups) == ["a", "b", "c"]


def test_concat_never_casts():
    with pytest.raises(TypeError, match=r"(?s)float32.*Number 1.*float64"):
        c.concat([np.zeros(2, "f4"), np.zeros(2)])
    assert c.concat([np.array(["a"]), np.array(["long"])])[[1, 0]].tolist() == ["long", "a"]


def test_mix_gives_exact_shares_and_whole_cycles():
    sources = [np.arange(7), np.arange(100, 5100), np.arange(-50, 0), np.arange(0)]
    rows = c.mix(sources, [0.7, 0.2, 0.1, 0], length=1000, seed=0)[:]
    small, large = rows[(rows >= 0) & (rows < 7)], rows[rows >= 100]
    assert (len(small), len(set(large)), (rows < 0).sum()) == (700, 200, 100)
    assert (np.sort(small.reshape(-1, 7)) == np.arange(7)).all()
    assert len(np.unique(small.reshape(-1, 7), axis=0)) > 1
    assert np.abs((rows.reshape(-1, 50) >= 100).sum(axis=1) - 10).max() <= 1
    assert len(c.mix(sources[:2], [1, 1])) == 5007
    with pytest.raises(ValueError, match="has none"):
        c.mix(sources, [1, 1, 1, 1])


def test_a_trillion_tokens_take_no_memory():
    def batch():
        corpora = [np.broadcast_to(np.uint16(token), 10**12) for token in (1, 2)]
        view = c.mix([c.windows(corpus, 64) for corpus in corpora], [80, 20], seed=0)
        return next(iter(c.Loader(view, 500, shuffle=True, seed=0, num_workers=0)))

    batch()
    tracemalloc.start()
    tokens = batch()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert tokens.shape == (500, 64)
    assert 60 < (tokens[:, 0] == 2).sum() < 140
    assert peak < 20 << 20


def test_views_are_torch_datasets():
    view = c.shuffled((np.arange(10), torch.arange(10)), seed=0)
    batches = list(DataLoader(view, 4))
    assert (
        torch.cat([a for a, _ in batches]).tolist()
        == torch.cat([b for _, b in batches]).tolist()
        == c.permutation(10, seed=0).tolist()
    )


def test_reprs():
    view = c.batched(c.shuffled(c.concat([np.arange(5), np.arange(3)]), seed=0), 4)
    assert repr(view) == "batched(shuffled(concat(ndarray[5], ndarray[3]), 8 rows), 2 batches of 4)"


def test_a_state_covers_its_views():
    x = np.arange(12)
    makers = [
        lambda: x,
        *(lambda s=s: c.shuffled(x, seed=s) for s in (0, 1)),
        *(lambda i=i: c.subset(x, i) for i in (x[::-1], np.roll(x, 1))),
        *(lambda s=s: {"id": c.mix([x, x], [1, 1], length=12, seed=s)} for s in (0, 1)),
        *(lambda i=i: c.kfolds(np.arange(24), 2, stratify=np.arange(24) % 2)[i][0] for i in (0, 1)),
    ]
    for a, b in itertools.permutations(makers, 2):
        with pytest.raises(ValueError, match="another 'view'"):
            c.Loader(a(), 5).load_state_dict(c.Loader(b(), 5).state_dict())
    for make in makers:
        check_resume_from_every_step(lambda make=make: c.Loader(make(), 5, shuffle=True, seed=0))


def test_pinned_views():
    """Users' saved states stand for these rows and hold these fingerprints. They must never change."""
    x, y = np.arange(12), np.arange(12) % 3 // 2
    views = [
        c.mix([x[:3], x[3:]], [2, 1], seed=0),
        c.split_rows(x, 0.5, shuffle=True, seed=0, stratify=y)[0],
        c.kfolds(x, 3, shuffle=True, seed=0, stratify=y, groups=x // 2)[1][1],
        c.oversample(x, y, seed=0),
        c.sample(x, 4, weights=x, seed=0),
        c.sample(c.shuffled(c.subset(c.windows(x, 1), slice(2, 9)), seed=0), 4, replace=True, seed=0),
    ]
    assert [(view[:].ravel().tolist(), c.Loader(view, 1).state_dict()["order"]["view"]) for view in views] == [
        ([9, 2, 0, 6, 1, 1, 5, 2, 0, 4, 2, 0], "a52dfc1606fa4dca32e9735d"),
        ([11, 5, 9, 3, 6, 7], "78f24d0319c6749b6356e9e2"),
        ([11, 10, 1, 0], "632c2c10dd4f24fd462a31ee"),
        ([9, 11, 1, 0, 8, 8, 7, 3, 11, 10, 5, 4, 2, 2, 6, 5], "533878bec9ddfa6a194e0734"),
        ([5, 9, 10, 11], "2daf56e4cfaac8b3aaa9d323"),
        ([8, 3, 2, 2], "53a60b0105b967dc5b2a0830"),
    ]


def test_ranks_refuse_a_drawn_seed():
    x = np.arange(20)
    for view in (
        c.shuffled(x),
        (x, c.subset(x, c.Permutation(20))),
        c.concat([x, c.sample(x, 4)]),
        c.split_rows(x, 0.5, shuffle=True)[0],
    ):
        with pytest.raises(ValueError, match="drew its own seed"):
            c.Loader(view, 2, rank=0, world_size=2)
    assert len(c.Loader(c.split_rows(x, 0.5)[0], 2, rank=0, world_size=2)) == 3


@pytest.mark.parametrize(
    "make",
    [
        list,
        pa.array,
        lambda s: [np.array(q, int) for q in s],
        lambda s: [torch.tensor(q) for q in s],
        lambda s: c.Ragged(torch.tensor(flat(s)), torch.tensor([0, 2, 2, 3])),
    ],
)
def test_pad_sequences(make):
    seqs = make([[1, 2], [], [2**53 + 1]])
    padded, lengths = c.pad_sequences(seqs)
    assert (padded.tolist(), lengths.tolist()) == ([[1, 2], [0, 0], [2**53 + 1, 0]], [2, 0, 1])
    assert type(padded) is type(lengths)
    assert c.pad_sequences(seqs, length=3, multiple_of=2, value=-1, side="left")[0][0].tolist() == [-1, -1, 1, 2]
    for options in ({"length": 1}, {"value": 0.5}, {"value": np.nan}, {"side": "up"}):
        with pytest.raises(ValueError, match=next(iter(options))):
            c.pad_sequences(seqs, **options)


def test_padding_agrees_with_torch():
    seqs = [torch.randn(n, 3) for n in (2, 5, 1)]
    assert torch.equal(c.pad_sequences(seqs, value=9)[0], torch.nn.utils.rnn.pad_sequence(seqs, True, 9))


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_of_any_items(side):
    def by_hand(seqs, value):
        gaps = [[value] * (40 - len(seq)) for seq in seqs]
        pairs = zip((seq.tolist() for seq in seqs), gaps, strict=True)
        return [gap + seq if side == "left" else seq + gap for seq, gap in pairs]

    numbers = [np.arange(2 * n)[::2] for n in (3, 0, 40, 17)]
    for convert, value in (
        (lambda x: x.astype("i1"), -1),
        (lambda x: x.astype(">f8"), 0.5),
        (lambda x: x.astype("U3"), "-"),
        (lambda x: torch.tensor(x).bfloat16(), 0.5),
        (lambda x: torch.tensor(x).double().requires_grad_(), 0.5),
    ):
        seqs = list(map(convert, numbers))
        padded, _ = c.pad_sequences(seqs, value=value, side=side)
        assert padded.tolist() == by_hand(seqs, value)
        assert getattr(padded, "requires_grad", False) == getattr(seqs[0], "requires_grad", False)
    for make in (np.ones, torch.ones):
        for other in (make((2, 3)) > 0, make((2, 4)), make(2)):
            with pytest.raises(TypeError, match="one dtype and item shape"):
                c.pad_sequences([make((1, 3)), other], side=side)


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_of_many_sequences_agrees_with_torch(side):
    seqs = list(torch.arange(300_000).split(np.tile([0, 1, 70, 229], 1000).tolist()))
    wanted = torch.nn.utils.rnn.pad_sequence(seqs, True, -7, side)
    assert torch.equal(c.pad_sequences(seqs, value=-7, side=side)[0], wanted)
    assert np.array_equal(c.pad_sequences([seq.tolist() for seq in seqs], value=-7, side=side)[0], wanted)


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(("size", "stride"), [(1, 1), (4, 1), (3, 5)])
@pytest.mark.parametrize("kind", [np.asarray, torch.tensor])
def test_no_window_crosses_from_one_group_to_the_next(together, size, stride, kind):
    generator = np.random.default_rng(size)
    labels = generator.permutation(30).repeat(generator.integers(0, 9, 30))
    labels = labels if together else generator.permutation(labels)
    members = [np.flatnonzero(labels == label).tolist() for label in dict.fromkeys(labels.tolist())]
    wanted = [own[start : start + size] for own in members for start in range(0, len(own) - size + 1, stride)]
    data = {"id": kind(np.arange(len(labels))), "user": kind(labels)}
    for groups in ("user", [f"u{label}" for label in labels]):
        view = pickle.loads(pickle.dumps(c.windows(data, size, stride=stride, groups=groups)))
        assert view[:]["id"].tolist() == [row["id"].tolist() for row in view] == wanted
        assert view[-1]["id"].tolist() == wanted[-1]
        assert [row for batch in c.Loader(c.concat([view, view]), 7) for row in batch["id"].tolist()] == 2 * wanted
    with pytest.raises(ValueError, match="largest group, 8"):
        c.windows(data, 9, groups="user")
