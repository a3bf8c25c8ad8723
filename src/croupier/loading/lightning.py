"""What a Lightning trainer does not tell a loader, found on the call stack.

Lightning does not load a loader's state at an epoch's end, may start to read before it gives the epoch, and sets up
`overfit_batches` only for DataLoaders. If it is not as this file expects, it counts as absent.
"""

import math
import sys
from typing import Any, NamedTuple

_PACKAGES = ("lightning.pytorch.", "pytorch_lightning.")
# Code of any other package is the user's, which may well read a loader for a purpose of its own.
_GO_BETWEENS = ("croupier.", "torch.", "lightning.", "lightning_fabric.", *_PACKAGES)


class Fit(NamedTuple):
    """A `Fit` says where the training loop that is reading a loader stands."""

    epoch: int
    step: int
    cycled_steps: int
    """An epoch has this many steps, if the loop starts over on a loader that runs out. Otherwise it is 0."""
    fetched_ahead: int
    """The loop takes this many batches before it trains on them, which it does if it knows no length."""
    overfits: bool

    def place(self, batches: int | None) -> tuple[int, int]:
        """Return the epoch and step that a loader of this length has reached in an unbroken run."""
        if not batches or not self.cycled_steps:
            return self.epoch, min(self.step, batches or 0)
        return self.epoch * -(-self.cycled_steps // batches) + self.step // batches, self.step % batches

    def check(self, shuffle: bool) -> None:
        if shuffle and self.overfits:
            raise ValueError(
                "Lightning's overfit_batches needs the same batches in each epoch, but this loader shuffles, and "
                "Lightning can turn that off only in a DataLoader. Pass shuffle=False, and no weights."
            )


def running_fit() -> Fit | None:
    """Return the training loop that made the present call, if one did."""
    frame: Any = sys._getframe(1)
    while frame is not None and (module := frame.f_globals.get("__name__", "")).startswith(_GO_BETWEENS):
        if module.startswith(_PACKAGES) and module.endswith("_loop") and hasattr(frame.f_locals.get("self"), "trainer"):
            try:
                return _fit_of(frame.f_locals["self"].trainer)
            except AttributeError:
                return None
        frame = frame.f_back
    return None


def _fit_of(trainer: Any) -> Fit | None:
    if not trainer.training:
        return None
    loop = trainer.fit_loop
    mode = loop._combined_loader._mode
    steps = (min if mode == "min_size" else max)(loop._combined_loader.limits)
    steps = None if steps == math.inf else steps
    epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
    epoch, step = epochs.processed, batches.current.processed * (epochs.started > epochs.processed)
    if step and (batches.is_last_batch if steps is None else step >= steps):  # It has yet to count that epoch.
        epoch, step = epoch + 1, 0
    ahead = getattr(loop._data_fetcher, "prefetch_batches", 0) if steps is None else 0
    return Fit(epoch, step, (steps or 0) * (mode == "max_size_cycle"), ahead, trainer.overfit_batches > 0)
