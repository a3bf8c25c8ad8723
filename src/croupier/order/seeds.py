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
        if checked := tuple([check_int("seed", part) for part in (seed if isinstance(seed, tuple) else (seed,))]):
            return checked
        kind: type[Exception] = ValueError
    except (TypeError, ValueError) as error:
        kind = type(error)
    raise kind(f"seed must be a non-negative int or a tuple of them, but got {seed!r}. Pass one such as 0 or (0, 1).")


def plain_seed(seed: SeedTuple) -> int | SeedTuple:
    """Return the seed as a user would write it."""
    return seed[0] if len(seed) == 1 else seed


def derive_key(purpose: bytes, n: int, seed: SeedTuple) -> int:
    """Return a signed 64-bit key. Each purpose, length and seed gets an unrelated one."""
    text = b"%x," * (len(seed) + 1) % (n, *seed)
    return int.from_bytes(blake2b(text, digest_size=8, person=purpose).digest(), "little", signed=True)


def fingerprint(*values: Array | str | int | tuple[int | str, ...]) -> str:
    """Return a short digest of values that an order depends on, the same on every machine."""
    digest = blake2b(digest_size=12)
    for value in values:
        if isinstance(value, np.ndarray):
            digest.update(b"[%d]" % value.size)
            digest.update(np.ascontiguousarray(value, value.dtype.newbyteorder("<")).data)
        else:
            digest.update(ascii(value).encode() + b";")
    return digest.hexdigest()
