"""The file systems that data is read from, and how paths and URIs lead to them."""

import os
import re
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from pyarrow import fs

from croupier.runtime.optional import is_instance

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# A question mark is a wildcard, unless options follow it.
_URI = re.compile(r"(?P<scheme>[A-Za-z][\w+.:-]+)://(?P<host>[^/?]*)(?P<path>.*?)(?P<query>\?[\w.-]+=.*)?", re.DOTALL)
_SECRETS = re.compile(r"(?<=://)[^\s'\"/:@]*(?::[^\s'\"]*)?(?=@)|(?<=\?)[\w.-]+=[^\s'\"]*")
_FSSPEC_VERSION_KEYS = ("mtime", "ETag", "etag", "generation", "blob_id", "LastModified", "created")


def redacted(text: str) -> str:
    """Return the text without the credentials and options of any URI in it."""
    return _SECRETS.sub("***", text)


class Version(NamedTuple):
    """What tells a file from another that later takes its place."""

    size: int
    stamp: Any
    inode: int = 0
    touched: int = 0

    def matches(self, other: "Version") -> bool:
        """A `chmod` only touches a file, and a mount may only renumber it. A replacement does both."""
        return self[:2] == other[:2] and (self.inode == other.inode or self.touched == other.touched)


class Storage:
    """A PyArrow or fsspec file system. Paths on it have forward slashes."""

    def __init__(self, filesystem: Any) -> None:
        self.local = isinstance(filesystem, fs.LocalFileSystem) or is_instance(
            filesystem, "fsspec.implementations.local", "LocalFileSystem"
        )
        self._fsspec = None if self.local or isinstance(filesystem, fs.FileSystem) else filesystem
        if self._fsspec is not None and not is_instance(filesystem, "fsspec", "AbstractFileSystem"):
            raise TypeError(f"filesystem must be a PyArrow or fsspec file system, but got {type(filesystem).__name__}.")
        wrapped = filesystem if self._fsspec is None else fs.PyFileSystem(fs.FSSpecHandler(filesystem))
        self.system = fs.LocalFileSystem() if self.local else wrapped

    def path_of(self, name: str) -> str:
        """Return the path that a path or a URI has on this file system."""
        if self._fsspec is not None:
            return str(self._fsspec._strip_protocol(name)).rstrip("/")
        if uri := _URI.fullmatch(name):
            host = "" if self.local and uri["host"] == "localhost" else uri["host"].rpartition("@")[2]
            name = unquote(host + uri["path"])
        return _absolute(name) if self.local else name.rstrip("/")

    def version(self, path: str) -> Version:
        if self.local:
            stat = os.stat(path)
            return Version(stat.st_size, stat.st_mtime_ns, stat.st_ino, stat.st_ctime_ns)
        if self._fsspec is not None:
            self._fsspec.invalidate_cache(path)
            info = self._fsspec.info(path)
            return Version(info["size"], [info.get(key) for key in _FSSPEC_VERSION_KEYS])
        with self.system.open_input_file(path) as stream:  # A store's times are in whole seconds, so a tag is better.
            tags = [value for key, value in stream.metadata().items() if key.lower() in ("etag", "generation")]
            return Version(stream.size(), tags or self.system.get_file_info(path).mtime_ns)

    def check_unchanged(self, path: str, version: Version) -> None:
        if not self.version(path).matches(version):
            raise ValueError(
                f"{redacted(path)!r} has changed since it was first read, so rows would be lost or repeated. Start "
                "again when nothing writes to it."
            )


def as_list(paths: Paths) -> list[str]:
    try:
        listed = [os.fspath(paths)] if isinstance(paths, str | os.PathLike) else [os.fspath(path) for path in paths]
    except TypeError:
        got = redacted(repr(paths))
        raise TypeError(f"Paths must be a file, a folder, a glob or a list of them, but got {got:.80}.") from None
    if not listed:
        raise ValueError("The list of paths is empty. Name at least one file, folder or glob.")
    return listed


def locate(names: list[str], filesystem: Any) -> tuple[Storage, list[str]]:
    """Return the one file system that some paths or URIs are on, and their paths on it."""
    uris = [uri for name in names if (uri := _URI.fullmatch(name)) and uri["scheme"] != "file"]
    if filesystem is None and not uris:
        filesystem = fs.LocalFileSystem()
    if filesystem is not None:
        storage = Storage(filesystem)
        return storage, list(map(storage.path_of, names))
    # Opening a store takes requests, so that is done once for all the URIs that differ only in their paths.
    stores = {uri.group("scheme", "host", "query"): uri for uri in uris}
    opened = {key: _open_store(uri) for key, uri in stores.items()}
    first = next(iter(opened.values()))[0]
    if len(uris) < len(names) or any(system != first for system, _ in opened.values()):
        shown = sorted({redacted(f"{scheme}://{host}{query or ''}") for scheme, host, query in stores})
        raise ValueError(
            f"All paths must be on one file system, with the same credentials and options, but they are on "
            f"{shown + ['this machine'] * (len(uris) < len(names))}. Copy them to one, or pass filesystem=."
        )
    tops = (opened[uri.group("scheme", "host", "query")][1] for uri in uris)
    return Storage(first), [(top + unquote(uri["path"])).rstrip("/") for top, uri in zip(tops, uris, strict=True)]


def _open_store(uri: re.Match[str]) -> tuple[Any, str]:
    """Return the file system of a URI, and what comes before the URI's own path in a path on it."""
    path = unquote(uri["path"]).rstrip("/")
    try:
        system, found = fs.FileSystem.from_uri(f"{uri['scheme']}://{uri['host']}{quote(path)}{uri['query'] or ''}")
    except (ValueError, OSError) as error:
        # PyArrow's message may quote any part of a URI that it cannot parse.
        reason = "Percent-encode its credentials" if "@" in uri[0] else f"{redacted(str(error))}. Correct it"
        kind = OSError if isinstance(error, OSError) else ValueError
        raise kind(f"Cannot open {redacted(uri[0])!r}. {reason}, or pass its file system as filesystem=.") from None
    return system, f"/{found}".rstrip("/").removesuffix(path)[1:]


def _absolute(path: str) -> str:
    """The folder above a link is not the one that holds the link, so the system resolves what comes before `..`."""
    before, up, after = f"{os.path.expanduser(path)}/".replace(os.sep, "/").rpartition("/../")
    return os.path.abspath(os.path.join(os.path.realpath(before + up), after) if up else after).replace(os.sep, "/")
