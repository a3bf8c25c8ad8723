"""Lightning's other loops, and its other ways to read a loader."""

import logging

import lightning
import numpy as np
import pytest
import torch
from helpers import flat
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from with_lightning import make_trainer

from croupier import BatchSampler, Loader, Ragged, from_chunks, permutation

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("forking")]
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)


class Recorder(lightning.LightningModule):
    def __init__(self, make_loaders=None):
        super().__init__()
        self.weight, self.make_loaders = torch.nn.Parameter(torch.zeros(1)), make_loaders
        self.seen = []

    def train_dataloader(self):
        return self.make_loaders()

    def training_step(self, batch):
        self.seen.append([part.tolist() for part in batch] if isinstance(batch, list) else batch.tolist())
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)


class Evaluator(Recorder):
    def validation_step(self, batch):
        self.log("mean", batch["y"].double().mean())

    test_step = validation_step

    def predict_step(self, batch):
        return batch["y"].tolist()


def fit(make_loaders, checkpoint=None, **options):
    make_trainer(**options).fit(model := Recorder(make_loaders), ckpt_path=checkpoint)
    return model.seen


def shuffled(n):
    return Loader(torch.arange(n), 4, shuffle=True, seed=0)


def test_validation_test_and_prediction_weigh_each_row_once():
    lengths = np.arange(11) ** 2
    ragged = Ragged(np.zeros(lengths.sum()), np.r_[0, lengths.cumsum()])
    loader = Loader({"tokens": ragged, "y": np.arange(11)}, 4, device="cpu")
    trainer, model = make_trainer(max_epochs=2, val_check_interval=0.5), Evaluator()
    trainer.fit(model, shuffled(16), loader)
    assert flat(model.seen) == flat(permutation(16, seed=(0, epoch)).tolist() for epoch in (0, 1))
    assert trainer.callback_metrics["mean"] == 5
    assert trainer.validate(model, loader, verbose=False) == trainer.test(model, loader, verbose=False) == [{"mean": 5}]
    assert flat(trainer.predict(model, loader)) == list(range(11))


def stream():
    return Loader(from_chunks(lambda epoch: [torch.arange(14) + 100 * epoch]), 4, shuffle=True, seed=0)


def data_loader(workers):
    return DataLoader(range(14), batch_sampler=BatchSampler(14, 4, shuffle=True, seed=0), num_workers=workers)


@pytest.mark.parametrize(
    ("make_loaders", "options"),
    [
        (lambda: [shuffled(20), shuffled(8)], {}),
        (lambda: [shuffled(20), shuffled(8)], {"reload_dataloaders_every_n_epochs": 1}),
        (stream, {}),
        (lambda: data_loader(0), {}),
        (lambda: data_loader(1), {}),
        (lambda: data_loader(1), {"limit_train_batches": 3}),
    ],
    ids=["long and short", "reloaded", "stream with no length", "DataLoader", "workers", "limited"],
)
def test_a_resume_goes_on_as_the_unbroken_run_did(tmp_path, make_loaders, options):
    savers = [
        ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1),
        ModelCheckpoint(tmp_path, "end-{step}", save_top_k=-1),
    ]
    whole = fit(make_loaders, max_epochs=3, callbacks=savers, enable_checkpointing=True, **options)
    assert len({str(step[-1] if type(step[0]) is list else step) for step in whole}) == len(whole) >= 9
    for checkpoint in sorted(tmp_path.iterdir()):
        step = int(checkpoint.stem.split("=")[1])
        assert fit(make_loaders, checkpoint, max_epochs=3, **options) == whole[step:], checkpoint.name


def test_overfitting_needs_a_loader_that_does_not_shuffle():
    assert fit(lambda: Loader(torch.arange(9), 4), overfit_batches=1, max_epochs=3) == [[0, 1, 2, 3]] * 3
    for make_loaders in (lambda: shuffled(9), lambda: data_loader(0)):
        with pytest.raises(ValueError, match=r"overfit_batches.*shuffle=False"):
            fit(make_loaders, overfit_batches=1, max_epochs=3)
