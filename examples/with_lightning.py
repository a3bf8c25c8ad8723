"""Lightning trains and validates with Loaders, saves their state in its checkpoints, and resumes in mid-epoch."""

import tempfile

import lightning
import torch
import torchmetrics

import croupier

ROWS = torch.arange(51.0)[:, None]
TRAIN, VALID = croupier.split_rows(ROWS, [40, 11])


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.mean = torchmetrics.MeanMetric()
        self.seen = []

    def train_dataloader(self):
        return croupier.Loader(TRAIN, 4, shuffle=True, seed=0, distributed=self.trainer.world_size > 1)

    def val_dataloader(self):
        return croupier.Loader(VALID, 4, distributed=self.trainer.world_size > 1)

    def training_step(self, batch):
        self.seen.append(batch[:, 0].int().tolist())
        return self.layer(batch).square().mean()

    def validation_step(self, batch):
        self.mean.update(batch)  # A metric object counts each row once, even where ranks have unequal numbers.
        self.log("mean row", self.mean)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-4)


def make_trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    return lightning.Trainer(**{"enable_checkpointing": False, **quiet, **options})


def fit(checkpoint=None, **options):
    make_trainer(**options).fit(model := Model(), ckpt_path=checkpoint)
    return model.seen


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", every_n_train_steps=13, save_top_k=-1)
        whole = fit(max_epochs=3, callbacks=[saver], enable_checkpointing=True)
        print("Resumed exactly:", fit(f"{folder}/step=13.ckpt", max_epochs=3) == whole[13:])
    print("Validation:", make_trainer().validate(Model(), verbose=False))
