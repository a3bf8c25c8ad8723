"""Small click logs, and the frozen hashes written out as docs/order.md specifies them."""

import hashlib
import re

import numpy as np
from parquet_helpers import write

_WORD = 2**64 - 1


def user_of(i):
    return f"user {i * 7919 % 53:0{i * 7919 % 53 % 9}}"


def label_of(i):
    return int(i * 31 % 11 == 0)


def clicks(folder, start, rows, files=2, group=40, **options):
    """Write files whose other columns follow from `id`."""
    for file, ids in enumerate(np.array_split(np.arange(start, start + rows), files)):
        columns = {"id": ids, "user": list(map(user_of, ids)), "label": list(map(label_of, ids)), "day": ids // 100}
        columns["tags"] = [[i] * (i % 3) for i in ids.tolist()]
        write(folder / f"part-{start + file:06}.parquet", columns, row_group_size=group, **options)
    return folder


def checked_ids(batch):
    """Return a batch's or a table's ids, if its other columns fit them."""
    ids, users, tags = (
        getattr(batch[name], "to_pylist", None) or batch[name].tolist for name in ("id", "user", "tags")
    )
    assert users() == list(map(user_of, ids()))
    assert tags() == [[i] * (i % 3) for i in ids()]
    return ids()


def mixed(z):
    z = (z + 0x9E3779B97F4A7C15) & _WORD
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & _WORD
    z = (z ^ z >> 27) * 0x94D049BB133111EB & _WORD
    return z ^ z >> 31


def hash_of(value):
    if isinstance(value, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,18}", value):
        value = int(value)
    data = (value & _WORD).to_bytes(8, "little") if isinstance(value, int) else value
    data = data.encode() if isinstance(data, str) else data
    state = mixed(len(data))
    for at in range(0, len(data), 8):
        state = mixed(state ^ int.from_bytes(data[at : at + 8], "little"))
    return state


def place_of(values, seed):
    """Return where a key lies between 0 and 1, for a split."""
    state = int.from_bytes(hashlib.blake2b(b"0,%x," % seed, digest_size=8, person=b"groups").digest(), "little")
    for value in values:
        state = mixed(state ^ hash_of(value))
    return state / 2**64
