"""Pre-training on three packed corpora, straight from tokenized Parquet, with held-out documents.

Run it as `torchrun --nproc-per-node 2 examples/pretrain.py FOLDER`. If it is killed, run it again on any number of
ranks.
"""

import gc
import sys
import tempfile
from pathlib import Path

import accelerate
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import transformers

import croupier.hf

SIZE, EOS, VOCABULARY = 32, 0, 64
CORPORA = {"web": 1, "code": 2, "books": 3}


def write_corpora(folder):
    """Make up documents that count in steps, so that a tiny model has something to learn."""
    rng = np.random.default_rng(0)
    for name, step in CORPORA.items():
        if not (path := folder / f"{name}.parquet").exists():
            starts, lengths = rng.integers(VOCABULARY, size=400), rng.integers(3, 60, 400)
            tokens = [
                1 + (start + step * np.arange(n)) % (VOCABULARY - 1) for start, n in zip(starts, lengths, strict=True)
            ]
            pq.write_table(pa.table({"id": np.arange(400), "tokens": tokens}), path, row_group_size=50)


def make_model():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    # With no cache and no attention mask, the model tells a row's documents apart by their positions.
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=VOCABULARY, use_cache=False, **sizes))


def with_labels(batch):
    """A document's first token cannot be predicted from the one before it."""
    return batch | {"labels": np.where(batch["position_ids"] == 0, -100, batch["input_ids"])}


def make_trainer(folder, kind=croupier.hf.Trainer):
    arguments = transformers.TrainingArguments(
        folder / "checkpoints",
        num_train_epochs=2,
        learning_rate=0.01,
        save_steps=20,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    with arguments.main_process_first():
        write_corpora(folder)
    training, held_out = [], []
    for name in CORPORA:
        scan = croupier.scan_parquet(folder / f"{name}.parquet", columns={"input_ids": "tokens"})
        for side, documents in zip((training, held_out), croupier.split_rows(scan, 0.95, groups="id"), strict=True):
            side.append(croupier.packed(documents, SIZE, eos=EOS))
    mixed = croupier.mix(training, [6, 3, 1], length=500, seed=0)
    return kind(
        make_model(),
        arguments,
        train_dataset=croupier.Loader(mixed, 8, shuffle=True, seed=0, transform=with_labels, memory="200KB"),
        eval_dataset=croupier.Loader(croupier.concat(held_out), 8, transform=with_labels),
    )


def main(folder, kind=croupier.hf.Trainer):
    trainer = make_trainer(folder, kind)
    trainer.train(resume_from_checkpoint=any(folder.glob("checkpoints/checkpoint-*")))
    loss = trainer.evaluate()["eval_loss"]
    trainer.accelerator.print(f"After {trainer.state.epoch:g} epochs, the held-out loss is {loss:.2f}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else temporary))
    gc.collect()  # The trainer holds the process group too, and gloo can hang if the model is the last to let go of it.
    accelerate.PartialState().destroy_process_group()
