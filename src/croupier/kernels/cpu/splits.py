"""Assigning rows to splits, and positions to the sources of a mix. Stored states depend on the results."""

from croupier.kernels.cpu.addresses import chunk_of
from croupier.kernels.cpu.intrinsics import high_product, i64, u64
from croupier.kernels.cpu.jit import kernel
from croupier.runtime.memory import Array


@kernel
def fill_quotas(classes: Array, quotas: Array, current: Array, splits: Array) -> None:
    """Give each row the first split in which its class still has room. This uses up `quotas`, class by split."""
    for i in range(len(classes)):
        c = u64(classes[i])
        while not quotas[c, current[c]]:
            current[c] += 1
        quotas[c, current[c]] -= 1
        splits[i] = current[c]


@kernel
def place_groups(
    visit: Array, starts: Array, classes: Array, counts: Array, wanted: Array, held: Array, splits: Array
) -> None:
    """Put each group where it brings the counts of its classes, `held`, least far past `wanted`, split by class.

    Group g has `counts[j]` rows of class `classes[j]`, for j from `starts[g]` to `starts[g + 1]`. The last column of
    `held` counts groups: no split is left without one.
    """
    empty = len(wanted)
    for turn in range(len(visit)):
        group, best, least = visit[turn], -1, 0.0
        for s in range(len(wanted)):
            if held[s, -1] and len(visit) - turn <= empty:
                continue
            cost = 0.0
            for j in range(starts[group], starts[group + 1]):
                cost += counts[j] * (2 * held[s, classes[j]] + counts[j]) / wanted[s, classes[j]]
            if best < 0 or cost < least:
                best, least = s, cost
        for j in range(starts[group], starts[group + 1]):
            held[best, classes[j]] += counts[j]
        empty -= held[best, -1] == 0
        held[best, -1] += 1
        splits[group] = best


@kernel
def interleave(shares: Array, starts: Array, values: Array) -> None:
    """Replace each position of a mix with `starts[source]` plus how often that source has come before.

    The sources are halved again and again. `shares[middle]`, of 2**64, is how many positions go to the lower half.
    """
    for i in range(len(values)):
        position, low, high = u64(values[i]), 0, len(shares)
        while high - low > 1:
            middle = (low + high) >> 1
            before = high_product(position, shares[middle])
            lower = high_product(position + u64(1), shares[middle]) != before
            position = before if lower else position - before
            low, high = low if lower else middle, middle if lower else high
        values[i] = starts[low] + i64(position)


@kernel
def repeat(ends: Array, guide: Array, shift: int, firsts: Array, starts: Array, stops: Array, values: Array) -> None:
    """Replace each position with its row. Those from `firsts` to `ends` go round the rows from `starts` to `stops`."""
    for i in range(len(values)):
        run = chunk_of(values[i], ends, guide, shift)
        offset, rows = u64(values[i] - firsts[run]), u64(stops[run] - starts[run])
        values[i] = starts[run] + i64(offset if offset < rows else offset % rows)
