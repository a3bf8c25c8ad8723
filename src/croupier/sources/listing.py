"""Which files some paths stand for. The Loader and the command share this one rule."""

import itertools
import os
import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pyarrow import fs

from croupier.sources import formats
from croupier.sources.storage import Paths, Storage, as_list, locate, redacted
from croupier.sources.table_formats import MARKERS, current_files

STANDARD = "-"
"""This name stands for standard input or output."""

_WILDCARD = re.compile(r"[*?\[]")


class File(NamedTuple):
    path: str
    size: int
    """The size is in bytes, or -1 for a pipe."""
    named: bool = True
    """A file is named if the caller gave its path, and not just its folder or a glob."""
    link: str | None = None
    """`link` is the first symbolic link on the way to the file."""


class Listing(NamedTuple):
    """A listing has the data files, in the order of the paths given. A folder's or glob's are in bytewise order."""

    storage: Storage
    files: list[File]
    root: str
    """The root is the folder that holds all the files, above any `key=value` folders."""
    format: str | None


def is_pipe(path: str) -> bool:
    return path == STANDARD or (os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path))


def bytewise(file: File) -> bytes:
    return file.path.encode(errors="surrogateescape")


def list_files(paths: Paths, filesystem: Any = None, format: str | None = None, fallback: str | None = None) -> Listing:
    """List the data files. With no `format`, their extensions give it, or else it is `fallback`."""
    names = as_list(paths)
    storage, located = locate(names, filesystem)
    found = [
        ("", [File(name, -1)]) if storage.local and is_pipe(name) else _expand(storage, path)
        for name, path in zip(names, located, strict=True)
    ]
    candidates = [file for _, some in found for file in some if file.size >= 0]
    format, notes = formats.sort_out(storage, {file.path: file.named for file in candidates}, format, fallback)
    files = []
    for path, (_, some) in zip(located, found, strict=True):
        if not (data := [file for file in some if file.path not in notes]):
            raise FileNotFoundError(
                f"There are no data files in {redacted(path)!r}. Notes, and names that start with '.' or '_', do not "
                "count."
            )
        files += data
    _check_each_once(storage, files)
    levels = zip(*(root.split("/") for root, _ in found), strict=False)
    root = "/".join(names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, levels))
    while "=" in posixpath.basename(root)[1:]:  # Partition folders count even when the paths given start inside one.
        root = posixpath.dirname(root)
    return Listing(storage, files, root, format)


def _check_each_once(storage: Storage, files: list[File]) -> None:
    seen: dict[str, File] = {}
    for file in files:
        if file.link and not os.path.exists(file.path):
            raise _dangling(file.path)
        first = seen.setdefault(os.path.realpath(file.path) if storage.local else file.path, file)
        if first is not file:
            link = first.path != file.path and (file.link or first.link)
            raise ValueError(
                f"{first.path!r} and {file.path!r} are one file, through the link {link!r}, so its rows would come "
                "twice. Remove the link, or name only one of the two."
                if link
                else f"{redacted(file.path)!r} is named twice, so its rows would come twice. Name it once."
            )


def _expand(storage: Storage, path: str) -> tuple[str, list[File]]:
    """Return the folder in which one path's files are looked for, and the files. A name that exists is no pattern."""
    info = storage.system.get_file_info(path)
    if info.type == fs.FileType.File:
        return posixpath.dirname(path), [File(path, info.size, link=path if os.path.islink(path) else None)]
    root = path
    while info.type != fs.FileType.Directory and _WILDCARD.search(root):
        root = posixpath.dirname(root)
        info = storage.system.get_file_info(root)
    if root == path and info.type != fs.FileType.Directory:
        raise FileNotFoundError(f"There is no file or folder {redacted(path)!r}.")
    search = _Search(root, path[len(root) :].lstrip("/"))
    files = sorted(search.files(storage), key=bytewise)
    kept = current_files(storage, root, [file.path for file in files], search.markers, whole=root == path)
    return root, [file for file in files if file.path in kept]


class _Search:
    """A search finds files below a folder. A glob takes all in a folder that it matches, so an empty one takes all."""

    def __init__(self, root: str, glob: str) -> None:
        self._root, self._top, parts = root, root.rstrip("/") + "/", glob.split("/") if glob else []
        self._whole = re.compile(_regex(glob) + "(?:/.*)?" if glob else ".*", re.DOTALL)
        self._levels = [re.compile(_regex(part), re.DOTALL) for part in itertools.takewhile(_is_one_level, parts)]
        self._deep = len(parts) != 1 or not self._levels
        self.markers: set[str] = set()
        """The markers are the folders met so far that may hold a table's log."""

    def files(self, storage: Storage) -> Iterator[File]:
        found = self._walk(self._root, None, ()) if storage.local else self._list(storage, self._root)
        return (file for file in found if self._whole.fullmatch(file.path[len(self._top) :]))

    def _may_count(self, path: str, folder: bool) -> bool:
        """Return whether a path may be data. A leading `.` or `_` hides a name, unless it is a partition: `_day=3`."""
        names = path[len(self._top) :].split("/")
        folders = names if folder else names[:-1]
        if folders and folders[-1] in MARKERS:
            self.markers.add(self._top + "/".join(folders))
        hidden = any(name[:1] == "." or (name[:1] == "_" and "=" not in name) for name in folders)
        matches = all(level.fullmatch(name) for level, name in zip(self._levels, names, strict=False))
        return matches and not hidden and (folder or not names[-1].startswith((".", "_")))

    def _list(self, storage: Storage, folder: str) -> Iterator[File]:
        """List a store's files. A whole tree takes only a few requests, so only the top level is listed by itself."""
        deep = folder != self._root or self._deep
        for info in storage.system.get_file_info(fs.FileSelector(folder, recursive=deep, allow_not_found=True)):
            if self._may_count(info.path, info.type == fs.FileType.Directory):
                if info.type == fs.FileType.File:
                    yield File(info.path, info.size, False)
                elif not deep:
                    yield from self._list(storage, info.path)

    def _walk(self, folder: str, link: str | None, above: tuple[str, ...]) -> Iterator[File]:
        """List local files. PyArrow would leave out a dangling link, and would not say which folders are links."""
        if (real := os.path.realpath(folder)) in above:
            raise ValueError(f"The link {link!r} leads to a folder above it, so rows would repeat. Remove the link.")
        for entry in list(os.scandir(folder)) if os.path.isdir(folder) else ():
            path, is_folder = posixpath.join(folder, entry.name), os.path.isdir(entry)
            through = link or (path if entry.is_symlink() else None)
            if not self._may_count(path, is_folder):
                continue
            if is_folder:
                yield from self._walk(path, through, (*above, real))
            elif os.path.isfile(path):
                yield File(path, entry.stat().st_size, False, through)
            elif entry.is_symlink() and not os.path.exists(path):
                if not self._whole.fullmatch(path[len(self._top) :]) and not formats.kind_of(path).suffix:
                    raise _dangling(path)  # It may have led to a folder with files that match.
                yield File(path, 0, False, through)


def _dangling(link: str) -> FileNotFoundError:
    return FileNotFoundError(
        f"The link {link!r} leads nowhere, so rows may be missing. Restore what it links to, or remove it."
    )


def _is_one_level(part: str) -> bool:
    return "**" not in part


def _regex(pattern: str) -> str:
    tokens = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.split(r"(\*\*/|\*\*|\*|\?|\[[^\]/]+\])", pattern)
    return "".join(
        (tokens.get(part) or re.sub(r"^\[!", "[^", part)) if i % 2 else re.escape(part) for i, part in enumerate(parts)
    )
