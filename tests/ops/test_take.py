import collections
import dataclasses
import tracemalloc

import numpy as np
import pytest
import torch

from croupier import Permutation, permutation, shuffle, take

rng = np.random.default_rng(0)


def noise(*shape, dtype="u1"):
    dtype = np.dtype(dtype)
    return rng.integers(0, 120, (*shape, dtype.itemsize), np.uint8).view(dtype).reshape(shape)


def read_only(x):
    x.flags.writeable = False
    return x


LAYOUTS = {
    "1-D": lambda n: noise(n, dtype="f4"),
    "Fortran": lambda n: np.asfortranarray(noise(n, 7, dtype="f8")),
    "Fortran 3-D": lambda n: np.asfortranarray(noise(n, 3, 5, dtype="i2")),
    "backwards": lambda n: noise(n, 6, dtype="i4")[::-1, ::-1],
    "every other": lambda n: noise(2 * n, 10, dtype="i2")[::2, 1::2],
    "a column": lambda n: noise(n, 5, dtype="f8")[:, 2],
    "a crop": lambda n: noise(n, 6, 7, 3)[:, 1:5, 2:6],
    "a sparse crop": lambda n: noise(n, 4, 7, 5)[:, ::2, 1:6:2, :2],
    "channels last": lambda n: noise(n, 4, 5, 3).transpose(0, 3, 1, 2),
    "no columns": lambda n: noise(n, 0),
    "unaligned": lambda n: noise(8 * n + 1)[1:].view("i8"),
    "big-endian": lambda n: noise(n, 3, dtype=">i4"),
    "datetime": lambda n: noise(n, dtype="M8[s]"),
    "text": lambda n: np.arange(n).astype("<U7"),
    "variable text": lambda n: np.array(["x" * (i % 40) for i in range(n)], np.dtypes.StringDType()),
    "object": lambda n: np.arange(2 * n).astype(object).reshape(n, 2),
    "records": lambda n: noise(n, dtype=[("a", "i2"), ("b", "f8", 2)]).view(np.recarray),
    "a field": lambda n: noise(n, dtype=[("a", "u1"), ("b", "i4", 2)])["b"],
    "masked": lambda n: np.ma.array(noise(n, 2), mask=noise(n, 2) % 3 == 0, fill_value=7, hard_mask=True),
}


def assert_same(got, wanted):
    assert (type(got), got.dtype, got.shape) == (type(wanted), wanted.dtype, wanted.shape)
    assert np.array_equal(np.asarray(got), np.asarray(wanted))
    if np.ma.isMaskedArray(wanted):
        assert np.array_equal(got.mask, wanted.mask)
        assert got.fill_value == wanted.fill_value


@pytest.mark.parametrize("n", [0, 5, 70_001])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_array_is_gathered_as_by_fancy_indexing(layout, n, threads):
    x = LAYOUTS[layout](n)
    wanted = x[permutation(n, seed=1)]
    assert_same(shuffle(read_only(x.view()), seed=1), wanted)
    indices = rng.integers(-n, n or 1, 2 * n)
    assert_same(take(x, indices), x[indices])
    out = LAYOUTS[layout](n)
    assert shuffle(x, seed=1, out=out) is out
    assert_same(out, wanted)
    assert shuffle(x, seed=1, out=x) is x
    assert_same(x, wanted)


@pytest.mark.parametrize("width", [*range(1, 10), 15, 16, 17, 31, 32, 33, 64, 65, 127, 129, 257, 3072, 5000, 70_001])
def test_every_width_of_row(width, threads):
    n = min(4_000_000 // width, 50_000)
    whole = noise(n + 2, width + 2)
    before, x = whole.copy(), whole[1:-1, 1:-1]
    wanted = x[permutation(n, seed=width)]
    assert np.array_equal(shuffle(x, seed=width), wanted)
    assert np.array_equal(shuffle(x, seed=width, out=np.empty_like(wanted)), wanted)
    shuffle(x, seed=width, out=x)
    before[1:-1, 1:-1] = wanted
    assert np.array_equal(whole, before)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 7, 8, 12, 16, 24, 32, 63, 64, 65])
def test_every_width_of_piece(width):
    """A row's pieces lie side by side, or far apart. No byte around them is written."""
    order = permutation(700, seed=width)
    for x in (noise(700, 3, width + 1)[..., 1:], noise(3, 700, width + 1)[..., 1:].swapaxes(0, 1)):
        out = np.zeros((700, 3, width + 2), x.dtype)
        take(x, order, out=out[..., 1:-1])
        assert np.array_equal(out, np.pad(x[order], ((0, 0), (0, 0), (1, 1))))


def test_in_place_takes_about_a_bit_a_row(threads):
    x = np.arange(2**23, dtype=np.int32)
    shuffle(x, seed=0, out=x)
    tracemalloc.start()
    shuffle(x, seed=1, out=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(x) / 8 + 400_000
    assert np.array_equal(x, permutation(len(x), seed=0)[permutation(len(x), seed=1)])


def test_offsets_past_two_gibibytes(tmp_path):
    x = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(2**23 + 9, 512))
    x[-1], x[2**22 + 1] = 7, 9
    got = take(x, [-1, 2**22 + 1, 0] * 1000)
    assert type(got) is np.ndarray
    assert np.array_equal(got, np.tile([[7], [9], [0]], (1000, 512)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.bool, torch.uint16, torch.complex64])
def test_tensors(dtype):
    x = (torch.rand(9000, 3, 4, 2) * 50).to(dtype).contiguous(memory_format=torch.channels_last)
    wanted = x.to(torch.complex128)[permutation(9000, seed=2)]
    for got in (shuffle(x, seed=2), shuffle(x, seed=2, out=torch.empty_like(x)), shuffle(x, seed=2, out=x)):
        assert got.dtype == dtype
        assert got.is_contiguous(memory_format=torch.channels_last)
        assert torch.equal(got.to(torch.complex128), wanted)


def test_unusual_tensors():
    x = torch.randn(6, 2, dtype=torch.complex64)
    assert torch.equal(take(x.conj(), torch.tensor([4, -1])), x.conj()[[4, 5]])
    assert torch.equal(take(x.real.to_sparse(), [4, 1]).to_dense(), x.real[[4, 1]])
    assert torch.equal(take(x[:1].expand(6, 2), [4, 1]), x[[0, 0]])


def test_the_gradient_flows():
    x = torch.ones(4, 2, requires_grad=True)
    take(x, [3, 3, 0]).sum().backward()
    assert x.grad[:, 0].tolist() == [1, 0, 0, 2]
    with pytest.raises(ValueError, match="gradient"):
        shuffle(x, out=x)


def test_autograd_notices_a_write():
    x, w = torch.arange(5.0), torch.ones(5, requires_grad=True)
    loss = (x * w).sum()
    shuffle(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Scaled:
    values: np.ndarray
    names: list

    def __post_init__(self):
        object.__setattr__(self, "values", self.values * 2)


def test_structures_keep_their_form():
    x = np.arange(6)
    data = {"z": Pair(x, torch.arange(6)), "a": (Scaled(x, list("abcdef")), collections.OrderedDict(k=x))}
    got = take(data, [4, 1])
    assert list(got) == ["z", "a"]
    assert [type(got["z"]), type(got["a"][1])] == [Pair, collections.OrderedDict]
    assert got["z"].left.tolist() == got["z"].right.tolist() == got["a"][1]["k"].tolist() == [4, 1]
    assert (got["a"][0].values.tolist(), got["a"][0].names) == ([8, 2], ["e", "b"])


def test_unequal_lengths_are_named():
    with pytest.raises(ValueError, match=r"data\[0\] has 10 and data\[1\] has 9"):
        shuffle((np.zeros(10), np.zeros(9)))
    with pytest.raises(ValueError, match=r"data\['a'\]\[0\] has 3 and data\['a'\]\[1\] has 2"):
        shuffle({"a": ([1, 2, 3], [1, 2])})


def test_lists_and_custom_objects():
    class Squares:
        def __len__(self):
            return 5

        def __getitem__(self, i):
            assert type(i) is int
            return i * i

    class Many(Squares):
        def __getitems__(self, indices):
            return [-i for i in indices]

    class Gatherer(Squares):
        def take_rows(self, indices, out=None):
            return np.multiply(indices, 10, out=out)

    assert take(Squares(), [-1, 2]) == [16, 4]
    assert take(Many(), [3, 1]) == [-3, -1]
    out = np.zeros(2, int)
    assert take(Gatherer(), [3, -1], out=out).tolist() == take(Gatherer(), [3, 4]).tolist() == [30, 40]
    items = list("abcdefg")
    wanted = [items[i] for i in permutation(7, seed=0)]
    assert shuffle(items, seed=0) == wanted != items
    assert shuffle(items, seed=0, out=items) == items == wanted
    for bad in (5, "text", {1, 2}, iter([1]), np.array(1), (1, 2)):
        with pytest.raises(TypeError, match="no rows"):
            shuffle(bad)


@pytest.mark.parametrize("n", [10, 50_000])
def test_twins_are_permuted_once(n):
    order = permutation(n, seed=0)
    for twins in (lambda x: (x, x), lambda x: (x, x[:]), lambda x: {"a": x, "b": torch.from_numpy(x)}):
        x = np.arange(n)
        data = twins(x)
        shuffle(data, seed=0, out=data)
        assert np.array_equal(x, order)
    table = np.arange(3 * n).reshape(n, 3)
    wanted, columns = table[order], (table[:, :2], table[:, 2])
    shuffle(columns, seed=0, out=columns)
    assert np.array_equal(table, wanted)


def test_a_bad_out_is_refused_with_nothing_written():
    base = np.arange(40).reshape(20, 2)
    x, good = base[:10], np.zeros((10, 2), int)
    sliding = np.lib.stride_tricks.as_strided(np.zeros(11, int), (10, 2), (8, 8))
    bad = [
        base[5:15],
        x[::-1],
        x[:, ::-1],
        good[:9],
        good.astype("f8"),
        read_only(good.copy()),
        sliding,
        [0] * 10,
        good,
    ]
    for out in [*bad, torch.zeros(10, 2, dtype=torch.int64)]:
        with pytest.raises((TypeError, ValueError), match=r"out\[1\]"):
            shuffle((x + 1, x), out=(good, out))
    for data, out in (((x, x[:, 0]), (x, x[:, 0])), ((x, base[10:]), (base[10:], x)), ((x, x), (x, good))):
        with pytest.raises(ValueError, match="overlaps"):
            shuffle(data, out=out)
    with pytest.raises(ValueError, match="fields"):
        shuffle({"a": x}, out={"b": good})
    assert not good.any()
    assert np.array_equal(base.ravel(), np.arange(40))


def test_take_can_write_over_its_data_or_its_indices():
    x, indices = np.arange(50_000), rng.integers(0, 50_000, 50_000)
    assert np.array_equal(take(x.copy(), Permutation(len(x), 0).inverse), np.argsort(permutation(len(x), seed=0)))
    assert np.array_equal(take(x, indices, out=x), indices)
    wanted = x[indices]
    assert np.array_equal(take((x, x + 1), indices, out=(indices, np.empty_like(x)))[1], wanted + 1)


@pytest.mark.parametrize("data", [np.arange(5), torch.arange(5), list(range(5))])
def test_indices_are_checked(data):
    assert list(take(data, [-1, -5])) == [4, 0]
    assert list(take(data, slice(None, None, -2))) == list(take(data, range(4, -1, -2))) == [4, 2, 0]
    assert len(take(data, [])) == 0
    for bad in ([5], [-6], [0, 2**64], range(6), np.array([2**63 + 1], np.uint64), Permutation(6, 0)):
        with pytest.raises(IndexError, match="out of bounds"):
            take(data, bad)
    for bad in ([1.0], np.ones(5, bool), ["1"]):
        with pytest.raises(TypeError, match="integers"):
            take(data, bad)
    with pytest.raises(ValueError, match="one dimension"):
        take(data, [[1]])


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_few_rows_are_checked_as_many_are(make):
    data = make(np.arange(12.0).reshape(6, 2))
    assert take(data, make([-1, 0]))[:, 0].tolist() == [10, 0]
    for bad, rows in ((data, [6]), (data, [-7]), (data[:, :0], [6])):
        with pytest.raises(IndexError, match="out of bounds"):
            take(bad, make(rows))
    for rows in ([0.5], [True]):
        with pytest.raises(TypeError, match="must be integers"):
            take(data, make(rows))
    with pytest.raises(ValueError, match="one dimension"):
        take(data, make(1))
    out = make(np.zeros((2, 2)))
    with pytest.raises(IndexError):
        take(data, make([0, 6]), out=out)
    with pytest.raises(ValueError, match="shape"):
        take(data, make([0]), out=out)
    with pytest.raises(ValueError, match="overlaps"):
        take(data, make([0, 1]), out=data[1:3])
    assert not out.any()
    assert take(data, make([5, 1]), out=out) is out
    assert out.tolist() == [[10, 11], [2, 3]]


@pytest.mark.parametrize("n", [9, 90_000])
def test_a_slice_gives_a_copy(n):
    x = np.arange(2 * n).reshape(n, 2)
    for part in (slice(None), slice(2, -3), slice(5, 2), slice(n + 4, None), slice(None, None, -2)):
        for data in (x, np.asfortranarray(x), torch.from_numpy(x), x.tolist()):
            taken = take(data, part)
            assert np.array_equal(np.reshape(np.asarray(taken), (-1, 2)), x[part])
            assert not np.shares_memory(np.asarray(taken), x)
    assert np.array_equal(take(x, slice(None), out=x), np.arange(2 * n).reshape(n, 2))
