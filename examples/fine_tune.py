"""Fine-tuning on chats of unequal lengths, within a budget of tokens a batch. It also runs under `torchrun`."""

import gc
import tempfile

import accelerate
import numpy as np
import pyarrow as pa
import transformers

import croupier.hf

VOCABULARY, LONGEST, MAX_TOKENS = 32, 48, 256


def make_chats(count=300):
    """Make up tokenized chats whose answer repeats the prompt's last token. Only the answer is to be learnt."""
    rng, chats = np.random.default_rng(0), []
    for asked, answered in rng.integers(2, 30, (count, 2)):
        prompt = rng.integers(2, VOCABULARY, asked).tolist()
        answer = [prompt[-1]] * answered
        chats.append({"input_ids": prompt + answer, "labels": [-100] * asked + answer})
    return pa.Table.from_pylist(chats)


def pad(batch):
    options = {
        "length": min(LONGEST, batch["input_ids"].combine_chunks().value_lengths().to_numpy().max()),
        "truncate": "right",
    }
    tokens, lengths = croupier.pad_sequences(batch["input_ids"], **options)
    labels, _ = croupier.pad_sequences(batch["labels"], value=-100, **options)
    return {"input_ids": tokens, "labels": labels, "attention_mask": np.arange(tokens.shape[1]) < lengths[:, None]}


def loader(chats, **options):
    lengths = [min(LONGEST, len(chat["input_ids"])) for chat in chats]
    return croupier.Loader(chats, 32, lengths=lengths, max_tokens=MAX_TOKENS, transform=pad, **options)


def main(folder):
    training, held_out = croupier.split_rows(make_chats(), [277, 23], shuffle=True, seed=0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    trainer = croupier.hf.Trainer(
        transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=VOCABULARY, use_cache=False, **sizes)),
        transformers.TrainingArguments(
            folder,
            num_train_epochs=2,
            learning_rate=0.01,
            save_strategy="no",
            use_cpu=True,
            report_to=[],
            disable_tqdm=True,
        ),
        train_dataset=loader(training, shuffle=True, seed=0),
        eval_dataset=loader(held_out),
    )
    trainer.train()
    result = trainer.predict(trainer.eval_dataset)
    trainer.accelerator.print(
        f"{len(result.label_ids)} chats are evaluated, with a loss of {result.metrics['test_loss']:.2f}."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
    gc.collect()  # The trainer holds the process group too, and gloo can hang if the model is the last to let go of it.
    accelerate.PartialState().destroy_process_group()
