"""Saying which files or which view have changed since a state was saved. A state has short notes on them for that."""

import bisect
from collections.abc import Sequence
from typing import Any

from croupier.order.seeds import fingerprint

_MOST_NOTES, _MOST_NAMED = 24, 4

Named = Sequence[tuple[str, str]]
"""These are names, each with a fingerprint."""


class Names:
    """These are a loader's files and views."""

    def __init__(self, files: Named, views: Named) -> None:
        self._files, self._views = files, views
        self._notes = {"files": _file_notes(files), "view": _view_notes(views)}

    def notes(self) -> dict[str, Any]:
        return {key: list(map(list, notes)) for key, notes in self._notes.items() if notes}

    def change(self, key: str, notes: Any) -> str:
        """Say what has changed under a key of the order, given a state's notes. An old state has none."""
        try:
            if key == "files":
                return _changed_files(notes[key], self._files)
            return _changed_view(notes.get(key, []), self._views) if key == "view" else ""
        except (AttributeError, KeyError, TypeError, ValueError):
            return ""


def _digest(files: Named) -> str:
    return fingerprint(*files)[:8]


def _file_notes(files: Named) -> list[list[Any]]:
    """Return the first and last name, the count and a digest of each run of files. Few files are a run each."""
    files, step = sorted(files), -(-len(files) // _MOST_NOTES) or 1
    runs = (files[start : start + step] for start in range(0, len(files), step))
    return [[run[0][0], run[-1][0], len(run), _digest(run)] for run in runs]


def _changed_files(notes: Any, files: Named) -> str:
    files, found, known = sorted(files), [], set[str]()
    names = [name for name, _ in files]
    for first, last, count, digest in notes:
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


def _view_notes(views: Named) -> list[list[str]]:
    """Return the names and digests of the outermost views."""
    return [[name, digest[:8]] for name, digest in views[:_MOST_NOTES]]


def _changed_view(notes: Any, views: Named) -> str:
    now = _view_notes(views)
    if (names := [name for name, _ in notes]) != [name for name, _ in now]:
        then, present = (", ".join(own[: _MOST_NAMED * 2]) or "none" for own in (names, [name for name, _ in now]))
        return f"the views were {then}, and are now {present}"
    changed = [name for (name, digest), (_, old) in zip(now, notes, strict=True) if digest != old]
    return f"{changed[-1]} has other arguments, rows or seed" if changed else "one of the inner views differs"
