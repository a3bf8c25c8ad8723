"""Kernels for `unique`: scans of the input, the bitmap and the hash table.

An element `x[i]` of any integer type has the key `int64(x[i]) + bias`, which wraps. Keys are compared as signed.
"""

from croupier.kernels.cpu.intrinsics import (
    address_of,
    high_product,
    i64,
    popcount,
    prefetch,
    trailing_zeros,
    u64,
    wrapping_add,
)
from croupier.kernels.cpu.jit import inline, kernel
from croupier.kernels.cpu.simd import scratch
from croupier.runtime.memory import Array

SLACK = 8
"""`list_bits` writes this far past its last value."""

_MOST_PROBES = 64
_CACHED_SLOTS = 1 << 17
_CACHED_WORDS = 1 << 16
_AHEAD = 32
_STACKED_WORDS = 1024
_STACKED_COUNTS = 2048
_WAYS = 4  # Each of few keys gets several counters, so that no increment waits for the one before.


@inline
def key_of(value: int, bias: int) -> int:
    return wrapping_add(i64(value), bias)


@kernel
def float_keys(bits: Array, magnitudes: int, infinity: int, out: Array) -> None:
    """Turn floats, given as signed integers, into integers of the same order. All NaNs become one, and the last."""
    for i in range(len(bits)):
        size = bits[i] & magnitudes
        out[i] = magnitudes if size > infinity else -size if bits[i] < 0 else size


@kernel
def key_floats(keys: Array, magnitudes: int) -> None:
    """Undo `float_keys`, in place."""
    for i in range(len(keys)):
        keys[i] = -keys[i] | ~magnitudes if keys[i] < 0 else keys[i]


@kernel
def find(x: Array, value: int) -> int:
    """Return the first index of a value, which must occur."""
    i = 0
    while x[i] != value:
        i += 1
    return i


@kernel
def profile(x: Array, bias: int) -> tuple[int, int, bool]:
    """Return the least and greatest key, and whether the keys are in order."""
    least = most = key_of(x[0], bias)
    at = 1
    while at < len(x) and most <= key_of(x[u64(at)], bias):
        most, at = key_of(x[u64(at)], bias), at + 1
    rest = x[at:]
    for i in range(len(rest)):
        least, most = min(least, key_of(rest[i], bias)), max(most, key_of(rest[i], bias))
    return least, most, len(rest) == 0


@kernel
def count_changes(x: Array) -> int:
    changes, later = 0, x[1:]
    for i in range(len(later)):
        changes += later[i] != x[i]
    return changes


@kernel
def list_changes(x: Array, group: int, stop: int, values: Array, starts: Array, offset: int) -> None:
    """Record each element that differs from the one before, as the groups from `group` to `stop`."""
    i = 1
    while group < stop:
        values[u64(group)] = x[u64(i)]
        if len(starts):
            starts[u64(group)] = offset + i
        group, i = group + (x[u64(i)] != x[u64(i - 1)]), i + 1


@kernel
def number_runs(x: Array, group: int, inverse: Array) -> None:
    """Number the runs of equal elements, from `group` for the first."""
    inverse[0] = group
    for i in range(1, len(x)):
        group += x[i] != x[i - 1]
        inverse[i] = group


@inline
def _prefetch_word(x: Array, i: int, bias: int, words: Array) -> None:
    """Prefetch the word for an element some way after the `i`th."""
    prefetch(address_of(words) + 8 * (key_of(x[u64(min(i + _AHEAD, len(x) - 1))], bias) >> 6))


@kernel
def set_bits(x: Array, bias: int, words: Array) -> None:
    for i in range(len(x)):
        if len(words) > _CACHED_WORDS:
            _prefetch_word(x, i, bias, words)
        key = u64(key_of(x[i], bias))
        words[key >> u64(6)] |= u64(1) << (key & u64(63))


@kernel
def rank_words(words: Array, ranks: Array) -> int:
    """Write how many bits come before each word. Return the total."""
    total = 0
    for w in range(len(words)):
        ranks[w] = total
        total += popcount(words[w])
    return total


@kernel
def list_bits(words: Array, bias: int, values: Array) -> None:
    """List each set bit's element. Writing eight at a time, wanted or not, spares a mispredicted branch a word."""
    count = 0
    for w in range(len(words)):
        word, first, at = words[w], wrapping_add(64 * w, -bias), count
        count += popcount(word)
        while word:
            for k in range(SLACK):
                values[u64(at + k)] = wrapping_add(first, trailing_zeros(word))
                word &= word - u64(1)
            at += SLACK


@kernel
def rank_bits(x: Array, bias: int, words: Array, ranks: Array, inverse: Array) -> None:
    for i in range(len(x)):
        if len(words) > _CACHED_WORDS:
            _prefetch_word(x, i, bias, words)
            _prefetch_word(x, i, bias, ranks)
        key = u64(key_of(x[i], bias))
        inverse[i] = ranks[key >> u64(6)] + popcount(words[key >> u64(6)] & ((u64(1) << (key & u64(63))) - u64(1)))


@inline
def _slot(value: int, shift: int) -> int:
    """Hash a value. Folding in both halves of a product spreads keys that differ only in high bits, or only in low."""
    folded = high_product(u64(value), u64(0x9E3779B97F4A7C15)) ^ u64(value) * u64(0x9E3779B97F4A7C15)
    return folded * u64(0xD6E8FEB86659FD93) >> u64(shift)


@kernel
def hash_ids(x: Array, shift: int, slots: Array, values: Array, ids: Array) -> int:
    """Number distinct elements as they appear, and list them in `values`, from its second entry on.

    `slots` starts as zeros. The result is their count, or -1 once `values` is full or a search is long, so no
    input is quadratic.
    """
    count, mask = 0, u64(len(slots) - 1)
    values[0] = 0
    for i in range(len(x)):
        value = x[i]
        if len(slots) > _CACHED_SLOTS:
            prefetch(address_of(slots) + 4 * i64(_slot(x[u64(min(i + _AHEAD, len(x) - 1))], shift)))
        slot = _slot(value, shift)
        number = slots[slot]
        if values[number] != value or not number:
            probes = 0
            while number and values[number] != value:
                slot, probes = (slot + u64(1)) & mask, probes + 1
                number = slots[slot]
            if not number:
                count += 1
                if count == len(values) or probes > _MOST_PROBES:
                    return -1
                slots[slot], values[count] = count, value
                number = slots[slot]
        if len(ids):
            ids[i] = i64(number) - 1
    return count


@kernel
def renumber(ids: Array, new: Array) -> None:
    for i in range(len(ids)):
        ids[i] = new[u64(ids[i])]


@kernel
def first_places(inverse: Array, index: Array) -> None:
    for i in range(len(inverse) - 1, -1, -1):
        prefetch(address_of(index) + 8 * inverse[u64(max(i - _AHEAD, 0))])
        index[u64(inverse[u64(i)])] = i


@kernel
def tally(x: Array, bias: int, counts: Array) -> None:
    """Count the keys, which are below the length of `counts`. It starts as zeros."""
    if _WAYS * len(counts) > min(_STACKED_COUNTS, len(x) // 4):
        for i in range(len(x)):
            if len(counts) > _CACHED_WORDS:
                prefetch(address_of(counts) + 8 * key_of(x[u64(min(i + _AHEAD, len(x) - 1))], bias))
            counts[u64(key_of(x[i], bias))] += 1
        return
    ways = scratch(_STACKED_COUNTS, i64)[: _WAYS * len(counts)]
    ways[:] = 0
    for i in range(len(x)):
        ways[u64(key_of(x[i], bias) * _WAYS + (i & _WAYS - 1))] += 1
    for i in range(len(ways)):
        counts[u64(i // _WAYS)] += ways[i]


@kernel
def by_appearance(inverse: Array, new: Array, index: Array) -> None:
    """Renumber groups in their order of appearance. `new` starts as zeros, and `index` has one entry to spare."""
    count = 0
    for i in range(len(inverse)):
        prefetch(address_of(new) + new.itemsize * inverse[u64(min(i + _AHEAD, len(inverse) - 1))])
        group = u64(inverse[i])
        known = i64(new[group])
        index[u64(count)] = i
        count += known == 0
        new[group] = number = known if known else count
        inverse[i] = number - 1


@kernel
def column_ranges(x: Array, bias: int, least: Array, most: Array) -> None:
    for i in range(len(x)):
        for c in range(x.shape[1]):
            least[c], most[c] = min(least[c], key_of(x[i, c], bias)), max(most[c], key_of(x[i, c], bias))


@kernel
def append_digits(x: Array, columns: Array, biases: Array, radixes: Array, codes: Array) -> None:
    """Append the keys of some columns to each row's code, as digits."""
    for i in range(len(x)):
        code = codes[i]
        for c in range(len(columns)):
            code = code * radixes[c] + key_of(x[i, u64(columns[c])], biases[c])
        codes[i] = code
