import tracemalloc

import numpy as np
import torch

import croupier
from benchmarks.harness import Figure, Race, benchmark, count
from benchmarks.peers import copies, matrix, rng


def is_shuffle_of(x):
    return lambda result: np.array_equal(result, x[croupier.permutation(len(x), seed=0)])


def shufflers(x):
    t = torch.from_numpy(x)
    peers = {
        "NumPy": lambda: x.take(rng.permutation(len(x)), 0) if x.flags.c_contiguous else x[rng.permutation(len(x))],
        "torch": lambda: t.index_select(0, torch.randperm(len(t))),
    }
    return peers | ({"NumPy's permutation": lambda: rng.permutation(x)} if x.ndim == 1 else {})


def label(x):
    return " × ".join(map(count, x.shape)) + f" {x.dtype}"


@benchmark
def permutation():
    for n, target in ((10**3, 1), (10**4, 1), (10**5, 3), (10**6, 3), (10**7, 10), (5 * 10**7, 10)):
        peers = {"NumPy": lambda: rng.permutation(n), "torch": lambda: torch.randperm(n)}
        check = lambda p: np.array_equal(np.sort(p), np.arange(n))
        yield Race(f"n = {count(n)}", lambda: croupier.permutation(n, seed=0), peers, check, target)


@benchmark
def shuffle():
    shapes = (((10**7,), 5), ((4 * 10**6, 16), 4), ((10**6, 128), 2), ((1000,), 1), ((1000, 16), 1), ((50_000, 25), 1))
    for shape, target in shapes:
        x = matrix(*shape)
        yield Race(
            label(x),
            lambda: croupier.shuffle(x, seed=0),
            shufflers(x),
            is_shuffle_of(x),
            target,
            limit=copies(x, np.ones_like(x)) if len(x) > 1000 else {},
        )
    x = np.asfortranarray(matrix(10**6, 16))
    yield Race(f"{label(x)}, Fortran order", lambda: croupier.shuffle(x, seed=0), shufflers(x), is_shuffle_of(x), 1)
    for width in (3072, 150_528, 4_000_000):
        x = matrix(400_000_000 // width, width, dtype=np.uint8)
        out = np.ones_like(x)
        ours = lambda: croupier.shuffle(x, seed=0, out=out)
        yield Race(f"{label(x)}, out=", ours, copies(x, out), is_shuffle_of(x), 0.7)


@benchmark
def in_place():
    for shape in ((10**5,), (10**7,), (10**6, 16), (10**5, 768), (200, 250_000)):
        x = matrix(*shape)
        ours = lambda: croupier.shuffle(x, seed=0, out=x)
        yield Race(label(x), ours, {"Generator.shuffle": lambda: rng.shuffle(x)}, is_shuffle_of(x.copy()), 2)
    x = matrix(10**8)
    tracemalloc.start()
    croupier.shuffle(x, seed=0, out=x)
    yield Figure(
        "Extra memory, 1e8 rows", f"{tracemalloc.get_traced_memory()[1] * 8 / len(x):.2f} bits a row", "about 1"
    )
    tracemalloc.stop()


@benchmark
def threads():
    def on(threads):
        croupier.set_num_threads(threads)
        return croupier.shuffle(x, seed=0)

    for width in (10**k for k in range(2, 8)):
        x = matrix(100, width, dtype=np.uint8)
        all_threads = croupier.get_num_threads()
        yield Race(label(x), lambda: on(all_threads), {"one thread": lambda: on(1)}, is_shuffle_of(x))
        croupier.set_num_threads(None)
