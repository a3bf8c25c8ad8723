"""Turning files, folders, globs and lists of them into an ordered list of files."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from pyarrow import fs

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_MAGIC = r"[*?\[]"


class File(NamedTuple):
    path: str
    """On its file system, with forward slashes."""
    size: int


def as_list(paths: Paths) -> list[str]:
    try:
        listed = [os.fspath(paths)] if isinstance(paths, str | os.PathLike) else [os.fspath(path) for path in paths]
    except TypeError:
        raise TypeError(f"Paths must be a file, a folder, a glob or a list of them, but got {paths!r:.80}.") from None
    if not listed:
        raise ValueError("The list of paths is empty. Name at least one file, folder or glob.")
    return listed


def resolve(paths: list[str], filesystem: Any) -> tuple[Any, list[str]]:
    """The PyArrow file system for some paths or URIs, and the paths on it."""
    if filesystem is not None:
        system = filesystem if isinstance(filesystem, fs.FileSystem) else fs.PyFileSystem(fs.FSSpecHandler(filesystem))
        if isinstance(system, fs.LocalFileSystem) or "file" in getattr(filesystem, "protocol", ()):
            return system, [_local(path) for path in paths]
        strip = getattr(filesystem, "_strip_protocol", lambda path: path.split("://")[-1])
        return system, [strip(path).rstrip("/") for path in paths]
    schemes = {path.split("://")[0] if "://" in path else "file" for path in paths}
    if len(schemes) > 1:
        raise ValueError(f"All paths must be on one file system, but they are on {sorted(schemes)}.")
    if schemes == {"file"}:
        return fs.LocalFileSystem(), [_local(path) for path in paths]
    found = [fs.FileSystem.from_uri(path) for path in paths[:1]]
    return found[0][0], [
        found[0][1].rstrip("/"),
        *(path.split("://")[1].split("?")[0].rstrip("/") for path in paths[1:]),
    ]


def _local(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path.removeprefix("file://"))).replace(os.sep, "/")


def bytewise(file: File) -> bytes:
    return file.path.encode(errors="surrogateescape")


def expand(system: Any, path: str, wanted: Callable[[str], bool]) -> tuple[str, list[File]]:
    """The files that one path stands for, in bytewise order, and the folder that they were looked for in.

    Within a folder, or the part that a glob matches, names that start with `.` or `_` are passed over, and so are
    files that `wanted` refuses.
    """
    info = system.get_file_info(path)
    if info.type == fs.FileType.File:
        return posixpath.dirname(path), [File(path, info.size)]
    if info.type == fs.FileType.Directory:
        root, found = path, list(_walk(system, path, None, wanted))
    elif re.search(_MAGIC, path):
        root = posixpath.dirname(re.split(_MAGIC, path)[0])
        found = list(_walk(system, root, path, wanted))
    else:
        raise FileNotFoundError(f"There is no file or folder {path!r}.")
    if not found:
        raise FileNotFoundError(f"There are no data files in {path!r}. Names that start with '.' or '_' do not count.")
    return root, sorted(found, key=bytewise)


def _walk(system: Any, root: str, glob: str | None, wanted: Callable[[str], bool]) -> Iterator[File]:
    pattern = glob and re.compile(_regex(glob) + "(?P<inside>/.*)?", re.DOTALL)
    deep = glob is None or "/" in glob[len(root) + 1 :] or "**" in glob
    for info in system.get_file_info(fs.FileSelector(root, recursive=deep, allow_not_found=True)):
        match = pattern and pattern.fullmatch(info.path)
        if (pattern and not match) or _is_hidden(info.path[len(root) :], info.type == fs.FileType.Directory):
            continue
        if info.type == fs.FileType.File and ((match and not match["inside"]) or wanted(info.path)):
            yield File(info.path, info.size)
        elif info.type == fs.FileType.Directory and not deep:
            yield from _walk(system, info.path, None, wanted)


def _is_hidden(relative: str, folder: bool) -> bool:
    """A folder such as `_day=3` is a partition all the same."""
    *folders, name = (relative + "/" * folder).split("/")
    return name.startswith((".", "_")) or any(f[:1] == "." or (f[:1] == "_" and "=" not in f) for f in folders)


def _regex(pattern: str) -> str:
    tokens = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.split(r"(\*\*/|\*\*|\*|\?|\[[^\]/]+\])", pattern)
    return "".join(
        (tokens.get(part) or re.sub(r"^\[!", "[^", part)) if i % 2 else re.escape(part) for i, part in enumerate(parts)
    )
