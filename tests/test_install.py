"""A wheel, in a clean environment with no extras."""

import os
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT
from test_docs import blocks


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """Runs a program of the environment."""
    folder = tmp_path_factory.mktemp("clean")

    def run(program, *arguments):
        command = [folder / "venv" / ("Scripts" if os.name == "nt" else "bin") / program, *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True)

    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT], check=True, capture_output=True
    )
    (wheel,) = folder.glob("*.whl")
    assert "croupier/py.typed" in zipfile.ZipFile(wheel).namelist()
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    installed = run("pip", "install", "--no-compile", wheel)
    assert installed.returncode == 0, installed.stderr
    (folder / "a.txt").write_text("1\n2\n3\n")
    return run


def test_the_wheel(clean):
    example = clean("python", "-c", next(code for language, code in blocks(ROOT / "README.md") if language == "python"))
    assert example.returncode == 0, example.stderr
    assert sorted(clean("croupier", "shuffle", "a.txt", "-o", "-").stdout.split()) == ["1", "2", "3"]
    for code, extra in (
        ("croupier.nn", "torch"),
        ("croupier.Loader([1], 1, device='cpu')", "torch"),
        ("croupier.avg_pool2d_backward([[1.0]], (1, 1, 1), 1, sparse=True)", "sparse"),
    ):
        assert f"'{extra}' extra" in clean("python", "-c", f"import croupier; {code}").stderr
    assert "'dask' extra" in clean("croupier", "shuffle", "a.txt", "-o", "-", "--scheduler", "127.0.0.1:1").stderr


def test_types_keep_an_array_an_array_and_a_tensor_a_tensor(tmp_path):
    (script := tmp_path / "typed.py").write_text(
        "from typing import assert_type\n"
        "import croupier, numpy as np, numpy.typing as npt, torch\n"
        "def check(x: npt.NDArray[np.float32], t: torch.Tensor) -> None:\n"
        "    assert_type(croupier.shuffle(x), npt.NDArray[np.float32])\n"
        "    assert_type(croupier.take(t, [0]), torch.Tensor)\n"
        "    assert_type(croupier.permutation(3), npt.NDArray[np.int64])\n"
        "    assert_type(croupier.permutation(3, device='cpu'), torch.Tensor)\n"
        "    assert_type(croupier.unique(t), torch.Tensor)\n"
        "    assert_type(croupier.unique(t, return_inverse=True), tuple[torch.Tensor, ...])\n"
        "    assert_type(croupier.max_pool2d(x, 2), npt.NDArray[np.float32])\n"
        "    assert_type(croupier.avg_pool2d(t, 2), torch.Tensor)\n"
    )
    checked = subprocess.run([sys.executable, "-m", "mypy", script], cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
