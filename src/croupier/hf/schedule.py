"""How long a run is, when it starts where a loader stands."""

import math
from typing import NamedTuple


class Schedule(NamedTuple):
    """A schedule counts a run's updates. Those before a resume may have been made with another global batch."""

    steps: int
    """A whole epoch has this many batches."""
    accumulation: int
    epoch: int
    steps_left: int
    """This many batches remain of `epoch`."""
    updates_done: int

    def updates(self, steps: int) -> int:
        """Return the updates that an epoch's last `steps` batches make. The last may have fewer than the others."""
        return -(-steps // self.accumulation)

    def length(self, epochs: float, max_steps: int) -> tuple[int, int]:
        """Return the epoch before which the run stops, and the number of its last update. `max_steps` goes first."""
        each = max(1, self.updates(self.steps))
        surplus = self.updates_done + self.updates(self.steps_left) - (self.epoch + 1) * each
        last = max_steps if max_steps > 0 else math.ceil(epochs * each) + surplus
        if last <= self.updates_done:
            return self.epoch, self.updates_done
        return max(self.epoch + 1, -(-(last - surplus) // each)), last

    def progress(self, steps_taken: int) -> float:
        """Return the number of epochs that are done, once `steps_taken` of the batches left are."""
        return self.epoch + max(0, self.steps - self.steps_left + steps_taken) / self.steps
