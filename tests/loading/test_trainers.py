"""Lightning and Accelerate resume exactly."""

import logging

import lightning
import pytest
import with_accelerate
import with_lightning

from croupier import permutation

pytestmark = pytest.mark.filterwarnings("ignore")
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)


@pytest.mark.parametrize(
    ("limits", "each_epoch", "total"),
    [
        ({"max_epochs": 3}, 10, 30),
        ({"max_steps": 25}, 10, 25),
        ({"max_epochs": 3, "limit_train_batches": 4}, 4, 12),
        ({"max_epochs": 4, "limit_train_batches": 1}, 1, 4),
        ({"max_steps": 4, "limit_train_batches": 0.1}, 1, 4),
    ],
)
@pytest.mark.parametrize("validation", [0, 1.0])
def test_lightning_resumes_from_every_checkpoint(tmp_path, limits, each_epoch, total, validation):
    limits = limits | {"limit_val_batches": validation}
    saver = lightning.pytorch.callbacks.ModelCheckpoint
    savers = [
        saver(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1),
        saver(tmp_path, "end-{step}", save_top_k=-1),
    ]
    whole = with_lightning.fit(callbacks=savers, enable_checkpointing=True, **limits)
    epochs = [permutation(40, seed=(0, epoch)).reshape(10, 4)[:each_epoch].tolist() for epoch in range(4)]
    assert whole == [batch for epoch in epochs for batch in epoch][:total]
    checkpoints = list(tmp_path.iterdir())
    assert len(checkpoints) > total
    for checkpoint in checkpoints:
        step = int(checkpoint.stem.split("=")[1])
        assert with_lightning.fit(checkpoint, **limits) == whole[step:], checkpoint.name


@pytest.mark.parametrize("step", [1, 13, 20, 30])
def test_accelerate(tmp_path, step):
    whole = with_accelerate.train(tmp_path, save_at=step)
    assert with_accelerate.train(tmp_path, resume=True) == whole[step:]


def test_lightnings_stray_batch_lengthens_a_limited_epoch_and_loses_nothing(tmp_path):
    limits = {"max_steps": 10, "limit_train_batches": 3, "limit_val_batches": 0}
    saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1)
    with_lightning.fit(callbacks=[saver], enable_checkpointing=True, **limits)
    second, third = (permutation(40, seed=(0, epoch)).reshape(10, 4).tolist() for epoch in (1, 2))
    assert with_lightning.fit(tmp_path / "step=3.ckpt", **limits) == second[:4] + third[:3]
