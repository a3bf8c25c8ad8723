import tracemalloc
import warnings

import torch
from torch.nn import functional

import croupier
from benchmarks.harness import Figure, Race, benchmark, in_turns
from benchmarks.peers import copies

SHAPES = ((64, 32, 28, 28), (32, 64, 112, 112))
WINDOWS = {"2/2": (2, 2, 0), "3/2": (3, 2, 1)}
aten = torch.ops.aten
warnings.filterwarnings("ignore", "Sparse CSR")


def cases(shapes=SHAPES, windows=WINDOWS):
    for shape in shapes:
        x = torch.randn(shape)
        for name, window in windows.items():
            yield f"{'×'.join(map(str, shape))}, {name}", x, [[n, n] for n in window]


def race(work, ours, theirs, target):
    def check(result):
        return torch.allclose(
            result.to_dense().float(), theirs().to_dense().float(), atol=0.05 if result.element_size() == 2 else 0
        )

    return Race(work, ours, {"torch": theirs}, check, target)


def both_ways(module, x):
    grad, leaf = torch.ones_like(module(x)), x.detach().requires_grad_()
    return lambda: torch.autograd.grad(module(leaf), leaf, grad)[0]


def layouts(x):
    return {"NCHW": x, "channels-last": x.contiguous(memory_format=torch.channels_last)}.items()


@benchmark
def max_pooling():
    for name, images, window in cases():
        for (layout, x), target in zip(layouts(images), (5, 2), strict=True):
            yield race(
                f"Forward, {name}, {layout}",
                lambda: croupier.max_pool2d(x, *window),
                lambda: functional.max_pool2d(x, *window),
                target,
            )
        ours, theirs = (both_ways(library.nn.MaxPool2d(*window), images) for library in (croupier, torch))
        yield race(f"The module both ways, {name}, NCHW", ours, theirs, 3)


@benchmark
def avg_pooling():
    for name, images, window in cases():
        for layout, x in layouts(images):
            yield race(
                f"Forward, {name}, {layout}",
                lambda: croupier.avg_pool2d(x, *window),
                lambda: functional.avg_pool2d(x, *window),
                2,
            )
            grad = functional.avg_pool2d(x, *window)
            theirs = lambda: aten.avg_pool2d_backward(grad, x, *window, False, True, None)
            yield race(
                f"Backward, {name}, {layout}",
                lambda: croupier.avg_pool2d_backward(grad, x.shape[1:], *window),
                theirs,
                2,
            )


@benchmark
def other_pooling():
    for shape, name, window, dtype in (
        ((16, 256, 20, 20), "5/1", (5, 1, 2), torch.float32),
        ((64, 512, 7, 7), "7/7", (7, 7, 0), torch.float32),
        ((8, 3, 224, 224), "4/4", (4, 4, 0), torch.float64),
        ((1, 1, 1000, 1000), "3/1", (3, 1, 1), torch.float32),
        ((32, 64, 56, 56), "2/2", (2, 2, 0), torch.bfloat16),
        ((4, 8, 16, 16), "2/2", (2, 2, 0), torch.float32),
    ):
        for layout, x in list(layouts(torch.randn(shape).to(dtype)))[: 1 + (shape[1] > 1)]:
            for kind in ("MaxPool2d", "AvgPool2d"):
                ours, theirs = (both_ways(getattr(library.nn, kind)(*window), x) for library in (croupier, torch))
                yield race(
                    f"{kind} both ways, {'×'.join(map(str, shape))} {str(dtype)[6:]}, {name}, {layout}", ours, theirs, 1
                )


@benchmark
def pooling_bandwidth():
    """Bytes read and written a second, beside a plain copy's."""
    for name, x, window in cases(SHAPES[1:]):
        y = croupier.max_pool2d(x, *window)
        calls = {
            "Max forward": (lambda: croupier.max_pool2d(x, *window), x.nbytes + y.nbytes),
            "Max backward": (lambda: croupier.max_pool2d_backward(y, x, *window), 2 * x.nbytes + y.nbytes),
            "Average backward": (lambda: croupier.avg_pool2d_backward(y, x.shape[1:], *window), x.nbytes + y.nbytes),
        }
        plain = copies(x.numpy(), torch.ones_like(x).numpy())
        seconds = in_turns({kind: call for kind, (call, _) in calls.items()} | plain)
        for kind, (_, size) in calls.items():
            share = size / seconds[kind] / (2 * x.nbytes / min(seconds[copy] for copy in plain))
            yield Figure(f"{kind}, {name}, into fresh memory", f"{share:.0%} of a copy's bandwidth")


@benchmark
def sparse_pooling():
    def thinned(dense):
        return (dense * (torch.rand_like(dense) < 0.02)).flatten(1).to_sparse_csr()

    for name, x, window in cases():
        y, places = functional.max_pool2d(x, *window, return_indices=True)

        def route(grad, x, places):  # torch is given the maxima's places, as its forward pass saves them.
            dense = aten.max_pool2d_with_indices_backward(
                grad.to_dense().view(y.shape), x, *window, [1, 1], False, places
            )
            return dense.flatten(1).to_sparse_csr()

        grad = thinned(y)
        ours = lambda: croupier.max_pool2d_backward(grad, x, *window)
        yield race(f"CSR gradient, {name}", ours, lambda: route(grad, x, places), 10)
        thin = thinned(x)
        thin_places = functional.max_pool2d(thin.to_dense().view(x.shape), *window, return_indices=True)[1]
        sparse_x = lambda: croupier.max_pool2d_backward(y, thin, *window, image_shape=x.shape[1:], sparse=True)
        yield race(f"CSR x, {name}", sparse_x, lambda: route(y, thin.to_dense().view(x.shape), thin_places), 3)
    tracemalloc.start()
    ours()
    share = tracemalloc.get_traced_memory()[1] / (x.nbytes + y.nbytes)
    tracemalloc.stop()
    yield Figure(f"Memory with a CSR gradient, {name}", f"{share:.1%} of the two dense arrays on torch's route", "10%")
