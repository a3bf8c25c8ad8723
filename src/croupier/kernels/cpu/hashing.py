"""The frozen hash of values, and looking values up in a vocabulary by it. docs/order.md specifies the hash.

A vocabulary's table has two words for each slot: a value's hash, and its length and id. The hash tells apart all values
of one length up to eight bytes. A longer one has, in place of its id, the offset of an entry with its id and its text.
"""

from croupier.kernels.cpu.intrinsics import address_of, half_word_at, high_product, i64, prefetch, u32, u64, word_at
from croupier.kernels.cpu.jit import inline, kernel
from croupier.kernels.cpu.order import splitmix
from croupier.kernels.cpu.simd import section, word_in
from croupier.runtime.memory import Array

SHORT, LENGTH_SHIFT = 8, 56
_PAYLOAD, _AHEAD = (1 << LENGTH_SHIFT) - 1, 16


@inline
def _length(reference: int) -> int:
    return i64(u32(half_word_at(reference))) if reference else 0


@inline
def _word(reference: int, length: int, at: int) -> int:
    """Return eight bytes of a text from `at` on, with zeros past its end."""
    word = word_in(section(reference + 4, length), at)
    return word if length - at >= 8 else word & ((u64(1) << u64(8 * (length - at))) - u64(1))


@kernel
def hash_text(references: Array, out: Array) -> None:
    for i in range(len(references)):
        length = _length(references[i])
        state = splitmix(length, 0)
        for at in range(0, length, 8):
            state = splitmix(state ^ _word(references[i], length, at), 0)
        out[i] = state


@kernel
def hash_words(state: int, words: Array, out: Array) -> None:
    """Write the hash that each word gives after a state."""
    for i in range(len(words)):
        out[i] = splitmix(u64(state) ^ u64(words[i]), 0)


@kernel
def scale(hashes: Array, count: int, out: Array) -> None:
    for i in range(len(hashes)):
        out[i] = high_product(hashes[i], u64(count))


@inline
def _are_equal(a: int, b: int, length: int) -> bool:
    differences = u64(_length(b) != length)
    for at in range(0, 0 if differences else length, 8):
        differences |= _word(a, length, at) ^ _word(b, length, at)
    return not differences


@inline
def _find(slots: Array, entries: int, own: int, reference: int, length: int) -> tuple[int, int]:
    """Return a value's id, or 0, and the slot at which the search has ended."""
    slot, kind = i64(own & u64(len(slots) - 1)), u64(min(length, SHORT + 1))
    while slots[slot, 1]:
        word = slots[slot, 1]
        if slots[slot, 0] == own and word >> u64(LENGTH_SHIFT) == kind:
            payload = i64(word & u64(_PAYLOAD))
            if length <= SHORT:
                return payload, slot
            if _are_equal(reference, entries + payload, length):
                return i64(u32(half_word_at(entries + payload - 4))), slot
        slot = (slot + 1) & (len(slots) - 1)
    return 0, slot


@kernel
def enter(slots: Array, entries: int, hashes: Array, references: Array, ids: Array) -> int:
    """Enter values, which are integers if there are no references. Return the first that is there already, or -1."""
    for i in range(len(hashes)):
        reference = references[i] if len(references) else 0
        length = _length(reference) if reference else SHORT
        known, slot = _find(slots, entries, hashes[i], reference, length)
        if known:
            return i
        payload = ids[i] if length <= SHORT else reference - entries
        slots[slot, 0], slots[slot, 1] = hashes[i], u64(min(length, SHORT + 1) << LENGTH_SHIFT | payload)
    return -1


@kernel
def look_up(slots: Array, entries: int, hashes: Array, references: Array, out: Array) -> None:
    """Write the id of each value, or 0."""
    mask, last, table = u64(len(slots) - 1), len(hashes) - 1, address_of(slots)
    for i in range(len(hashes)):
        prefetch(table + 16 * i64(hashes[min(i + 2 * _AHEAD, last)] & mask))
        if entries:
            prefetch(entries + (word_at(table + 16 * i64(hashes[min(i + _AHEAD, last)] & mask) + 8) & _PAYLOAD))
        reference = references[i] if len(references) else 0
        out[i] = _find(slots, entries, hashes[i], reference, _length(reference) if len(references) else SHORT)[0]


@kernel
def list_text(address: int, size: int, out: Array) -> int:
    """Write a reference to each whole value in a plain page, while there is room, and return how many that is."""
    data, at = section(address, size), 0
    for i in range(len(out)):
        out[i] = address + at
        at += 4 + i64(word_in(data, at) & u64(0xFFFFFFFF))
        if at > size:
            return i
    return len(out)
