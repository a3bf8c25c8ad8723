"""Telling Accelerate's calls to a sampler from a program's own. Only the call stack shows the difference."""

import enum
import sys
from types import FrameType


class Caller(enum.Enum):
    """A caller is the reason for which a DataLoader that Accelerate has prepared calls its sampler."""

    PASS = enum.auto()
    """It starts a pass, and gives its own count of them as the epoch."""
    USER = enum.auto()
    """It passes on the epoch that was given to its `set_epoch`."""
    SHARD = enum.auto()
    """It shares out the sampler's batches among the ranks."""


def accelerates_call() -> Caller | None:
    """Return why Accelerate called into croupier, if it did."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and _module(frame).startswith("croupier."):
        frame = frame.f_back
    names = []
    while frame is not None and _module(frame) == "accelerate.data_loader":
        names.append(frame.f_code.co_qualname)
        frame = frame.f_back
    if any(name.startswith("BatchSamplerShard.") for name in names):
        return Caller.SHARD
    if names and names[0].endswith(".set_epoch"):
        return Caller.PASS if names[-1].endswith(".__iter__") else Caller.USER
    return None


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")
