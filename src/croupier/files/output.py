"""Where a shuffle writes. The output appears whole or not at all, and never takes an input with it."""

import contextlib
import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from croupier.files.inputs import STANDARD, Found, is_pipe
from croupier.sources.formats import kind_of

_SHARD = re.compile(r"part-\d{5,}(\..*)?")


class Target(NamedTuple):
    """One file that is being written."""

    path: str
    drafts: Path | None
    """A folder on its file system. `None` for a pipe, which is written directly."""
    compression: str | None
    durable: bool

    @contextlib.contextmanager
    def open(self) -> Iterator[Any]:
        if self.drafts is None:
            with contextlib.nullcontext(sys.stdout.buffer) if self.path == STANDARD else open(self.path, "wb") as pipe:
                yield pipe
                pipe.flush()
            return
        draft = self.drafts / uuid.uuid4().hex
        with pa.output_stream(str(draft), self.compression) as stream:
            yield stream
        if self.durable:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(self.path)


class Output(contextlib.ExitStack):
    """Checks the output, and on entering makes hidden folders for work, which leaving removes."""

    def __init__(self, name: str, shards: int | None, found: Found, tmp: Any, overwrite: bool) -> None:
        super().__init__()
        self.name, self._tmp, self._overwrite = name, tmp, overwrite
        self.is_pipe, self._path = is_pipe(name), Path(name).expanduser().resolve()
        self._is_folder = shards is not None or name.endswith(("/", os.sep)) or self._path.is_dir()
        if "://" in name:
            raise ValueError(f"The output must be on a mounted file system, but is {name!r}. Copy it there afterwards.")
        if self.is_pipe and (shards is not None or found.format == "parquet"):
            raise ValueError(
                "Shards and Parquet cannot go to standard output or a pipe. Name a file or folder as the output."
            )
        if tmp is not None and not os.path.isdir(tmp):
            raise FileNotFoundError(f"tmp must be a folder, but there is none at {os.fspath(tmp)!r}. Make it first.")
        self._names = [self._path.name]
        if self._is_folder:
            suffix = ".parquet" if found.format == "parquet" else kind_of(found.files[0].path).suffix
            self._names = [
                f"part-{i:0{max(5, len(str(shards)))}}{suffix or '.' + found.format.replace('lines', 'txt')}"
                for i in range(shards or 1)
            ]
        if found.format == "parquet" and kind_of(self._names[0]).compression:
            raise ValueError(
                f"Parquet compresses its own pages, so {name!r} could not be read. End the name with .parquet."
            )
        if not self.is_pipe:
            self._check_existing()
            replaced = [Path(file.path).resolve().is_relative_to(self._path) for file in found.files]
            if any(replaced) and not all(replaced):
                raise ValueError(
                    f"The output {name!r} is among the inputs, beside others, so rows could end up twice. Write it "
                    "elsewhere, or leave it out of the inputs."
                )

    def _check_existing(self) -> bool:
        """Whether there is something to replace."""
        path = self._path
        if path.is_dir():
            names = os.listdir(path)
            if foreign := [name for name in names if not (_SHARD.fullmatch(name) and (path / name).is_file())]:
                raise FileExistsError(
                    f"The folder {self.name!r} holds {min(foreign)!r}, which is no shard, so it will not be replaced. "
                    "Name a new folder or file."
                )
            if not names:
                return False
        elif not path.exists():
            return False
        if not self._overwrite:
            raise FileExistsError(f"{self.name!r} exists. Name another output, or pass --overwrite (overwrite=True).")
        return True

    def _hidden(self, parent: Any) -> Path:
        folder = Path(tempfile.mkdtemp(prefix=".croupier-", dir=parent))
        self.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    def __enter__(self) -> "Output":
        if self.is_pipe:
            self.spill, self.targets = self._hidden(self._tmp) / "spill", [Target(self.name, None, None, False)]
            return self
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._work, replacing = self._hidden(self._path.parent), self._check_existing()
        (self._work / "new").mkdir()
        self.spill = (self._work if self._tmp is None else self._hidden(self._tmp)).absolute() / "spill"
        paths = (str(self._work / "new" / name) for name in self._names)
        self.targets = [Target(path, self._work, kind_of(path).compression, replacing) for path in paths]
        return self

    def publish(self) -> list[str]:
        """Move the finished files to their place, and return their paths."""
        if self.is_pipe:
            return [self.name]
        new, old = self._work / "new" if self._is_folder else Path(self.targets[0].path), self._work / "old"
        if self._check_existing() and self._path.is_dir() == self._is_folder:
            shutil.copymode(self._path, new)
        if self._path.exists() and (self._is_folder or self._path.is_dir()):  # A folder cannot be replaced in one step.
            self._path.rename(old)
        try:
            new.replace(self._path)
        finally:
            if old.exists() and not self._path.exists():
                old.rename(self._path)
        return [str(self._path / name) for name in self._names] if self._is_folder else [str(self._path)]
