"""Seeds, and the keys that are derived from them."""

import os
from hashlib import blake2b
from typing import Any

import numpy as np

from croupier.runtime.arguments import check_int
from croupier.runtime.memory import Array

Seed = int | np.integer[Any] | tuple[int | np.integer[Any], ...]
SeedTuple = tuple[int, ...]


def seed_tuple(seed: Seed | None) -> SeedTuple:
    """Check a seed, and return it as a tuple of ints. `None` draws a fresh one from the operating system."""
    if seed is None:
        return (int.from_bytes(os.urandom(8)) >> 1,)
    try:
        if parts := tuple([check_int("seed", part) for part in (seed if isinstance(seed, tuple) else (seed,))]):
            return parts
        kind: type[Exception] = ValueError
    except (TypeError, ValueError) as error:
        kind = type(error)
    raise kind(f"seed must be a non-negative int or a tuple of them, but got {seed!r}. Pass one such as 0 or (0, 1).")


def plain_seed(parts: SeedTuple) -> int | SeedTuple:
    """The seed as a user would write it."""
    return parts[0] if len(parts) == 1 else parts


def derive_key(purpose: bytes, n: int, parts: SeedTuple) -> int:
    """A signed 64-bit key. Each purpose, length and seed gets an unrelated one."""
    text = b"%x," * (len(parts) + 1) % (n, *parts)
    return int.from_bytes(blake2b(text, digest_size=8, person=purpose).digest(), "little", signed=True)


def fingerprint(*facts: Array | str | int | tuple[int | str, ...]) -> str:
    """A short digest of values that an order depends on, the same on every machine."""
    digest = blake2b(digest_size=12)
    for fact in facts:
        if isinstance(fact, np.ndarray):
            digest.update(b"[%d]" % fact.size)
            digest.update(np.ascontiguousarray(fact, fact.dtype.newbyteorder("<")).data)
        else:
            digest.update(ascii(fact).encode() + b";")
    return digest.hexdigest()
