"""Hugging Face's Trainer takes Loaders as its datasets, and keeps the training one's state in each checkpoint."""

import tempfile

import numpy as np
import transformers

import croupier.hf


class Trainer(croupier.hf.Trainer):
    """This subclass only records the batches, to show that a resume is exact."""

    def training_step(self, model, inputs, *more):
        self.seen.append(inputs["input_ids"].tolist())
        return super().training_step(model, inputs, *more)


def train(folder, checkpoint=None):
    config = transformers.GPT2Config(
        vocab_size=50, n_positions=8, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
    )
    arguments = transformers.TrainingArguments(
        folder, num_train_epochs=3, save_steps=5, use_cpu=True, report_to=[], disable_tqdm=True
    )
    tokens = croupier.windows(np.random.default_rng(0).integers(0, 50, 496), 8, stride=8)
    training, held_out = croupier.split_rows({"input_ids": tokens, "labels": tokens}, [40, 22])
    trainer = Trainer(
        transformers.GPT2LMHeadModel(config),
        arguments,
        train_dataset=croupier.Loader(training, 4, shuffle=True, seed=0),
        eval_dataset=croupier.Loader(held_out, 4),
    )
    trainer.seen = []
    trainer.train(resume_from_checkpoint=checkpoint)
    trainer.evaluate()
    return trainer.seen


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        whole = train(folder)
        print(
            "Resumed exactly:", all(train(folder, f"{folder}/checkpoint-{step}") == whole[step:] for step in (15, 20))
        )
