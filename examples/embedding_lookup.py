"""Look each id of a batch up once, not once for each time that it occurs."""

import timeit

import numpy as np
import torch

import croupier

table = torch.nn.Embedding(200_000, 256, sparse=True)
embed = torch.nn.Sequential(table, torch.nn.Linear(256, 32))
ids = torch.from_numpy(np.random.default_rng(0).zipf(1.2, (4096, 26)) % 200_000)


def every_id():
    return embed(ids)


def distinct_ids():
    distinct, inverse = croupier.unique(ids, return_inverse=True)
    return torch.nn.functional.embedding(inverse, embed(distinct))


def gradient(lookup):
    """The table's gradient, with one row for each id, as an optimizer needs it."""
    return torch.autograd.grad(lookup().sum(), table.weight)[0].coalesce()


same = torch.allclose(every_id(), distinct_ids(), atol=1e-5)
print(f"{len(croupier.unique(ids)):,} of {ids.numel():,} ids are distinct. Same embeddings: {same}")
for lookup in (every_id, distinct_ids):
    seconds = min(timeit.repeat(lambda lookup=lookup: gradient(lookup), number=1, repeat=5))
    print(f"{lookup.__name__:<13} {seconds * 1000:5.1f} ms for the lookup and its gradient")
