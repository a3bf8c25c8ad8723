"""A click model under Lightning, straight from Parquet that is larger than the memory budget.

The log is split by user, its string ids are encoded, and each epoch has all clicks and a new sample of the other rows.
"""

import tempfile
from pathlib import Path

import lightning
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torchmetrics

import croupier

MEMORY, SITES = "1MiB", 4096  # Real data would get the default of 1 GiB.


def write_log(folder, days=4, rows=50_000):
    """Make up a log in which some items and some sites draw more clicks."""
    rng = np.random.default_rng(0)
    item_appeal, site_appeal = rng.normal(0, 1.2, 200), rng.normal(0, 0.8, 50)
    for day in range(days):
        users, items, sites = (rng.integers(count, size=rows) for count in (20_000, 200, 50))
        price = rng.random(rows)
        chance = 1 / (1 + np.exp(4 + price - item_appeal[items] - site_appeal[sites]))
        names = {"user": users, "item": items, "site": sites}
        columns = {name: [f"{name}-{value}" for value in values] for name, values in names.items()}
        table = pa.table(columns | {"price": price, "clicked": rng.random(rows) < chance})
        pq.write_table(table, folder / f"day-{day}.parquet", row_group_size=5000)


def prepare(folder):
    """Return the rows to train on, those to validate on, and the number of items."""
    train_items = croupier.split_rows(croupier.scan_parquet(folder, columns=["item"]), 0.9, groups="user")[0]
    items = croupier.unique(train_items)
    scan = croupier.scan_parquet(
        folder,
        columns={"item": "item", "site": "site", "x": ["price"], "y": "clicked"},
        encode={"item": items, "site": SITES},
        dtypes={"x": "float32", "y": "float32"},
        row_index="row",
    )
    train, valid = croupier.split_rows(scan, 0.9, groups="user")
    classes = croupier.grouped(train, "clicked")
    balanced = croupier.mix([classes[False], classes[True]], [3, 1], length=4 * len(classes[True]), seed=0)
    return balanced, valid, len(items)


class Model(lightning.LightningModule):
    def __init__(self, folder):
        super().__init__()
        self.train_rows, self.valid_rows, items = prepare(folder)
        self.item, self.site = torch.nn.Embedding(1 + items, 1), torch.nn.Embedding(SITES, 1)
        self.dense, self.auc, self.seen = torch.nn.Linear(1, 1), torchmetrics.AUROC("binary"), []
        for parameter in self.parameters():
            torch.nn.init.zeros_(parameter)

    def loader(self, rows, **options):
        distributed = self.trainer.world_size > 1
        return croupier.Loader(rows, 512, device="cpu", memory=MEMORY, distributed=distributed, **options)

    def train_dataloader(self):
        return self.loader(self.train_rows, shuffle=True, seed=0)

    def val_dataloader(self):
        return self.loader(self.valid_rows)

    predict_dataloader = val_dataloader

    def forward(self, batch):
        return (self.item(batch["item"]) + self.site(batch["site"]) + self.dense(batch["x"]))[:, 0]

    def training_step(self, batch):
        self.seen.append(batch["row"].tolist())
        return torch.nn.functional.binary_cross_entropy_with_logits(self(batch), batch["y"])

    def validation_step(self, batch):
        self.auc.update(self(batch).sigmoid(), batch["y"].int())
        self.log("auc", self.auc)

    def predict_step(self, batch):
        return batch["row"], self(batch)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)


def make_trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    return lightning.Trainer(**{"max_epochs": 3, "enable_checkpointing": False, **quiet, **options})


def main(folder):
    (log := folder / "log").mkdir()
    write_log(log)
    saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", every_n_train_steps=60, save_top_k=-1)
    trainer = make_trainer(callbacks=[saver], enable_checkpointing=True)
    trainer.fit(model := Model(log))
    auc = trainer.callback_metrics["auc"]

    make_trainer().fit(resumed := Model(log), ckpt_path=folder / "step=60.ckpt")
    print("Resumed exactly:", resumed.seen == model.seen[60:] and torch.equal(resumed.item.weight, model.item.weight))

    rows, scores = (torch.cat(parts).numpy() for parts in zip(*make_trainer().predict(model), strict=True))
    everything = croupier.scan_parquet(log).read()
    predictions = everything.take(rows).append_column("score", pa.array(scores))
    trained_on = everything["user"].take(np.concatenate(model.seen))
    print("Users on both sides:", len(set(trained_on.to_pylist()) & set(predictions["user"].to_pylist())))
    print(f"{len(predictions):,} predictions for new users, with AUC {auc:.3f}. The highest:")
    print(predictions.sort_by([("score", "descending")])[:1].to_pylist())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
