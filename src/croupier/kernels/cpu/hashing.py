"""The frozen hash of values, and looking values up in a vocabulary by it. docs/order.md specifies the hash.

A vocabulary's table has two words for each slot: a value's hash, and its length and id. The hash tells apart all values
of one length up to eight bytes. A longer one has, in place of its id, the offset of an entry with its id and its text.
"""

from croupier.kernels.cpu.intrinsics import address_of, half_word_at, high_product, i64, prefetch, u32, u64
from croupier.kernels.cpu.jit import inline, kernel
from croupier.kernels.cpu.order import splitmix
from croupier.kernels.cpu.simd import scratch, section, word_in
from croupier.runtime.memory import Array

SHORT, LENGTH_SHIFT = 8, 56
_MINUS, _ZERO = b"-0"
_PAYLOAD, _AT_ONCE = (1 << LENGTH_SHIFT) - 1, 256


@inline
def _length(reference: int) -> int:
    return i64(u32(half_word_at(reference))) if reference else 0


@inline
def _word(reference: int, length: int, at: int) -> int:
    """Return eight bytes of a text from `at` on, with zeros past its end."""
    word = word_in(section(reference + 4, length), at)
    return word if length - at >= 8 else word & ((u64(1) << u64(8 * (length - at))) - u64(1))


@inline
def _as_integer(reference: int, length: int) -> tuple[bool, int]:
    """Return whether a text is an integer of up to 19 digits as Python would write it, and then its 64 bits."""
    text, value = section(reference + 4, length), u64(0)
    first = 1 if length > 1 and text[0] == _MINUS else 0
    if not 0 < length - first <= 19 or (text[first] == _ZERO and length > 1):
        return False, value
    for at in range(first, length):
        if not _ZERO <= text[at] <= _ZERO + 9:
            return False, value
        value = value * u64(10) + u64(text[at] - _ZERO)
    return True, u64(0) - value if first else value


@kernel
def hash_text(references: Array, reads_integers: bool, out: Array) -> None:
    """With `reads_integers`, a text that is an integer gets that integer's hash."""
    for i in range(len(references)):
        length = _length(references[i])
        is_integer, value = _as_integer(references[i], length if reads_integers else 0)
        if is_integer:
            out[i] = splitmix(splitmix(SHORT, 0) ^ value, 0)
            continue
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
def _probe(slots: Array, own: int, length: int, slot: int) -> int:
    """Return the first slot from `slot` on that is empty, or has a value with this hash and kind of length."""
    kind, slot = u64(min(length, SHORT + 1)), slot & (len(slots) - 1)
    while slots[u64(slot), 1] and (slots[u64(slot), 0] != own or slots[u64(slot), 1] >> u64(LENGTH_SHIFT) != kind):
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@inline
def _find(slots: Array, entries: int, own: int, reference: int, length: int, slot: int) -> tuple[int, int]:
    """Return a value's id, or 0, and its slot or an empty one. `slot` is what the first probe has found."""
    while True:
        payload = i64(slots[u64(slot), 1] & u64(_PAYLOAD))
        if length <= SHORT or not payload:
            return payload, slot
        if _are_equal(reference, entries + payload, length):
            return i64(u32(half_word_at(entries + payload - 4))), slot
        slot = _probe(slots, own, length, slot + 1)


@kernel
def enter(slots: Array, entries: int, hashes: Array, references: Array, ids: Array) -> int:
    """Enter values, which are integers if there are no references. Return the first that is there already, or -1."""
    for i in range(len(hashes)):
        reference = references[i] if len(references) else 0
        length = _length(reference) if reference else SHORT
        known, slot = _find(
            slots, entries, hashes[i], reference, length, _probe(slots, hashes[i], length, i64(hashes[i]))
        )
        if known:
            return i
        payload = ids[i] if length <= SHORT else reference - entries
        slots[slot, 0], slots[slot, 1] = hashes[i], u64(min(length, SHORT + 1) << LENGTH_SHIFT | payload)
    return -1


@kernel
def look_up(slots: Array, entries: int, hashes: Array, references: Array, out: Array) -> None:
    """Write the id of each value, or 0. Each loop starts to load what the next needs, so that few wait for memory."""
    found, is_text = scratch(_AT_ONCE, i64), len(references) > 0
    for start in range(0, len(hashes), _AT_ONCE):
        stop = min(start + _AT_ONCE, len(hashes))
        for i in range(start, stop):
            prefetch(address_of(slots) + 16 * (i64(hashes[u64(i)]) & (len(slots) - 1)))
        for i in range(start, stop):
            length = _length(references[u64(i)]) if is_text else SHORT
            found[u64(i - start)] = slot = _probe(slots, hashes[u64(i)], length, i64(hashes[u64(i)]))
            if length > SHORT:
                entry = entries + i64(slots[u64(slot), 1] & u64(_PAYLOAD)) - 4
                prefetch(entry)
                prefetch(entry + 8 + length)
        for i in range(start, stop):
            reference = references[u64(i)] if is_text else 0
            length = _length(reference) if is_text else SHORT
            out[u64(i)] = _find(slots, entries, hashes[u64(i)], reference, length, found[u64(i - start)])[0]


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
