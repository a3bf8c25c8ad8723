import pytest
import torch

import croupier as c
from croupier.ops.pooling import autograd
from croupier.ops.pooling.geometry import window

MODULES = [
    ("MaxPool2d", (2,)),
    ("MaxPool2d", (3, 2, 1, 2, False, True)),
    ("AvgPool2d", ((3, 2), 2, 1, True, False)),
    ("AvgPool2d", (2, None, 0, False, True, 7)),
]


@pytest.fixture(autouse=True)
def _our_kernels_at_any_size(monkeypatch):
    monkeypatch.setattr(c.nn, "_LEAST_ELEMENTS", 0)
    monkeypatch.setattr(c.nn, "is_quicker_in_torch", lambda x, maximum: False)


@pytest.mark.parametrize("shape", [(2, 3, 9, 8), (3, 9, 8)])
@pytest.mark.parametrize(("name", "arguments"), MODULES)
def test_the_modules_are_drop_in(name, arguments, shape):
    ours, theirs = getattr(c.nn, name)(*arguments), getattr(torch.nn, name)(*arguments)
    x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    assert repr(ours) == repr(theirs)
    assert torch.equal(ours(x), theirs(x))
    assert torch.equal(*(torch.autograd.grad(module(x).sum(), x)[0] for module in (ours, theirs)))
    assert torch.equal(*(torch.func.grad(lambda t, m=module: m(t).sum())(x) for module in (ours, theirs)))
    assert torch.autograd.gradcheck(ours, x, fast_mode=True)
    assert torch.autograd.gradgradcheck(ours, x, fast_mode=True)


def test_what_the_kernels_lack_goes_to_torch():
    x = torch.arange(16).reshape(1, 4, 4)
    assert (
        c.nn.MaxPool2d(2)(x).tolist()
        == c.nn.MaxPool2d(2, return_indices=True)(x.float())[1].tolist()
        == [[[5, 7], [13, 15]]]
    )
    assert c.max_pool2d(torch.empty(2, 16, device="meta"), 2, image_shape=(1, 4, 4)).shape == (2, 4)


def test_the_functions_carry_gradients():
    x = torch.randn(2, 48, dtype=torch.float64, requires_grad=True)
    for function in (
        lambda t: c.max_pool2d(t, 2, 1, relu=True, image_shape=(3, 4, 4)),
        lambda t: c.avg_pool2d(t, 3, image_shape=(3, 4, 4)),
    ):
        assert torch.autograd.gradcheck(function, x)
        assert torch.autograd.gradgradcheck(function, x)


def test_the_route_for_other_devices_gives_the_same_gradients():
    x, grad, shape = torch.randn(2, 3, 4, 4), torch.randn(2, 27), window(2, 1, 0, 1, False)
    assert torch.equal(
        autograd.unpool_on_device(grad, x, shape, True, None), c.max_pool2d_backward(grad, x, 2, 1, relu=True)
    )
    assert torch.equal(
        autograd.unpool_on_device(grad, None, shape, False, (3, 4, 4)), c.avg_pool2d_backward(grad, (3, 4, 4), 2, 1)
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("maximum", [True, False])
def test_opcheck(maximum, layout):
    x, grad = (torch.randn(2, 3, side, side).contiguous(memory_format=layout).requires_grad_() for side in (8, 4))
    numbers = [3, 3, 2, 2, 1, 1, 1, 1, 0, 1]
    checks = torch.library.opcheck(autograd.pool2d, (x, numbers, maximum, False))
    checks |= torch.library.opcheck(
        autograd.pool2d_backward, (grad, x.detach() if maximum else None, 8, 8, numbers, False)
    )
    assert set(checks.values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compile(backend):
    model = torch.nn.Sequential(c.nn.MaxPool2d(3, 2, 1), c.nn.AvgPool2d(2))
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for side in (8, 13):
        x = torch.randn(2, 3, side, side, requires_grad=True)
        assert torch.equal(compiled(x), model(x))
        assert torch.equal(*(torch.autograd.grad(m(x).sum(), x)[0] for m in (compiled, model)))
