import re
import runpy

import pytest
from helpers import ROOT

EXPECTED = {
    "demo": r"label order: [1-4]\d\.\d%\n.*shuffled: +9\d\.\d%\n.*identical: True",
    "flights": r"27,020 flights: 8\d\.\d%",
    "clicks": r"(?s)Resumed exactly: True.*Users on both sides: 0\n.*AUC 0\.[789]",
    "images": r"(?s)(.*Resumed exactly: True. Skipped: 1. Accuracy: (9\d|100)%){2}",
    "cross_validation": r"Accuracy: (9[5-9]|100)",
    "token_windows": r"Loss: 0\.0\. .* 20%",
    "padded_text": r"\(2, 16\) \[11, 4\] \[1, 0\]",
    "embedding_lookup": "Same embeddings: True",
    "cnn": r"to 0\.[0-3]\d\. Same losses as with torch's: True",
    "with_lightning": r"Resumed exactly: True\nValidation: .* 45\.0",
    "with_accelerate": "Resumed exactly: True",
    "with_trainer": "Resumed exactly: True",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", sorted({path.stem for path in ROOT.glob("examples/*.py")} - {"ddp", "fine_tune", "pretrain"})
)
def test_example(name, capsys, tmp_path, monkeypatch):
    """Those that run under torchrun are in test_distributed.py and test_language_examples.py."""
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert re.search(EXPECTED[name], capsys.readouterr().out)
