"""Where a shuffle writes. The output appears whole or not at all, and never takes an input with it."""

import contextlib
import os
import posixpath
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from croupier.runtime.signals import signals_deferred
from croupier.sources.formats import kind_of
from croupier.sources.listing import STANDARD, Listing, is_pipe

SHARD = re.compile(r"part-\d{5,}(-unfinished)?(\..*)?")


class Target(NamedTuple):
    """A target is one file that is being written."""

    path: str
    drafts: Path | None
    """The draft goes in this folder. It is `None` for a pipe, which is written directly."""
    compression: str | None
    place: Callable[[Path, str], object] = Path.replace
    """This moves the finished draft to the path."""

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
        self.place(draft, self.path)


def _place_durably(draft: Path, path: str) -> None:
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    draft.replace(path)


class Output(contextlib.ExitStack):
    """An `Output` is what a shuffle writes, and the hidden folders in which it is made. Its context removes those."""

    is_pipe: bool
    spill: Path
    targets: list[Target]

    def __init__(
        self,
        name: str,
        path: str,
        shards: int | None,
        is_folder: bool,
        inputs: Listing,
        format: str,
        tmp: Any,
        overwrite: bool,
    ) -> None:
        super().__init__()
        self.name, self._tmp, self._overwrite, self._is_folder = name, tmp, overwrite, is_folder or shards is not None
        if tmp is not None and not os.path.isdir(tmp):
            raise FileNotFoundError(f"tmp must be a folder, but there is none at {os.fspath(tmp)!r}. Make it first.")
        self._names = [posixpath.basename(path)]
        if self._is_folder:
            suffix = ".parquet" if format == "parquet" else kind_of(inputs.files[0].path).suffix
            self._names = [
                f"part-{i:0{max(5, len(str(shards)))}}{suffix or '.' + format.replace('lines', 'txt')}"
                for i in range(shards or 1)
            ]
        if format == "parquet" and kind_of(self._names[0]).compression:
            raise ValueError(
                f"Parquet compresses its own pages, so {name!r} could not be read. End the name with .parquet."
            )
        self.folder = path if self._is_folder else posixpath.dirname(path)
        """The output's files will be in this folder."""

    def prepare(self) -> None:
        """Make the folders for work, and set `spill` and `targets`."""
        raise NotImplementedError

    def begin(self) -> None:
        """Do what must come between reading the inputs and writing the first target."""

    def publish(self) -> list[str]:
        """Make the finished files the output, and return their paths."""
        raise NotImplementedError

    def _check_shards(self, foreign: list[str]) -> None:
        if foreign:
            raise FileExistsError(
                f"The folder {self.name!r} holds {min(foreign)!r}, which is no shard, so it will not be replaced. "
                "Name a new folder or file."
            )

    def _check_overwrite(self) -> None:
        if not self._overwrite:
            raise FileExistsError(f"{self.name!r} exists. Name another output, or pass --overwrite (overwrite=True).")

    def _hidden(self, parent: Any) -> Path:
        with signals_deferred():
            folder = Path(tempfile.mkdtemp(prefix=".croupier-", dir=parent)).absolute()
            self.callback(_remove, folder)
        return folder


class LocalOutput(Output):
    """This is on a mounted file system, or is a pipe."""

    def __init__(self, name: str, shards: int | None, inputs: Listing, format: str, tmp: Any, overwrite: bool) -> None:
        self.is_pipe, self._path = is_pipe(name), Path(name).expanduser().resolve()
        if self.is_pipe and (shards is not None or format == "parquet"):
            raise ValueError(
                "Shards and Parquet cannot go to standard output or a pipe. Name a file or folder as the output."
            )
        is_folder = name.endswith(("/", os.sep)) or self._path.is_dir()
        super().__init__(name, self._path.as_posix(), shards, is_folder, inputs, format, tmp, overwrite)
        self._inputs = [os.path.realpath(file.path) for file in inputs.files]
        if not self.is_pipe:
            self._check_existing()

    def _check_inputs(self, replaced: list[Path]) -> None:
        """Raise if some of the files to be replaced are inputs, unless the two are just the same files."""
        real, inputs = {os.path.realpath(path): path for path in replaced}, set(self._inputs)
        if inputs & real.keys() and inputs - real.keys():
            raise ValueError(
                f"The output {self.name!r} is among the inputs, beside others, so rows could end up twice. Write it "
                "elsewhere, or leave it out of the inputs."
            )
        if inputs & real.keys() and (spared := real.keys() - inputs):
            raise ValueError(
                f"The output {self.name!r} holds the inputs, and {len(spared)} more shards such as "
                f"{real[min(spared)].name!r}, which replacing it would delete. Name them all as inputs, or write "
                "elsewhere."
            )

    def _check_existing(self) -> bool:
        """Return whether there is something to replace, and raise if it must not be replaced."""
        path = self._path
        if path.is_dir():
            names = os.listdir(path)
            self._check_shards([name for name in names if not (SHARD.fullmatch(name) and (path / name).is_file())])
            if not names:
                return False
        elif not path.exists():
            return False
        self._check_inputs(list(path.iterdir()) if path.is_dir() else [path])
        self._check_overwrite()
        return True

    def prepare(self) -> None:
        if self.is_pipe:
            self.spill, self.targets = self._hidden(self._tmp), [Target(self.name, None, None)]
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._work, replacing = self._hidden(self._path.parent), self._check_existing()
        self.spill = (self._work if self._tmp is None else self._hidden(self._tmp)) / "spill"
        for folder in (self._work / "new", self.spill):
            folder.mkdir()
        place = _place_durably if replacing else Path.replace
        paths = (str(self._work / "new" / name) for name in self._names)
        self.targets = [Target(path, self._work, kind_of(path).compression, place) for path in paths]

    def publish(self) -> list[str]:
        if self.is_pipe:
            return [self.name]
        new, old = self._work / "new" if self._is_folder else Path(self.targets[0].path), self._work / "old"
        if self._check_existing() and self._path.is_dir() == self._is_folder:
            shutil.copymode(self._path, new)
        with signals_deferred():
            if self._path.exists() and (self._is_folder or self._path.is_dir()):  # No one step replaces a folder.
                self._path.rename(old)
            try:
                new.replace(self._path)
            finally:
                if old.exists() and not self._path.exists():
                    old.rename(self._path)
        return [str(self._path / name) for name in self._names] if self._is_folder else [str(self._path)]


def _remove(folder: Path) -> None:
    """Remove a folder. It is first renamed, so that a thread which is still at work can put nothing more in it."""
    with signals_deferred():
        with contextlib.suppress(OSError):
            folder = folder.rename(folder.with_name(f"{folder.name}-done"))
        shutil.rmtree(folder, ignore_errors=True)
