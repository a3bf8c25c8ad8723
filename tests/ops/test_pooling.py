import itertools
import tracemalloc

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.nn import functional

import croupier as c
from croupier.kernels.cpu import halves

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def own_kernels(monkeypatch):
    """Small tensors would go to torch, which is the reference."""
    monkeypatch.setattr("croupier.ops.pooling.functions._goes_to_torch", lambda x, maximum: False)


def random_case(maximum, large=False, shape=None):
    """An input with ties, zeros, NaN and infinities; a window that fits it; a gradient."""
    while True:
        size = rng.integers(1, 6, 2)
        options = {
            "stride": tuple(rng.integers(1, 5, 2).tolist()),
            "padding": tuple(rng.integers(0, size // 2 + 1).tolist()),
        }
        options |= {"ceil_mode": bool(rng.integers(2))}
        options |= (
            {"dilation": tuple(rng.integers(1, 4, 2).tolist())}
            if maximum
            else {"count_include_pad": bool(rng.integers(2))}
        )
        drawn = (rng.integers(1, 4), rng.choice([1, 3, 8, 16, 21]), *rng.integers(1, 130 if large else 12, 2))
        values = [0, 0, 0, 0, 1, -1, 2, -2.5, 0.3] * 5 + [np.nan, np.inf, -np.inf] * int(rng.integers(2))
        x = torch.from_numpy(rng.choice(values, shape or drawn))
        options["kernel_size"] = tuple(size.tolist())
        try:
            y = (functional.max_pool2d if maximum else functional.avg_pool2d)(torch.ones_like(x), **options)
        except RuntimeError:
            continue
        if y.isfinite().all():  # torch's gradient is out of bounds for a window that is all padding.
            return x, torch.from_numpy(rng.normal(size=y.shape) * (rng.random(y.shape) < rng.random())), options


def reference(x, grad, maximum, options):
    """torch's results, with sums in float32 or wider."""
    options, wide = dict(options), torch.float64 if x.dtype is torch.float64 else torch.float32
    relu, leaf = options.pop("relu", False), x.to(wide).contiguous().clone().requires_grad_()
    y = (functional.max_pool2d if maximum else functional.avg_pool2d)(leaf, **options)
    y = y.relu() if relu else y
    return y.detach().to(x.dtype), torch.autograd.grad(y, leaf, grad.to(wide).contiguous())[0].to(x.dtype)


def ours(x, grad, maximum, options, image_shape=None, **more):
    if maximum:
        return c.max_pool2d(x, **options, image_shape=image_shape), c.max_pool2d_backward(
            grad, x, **options, image_shape=image_shape, **more
        )
    return c.avg_pool2d(x, **options, image_shape=image_shape), c.avg_pool2d_backward(
        grad, image_shape or x.shape[-3:], **options, **more
    )


def assert_equal(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("maximum", [True, False])
def test_dense_results_are_torchs_to_the_bit(maximum, dtype, threads):
    layouts = [lambda t: t, lambda t: t.contiguous(memory_format=torch.channels_last), lambda t: t.mT.contiguous().mT]
    for trial in range(90):
        x, grad, options = random_case(maximum, large=trial % 6 == 0)
        x, grad = layouts[trial % 3](x.to(dtype)), layouts[trial // 3 % 3](grad.to(dtype))
        options |= {"relu": trial % 4 == 0} if maximum else {}
        got, wanted = ours(x, grad, maximum, options), reference(x, grad, maximum, options)
        assert_equal(got, wanted)
        assert (
            got[0].is_contiguous(memory_format=torch.channels_last if trial % 3 == 1 else torch.contiguous_format)
            or 1 in x.shape
        )
        if dtype is not torch.bfloat16:
            for array, tensor in zip(ours(x[0].numpy(), grad[0].numpy(), maximum, options), wanted, strict=True):
                np.testing.assert_array_equal(array, tensor[0].numpy(), strict=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("maximum", [True, False])
def test_few_large_planes(maximum, dtype, threads):
    """They are cut into strips."""
    for trial in range(80):
        planes, width = [(1, 1), (1, 3), (4, 1), (2, 2)][trial % 4], int(rng.choice([1, 9, 70, 300]))
        x, grad, options = random_case(maximum, shape=(*planes, 5000 // width + int(rng.integers(20, 200)), width))
        x, grad = x.to(dtype), grad.to(dtype)
        x = x.contiguous(memory_format=torch.channels_last) if trial % 3 else x
        assert_equal(ours(x, grad, maximum, options), reference(x, grad, maximum, options))


@pytest.mark.parametrize("maximum", [True, False])
def test_small_tensors_get_the_same_results_and_errors(maximum, monkeypatch):
    monkeypatch.undo()
    pool = c.max_pool2d if maximum else c.avg_pool2d
    for trial in range(200):
        x, _, options = random_case(maximum)
        x = x.float().contiguous(memory_format=torch.channels_last) if trial % 2 else x
        options |= {"relu": trial % 3 == 0} if maximum else {}
        got, wanted = pool(x, **options).numpy(), pool(x.numpy(), **options)
        np.testing.assert_array_equal(got, wanted, strict=True)
    with pytest.raises(ValueError, match="does not fit"):
        pool(torch.ones(1, 1, 2, 2), 3)
    with pytest.raises(ValueError, match="give image_shape"):
        pool(torch.ones(4, 4), 2)


def dense_again(result):
    """A result as a dense tensor, and whether it was CSR, which must be canonical."""
    if sparse.issparse(result):
        assert sparse.csr_array((result.data, result.indices, result.indptr), result.shape).has_canonical_format
        assert result.data.all()
        return torch.from_numpy(result.toarray()), True
    if isinstance(result, torch.Tensor) and result.is_sparse_csr:
        torch.sparse_csr_tensor(
            result.crow_indices(), result.col_indices(), result.values(), result.shape, check_invariants=True
        )
        return result.to_dense(), True
    return torch.as_tensor(result), False


@pytest.mark.parametrize(
    ("library", "dtype"),
    [("scipy", torch.float32), ("scipy", torch.float64), ("torch", torch.float32), ("torch", torch.bfloat16)],
)
@pytest.mark.parametrize("maximum", [True, False])
def test_every_pair_of_storages(maximum, library, dtype, threads):
    def stored(tensor, csr):
        matrix = tensor.flatten(1)
        if library == "torch":
            return matrix.to_sparse_csr() if csr else matrix
        return sparse.csr_matrix(matrix.numpy()) if csr else matrix.numpy()

    for trial in range(24):
        x, grad, options = random_case(maximum, large=trial % 8 == 0)
        x, grad = x.to(dtype), grad.to(dtype)
        options |= {"relu": trial % 3 == 0} if maximum else {}
        y, gradient = (part.flatten(1) for part in reference(x, grad, maximum, options))
        for x_csr, grad_csr, asked in itertools.product([False, True], [False, True], [None, False, True]):
            results = ours(stored(x, x_csr), stored(grad, grad_csr), maximum, options, x.shape[1:], sparse=asked)
            assert_equal(
                tuple(map(dense_again, results)), ((y, x_csr), (gradient, grad_csr if asked is None else asked))
            )
        if maximum and library == "torch":
            images = x.contiguous(memory_format=torch.channels_last)
            assert_equal(c.max_pool2d_backward(stored(grad, True), images, **options).to_dense(), gradient)
            assert_equal(
                c.max_pool2d_backward(stored(grad, True), images, **options, sparse=False).flatten(1), gradient
            )


def test_halves_convert_as_torch_converts_them():
    bits = np.arange(2**16, dtype=np.uint16)
    for kind, dtype in ((halves.FLOAT16, torch.float16), (halves.BFLOAT16, torch.bfloat16)):
        halves.widen(bits, kind, wide := np.empty(2**16, np.float32))
        assert_equal(torch.from_numpy(wide), torch.from_numpy(bits).view(dtype).float())
        values = np.r_[
            wide,
            rng.integers(0, 2**32, 10**5, np.uint32).view("f4"),
            (wide.view("u4") + 2**12).view("f4"),
            (wide.view("u4") + 2**15).view("f4"),
        ]
        halves.narrow(values, kind, out := np.empty(len(values), np.uint16))
        assert_equal(torch.from_numpy(out).view(dtype), torch.from_numpy(values).to(dtype))


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_known_answers(kind):
    def row(result):
        return dense_again(result)[0].ravel().tolist()

    def matrix(*values):
        return kind(np.array([values], float))

    for sign, padding, wanted in (
        (1, 0, [6, 8, 14, 16]),
        (1, 1, [1, 3, 4, 9, 11, 12, 13, 15, 16]),
        (-1, 0, [-1, -3, -9, -11]),
        (-1, 1, [-1, -2, -4, -5, -6, -8, -13, -14, -16]),
    ):
        assert row(c.max_pool2d(sign * matrix(*range(1, 17)), 2, 2, padding, image_shape=(1, 4, 4))) == wanted
    assert row(c.max_pool2d_backward(matrix(10, 20), matrix(1, 3, 2), (1, 2), 1, image_shape=(1, 1, 3))) == [0, 30, 0]
    square = {"kernel_size": 2, "image_shape": (1, 2, 2)}
    assert row(c.max_pool2d(matrix(-1, 0, 0, -2), **square)) == [0]
    assert row(c.max_pool2d_backward(matrix(5), matrix(-1, 0, 0, -2), **square)) == [0, 5, 0, 0]
    assert row(c.max_pool2d_backward(matrix(5), matrix(0, 0, 0, 0), **square)) == [5, 0, 0, 0]
    assert row(c.max_pool2d_backward(matrix(5), matrix(0, 0, 0, 0), **square, relu=True)) == [0] * 4
    assert row(c.max_pool2d_backward(matrix(5), matrix(*[-np.inf] * 4), **square)) == [5, 0, 0, 0]
    assert row(c.max_pool2d_backward(matrix(5), matrix(np.nan, 9, np.nan, 1), **square)) == [0, 0, 5, 0]
    assert c.max_pool2d(matrix(*range(9)), 2, 2, 1, ceil_mode=True, image_shape=(1, 3, 3)).shape == (1, 4)
    all_padding = {"kernel_size": 2, "padding": 1, "dilation": 2, "image_shape": (1, 1, 1)}
    assert row(c.max_pool2d(matrix(3), **all_padding)) == [-np.inf]
    assert row(c.max_pool2d_backward(matrix(5), matrix(3), **all_padding)) == [0]
    assert c.max_pool2d_backward(kind(np.zeros((0, 1))), kind(np.zeros((0, 4))), **square).shape == (0, 4)


def test_csr_need_not_be_canonical_but_must_be_valid():
    untidy = sparse.csr_array(([4.0, 3.0, 2.0], [3, 1, 1], [0, 3]), (1, 4))
    assert c.max_pool2d(untidy, 2, image_shape=(1, 2, 2)).toarray().tolist() == [[5]]
    assert untidy.indices.tolist() == [3, 1, 1]
    untidy.indices[0] = 4
    with pytest.raises(ValueError, match="outside its shape"):
        c.max_pool2d(untidy, 2, image_shape=(1, 2, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: c.max_pool2d(x, 5), r"image of \(4, 4\)"),
        (lambda x: c.max_pool2d(x, 2, 0), "stride must be at least 1"),
        (lambda x: c.avg_pool2d(x, 2, 2, 2), "at most half"),
        (lambda x: c.max_pool2d(x, (2, 2, 2)), "pair"),
        (lambda x: c.max_pool2d(x.astype(int), 2), "Convert it"),
        (lambda x: c.max_pool2d(x[0, 0], 2), "image_shape"),
        (lambda x: c.max_pool2d(x[0, 0], 2, image_shape=(1, 4, 4)), r"rows of 16, but has shape \(4, 4\)"),
        (lambda x: c.max_pool2d_backward(x, x, 2), r"\(3, 2, 2\).*\(2, 3, 4, 4\)"),
        (lambda x: c.max_pool2d_backward(x[:1, :, :2, :2], x, 2), r"\(1, 3, 2, 2\).*\(2, 3, 4, 4\)"),
        (lambda x: c.max_pool2d_backward(x.astype("f4"), x, 1), "float32"),
        (lambda x: c.avg_pool2d_backward(x, (3, 4, 4), 2), r"\(3, 2, 2\)"),
        (lambda x: c.max_pool2d(sparse.csc_array(x[0, 0]), 2, image_shape=(1, 2, 2)), "to CSR"),
    ],
)
def test_errors_give_the_shapes(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(np.zeros((2, 3, 4, 4)))


def test_sparse_paths_never_make_the_batch_dense():
    shape = (16, 64, 64)
    x, grad = (sparse.random(400, 16 * side**2, 0.001, "csr", np.float32, 0) for side in (64, 32))
    for call in (
        lambda: c.max_pool2d(x, 2, image_shape=shape),
        lambda: c.max_pool2d_backward(grad, x, 2, image_shape=shape),
        lambda: c.avg_pool2d_backward(grad, shape, 2),
    ):
        call()
        c.set_num_threads(2)
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        c.set_num_threads(None)
        assert peak < 400 * 16 * 64 * 64 * 4 / 10
