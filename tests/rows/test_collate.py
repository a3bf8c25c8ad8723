import dataclasses

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from croupier import Loader, collate, unbatch


@dataclasses.dataclass
class Item:
    label: int
    name: str


def test_agrees_with_torch():
    rows = [
        {"x": np.full((2, 3), i, np.float32), "t": (torch.ones(2) * i, i / 3), "ok": i > 1, "s": "a"} for i in range(4)
    ]
    ours, theirs = collate(rows), default_collate(rows)
    for a, b in ((ours["x"], theirs["x"]), (ours["t"][1], theirs["t"][1]), (ours["ok"], theirs["ok"])):
        assert a.dtype == b.numpy().dtype
        assert np.array_equal(a, b)
    assert torch.equal(ours["t"][0], theirs["t"][0])
    assert ours["s"] == theirs["s"]


@pytest.mark.parametrize(
    "rows",
    [
        [(1, "a"), (2, "b")],
        [Item(1, "a"), Item(2, "b")],
        [{"a": 1, "b": None}, {"b": None, "a": 2}],
        [2**63, 1],
        [2**70, -1],
        [1, 2.5],
        [1, np.float32(2.5)],
        [1, np.uint64(2**63)],
        [[{"role": "user"}], [{"role": "user"}, {"role": "model"}]],
        [[1, None], [2]],
        [1, "2"],
        [["a"], ["b", "c"]],
        [1, None],
        [b"a\0", b"b"],
    ],
)
def test_unbatch_undoes_collate(rows):
    assert unbatch(collate(rows)) == rows


@pytest.mark.parametrize(
    "item",
    [
        lambda i: [torch.full((3,), i), i],
        lambda i: [np.full(3, i), np.full(2, -i)],
        lambda i: [i, f"text {i}"],
        lambda i: [{"x": torch.tensor(i)}, {"x": torch.tensor(-i)}],
        lambda i: [[torch.tensor(i), torch.tensor(-i)], i / 2],
    ],
)
def test_a_list_of_fields_is_collated_by_field(item):
    def plain(batch):
        if isinstance(batch, dict | list | tuple):
            return [plain(part) for part in (batch.values() if isinstance(batch, dict) else batch)]
        return batch if isinstance(batch, str) else batch.tolist()

    rows = [item(i) for i in range(2)]
    assert plain(collate(rows)) == plain(next(iter(Loader(rows, 2)))) == plain(default_collate(rows))


def test_lists_of_numbers_are_arrays():
    assert collate([[[1, 2]], [[3, 4]]]).tolist() == [[[1, 2]], [[3, 4]]]
    assert collate([[1, 2], [3, 4.5]]).tolist() == [[1, 2], [3, 4.5]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([2**53 + 1, 0.5], "exactly"),
        ([2**63 + 1, -1], "exactly"),
        ([np.array([2**53 + 1]), np.ones(1, np.float32)], "exactly"),
        ([np.zeros(2), np.zeros(3)], "pad_sequences"),
        ([torch.zeros(2), torch.zeros(3)], "pad_sequences"),
        ([[1], [1, 2]], "pad_sequences"),
        ([torch.zeros(2), torch.zeros(2, dtype=torch.int64)], "one dtype"),
        ([{"a": 1}, {"b": 1}], "fields"),
        ([(1, 2), (1, 2, 3)], "fields"),
        ([[np.zeros(2)], [np.zeros(2)] * 2], "collate_fn=list"),
        ([], "at least one"),
    ],
)
def test_nothing_is_rounded_or_dropped(rows, message):
    with pytest.raises((TypeError, ValueError), match=message):
        collate(rows)


@pytest.mark.parametrize("count", [4096, 4097, 10_000])
def test_many_integers_and_a_late_float(count):
    numbers = list(range(count))
    assert collate(numbers).tolist() == numbers
    assert collate([*numbers, 0.5]).tolist() == [*numbers, 0.5]
