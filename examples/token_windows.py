"""Token windows over two memmapped corpora, mixed 80:20 and trained by steps."""

import itertools
import tempfile

import numpy as np
import torch

import croupier


def corpus(folder, name, first_token):
    """A million tokens that count round and round, from `first_token` to `first_token + 15`."""
    (first_token + np.arange(10**6) % 16).astype(np.uint16).tofile(f"{folder}/{name}")
    return np.memmap(f"{folder}/{name}", np.uint16, "r")


with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    sources = [croupier.windows(corpus(folder, name, first), 33) for name, first in (("web", 0), ("code", 16))]
    loader = croupier.Loader(croupier.mix(sources, [80, 20], seed=0), 50, device="cpu")
    model = torch.nn.Embedding(32, 32)  # For each token, the scores of the next.
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    for batch in itertools.islice(loader.repeat(), 200):
        tokens = batch.long()
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(tokens[:, :-1]).mT, tokens[:, 1:])
        loss.backward()
        optimizer.step()
    print(f"Loss: {loss.item():.1f}. Share of code in the last batch: {(tokens[:, 0] >= 16).float().mean():.0%}")
