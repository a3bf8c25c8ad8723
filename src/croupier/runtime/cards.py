"""Giving a pool thread the card and the stream of the thread that it works for. torch keeps those for each thread."""

import sys
import threading
from collections.abc import Callable
from typing import Any


def in_use(kind: str) -> Any:
    """Return torch's module for a kind of card, such as `torch.cuda`, if this process has used one."""
    module = sys.modules.get(f"torch.{kind}")
    return module if getattr(module, "is_initialized", bool)() else None


def on_callers_card[T](call: Callable[[], T]) -> Callable[[], T]:
    """Return a call that has this thread's current card and stream on whichever thread it runs."""
    if (module := in_use("cuda") or in_use("xpu")) is None:
        return call
    stream, caller = module.current_stream(), threading.get_ident()

    def bound() -> T:
        if threading.get_ident() != caller:  # Nothing is set back, since that would make a context on the first card.
            module.set_device(stream.device)
            module.set_stream(stream)
        return call()

    return bound
