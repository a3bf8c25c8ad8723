"""Saying which files or which view have changed since a state was saved. A state has short notes on them for that."""

import bisect
import json
from collections.abc import Sequence
from typing import Any

from croupier.order.seeds import fingerprint

_MOST_FILE_BYTES, _MOST_VIEWS, _MOST_NAMED = 240, 8, 4  # A state stays under a kilobyte.

Named = Sequence[tuple[str, str]]
"""These are names, each with a fingerprint."""


class Names:
    """These are a loader's files, and its views from the outside in."""

    def __init__(self, files: Named, views: Named) -> None:
        self._files = sorted(files)
        self._views = [f"{name} {_digest([(name, own)])}" for name, own in dict.fromkeys(views)][:_MOST_VIEWS]
        self._notes = json.dumps({"files": _file_notes(self._files), "view": self._views})

    def notes(self) -> dict[str, Any]:
        return {key: notes for key, notes in json.loads(self._notes).items() if notes}

    def change(self, key: str, notes: Any) -> str:
        """Say what has changed under a key of the order, given a state's notes. An old state has none."""
        try:
            if key == "files":
                return _changed_files(notes[key], self._files)
            return _changed_view(notes.get(key, []), self._views) if key == "view" else ""
        except AttributeError, LookupError, TypeError, ValueError:
            return ""


def _digest(named: Named) -> str:
    return fingerprint(*named)[:4]


def _common_start(names: list[str]) -> str:
    first, last = min(names, default=""), max(names, default="")
    return first[: next((at for at, letter in enumerate(first) if letter != last[at]), len(first))]


def _file_notes(files: Named) -> list[Any]:
    """Return how all names start and end, and then as many runs of files as there is room for, with one each at best.

    A run has a digest, the rest of its first name, and if it has several files, the rest of the last and their count.
    """
    start = _common_start([name for name, _ in files])
    end = _common_start([name[len(start) :][::-1] for name, _ in files])[::-1]
    for count in range(min(len(files), _MOST_FILE_BYTES // 12), 0, -1):
        notes: list[Any] = [start, end]
        for number in range(count):
            run = files[len(files) * number // count : len(files) * (number + 1) // count]
            first, last = (name[len(start) : len(name) - len(end)] for name, _ in (run[0], run[-1]))
            notes.append(["0000", first, last, len(run)][: 4 if len(run) > 1 else 2])
        if len(json.dumps(notes)) <= _MOST_FILE_BYTES:
            for number, note in enumerate(notes[2:]):
                note[0] = _digest(files[len(files) * number // count : len(files) * (number + 1) // count])
            return notes
    return []


def _changed_files(notes: Any, files: Named) -> str:
    (start, end, *runs), found, known, names = notes, [], set[str](), [name for name, _ in files]
    for digest, *run in runs:
        first, last, count = (start + run[0] + end, start + run[len(run) > 1] + end, run[2] if len(run) > 1 else 1)
        now = files[bisect.bisect_left(names, first) : bisect.bisect(names, last)]
        known.update(name for name, _ in now)
        if _digest(now) != digest and count == 1:
            found.append(f"{first!r} {'has changed' if now else 'is gone'}")
        elif _digest(now) != digest:
            change = "have changed" if len(now) == count else f"are now {len(now)}"
            found.append(f"the {count} files from {first!r} to {last!r} {change}")
    found += [f"{name!r} is new" for name in names if name not in known]
    more = len(found) - _MOST_NAMED
    return ", ".join(found[:_MOST_NAMED]) + f", and {more} more changes" * (more > 0)


def _changed_view(then: list[str], now: list[str]) -> str:
    old, new = (", ".join(note.split()[0] for note in notes) or "none" for notes in (then, now))
    if old != new:
        return f"the views were {old}, and are now {new}"
    changed = [note.split()[0] for note, other in zip(now, then, strict=True) if note != other]
    return f"{changed[-1]} has other arguments, rows or seed" if changed else ""
