"""Checks that hold on any number of ranks. Under torchrun, each rank runs them all."""

import gc
import os
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch.utils.data import DataLoader

import croupier
from croupier.hf import Trainer

ROWS = 46


class Model(torch.nn.Module):
    """Its loss is a mean over the labels that are not masked, as a language model's is."""

    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.tensor([0.5, -1.0, 2.0], dtype=torch.float64)), []

    def forward(self, row, x, labels=None, num_items_in_batch=None, **others):
        assert not others and isinstance(x, torch.Tensor)
        if self.training:
            self.seen.append(row.tolist())
        logits = x * self.weight
        if labels is None:
            return {"logits": logits}
        errors = (logits - labels)[labels != -100].square()
        return {"loss": errors.sum() / (num_items_in_batch or len(errors)), "logits": logits}


def columns(n=ROWS):
    rng = np.random.default_rng(n)
    labels = rng.normal(size=(n, 3))
    labels[:, 1:][rng.random((n, 2)) < 0.4] = -100
    return {"row": np.arange(n), "x": rng.normal(size=(n, 3)), "labels": labels, "unused": np.zeros(n)}


def data_of(kind, folder, n=ROWS):
    if kind == "arrays":
        return columns(n)
    (own := Path(folder, f"rank{os.environ.get('RANK', 0)}")).mkdir(parents=True, exist_ok=True)
    if not (path := own / f"{n}.parquet").exists():
        pq.write_table(pa.table({name: values.tolist() for name, values in columns(n).items()}), path, row_group_size=5)
    return croupier.scan_parquet(path, shapes={"x": 3, "labels": 3})


def trainer_for(folder, train=None, evaluate=None, metrics=None, model=None, **options):
    defaults = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "logging_steps": 1, "save_strategy": "no"}
    defaults |= {"optim": "sgd", "learning_rate": 0.1, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    arguments = transformers.TrainingArguments(str(folder), **defaults | options)
    trainer = Trainer(model or Model(), arguments, train_dataset=train, eval_dataset=evaluate, compute_metrics=metrics)
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def shuffling(data, batch_size, **options):
    return croupier.Loader(data, batch_size, shuffle=True, seed=0, memory=6000, **options)


def steps_of(trainer):
    """Return the rows of each step of training, over all ranks."""
    ranks = gather_object([trainer.model.seen])
    return [[row for batch in step for row in batch] for step in zip(*ranks, strict=True)]


def rows_of(steps):
    return [row for step in steps for row in step]


def logged_epochs(trainer):
    return [entry["epoch"] for entry in trainer.state.log_history if "loss" in entry]


def loss_of(model, data, rows):
    return model.eval()(*(torch.as_tensor(data[name][rows]) for name in ("row", "x", "labels")))["loss"]


def expected_loss(n, batch_size):
    batches = np.split(np.arange(n), range(batch_size, n, batch_size))
    return sum(loss_of(Model(), columns(n), rows).item() * len(rows) for rows in batches) / n


SIZES = [(22, 4), (24, 4), (13, 4), (5, 1), (1, 4), (2, 1)]


def check_evaluation(folder, kind):
    trainer = trainer_for(folder, metrics=lambda results: {"rows": len(results.label_ids)})
    accelerator = trainer.accelerator
    for n, batch_size in SIZES:
        loader = croupier.Loader(data_of(kind, folder, n), batch_size, memory=3000)
        predicted = trainer.predict(loader)
        np.testing.assert_array_equal(predicted.predictions, columns(n)["x"] * [0.5, -1, 2])
        np.testing.assert_array_equal(predicted.label_ids, columns(n)["labels"])
        metrics = trainer.evaluate(loader)
        assert metrics["eval_rows"] == n
        assert metrics["eval_loss"] == predicted.metrics["test_loss"] == pytest.approx(expected_loss(n, batch_size))

        prepared = croupier.hf.prepare(accelerator, loader, evaluation=True)
        for _ in range(2):
            gathered = [accelerator.gather_for_metrics(batch["row"]).tolist() for batch in prepared]
            assert rows_of(gathered) == list(range(n)) and len(gathered) == len(prepared)
        objects = [accelerator.gather_for_metrics(batch["row"].tolist()) for batch in prepared]
        assert rows_of(objects) == list(range(n)) and loader.epoch == 0

    dropping = croupier.hf.prepare(
        accelerator, shuffling(data_of(kind, folder, 22), 4, drop_last=True), evaluation=True
    )
    alone = shuffling(data_of(kind, folder, 22), 4, drop_last=True, distributed=False)
    gathered = [accelerator.gather_for_metrics(batch["row"]).tolist() for batch in dropping]
    assert rows_of(gathered) == rows_of(batch["row"].tolist() for batch in alone)


def check_other_evaluations(folder):
    loaders = {"a": croupier.Loader(columns(22), 4), "b": croupier.Loader(columns(5), 1)}
    trainer = trainer_for(folder, shuffling(columns(), 8), loaders, eval_strategy="epoch", learning_rate=0)
    trainer.train()
    given = trainer.evaluate(loaders)
    for name, sizes in (("eval_a_loss", (22, 4)), ("eval_b_loss", (5, 1))):
        losses = [entry[name] for entry in trainer.state.log_history if name in entry]
        assert losses == pytest.approx([expected_loss(*sizes)] * 4) and given[name] == losses[0]

    as_text = trainer_for(folder, eval_use_gather_object=True, eval_do_concat_batches=False)
    as_text.preprocess_logits_for_metrics = lambda logits, labels: [str(row) for row in labels.tolist()]
    seen = []
    as_text.args.batch_eval_metrics = True
    as_text.compute_metrics = lambda results, compute_result: seen.extend(results.predictions) or {}
    assert as_text.evaluate(loaders["b"])["eval_loss"] == pytest.approx(expected_loss(5, 1))
    assert seen == [str(row) for row in columns(5)["labels"].tolist()]

    calls = []

    def by_batch(results, compute_result):
        calls.append((len(results.predictions), compute_result))
        return {"rows": sum(rows for rows, _ in calls)}

    assert trainer_for(folder, metrics=by_batch, batch_eval_metrics=True).evaluate(loaders["a"])["eval_rows"] == 22
    assert [is_last for _, is_last in calls] == [False] * (len(calls) - 1) + [True]

    transformed = []

    def thinned(batch):
        transformed.append(batch["row"][0])
        return {name: batch[name][: 1 + batch["row"][0] % 3] for name in ("row", "x")}

    predictions = trainer.predict(croupier.Loader(columns(24), 4, transform=thinned)).predictions
    kept = [first + row for first in range(0, 24, 4) for row in range(1 + first % 3)]
    np.testing.assert_array_equal(predictions, columns(24)["x"][kept] * [0.5, -1, 2])
    assert sorted(gather_object(transformed)) == list(range(0, 24, 4))


def check_language_model(folder):
    """Each batch has another width, and its rows have different numbers of labels."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 20, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_attention_heads=1)).eval()
    texts = [np.arange(1, 3 + row * 5 % 13) for row in range(22)]

    def padded(rows):
        labels = torch.as_tensor(croupier.pad_sequences(rows, value=-100)[0])
        return {"input_ids": labels.clamp(0), "labels": labels}

    trainer = trainer_for(folder, model=model, include_for_metrics=["inputs"], eval_accumulation_steps=1)
    predicted, total = trainer.predict(croupier.Loader(texts, 3, collate_fn=padded)), 0
    assert len(predicted.predictions) == 22 and trainer.args.average_tokens_across_devices
    for start in range(0, 22, 3):
        with torch.no_grad():
            output = model(**padded(texts[start : start + 3]))
        rows, width, _ = output.logits.shape
        np.testing.assert_allclose(predicted.predictions[start : start + 3, :width], output.logits, atol=1e-6)
        total += output.loss.item() * rows
    assert predicted.metrics["test_loss"] == pytest.approx(total / 22)


def check_training(folder, kind):
    """Leave checkpoints of each update in `folder`, and return the steps."""
    options = {"gradient_accumulation_steps": 4, "save_steps": 1}
    whole = trainer_for(folder, shuffling(data_of(kind, folder), 4), save_strategy="steps", **options)
    whole.train()
    whole.accelerator.wait_for_everyone()
    steps = steps_of(whole)
    each = len(steps) // 3
    epochs = [steps[start : start + each] for start in range(0, len(steps), each)]
    assert [sorted(rows_of(epoch)) for epoch in epochs] == [list(range(ROWS))] * 3 and epochs[0] != epochs[1]

    model = Model()
    for epoch in epochs:
        for start in range(0, each, 4):
            (gradient,) = torch.autograd.grad(
                loss_of(model, columns(), rows_of(epoch[start : start + 4])), model.weight
            )
            model.weight.data -= 0.1 * gradient
    torch.testing.assert_close(whole.model.weight, model.weight)

    updates = -(-each // 4)
    for update in (1, updates, updates + 1, 3 * updates):
        resumed = trainer_for(folder, shuffling(data_of(kind, folder), 4), gradient_accumulation_steps=4)
        resumed.train(True if update == 3 * updates else f"{folder}/checkpoint-{update}")
        assert steps_of(resumed) == steps[update // updates * each + update % updates * 4 :]
        assert logged_epochs(resumed) == logged_epochs(whole) and resumed.state.epoch == 3
        assert torch.equal(resumed.model.weight, whole.model.weight)
    return steps


def check_resume(checkpoint, data, used, batch_size, accumulation):
    """Resume a run of three epochs that has used some rows, whatever its ranks and batches were."""
    options = {"gradient_accumulation_steps": accumulation, "lr_scheduler_type": "linear"}
    trainer = trainer_for(checkpoint.parent, shuffling(data, batch_size), **options)
    trainer.train(str(checkpoint))
    rows = used + rows_of(steps_of(trainer))
    epochs = [rows[start : start + ROWS] for start in range(0, len(rows), ROWS)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(ROWS))] * 3
    assert len(set(map(tuple, epochs))) == 3
    logged = logged_epochs(trainer)
    assert logged == sorted(set(logged)) and {1, 2, 3} <= set(logged) and trainer.state.epoch == 3
    assert trainer.state.global_step == trainer.state.max_steps and trainer.lr_scheduler.get_last_lr()[0] == 0


def check_lengths(folder):
    """Batches have different numbers of rows on each rank and at each step."""

    def loader(**options):
        lengths = 1 + np.arange(ROWS) * 7 % 20
        return croupier.Loader(columns(), 8, shuffle=True, seed=0, lengths=lengths, max_tokens=50, **options)

    whole = trainer_for(folder, loader(), gradient_accumulation_steps=2, save_strategy="steps", save_steps=1)
    whole.train()
    whole.accelerator.wait_for_everyone()
    assert sorted(rows_of(steps := steps_of(whole))) == sorted(list(range(ROWS)) * 3)
    resumed = trainer_for(folder, loader(), gradient_accumulation_steps=3)
    resumed.train(f"{folder}/checkpoint-1")
    assert steps_of(resumed) == steps[2:] and resumed.state.epoch == whole.state.epoch == 3

    batches = [batch["row"] for batch in loader(distributed=False)]
    predicted = trainer_for(folder).predict(loader())
    np.testing.assert_array_equal(predicted.label_ids, columns()["labels"][np.concatenate(batches)])
    total = sum(loss_of(Model(), columns(), rows).item() * len(rows) for rows in batches)
    assert len(set(map(len, batches))) > 2 and predicted.metrics["test_loss"] == pytest.approx(total / ROWS)


def check_accumulation(folder, kind):
    def run(save_at=None):
        accelerator = Accelerator(cpu=True, gradient_accumulation_steps=5)
        loader = croupier.hf.prepare(accelerator, shuffling(data_of(kind, folder), 4))
        held_out = croupier.hf.prepare(accelerator, croupier.Loader(np.arange(3), 2), evaluation=True)
        if not save_at:
            accelerator.load_state(f"{folder}/state")
        steps = []
        for _ in range(loader.epoch, 2):
            for batch in loader:
                assert len(torch.cat([accelerator.gather_for_metrics(rows) for rows in held_out])) == 3
                with accelerator.accumulate():
                    steps.append((gather_object(batch["row"].tolist()), accelerator.sync_gradients))
                if len(steps) == save_at:
                    accelerator.save_state(f"{folder}/state")
        accelerator.wait_for_everyone()
        return steps, len(loader)

    whole, each = run(save_at=2)
    assert [synced for _, synced in whole] == [step % 5 == 0 or step == each for step in range(1, each + 1)] * 2
    assert sorted(rows_of(rows for rows, _ in whole[:each])) == list(range(ROWS))
    assert run()[0] == whole[2:]


def check_sampler():
    accelerator = Accelerator(cpu=True)
    ranks = accelerator.num_processes
    sampler = croupier.BatchSampler(48, 4, shuffle=True, seed=0, distributed=False)
    sampler.set_epoch(3, step=6)
    prepared = accelerator.prepare(DataLoader(range(48), batch_sampler=sampler))

    def check_pass(epoch, step=0):
        rows = rows_of(accelerator.gather(batch).tolist() for batch in prepared)
        assert rows == croupier.permutation(48, seed=(0, epoch))[4 * step :].tolist()

    check_pass(3, 6)
    check_pass(4)
    prepared.set_epoch(9)
    check_pass(9)
    sampler.set_epoch(1, step=6)
    prepared.set_epoch(1)
    check_pass(1, 6)
    if ranks > 1:
        dealt = DataLoader(range(48), batch_sampler=croupier.BatchSampler(48, 4, distributed=True))
        with pytest.raises(ValueError, match="most rows would be lost"):
            list(accelerator.prepare(dealt))


def check_refusals():
    accelerator = Accelerator(cpu=True)
    stream = croupier.from_chunks(lambda epoch: [np.arange(9)])
    for loader, evaluation, message in (
        (croupier.Loader(np.arange(9), 2, even_steps=False), False, "training would then hang"),
        (croupier.Loader(np.arange(9), 2, shuffle=True), True, "needs a seed"),
        (croupier.Loader(np.arange(9), 2, distributed=False), True, "shares out the rows"),
        (croupier.Loader(np.arange(9), 2, lengths=np.arange(9)), True, "batches of one size"),
        (croupier.Loader(stream, 2), True, "shares out the rows"),
    ):
        with pytest.raises(ValueError, match=message):
            croupier.hf.prepare(accelerator, loader, evaluation=evaluation)


def main(folder):
    """A launch also resumes the runs that earlier ones, with other numbers of ranks, have left in `folder`."""
    accelerator = Accelerator(cpu=True)
    for kind in ("arrays", "parquet"):
        own = folder / f"{kind}-{accelerator.num_processes}"
        for earlier in sorted(set(folder.glob(f"{kind}-*")) - {own}):
            used = np.load(earlier / "used.npy").tolist()
            check_resume(earlier / "checkpoint-1", data_of(kind, own), used, 2, 3)
            print("Resumed", earlier.name)
        steps = check_training(own, kind)
        if accelerator.is_main_process:
            np.save(own / "used.npy", rows_of(steps[:4]))
        check_evaluation(own, kind)
        check_accumulation(own, kind)
    check_other_evaluations(folder / "other")
    check_language_model(folder / "other")
    check_lengths(folder / f"lengths{accelerator.num_processes}")
    check_sampler()
    check_refusals()
    gc.collect()  # Gloo can hang if a model is the last to let go of the group.
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    gc.freeze()  # Each training collects garbage, and need not walk through the libraries for that.
    main(Path(sys.argv[1]))
    gc.unfreeze()
