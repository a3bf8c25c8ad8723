"""The language-model examples, on real ranks."""

import json
import re
import sys
from collections import Counter

import pretrain
import pytest
import torch
from helpers import ROOT
from launching import torchrun

import croupier

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="binds gloo to Linux's loopback interface")

WORKER = """
import gc, json, os, signal, sys
from pathlib import Path
import croupier.hf, pretrain, torch

folder, dies_at = Path(sys.argv[1]), int(sys.argv[2])

class Recording(croupier.hf.Trainer):
    def training_step(self, model, inputs, *more):
        if self.state.global_step == dies_at:
            os.kill(os.getpid(), signal.SIGKILL)
        with open(folder / f"{dies_at}-{os.environ['RANK']}.jsonl", "a") as log:
            print(json.dumps([self.state.global_step, inputs["input_ids"].tolist()]), file=log)
        return super().training_step(model, inputs, *more)

pretrain.main(folder, Recording)
gc.collect()
torch.distributed.destroy_process_group()
"""


@needs_linux
def test_pretraining_is_killed_on_two_ranks_and_resumes_on_three(tmp_path):
    (worker := tmp_path / "worker.py").write_text(WORKER)
    assert torchrun(2, worker, tmp_path, "25").returncode != 0
    done = torchrun(3, worker, tmp_path, "9999")
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"After 2 epochs, the held-out loss is (\d\.\d+)", done.stdout)[1]) < 3
    seen = Counter()
    for log in tmp_path.glob("*.jsonl"):
        for step, rows in map(json.loads, log.read_text().splitlines()):
            seen.update(map(tuple, rows if step < 20 or log.name.startswith("9999") else ()))
    whole = pretrain.make_trainer(tmp_path).train_dataset.repeat(2)
    assert seen == Counter(tuple(row) for batch in whole for row in batch["input_ids"].tolist())


@needs_linux
def test_fine_tuning_on_two_ranks():
    done = torchrun(2, ROOT / "examples" / "fine_tune.py")
    assert done.returncode == 0, done.stderr
    assert re.search(r"23 chats are evaluated, with a loss of [01]\.", done.stdout)


@pytest.mark.parametrize("split", [True, False])
def test_a_model_treats_packed_documents_as_it_does_them_apart(split):
    model, documents = pretrain.make_model().eval(), [torch.randint(1, 64, (n,)) for n in (9, 3, 14, 6, 2, 11)]
    batch = croupier.packed(documents, 16, eos=0, split=split)[:]
    with torch.no_grad():
        for tokens, positions, logits in zip(*batch.values(), model(**batch).logits, strict=True):
            starts = (positions == 0).nonzero()[1:, 0]
            apart = [model(part[None]).logits[0] for part in tokens.tensor_split(starts)]
            torch.testing.assert_close(logits, torch.cat(apart), atol=1e-5, rtol=1e-4)
    assert (batch["position_ids"][:, 1:] == 0).any()
