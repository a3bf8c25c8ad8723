import itertools
import statistics
import tracemalloc
import warnings

import numpy as np
import torch
from torch.nn import functional

import croupier
from benchmarks.harness import Figure, Race, Timed, benchmark, clock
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


def race(work, ours, theirs, target, limit=None):
    def check(result):
        return torch.allclose(
            result.to_dense().float(), theirs().to_dense().float(), atol=0.05 if result.element_size() == 2 else 0
        )

    return Race(work, ours, {"torch": theirs}, check, target, limit=limit or {})


def a_copy(x):
    """Pooling by 2 reads or writes `x` and a quarter as much, as a copy of five eighths of it does."""
    part = np.ones(x.numel() * 5 // 8, np.float32)
    return copies(part, part.copy())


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
                a_copy(x),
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
                a_copy(x),
            )
            grad = functional.avg_pool2d(x, *window)
            theirs = lambda: aten.avg_pool2d_backward(grad, x, *window, False, True, None)
            yield race(
                f"Backward, {name}, {layout}",
                lambda: croupier.avg_pool2d_backward(grad, x.shape[1:], *window),
                theirs,
                2,
                a_copy(x),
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
def busy_pooling():
    """In training, pooling follows a torch operation, whose threads then still spin on the other cores."""
    for name, images, window in cases((*SHAPES, (16, 128, 56, 56), (16, 3, 224, 224), (32, 8, 56, 56))):
        for (layout, x), kind in itertools.product(layouts(images), ("max_pool2d", "avg_pool2d")):

            def after_work(library):
                def seconds():
                    times = []
                    for _ in range(max(3, 20_000_000 // x.numel())):
                        x.mul_(1)
                        times.append(clock(lambda: getattr(library, kind)(x, *window)))
                    return statistics.median(times)

                return Timed(seconds)

            check = lambda _: torch.equal(*(getattr(own, kind)(x, *window) for own in (croupier, functional)))
            yield Race(
                f"{kind}, {name}, {layout}", after_work(croupier), {"torch": after_work(functional)}, check, 0.95
            )


@benchmark
def sparse_pooling():
    def thinned(dense):
        return (dense * (torch.rand_like(dense) < 0.02)).flatten(1).to_sparse_csr()

    for name, x, window in cases(((48, 40, 30, 30), *SHAPES)):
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
