"""Hugging Face's Trainer, with the Loader's state saved beside each checkpoint."""

import json
import tempfile
from pathlib import Path

import numpy as np
import transformers

import croupier


class SaveLoader(transformers.TrainerCallback):
    def on_save(self, args, state, control, train_dataloader, **_):
        if state.is_world_process_zero:
            path = Path(args.output_dir, f"checkpoint-{state.global_step}", "loader.json")
            path.write_text(json.dumps(train_dataloader.state_dict()))


class Trainer(transformers.Trainer):
    def get_train_dataloader(self):
        return self.loader

    def training_step(self, model, inputs, *more):
        self.seen.append(inputs["input_ids"].tolist())
        return super().training_step(model, inputs, *more)


def train(folder, checkpoint=None):
    config = transformers.GPT2Config(
        vocab_size=50, n_positions=8, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
    )
    arguments = transformers.TrainingArguments(
        folder,
        num_train_epochs=3,
        save_steps=5,
        ignore_data_skip=True,  # The loader knows where it was.
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = Trainer(transformers.GPT2LMHeadModel(config), arguments, callbacks=[SaveLoader])
    tokens = croupier.windows(np.random.default_rng(0).integers(0, 50, 320), 8, stride=8)
    ranks = {"rank": arguments.process_index, "world_size": arguments.world_size}
    trainer.loader = croupier.Loader(
        {"input_ids": tokens, "labels": tokens}, 4, shuffle=True, seed=0, device="cpu", **ranks
    )
    trainer.seen = []
    if checkpoint:
        trainer.loader.load_state_dict(json.loads(Path(checkpoint, "loader.json").read_text()))
    trainer.train(checkpoint)
    return trainer.seen


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        whole = train(folder)
        print(
            "Resumed exactly:", all(train(folder, f"{folder}/checkpoint-{step}") == whole[step:] for step in (15, 20))
        )
