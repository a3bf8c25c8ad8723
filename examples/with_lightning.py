"""Lightning saves the Loader's state in its checkpoints, and resumes in mid-epoch."""

import tempfile

import lightning
import torch

import croupier


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.seen = []

    def train_dataloader(self):
        rows = torch.arange(40.0)[:, None]
        return croupier.Loader(rows, 4, shuffle=True, seed=0, distributed=self.trainer.world_size > 1)

    def training_step(self, batch):
        self.seen.append(batch[:, 0].int().tolist())
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-4)


def fit(checkpoint=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    trainer, model = lightning.Trainer(**{"enable_checkpointing": False, **quiet, **options}), Model()
    trainer.fit(model, ckpt_path=checkpoint)
    return model.seen


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", every_n_train_steps=13, save_top_k=-1)
        whole = fit(max_epochs=3, callbacks=[saver], enable_checkpointing=True)
        print("Resumed exactly:", fit(f"{folder}/step=13.ckpt", max_epochs=3) == whole[13:])
