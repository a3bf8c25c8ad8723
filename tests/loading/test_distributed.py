"""Real processes, over gloo on 127.0.0.1."""

import json
import sys

import pytest
import torch
from helpers import ROOT, flat
from launching import torchrun

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="binds gloo to Linux's loopback interface")


def test_the_ddp_example(tmp_path):
    done = torchrun(2, ROOT / "examples" / "ddp.py", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Weights: [[0.0, 1.0, 2.0, 3.0]]" in done.stdout


WORKER = """
import json, os, signal, sys, weakref
from pathlib import Path
import croupier, ddp, pyarrow as pa, pyarrow.parquet as pq

folder, kind, die_at = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
rank, data, step = int(os.environ["RANK"]), ddp.make_data(), 0
if kind == "parquet":
    columns = {"id": data["id"].numpy(), "x": data["x"].tolist(), "y": data["y"].numpy()}
    (own := folder / f"copy{rank}").mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), own / "a.parquet", row_group_size=10)
    data = croupier.scan_parquet(own, shapes={"x": 4})

def after_step(batch):
    global group, step
    step += 1
    if step == 1:
        group = weakref.ref(ddp.dist.group.WORLD)
        try:
            len(croupier.Loader([0], 1))
        except RuntimeError as error:
            assert "all would get the same batches" in str(error)
            assert len(croupier.Loader([0], 1, distributed=False)) == 1
        else:
            raise AssertionError("A loader must be told about ranks.")
    with open(folder / f"{die_at}-{rank}.log", "a") as log:
        print(json.dumps(batch["id"].tolist()), file=log)
    if step == die_at and rank == 2:
        os.kill(os.getpid(), signal.SIGKILL)

ddp.train(folder, data, after_step, memory=6000)
assert group() is None, "The group is still alive, so its threads may abort the exit."
"""


def logged(folder, run, steps=None):
    return flat(
        json.loads(line) for log in folder.glob(f"{run}-*.log") for line in log.read_text().splitlines()[:steps]
    )


@pytest.mark.parametrize("kind", ["array", "parquet"])
def test_a_job_is_killed_on_four_ranks_and_comes_back_on_three(tmp_path, kind):
    (script := tmp_path / "worker.py").write_text(WORKER)
    killed = torchrun(4, script, tmp_path, kind, "7")
    assert "SIGKILL" in killed.stderr, killed.stderr
    ((_, dealt),) = torch.load(tmp_path / "checkpoint.pt")["loader"]["dealt"]
    assert dealt in (6 * 24, 7 * 24)
    resumed = torchrun(3, script, tmp_path, kind, "0")
    assert resumed.returncode == 0, resumed.stderr
    assert sorted(logged(tmp_path, 7, dealt // 24) + logged(tmp_path, 0, 20 - dealt // 24)) == list(range(480))
    assert len(logged(tmp_path, 0)) == 960 - dealt
    if kind == "array":
        (unbroken := tmp_path / "unbroken").mkdir()
        assert torchrun(2, script, unbroken, kind, "0").returncode == 0
        models = (torch.load(folder / "checkpoint.pt")["model"] for folder in (tmp_path, unbroken))
        torch.testing.assert_close(*models, rtol=0, atol=1e-12)


TRAINERS = """
import sys, croupier, lightning, torch, with_accelerate, with_lightning

folder, options = sys.argv[1], {"max_epochs": 3, "strategy": "ddp", "devices": 2}
saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1)
ender = lightning.pytorch.callbacks.ModelCheckpoint(folder, "end{epoch}", save_top_k=-1)
whole = with_lightning.fit(callbacks=[saver, ender], enable_checkpointing=True, **options)
assert len(whole) == 15
for name, step in (("step=7", 7), ("step=10", 10), ("endepoch=0", 5)):
    assert with_lightning.fit(f"{folder}/{name}.ckpt", **options) == whole[step:], name
class Evaluated(with_lightning.Model):
    test_dataloader = predict_dataloader = with_lightning.Model.val_dataloader
    def test_step(self, batch):
        self.validation_step(batch)
    def predict_step(self, batch):
        return batch[:, 0].int().tolist()
trainer, model = with_lightning.make_trainer(**options), Evaluated()
for evaluate in (trainer.validate, trainer.test):
    assert abs(evaluate(model, verbose=False)[0]["mean row"] - 45) < 1e-4
predicted = sum(trainer.predict(model), [])
stream = croupier.Loader(croupier.from_chunks(lambda epoch: [torch.arange(9)]), 2, distributed=False)
next(iter(stream))
assert stream.state_dict()["world_size"] == 2
for step in (7, 10):
    accelerated = with_accelerate.train(f"{folder}/{step}", save_at=step)
    assert with_accelerate.train(f"{folder}/{step}", resume=True) == accelerated[step:] and len(accelerated) == 15
sys.stdout.write(f"rows {sum(whole[:5], predicted)}\\n")
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


def test_lightning_and_accelerate_resume_on_two_ranks(tmp_path):
    (script := tmp_path / "worker.py").write_text(TRAINERS)
    done = torchrun(2, script, tmp_path)
    assert done.returncode == 0, done.stderr
    assert sorted(flat(json.loads(line[5:]) for line in done.stdout.splitlines() if line.startswith("rows"))) == list(
        range(51)
    )
