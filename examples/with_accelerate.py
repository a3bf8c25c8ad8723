"""Accelerate checkpoints the Loader like any other object. It needs no `prepare`, since it deals to ranks itself."""

import tempfile

import torch
from accelerate import Accelerator

import croupier


def train(folder, save_at=None, resume=False):
    accelerator = Accelerator(cpu=True)
    model = torch.nn.Linear(1, 1)
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=1e-4))
    ranks = {"rank": accelerator.process_index, "world_size": accelerator.num_processes}
    loader = croupier.Loader(torch.arange(40.0)[:, None], 4, shuffle=True, seed=0, device=accelerator.device, **ranks)
    accelerator.register_for_checkpointing(loader)
    if resume:
        accelerator.load_state(folder)

    seen = []
    for _ in range(loader.epoch, 3):
        for batch in loader:
            optimizer.zero_grad()
            accelerator.backward(model(batch).square().mean())
            optimizer.step()
            seen.append(batch.tolist())
            if len(seen) == save_at:
                accelerator.save_state(folder)
    return seen


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        whole = train(folder, save_at=13)
        print("Resumed exactly:", train(folder, resume=True) == whole[13:])
