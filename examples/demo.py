"""Train a small classifier on scikit-learn's digits, sorted by label, with and without shuffling."""

import json
import timeit

import numpy as np
from sklearn.datasets import load_digits

import croupier

EPOCHS, BATCH = 3, 32

images, labels = load_digits(return_X_y=True)
train, test = croupier.split_rows(
    ((images / 16).astype(np.float32), labels), 0.8, shuffle=True, seed=0, stratify=labels
)
train = croupier.take(train, np.argsort(train[:][1], kind="stable"))  # All the zeros first, then the ones, ...


def step(weights, x, y):
    """One step of softmax regression."""
    scores = np.exp(x @ weights - (x @ weights).max(axis=1, keepdims=True))
    errors = scores / scores.sum(axis=1, keepdims=True) - np.eye(10)[y]
    return weights - 2.0 * x.T @ errors / len(y)


def fit(shuffle, stop_after=None):
    weights = np.zeros((64, 10))
    loader = croupier.Loader(train, BATCH, shuffle=shuffle, seed=0)
    for number, (x, y) in enumerate(loader.repeat(EPOCHS), 1):
        weights = step(weights, x, y)
        if number == stop_after:
            checkpoint = json.dumps(loader.state_dict())
            loader = croupier.Loader(train, BATCH, shuffle=shuffle, seed=0)  # As after a restart.
            loader.load_state_dict(json.loads(checkpoint))
            for x, y in loader.repeat(EPOCHS):
                weights = step(weights, x, y)
            break
    return weights


def accuracy(weights):
    x, y = test[:]
    return ((x @ weights).argmax(axis=1) == y).mean()


print(f"Accuracy in label order: {accuracy(fit(shuffle=False)):.1%}")
print(f"Accuracy when shuffled:  {accuracy(fit(shuffle=True)):.1%}")
print("Stopped at step 70 and resumed, the weights are identical:", np.array_equal(fit(True), fit(True, stop_after=70)))

x, y = np.tile(train[0], (500, 1)), np.tile(train[1], 500)
loader = croupier.Loader((x, y), BATCH, shuffle=True)


def with_croupier():
    for _ in loader:
        pass


def with_numpy():
    order = np.random.default_rng().permutation(len(x))
    for start in range(0, len(x), BATCH):
        rows = order[start : start + BATCH]
        _ = x[rows], y[rows]


print(f"Shuffled batches of {BATCH}, from the digits repeated to {len(x):,} rows:")
for name, epoch in (("croupier", with_croupier), ("a NumPy loop", with_numpy)):
    print(f"  {name:<13} {len(x) / min(timeit.repeat(epoch, number=1, repeat=4)) / 1e6:5.1f} million rows a second")
