"""Distinct rows. Columns become the digits of one integer, which is ranked whenever it would overflow."""

import numpy as np

from croupier.kernels.cpu import distinct as kernels
from croupier.ops.distinct.methods import ranked
from croupier.runtime.memory import Array
from croupier.runtime.threads import parallel_ranges

_ROOM = 2**63 - 1
_FIRST_COLUMNS = 16  # Columns are looked at in growing blocks, since the first few often tell all rows apart.


def rank_rows(x: Array, bias: int) -> tuple[Array, int]:
    """Return each row's lexicographic rank among a non-empty integer matrix's distinct rows, and their number."""
    n = len(x)
    codes, size = np.zeros(n, np.int64), 1  # Every code is below `size`.
    digits: list[tuple[int, int, int]] = []

    def flush() -> None:
        if digits:
            columns, biases, radixes = np.array(digits, np.int64).T.copy()
            parallel_ranges(
                lambda a, b: kernels.append_digits(x[a:b], columns, biases, radixes, codes[a:b]), n, 1 + len(digits)
            )
            digits.clear()

    start = 0
    while start < x.shape[1]:
        stop = 4 * start + _FIRST_COLUMNS
        for column, (least, most) in enumerate(_ranges(x[:, start:stop], bias), start):
            radix = most - least + 1
            if size > 1 and size * radix > _ROOM:
                flush()
                codes, size = ranked(codes)
                if size == n:
                    return codes, size
            if size * radix > _ROOM:
                ranks, radix = ranked(np.ascontiguousarray(x[:, column]), bias)
                if size == 1 and radix == n:
                    return ranks, n
                codes = codes * radix + ranks
            elif radix > 1:
                digits.append((column, (bias - least + 2**63) % 2**64 - 2**63, radix))
            size *= radix
        start = stop
    flush()
    return ranked(codes)


def _ranges(x: Array, bias: int) -> list[tuple[int, int]]:
    def measure(a: int, b: int) -> tuple[Array, Array]:
        least, most = np.full(x.shape[1], _ROOM), np.full(x.shape[1], -_ROOM - 1)
        kernels.column_ranges(x[a:b], bias, least, most)
        return least, most

    lows, highs = zip(*parallel_ranges(measure, len(x), x.shape[1]), strict=True)
    return list(zip(np.min(lows, 0).tolist(), np.max(highs, 0).tolist(), strict=True))
