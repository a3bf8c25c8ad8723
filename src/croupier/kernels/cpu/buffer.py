"""Drawing rows out of a buffer. Stored states depend on the draws: see docs/order.md."""

from croupier.kernels.cpu.gather import copy_row, prefetch_row
from croupier.kernels.cpu.jit import kernel
from croupier.kernels.cpu.order import below

_AHEAD = 24


@kernel
def draw_out(key: int, drawn: int, count: int, size: int, store: int, width: int, target: int) -> None:
    """Move `count` uniform rows of the `size` at `store` to `target`. The last row fills each hole."""
    for i in range(-_AHEAD, count):
        if i + _AHEAD < count:
            prefetch_row(store + below(key, drawn + i + _AHEAD, size - i - _AHEAD) * width, width)
        if i >= 0:
            hole, last = store + below(key, drawn + i, size - i) * width, store + (size - i - 1) * width
            copy_row(target + i * width, hole, width)
            if hole != last:
                copy_row(hole, last, width)
