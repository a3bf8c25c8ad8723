"""`packed`, on random-access data and on scans, beside plain loops."""

import hashlib
import pickle
from collections import Counter

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from helpers import check_resume_from_every_step
from parquet_helpers import count_bytes, write
from random_parquet import WRITERS

import croupier as c
from croupier.runtime.budget import LoaderBudget
from croupier.sources.parquet.source import ParquetSource

rng = np.random.default_rng(0)


def documents(count, longest=40, first=1):
    """No token comes twice. Some documents are empty or null."""
    ends = first + np.cumsum(rng.integers(0, longest, count) * (rng.random(count) < 0.9))
    return [None if a == b and a % 2 else list(range(a, b)) for a, b in zip([first, *ends], ends, strict=False)]


def cut(docs, size, eos=None):
    stream = [(token, i) for i, doc in enumerate(docs) if doc for token in [*doc, *[eos] * (eos is not None)]]
    rows = [stream[start : start + size] for start in range(0, len(stream) - size + 1, size)]
    owners = [[i for _, i in row] for row in rows]
    return [
        (tuple(t for t, _ in row), tuple(n - own.index(i) for n, i in enumerate(own)))
        for row, own in zip(rows, owners, strict=True)
    ]


def rows_in(batches, name="input_ids"):
    def lists(values):
        return map(tuple, getattr(values, "to_pylist", None)() if hasattr(values, "to_pylist") else values.tolist())

    return [row for batch in batches for row in zip(lists(batch[name]), lists(batch["position_ids"]), strict=True)]


def ragged(docs, kind=np.asarray):
    return c.Ragged(
        kind([0, *(t for doc in docs for t in doc or ())]), 1 + np.cumsum([0, *(len(doc or ()) for doc in docs)])
    )


KINDS = {
    "lists": lambda docs: docs,
    "arrays": lambda docs: [np.array(doc or [], np.uint16) for doc in docs],
    "tensors": lambda docs: [torch.tensor(doc or [], dtype=torch.int32) for doc in docs],
    "ragged": ragged,
    "ragged tensor": lambda docs: ragged(docs, torch.tensor),
    "arrow": lambda docs: pa.array([[7], *docs], pa.large_list(pa.int32()))[1:],
    "chunks": lambda docs: pa.chunked_array([docs[:9], [], docs[9:]], pa.list_(pa.int64())),
    "table": lambda docs: pa.table({"input_ids": docs}),
    "frame": lambda docs: pd.DataFrame({"input_ids": docs}),
    "items": lambda docs: [{"input_ids": doc} for doc in docs],
    "dataset": lambda docs: datasets.Dataset.from_dict({"input_ids": docs[::-1]}).select(range(len(docs))[::-1]),
    "split": lambda docs: c.split_rows(ragged([[1], *docs]), 1)[1],
    "subset": lambda docs: c.subset(pa.table({"input_ids": docs[::-1]}), slice(None, None, -1)),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("size", "eos"), [(1, None), (16, 0), (16, None), (100, 9999)])
def test_documents_end_to_end_are_cut_into_rows(kind, size, eos):
    docs = documents(90)
    view, wanted = pickle.loads(pickle.dumps(c.packed(KINDS[kind](docs), size, eos=eos))), cut(docs, size, eos)
    assert rows_in([view[:]]) == wanted
    assert rows_in(c.Loader(view, 7, shuffle=True, seed=0, device="cpu")) == c.shuffle(wanted, seed=(0, 0))
    assert (tuple(view[-1]["input_ids"].tolist()), torch.is_tensor(view[0]["position_ids"])) == (
        wanted[-1][0],
        "tensor" in kind,
    )


@pytest.mark.parametrize("eos", [None, {"input_ids": 0, "labels": -100}])
@pytest.mark.parametrize("size", [41, 64, 200])
def test_whole_documents_are_packed_best_fit(eos, size):
    docs = documents(300)
    data = {"input_ids": docs, "labels": pa.array([[-t for t in doc or ()] for doc in docs], pa.list_(pa.int16()))}
    view, rooms, bins = c.packed(data, size, eos=eos, split=False, pad={"input_ids": -1, "labels": -7}), [], []
    for doc in sorted(([*doc, *[0] * bool(eos)] for doc in docs if doc), key=len, reverse=True):
        fitting = [room for room in rooms if room >= len(doc)]
        rooms.append((rooms.pop(rooms.index(min(fitting))) if fitting else size) - len(doc))
        bins.append(tuple(doc))
    batch, found = view[:], []
    assert sorted((batch["input_ids"] == -1).sum(axis=1).tolist()) == sorted(rooms)
    for tokens, positions in rows_in([batch]):
        parts = np.split(np.arange(size), np.flatnonzero(np.array(positions) == 0)[1:])
        assert [positions[i] for part in parts for i in part] == [n for part in parts for n in range(len(part))]
        found += [own for part in parts if set(own := tuple(tokens[i] for i in part)) != {-1}]
    assert Counter(found) == Counter(bins)
    assert np.array_equal(
        batch["labels"], np.select([batch["input_ids"] == -1, batch["input_ids"] == 0], [-7, -100], -batch["input_ids"])
    )


def test_packed_rows_mix_split_and_resume():
    a, b = documents(60), documents(30, first=5000)
    assert (
        len(c.packed([], 4))
        == len(c.packed([[], None], 4, eos=0, split=False))
        == len(c.packed([[1]], 4)[:]["input_ids"])
        == 0
    )

    def make():
        views = [
            c.split_rows(c.packed(a, 16, eos=0), 0.9)[0],
            c.packed(b, 16, split=False) if max(len(d or ()) for d in b) < 17 else c.packed(b, 16),
        ]
        return c.Loader(c.mix(views, [3, 1], length=40, seed=0), 6, shuffle=True, seed=0)

    check_resume_from_every_step(make, read=lambda batch: rows_in([batch]))
    with pytest.raises(ValueError, match="packed has other"):
        c.Loader(c.packed(a[::-1], 16), 4).load_state_dict(c.Loader(c.packed(a, 16), 4).state_dict())


def test_refusals(tmp_path):
    scan = c.scan_parquet(
        write(tmp_path / "a.parquet", {"t": [[1, 2], [3]], "n": [1, 2], "u": [[1], [2, 3]], "z": [[1, None], [2]]})
    )
    only = {name: c.scan_parquet(scan.files, columns=name) for name in "tz"}
    for call, message in [
        (lambda: c.packed([[1, 2, 3]], 3, eos=0, split=False), "Document 0 has 4 tokens with its eos"),
        (lambda: c.packed(pa.array([[1, None]]), 1), "null token"),
        (lambda: c.packed([[1, None]], 1), "no nulls"),
        (lambda: c.packed(["text"], 1), "sequences of numbers"),
        (lambda: c.packed(np.arange(9), 1), "sequences of numbers"),
        (lambda: c.packed({"a": [[1]], "b": [[1, 2]]}, 1), "equal lengths"),
        (lambda: c.packed({"position_ids": [[1]]}, 1), "itself"),
        (lambda: c.packed([np.ones(3, np.uint8)], 1, eos=-1), "cannot hold"),
        (lambda: c.packed({"a": [[1]], "b": [[1]]}, 1, eos={"a": 0}), "each of the columns"),
        (lambda: c.packed(scan, 2), "'n' is int64"),
        (lambda: c.packed(only["t"], 2, split=False), r"\.read\(\)"),
        (lambda: c.packed(c.mix([only["t"]], [1]), 2), "Pack each source"),
        (lambda: c.concat([only["t"], c.packed(only["t"], 2)]), "Pack all"),
        (lambda: c.concat([c.packed(only["t"], size) for size in (1, 2)]), "one size"),
        (lambda: c.split_rows(c.packed(only["t"], 2), 0.5, groups="n"), "and then pack"),
        (lambda: c.packed(only["z"], 1).read(), "null token"),
        (lambda: c.packed(c.scan_parquet(scan.files, columns=["t", "u"]), 1).read(), "equal lengths"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def corpus(folder, docs, **options):
    for file, start in enumerate(range(0, len(docs), 250)):
        own = pa.array(docs[start : start + 250], pa.list_(pa.int32()))
        write(folder / f"{file}.parquet", {"t": own, "n": np.arange(start, start + len(own))}, **options)
    return folder


@pytest.mark.parametrize("seed", range(16))
def test_scans_give_the_rows_that_their_documents_would(tmp_path, monkeypatch, seed):
    docs, size, eos = documents(700, int(rng.choice([5, 60, 400]))), int(rng.choice([7, 64, 1000])), [None, 0][seed % 2]
    docs = docs[: 150 if size == 7 else None]  # Short rows are many.
    options = {"row_group_size": int(rng.choice([3, 40, 999])), "write_statistics": seed % 5 > 0, "data_page_size": 500}
    where = pc.field("n") != 100 if seed % 3 == 0 else None
    dtypes = {"input_ids": "int64"} if seed % 4 else None
    scan = c.scan_parquet(corpus(tmp_path, docs, **options), columns={"input_ids": "t"}, filter=where, dtypes=dtypes)
    scan = [scan, c.split_rows(scan, 0.8, groups="n")[0], c.concat(c.split_rows(scan, 0.3)[::-1]), scan][seed // 4]
    wanted, packed = cut(scan.read()["input_ids"].to_pylist(), size, eos), c.packed(scan, size, eos=eos)
    assert (len(packed), rows_in([packed.read()]), rows_in([packed.head(2)])) == (len(wanted), wanted, wanted[:2])
    assert rows_in(c.Loader(packed, 9, memory=60_000)) == wanted
    shuffled = [c.Loader(pickle.loads(pickle.dumps(packed)), 9, shuffle=True, seed=0, memory=60_000) for _ in range(2)]
    found = rows_in(shuffled[0])
    assert Counter(found) == Counter(wanted)
    monkeypatch.setattr(LoaderBudget, "window", 9000)
    assert rows_in(shuffled[1]) == found
    monkeypatch.undo()
    if len(wanted) > 2:
        valid = c.split_rows(packed, 0.7, shuffle=True, seed=1)[1]
        chosen = np.sort(c.split_rows(wanted, 0.7, shuffle=True, seed=1)[1].indices)
        assert rows_in(c.Loader(valid, 9, memory=60_000)) == [wanted[i] for i in chosen]


@pytest.mark.parametrize("writer", [name for name in WRITERS if name != "fastparquet"])
def test_any_writers_footers_give_the_rows_and_a_start_reads_no_more(tmp_path, monkeypatch, writer):
    docs = documents(6000, 200)
    WRITERS[writer](pa.table({"t": pa.array(docs, pa.list_(pa.int64()))}), path := tmp_path / "a.parquet")
    scan, sizes = c.scan_parquet(path), count_bytes(monkeypatch)
    loader = c.Loader(c.packed(scan, 128, eos=0), 64, shuffle=True, seed=0, memory="2MB", device="cpu")
    assert not sizes
    assert Counter(rows_in(loader, "t")) == Counter(cut(docs, 128, 0))


@pytest.mark.parametrize("memory", [30_000, "1GiB"])
def test_a_mix_of_packed_corpora_goes_on_and_resumes_on_other_ranks(tmp_path, memory):
    corpora = [documents(count, first=10**5 * (i + 1)) for i, count in enumerate((600, 200, 20))]
    folders = [corpus(tmp_path / str(i), docs, row_group_size=50) for i, docs in enumerate(corpora)]

    def make(**options):
        scans = [c.packed(c.scan_parquet(folder, columns="t"), 32, eos=i) for i, folder in enumerate(folders)]
        return c.Loader(c.mix(scans, [6, 3, 1], length=300, seed=0), 8, shuffle=True, seed=0, memory=memory, **options)

    whole, seen = make(), Counter()
    for epoch in (1, 2, 3):
        seen.update(rows := rows_in(whole, "t"))
        for i, (docs, share) in enumerate(zip(corpora, (180, 90, 30), strict=True)):
            counts = [seen[row] for row in cut(docs, 32, i)]
            assert (sum(counts), max(counts) - min(counts) <= 1) == (share * epoch, True)
    two, found = [make(rank=rank, world_size=2) for rank in range(2)], []
    for loader in two:
        loader.set_epoch(2)
        found += rows_in((batch for _, batch in zip(range(5), loader, strict=False)), "t")
    for loader in (make(rank=rank, world_size=3) for rank in range(3)):
        loader.load_state_dict(two[0].state_dict())
        found += rows_in(loader, "t")
    assert Counter(found) == Counter(rows)


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_pad_sequences_cuts_and_casts(kind):
    sequences = [kind([1, 2, 3, 4, 5]), kind([6]), kind([7, 8, 9])]
    padded, lengths = c.pad_sequences(sequences, length=3, truncate="left", multiple_of=2, dtype=torch.int16, value=-1)
    assert (padded.tolist(), lengths.tolist()) == ([[3, 4, 5, -1], [6, -1, -1, -1], [7, 8, 9, -1]], [3, 1, 3])
    assert "int16" in str(padded.dtype)
    padded, _ = c.pad_sequences(sequences, length=2, truncate="right", side="left", dtype=np.float32, value=0.5)
    assert padded.tolist() == [[1, 2], [0.5, 6], [7, 8]]
    for options, message in (
        ({"truncate": "left"}, "a length to cut to"),
        ({"dtype": "uint8"}, "cannot hold"),
        ({"dtype": "text"}, "dtype must"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            c.pad_sequences([kind([-1, 300])], **options)


@pytest.mark.parametrize("memory", [20_000, "1GiB"])
def test_a_footer_that_miscounts_the_tokens_is_an_error(tmp_path, monkeypatch, memory):
    scan, counts = c.scan_parquet(corpus(tmp_path, documents(700)), columns="t"), ParquetSource.list_counts
    monkeypatch.setattr(
        ParquetSource, "list_counts", lambda *given: counts(*given) + np.array([[0, 0], [3, 0], [0, 0]])
    )
    with pytest.raises(ValueError, match=r"1\.parquet' does not give the number of tokens"):
        list(c.Loader(c.packed(scan, 16), 8, memory=memory))


def test_pinned_orders(tmp_path):
    """Users' saved states stand for these."""
    docs = [[i] * (i * 7919 % 61) for i in range(700)]
    scan = c.packed(c.scan_parquet(corpus(tmp_path, docs, row_group_size=90), columns={"input_ids": "t"}), 64, eos=0)
    loaders = [
        c.Loader(scan, 9, shuffle=True, seed=0, memory=30_000, interleave=4),
        c.Loader(c.packed(docs, 64, split=False), 9),
    ]
    assert [hashlib.blake2b(repr(rows_in(loader)).encode(), digest_size=8).hexdigest() for loader in loaders] == [
        "a451865d9665f645",
        "a7a79bf6fc953f66",
    ]


@pytest.mark.parametrize(("pad", "tokens", "labels"), [(0, 0, -100), (3, 3, -100), ({"x": 1, "labels": 2}, 1, 2)])
def test_padding_is_no_training_target(pad, tokens, labels):
    row = c.packed({"x": [[5, 6]], "labels": [[-100, 6]]}, 3, split=False, pad=pad)[0]
    assert (row["x"].tolist(), row["labels"].tolist()) == ([5, 6, tokens], [-100, 6, labels])
