"""Loaders in Hugging Face's Trainer and Accelerate. Only `Trainer` imports transformers, on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

from croupier.runtime.optional import require

require("accelerate", "hf", "croupier.hf")

from croupier.hf.prepared import prepare  # noqa: E402

__all__ = ["Trainer", "prepare"]

if TYPE_CHECKING:
    from croupier.hf.trainer import Trainer
else:

    def __getattr__(name: str) -> object:
        if name != "Trainer":
            raise AttributeError(f"module 'croupier.hf' has no attribute {name!r}")
        require("transformers", "hf", "croupier.hf.Trainer")
        return import_module("croupier.hf.trainer").Trainer
