"""The Trainer and `prepare` in one process."""

import gc
import subprocess
import sys
from types import SimpleNamespace

import hf_checks as checks
import numpy as np
import pytest
import torch
import transformers
from accelerate import Accelerator
from hf_checks import ROWS, columns, rows_of, shuffling, steps_of, trainer_for

import croupier
import croupier.hf

kinds = pytest.mark.parametrize("kind", ["arrays", "parquet"])
SAVING = {"save_strategy": "steps", "save_steps": 1}


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """Each training collects garbage, and need not walk through the libraries for that."""
    gc.freeze()
    yield
    gc.unfreeze()


@kinds
def test_evaluation_counts_each_row_once(tmp_path, kind):
    checks.check_evaluation(tmp_path, kind)


def test_several_loaders_metrics_by_batch_and_batches_of_any_size(tmp_path):
    checks.check_other_evaluations(tmp_path)


def test_a_language_model(tmp_path):
    checks.check_language_model(tmp_path)


def test_batches_within_a_token_budget(tmp_path):
    checks.check_lengths(tmp_path)


def test_packed_documents(tmp_path):
    def labelled(batch):
        return batch | {"labels": batch["input_ids"]}

    sizes = {"vocab_size": 20, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_attention_heads=1))
    loader = croupier.Loader(croupier.packed([np.arange(3 + n % 5) for n in range(20)], 10), 4, transform=labelled)
    trainer = trainer_for(tmp_path, loader, loader, model=model)
    before = trainer.evaluate()["eval_loss"]
    assert trainer.train().global_step == 9 and trainer.evaluate()["eval_loss"] < before


def test_no_rows_to_evaluate_and_sequences_that_are_not_padded_are_named(tmp_path):
    with pytest.raises(ValueError, match=r"no rows.*packed"):
        trainer_for(tmp_path).evaluate(croupier.Loader(croupier.packed([[1, 2]], 8), 4))
    ragged = croupier.Loader({"x": croupier.Ragged(np.arange(3), np.array([0, 1, 3]))}, 2)
    with pytest.raises(TypeError, match="pad_sequences"):
        trainer_for(tmp_path, ragged, remove_unused_columns=False).train()


def test_evaluation_equals_that_of_a_dataset(tmp_path):
    trainer, data = trainer_for(tmp_path, per_device_eval_batch_size=4), columns(22)
    ours = trainer.predict(croupier.Loader(data, 4))
    theirs = trainer.predict([{name: values[row] for name, values in data.items()} for row in range(22)])
    assert ours.metrics["test_loss"] == theirs.metrics["test_loss"]
    np.testing.assert_array_equal(ours.predictions, theirs.predictions)


@kinds
def test_training_resumes_under_any_batch(tmp_path, kind):
    steps = checks.check_training(tmp_path, kind)
    for update, batch_size, accumulation in ((1, 7, 1), (2, 1, 5), (3, 16, 2), (4, 3, 4), (5, 50, 1)):
        used, data = rows_of(steps[: 4 * update]), checks.data_of(kind, tmp_path)
        checks.check_resume(tmp_path / f"checkpoint-{update}", data, used, batch_size, accumulation)


@pytest.mark.parametrize(
    ("options", "drop_last", "rows", "epoch"),
    [
        ({"max_steps": 18}, False, 6 + ROWS + 8, 2 + 1 / 6),
        ({"num_train_epochs": 1.5}, False, 6 + 24, 1.5),
        ({"num_train_epochs": 0.5}, False, 0, 10 / 12),
        ({"num_train_epochs": 2}, True, 40, 2),
    ],
)
def test_the_end_of_a_resumed_run(tmp_path, options, drop_last, rows, epoch):
    trainer_for(tmp_path, shuffling(columns(), 4), max_steps=10, **SAVING).train()
    resumed = trainer_for(tmp_path, shuffling(columns(), 8, drop_last=drop_last), **options)
    resumed.train(resume_from_checkpoint=True)
    assert len(rows_of(steps_of(resumed))) == rows and resumed.state.epoch == pytest.approx(epoch)


@pytest.mark.parametrize("length", [None, ROWS])
def test_a_stream(tmp_path, length):
    def run(checkpoint=None):
        loader = croupier.Loader(croupier.from_chunks(lambda epoch: [columns()], length=length), 8)
        trainer = trainer_for(tmp_path, loader, max_steps=5, gradient_accumulation_steps=4, **SAVING)
        trainer.train(checkpoint)
        np.testing.assert_array_equal(trainer.predict(loader).label_ids, columns()["labels"])
        return rows_of(steps_of(trainer))

    whole = run()
    assert whole == (list(range(ROWS)) * 3)[: 2 * ROWS + 32]
    for update, used in ((1, 32), (2, ROWS), (3, ROWS + 32)):
        assert run(f"{tmp_path}/checkpoint-{update}") == whole[used:]


def test_a_checkpoint_within_an_update_leaves_out_its_batches(tmp_path):
    class SaveAtOnce(transformers.TrainerCallback):
        """The Trainer's own checkpoint on SIGTERM is made in this way."""

        def on_pre_optimizer_step(self, args, state, control, **_):
            if state.global_step == 2:
                whole._save_checkpoint(whole.model, None)

    whole, resumed = (trainer_for(tmp_path, shuffling(columns(), 4), gradient_accumulation_steps=2) for _ in range(2))
    whole.add_callback(SaveAtOnce)
    whole.train()
    resumed.train(True)
    assert steps_of(resumed) == steps_of(whole)[4:]


def test_a_checkpoint_without_the_loader(tmp_path):
    whole = trainer_for(tmp_path, shuffling(columns(), 4), max_steps=14, **SAVING)
    whole.train()
    (tmp_path / "checkpoint-14" / "loader.json").unlink()
    with pytest.raises(ValueError, match=r"has no loader\.json.*ignore_data_skip"):
        trainer_for(tmp_path, shuffling(columns(), 4)).train(True)
    again = trainer_for(tmp_path, shuffling(columns(), 4), ignore_data_skip=True)
    again.train(True)
    assert steps_of(again)[:2] == steps_of(whole)[12:] and len(steps_of(again)) == 24


def test_datasets_train_as_before(tmp_path):
    data = columns()
    trainer = trainer_for(tmp_path, [{name: data[name][row] for name in data} for row in range(ROWS)], **SAVING)
    trainer.train()
    assert sorted(rows_of(steps_of(trainer))) == sorted(list(range(ROWS)) * 3)
    assert not list(tmp_path.glob("*/loader.json"))


@kinds
def test_accumulation_syncs_on_the_last_batch_and_resumes(tmp_path, kind):
    checks.check_accumulation(tmp_path, kind)


def test_the_checkpoint_of_a_loader_that_was_only_registered(tmp_path):
    accelerator, loader = Accelerator(cpu=True), shuffling(np.arange(9), 2, rank=0, world_size=1)
    accelerator.register_for_checkpointing(loader)
    next(batches := iter(loader))
    accelerator.save_state(tmp_path)
    prepared = croupier.hf.prepare(accelerator := Accelerator(cpu=True), shuffling(np.arange(9), 2))
    accelerator.load_state(tmp_path)
    assert [batch.tolist() for batch in prepared] == [batch.tolist() for batch in batches]


def test_a_batch_sampler_keeps_its_place():
    checks.check_sampler()


def test_bad_input(tmp_path):
    accelerator, loader = Accelerator(cpu=True), croupier.Loader(columns(), 4)
    with pytest.raises(TypeError, match="must be an Accelerator"):
        croupier.hf.prepare(loader, accelerator)
    with pytest.raises(TypeError, match=r"to accelerator\.prepare"):
        croupier.hf.prepare(accelerator, torch.utils.data.DataLoader([1]))
    with pytest.raises(ValueError, match="is rank 0 of 1"):
        croupier.hf.prepare(accelerator, croupier.Loader(columns(), 4, rank=1, world_size=2))
    parallel = SimpleNamespace(gradient_state=None, parallelism_config=SimpleNamespace(non_data_parallel_size=2))
    with pytest.raises(ValueError, match="2 ranks need the same ones"):
        croupier.hf.prepare(parallel, loader)
    with pytest.raises(ValueError, match="auto_find_batch_size cannot"):
        trainer_for(tmp_path, loader, auto_find_batch_size=True)
    trainer = trainer_for(tmp_path, loader)
    with pytest.raises(ValueError, match="No valid checkpoint"):
        trainer.train(True)
    with pytest.raises(ValueError, match="no whole checkpoint"):
        trainer.train(str(tmp_path))
    trainer.data_collator = list
    with pytest.warns(UserWarning, match="as collate_fn"):
        trainer.evaluate(loader)


def test_only_the_trainer_needs_transformers():
    code = """
import sys, croupier
croupier.Loader, croupier.BatchSampler
assert not {"croupier.hf", "accelerate", "transformers"} & set(sys.modules)
sys.modules["transformers"] = None
import accelerate
print(len(list(croupier.hf.prepare(accelerate.Accelerator(cpu=True), croupier.Loader([1, 2, 3], 2)))))
croupier.hf.Trainer
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "2\n" and "'hf' extra" in done.stderr, done.stderr
