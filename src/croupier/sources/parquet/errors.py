"""Saying what is wrong with a Parquet file."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa

from croupier.kernels.cpu.parquet.tables import FAULTS, UNSUPPORTED
from croupier.scans.base import DamagedFile
from croupier.sources.formats import kind_by_magic, kind_of
from croupier.sources.storage import Storage, StorageError, Version, redacted

_FORMAT_NAMES = {"csv": "CSV", "tsv": "TSV", "jsonl": "JSON Lines", "lines": "text"}


class Damage(Exception):
    """Some bytes are not what Parquet allows. `naming` turns this into an error for the user."""


class Unsupported(Exception):
    """A file uses a part of Parquet that cannot be read. `naming` turns this into an error for the user."""


def check(result: int) -> int:
    """Return a kernel's result, unless it is a fault."""
    if result in UNSUPPORTED:
        raise Unsupported(UNSUPPORTED[result])
    if result < 0:
        raise Damage(FAULTS.get(result, "its metadata is cut short"))
    return result


@contextlib.contextmanager
def naming(storage: Storage, path: str, version: Version) -> Iterator[None]:
    """Name the file, and the true cause, in an error that comes from reading it. The storage has made its retries."""
    try:
        yield
    except (Damage, Unsupported, pa.ArrowException, OSError, EOFError, UnicodeError) as error:
        if isinstance(error, StorageError):
            with contextlib.suppress(StorageError):  # A store refuses a range of a file that has become shorter.
                storage.check_unchanged(path, version)
        if isinstance(error, MemoryError | StorageError):
            raise
        storage.check_unchanged(path, version)
        raise _diagnosis(storage, path, version.size, error) from None
    except ValueError as error:
        name = repr(redacted(path))
        raise (error if name in str(error) else ValueError(f"In {name}: {error}")) from None


def _diagnosis(storage: Storage, path: str, size: int, error: Exception) -> ValueError:
    start, name = storage.read(path, 0, min(64, size)).tobytes(), redacted(path)
    text = "JSON Lines" if start.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"{") else None
    kind = (kind_by_magic(start) or text or _FORMAT_NAMES.get(kind_of(path).format or "")) if start else "empty"
    if not start.startswith((b"PAR1", b"PARE")):
        repair = "Run 'git lfs pull'" if kind and "LFS" in kind else "Convert it"
        return ValueError(f"{name!r} is {f'{kind}, ' * bool(kind)}not Parquet. {repair}, or leave it out with a glob.")
    if isinstance(error, Unsupported | NotImplementedError):
        return ValueError(
            f"{name!r} uses a part of Parquet that cannot be read: {error}. Write it again, or leave that column out."
        )
    return DamagedFile(f"{name!r} is damaged: {str(error).strip().rstrip('.')}. Repair that file, or leave it out.")
