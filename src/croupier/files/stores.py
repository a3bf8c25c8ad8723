"""A shuffle's output on an object store, where no step can put several files in place at once."""

import contextlib
import posixpath
from functools import partial
from pathlib import Path
from typing import Any

from pyarrow import fs

from croupier.files.output import SHARD, Output, Target
from croupier.runtime.signals import signals_deferred
from croupier.sources.formats import UNFINISHED, kind_of
from croupier.sources.listing import Listing
from croupier.sources.storage import Storage, locate, redacted, with_retries

_MARKER_TEXT = b"\0croupier shuffle has not finished writing this folder. Run it again with --overwrite.\n"


def _upload(storage: Storage, draft: Path, path: str) -> None:
    """Copy a file to a store. PyArrow would complete an upload that is broken off, so signals have to wait."""

    def attempt() -> None:
        try:
            fs.copy_files(str(draft), path, fs.LocalFileSystem(), storage.system, chunk_size=1 << 23)
        except Exception:
            if storage.system.get_file_info(path).size not in (None, before.size, draft.stat().st_size):
                storage.system.delete_file(path)
            raise

    before = with_retries(path, partial(storage.system.get_file_info, path), "write")
    with signals_deferred():
        with_retries(path, attempt, "write")
    draft.unlink()


class StoreOutput(Output):
    """Each file is finished locally and then uploaded. Until the last shard is, a file that no reader accepts lies
    among them."""

    is_pipe = False

    def __init__(self, name: str, shards: int | None, inputs: Listing, format: str, tmp: Any, overwrite: bool) -> None:
        self._storage, (self._key,) = locate([name], None)
        self._marker: str | None = None
        found = with_retries(self._key, partial(self._storage.system.get_file_info, self._key), "write")
        is_folder = name.partition("?")[0].endswith("/") or found.type == fs.FileType.Directory
        super().__init__(redacted(name), self._key, shards, is_folder, inputs, format, tmp, overwrite)
        self._old = self._existing(found, set() if inputs.storage.local else {file.path for file in inputs.files})
        self._uri = self.name.partition("?")[0].rstrip("/")

    def _existing(self, found: Any, inputs: set[str]) -> list[str]:
        """Return the files to replace, and raise if they must not be."""
        old = [found] if found.is_file else []
        if found.type == fs.FileType.Directory:
            old = [
                own for own in self._storage.system.get_file_info(fs.FileSelector(self._key)) if own.path != self._key
            ]
            self._check_shards([own.base_name for own in old if not (own.is_file and SHARD.fullmatch(own.base_name))])
        if inputs & {own.path for own in old}:
            raise ValueError(
                f"The output {self.name!r} holds inputs, which a failure would lose on a store. Write it elsewhere."
            )
        if old:
            self._check_overwrite()
        return [own.path for own in old]

    def _paths(self) -> list[str]:
        return [posixpath.join(self.folder, name) for name in self._names]

    def prepare(self) -> None:
        self.callback(self._remove_unfinished)
        self.spill, upload = self._hidden(self._tmp), partial(_upload, self._storage)
        self.targets = [Target(path, self.spill, kind_of(path).compression, upload) for path in self._paths()]

    def begin(self) -> None:
        if hasattr(self._storage.system, "handler"):  # Some of fsspec's file systems have real folders.
            self._storage.system.create_dir(self.folder)
        if self._is_folder:
            self._marker = posixpath.join(self.folder, UNFINISHED + kind_of(self._names[0]).suffix)
            (draft := self.spill / "marker").write_bytes(_MARKER_TEXT)
            _upload(self._storage, draft, self._marker)
            self._delete([path for path in self._old if path != self._marker])

    def _delete(self, paths: list[str]) -> None:
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                self._storage.system.delete_file(path)

    def _remove_unfinished(self) -> None:
        """Remove what was written. The marker goes last, and so stays if the store cannot be reached."""
        if self._marker is not None:
            with signals_deferred(), contextlib.suppress(OSError):
                found = self._storage.system.get_file_info(fs.FileSelector(self.folder, allow_not_found=True))
                ours = {*self._paths(), *self._old} - {self._marker}
                self._delete([*(own.path for own in found if own.path in ours), self._marker])

    def publish(self) -> list[str]:
        if self._marker is None:
            return [self._uri]
        with signals_deferred():
            marker, self._marker = self._marker, None
            with_retries(marker, partial(self._delete, [marker]), "delete")
        return [f"{self._uri}/{name}" for name in self._names]
