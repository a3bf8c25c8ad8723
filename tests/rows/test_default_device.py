"""`torch.set_default_device` changes no result."""

import ast

import numpy as np
import pyarrow as pa
import pytest
import torch
from helpers import ROOT
from torch.utils._pytree import tree_leaves

import croupier as c

X = torch.arange(12_000.0).reshape(-1, 2)
IDS = torch.arange(6000) % 7
CSR = X[:9].to_sparse_csr()
TRACKED = X.clone().requires_grad_()
LISTS = pa.table({"l": [[1], [], [2, 3]] * 9})
CALLS = {
    "permutation": lambda: c.permutation(5000, seed=0, device="cpu"),
    "shuffle": lambda: c.shuffle({"x": X, "tracked": TRACKED, "half": X.bfloat16()}, seed=0),
    "take": lambda: (c.take(X, [3, 1]), c.take(X, IDS), c.take(CSR, [2, 0]).to_dense()),
    "unique": lambda: c.unique(IDS, return_index=True, return_inverse=True, return_counts=True),
    "padding": lambda: (c.pad_sequences(X[:5].split([2, 3])), c.pad_sequences(TRACKED[:5].split([2, 3]))),
    "arrays": lambda: list(c.Loader((X.numpy(), LISTS.take([0, 2] * 3000)), 999, device="cpu", num_workers=0)),
    "items": lambda: list(c.Loader([(row, 1, 2.0) for row in X[:9]], 4, shuffle=True, seed=0, device="cpu")),
    "a dataset": lambda: list(c.Loader(torch.utils.data.TensorDataset(X, IDS), 999, shuffle=True, seed=0)),
    "a stream": lambda: list(c.Loader(c.from_chunks(lambda _: X.split(999)), 999, shuffle=True, seed=0)),
    "views": lambda: list(c.Loader(c.windows(c.concat([IDS, IDS]), 3), 4000, shuffle=True, seed=0)),
}


@pytest.mark.parametrize("name", CALLS)
def test_results_stay_on_the_host(name):
    wanted = tree_leaves(CALLS[name]())
    with torch.device("meta"):
        got = tree_leaves(CALLS[name]())
    assert len(got) == len(wanted) > 0
    assert all(
        a.is_cpu and np.array_equal(a.detach().float(), b.detach().float()) for a, b in zip(got, wanted, strict=True)
    )


def test_every_allocation_names_its_device():
    factories = {f"torch.{function.__name__}" for function in torch.utils._device._device_constructors()}
    calls = [
        (path.name, node)
        for path in (ROOT / "src").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Call) and ast.unparse(node.func) in factories
    ]
    assert len(calls) > 5
    assert not [(name, call.lineno) for name, call in calls if "device" not in {own.arg for own in call.keywords}]
