"""The file systems that data is read from, and how paths and URIs lead to them."""

import itertools
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np
from pyarrow import fs

from croupier.runtime.memory import Array
from croupier.runtime.optional import is_instance
from croupier.runtime.pool import TaskQueue

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# A question mark is a wildcard, unless options follow it.
_URI = re.compile(r"(?P<scheme>[A-Za-z][\w+.:-]+)://(?P<host>[^/?]*)(?P<path>.*?)(?P<query>\?[\w.-]+=.*)?", re.DOTALL)
_SECRETS = re.compile(r"(?<=://)[^\s'\"/:@]*(?::[^\s'\"]*)?(?=@)|(?<=\?)[\w.-]+=[^\s'\"]*")
_FSSPEC_VERSION_KEYS = ("mtime", "ETag", "etag", "generation", "blob_id", "LastModified", "created")

REQUESTS = 64
"""This many requests to a store are made side by side."""
_RETRY_PAUSES = (0.0, 0.2, 1.0)
_MOST_REQUEST_BYTES, _MOST_GAP_BYTES = 8 << 20, 1 << 20


class StorageError(OSError):
    """A file system has failed, even when it was asked again."""


def redacted(text: str) -> str:
    """Return the text without the credentials and options of any URI in it."""
    return _SECRETS.sub("***", text)


class Version(NamedTuple):
    """A version tells a file from another that later takes its place."""

    size: int
    stamp: Any
    inode: int = 0
    touched: int = 0

    def matches(self, other: Version) -> bool:
        """A `chmod` only touches a file, and a mount may only renumber it. A replacement does both."""
        return self[:2] == other[:2] and (self.inode == other.inode or self.touched == other.touched)


class Storage:
    """A storage wraps a PyArrow or fsspec file system. Paths on it have forward slashes."""

    def __init__(self, filesystem: Any) -> None:
        self.local = isinstance(filesystem, fs.LocalFileSystem) or is_instance(
            filesystem, "fsspec.implementations.local", "LocalFileSystem"
        )
        self._fsspec = None if self.local or isinstance(filesystem, fs.FileSystem) else filesystem
        if self._fsspec is not None and not is_instance(filesystem, "fsspec", "AbstractFileSystem"):
            raise TypeError(f"filesystem must be a PyArrow or fsspec file system, but got {type(filesystem).__name__}.")
        wrapped = filesystem if self._fsspec is None else fs.PyFileSystem(fs.FSSpecHandler(filesystem))
        self.system = fs.LocalFileSystem() if self.local else wrapped
        self._given, self._queue = filesystem, TaskQueue(REQUESTS)
        self._shared_stream = lru_cache(2 * REQUESTS)(self.system.open_input_file)  # Opening one takes a request.

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self._given,)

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
        if not with_retries(path, partial(self.version, path)).matches(version):
            raise ValueError(
                f"{redacted(path)!r} has changed since it was first read, so rows would be lost or repeated. Start "
                "again when nothing writes to it."
            )

    def read(self, path: str, start: int, stop: int) -> Array:
        """Return a range of a file's bytes, which takes one request."""
        if self.local:
            self.read_into(path, [(start, data := np.empty(stop - start, np.uint8))])
            return data

        def request() -> Array:
            if len(data := np.frombuffer(self._request(path, start, stop), np.uint8)) < stop - start:
                raise EOFError("the answer was cut short")
            return data

        data = with_retries(path, request) if start < stop else np.empty(0, np.uint8)
        if len(data) > stop - start:
            raise StorageError(f"The server of {redacted(path)!r} does not give ranges of a file. Download it first.")
        return data

    def _request(self, path: str, start: int, stop: int) -> Any:
        handler = getattr(self.system, "handler", None)
        if handler is None:
            return self._shared_stream(path).read_at(stop - start, start)
        if type(handler) is not fs.FSSpecHandler:  # A Python file serves one thread at a time.
            with self.system.open_input_file(path) as stream:
                return stream.read_at(stop - start, start)
        if getattr(handler.fs.cat_file, "__qualname__", "") == "AbstractFileSystem.cat_file":
            return handler.fs.cat_file(path, start, stop, cache_type="none")  # It opens a file, which would read ahead.
        return handler.fs.cat_file(path, start=start, end=stop)

    def read_into(self, path: str, ranges: list[tuple[int, Array]]) -> None:
        """Fill each array from its offset in a file. A store gets merged requests, side by side."""
        if self.local:
            if not with_retries(path, partial(_read_file, path, ranges)):
                raise EOFError("it ends too soon")
            return

        def fill(start: int, stop: int) -> None:
            data = self.read(path, start, stop)
            for offset, out in ranges:
                if (first := max(start, offset)) < (last := min(stop, offset + len(out))):
                    out[first - offset : last - offset] = data[first - start : last - start]

        spans = merged([(offset, offset + len(out)) for offset, out in ranges])
        tasks = [self._queue.submit(partial(fill, *span)) for span in spans]
        for task in reversed(tasks):  # The caller makes a request too, so that callers never wait for each other's.
            task.run()
        for task in tasks:
            task.result()


def _read_file(path: str, ranges: list[tuple[int, Array]]) -> bool:
    """Return whether the file was long enough."""
    with open(path, "rb", buffering=0) as file:
        for offset, out in ranges:
            file.seek(offset)
            while len(out):
                if not (got := file.readinto(out.data)):
                    return False
                out = out[got:]
    return True


def merged(ranges: list[tuple[int, int]], most: int = _MOST_REQUEST_BYTES) -> Iterator[tuple[int, int]]:
    """Yield the requests for some (start, stop) ranges. The smallest gaps are read too, up to a sixth more bytes."""
    ranges = sorted(span for span in ranges if span[0] < span[1])
    starts, stops = np.array(ranges, np.int64).reshape(-1, 2).T
    gaps = (starts[1:] - (stops := np.maximum.accumulate(stops))[:-1]).clip(0)
    order, is_cut = gaps.argsort(), np.ones(len(ranges) + 1, bool)
    is_cut[1:-1][order] = (gaps[order] > _MOST_GAP_BYTES) | (6 * gaps[order].cumsum() > (stops - starts).sum())
    for start, stop in zip(starts[is_cut[:-1]].tolist(), stops[is_cut[1:]].tolist(), strict=True):
        count = -(-(stop - start) // min(most, _MOST_REQUEST_BYTES))
        yield from itertools.pairwise(start + (stop - start) * part // count for part in range(count + 1))


def with_retries[T](path: str, call: Callable[[], T], verb: str = "read") -> T:
    """Make a call to a file system, and again if it fails. The errors of fsspec's back ends have no common base."""
    for pause in (*_RETRY_PAUSES, None):
        try:
            return call()
        except MemoryError:
            raise
        except Exception as error:
            if pause is None or isinstance(error, FileNotFoundError | PermissionError | TypeError):
                message = f"Cannot {verb} {path!r}: {str(error) or type(error).__name__}"
                if pause is None:
                    repair = "Run again, or resume from a saved state" if verb == "read" else "Run again"
                    message += f" (tried {len(_RETRY_PAUSES) + 1} times). {repair}."
                raise StorageError(redacted(message)) from (error if redacted(message) == message else None)
            time.sleep(pause)
    raise AssertionError


def as_list(paths: Paths) -> list[str]:
    try:
        listed = [os.fspath(paths)] if isinstance(paths, str | os.PathLike) else [os.fspath(path) for path in paths]
    except TypeError:
        got = redacted(repr(paths))
        raise TypeError(f"Paths must be a file, a folder, a glob or a list of them, but got {got:.80}.") from None
    if not listed:
        raise ValueError("The list of paths is empty. Name at least one file, folder or glob.")
    return listed


def is_store(name: str) -> bool:
    """Return whether a name is the URI of anything but a local file."""
    return (uri := _URI.fullmatch(name)) is not None and uri["scheme"] != "file"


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
