"""Having ranks take turns at the parts of a step. Stored states depend on it."""

import numpy as np

from croupier.order.dealing import EpochPlan
from croupier.order.draws import Draws
from croupier.order.span import Order
from croupier.runtime.memory import Array


class Turns(Order):
    """This rotates each step's positions by a drawn number of ranks' parts.

    A mix in its own order repeats a pattern, in which a rank would otherwise always have the same places.
    """

    def __init__(self, plan: EpochPlan, epoch: int) -> None:
        self._ranks, self._step = plan.shard.world_size, plan.shard.batch_size * plan.shard.world_size
        self._first, self._draws = plan.n - plan.left, Draws(self._ranks, (epoch,))
        # Only the last two steps can be shorter than the others.
        self._last = np.array([plan.dealt(step) for step in range(max(0, plan.steps - 2), plan.steps + 1)])

    def apply(self, values: Array) -> None:
        values -= self._first
        late, steps = values >= self._last[0], self._last.searchsorted(values, "right")
        starts = np.where(late, self._last[steps - 1], values - values % self._step)
        sizes = np.where(late, self._last[steps] - starts, self._step)
        self._draws.apply(turns := starts + self._first)
        values[:] = self._first + starts + (values - starts + turns * np.maximum(1, sizes // self._ranks)) % sizes
