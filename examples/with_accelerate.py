"""`croupier.hf.prepare` gives a Loader the accelerator's ranks and device, and puts it into its checkpoints."""

import tempfile

import torch
from accelerate import Accelerator

import croupier.hf


def train(folder, save_at=None, resume=False):
    accelerator = Accelerator(cpu=True)
    model = torch.nn.Linear(1, 1)
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=1e-4))
    loader = croupier.hf.prepare(accelerator, croupier.Loader(torch.arange(40.0)[:, None], 4, shuffle=True, seed=0))
    if resume:
        accelerator.load_state(folder)

    seen = []
    for _ in range(loader.epoch, 3):
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(batch).square().mean())
                optimizer.step()
                optimizer.zero_grad()
            seen.append(batch.tolist())
            if len(seen) == save_at:
                accelerator.save_state(folder)
    return seen


def evaluate():
    accelerator = Accelerator(cpu=True)
    loader = croupier.hf.prepare(accelerator, croupier.Loader(torch.arange(22.0), 4), evaluation=True)
    return torch.cat([accelerator.gather_for_metrics(batch) for batch in loader])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        whole = train(folder, save_at=13)
        print("Resumed exactly:", train(folder, resume=True) == whole[13:])
    print("Rows evaluated:", len(evaluate()))
