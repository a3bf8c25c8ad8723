"""Train a small CNN with croupier's pooling modules, and with torch's."""

import numpy as np
import torch
from sklearn.datasets import load_digits

import croupier

digits = load_digits()
data = (digits.images[:, None] / 16).astype(np.float32), digits.target


def losses(pooling):
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(1, 32, 3, padding=1), torch.nn.ReLU(), pooling.MaxPool2d(2)]
    layers += [torch.nn.Conv2d(32, 64, 3, padding=1), torch.nn.ReLU(), pooling.AvgPool2d(2)]
    model = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(256, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for x, y in croupier.Loader(data, 128, shuffle=True, seed=0, device="cpu").repeat(3):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        yield loss.item()


ours, theirs = list(losses(croupier.nn)), list(losses(torch.nn))
print(f"The loss fell from {ours[0]:.2f} to {ours[-1]:.2f}. Same losses as with torch's: {ours == theirs}")
