"""Reading a Parquet file again if its storage fails, and saying what is wrong if the file is at fault."""

import contextlib
import time
from collections.abc import Callable
from typing import TypeVar

import pyarrow as pa

from croupier.sources.formats import kind_of, signature_of
from croupier.sources.storage import Storage, Version, redacted

T = TypeVar("T")

_RETRY_PAUSES = (0.0, 0.2, 1.0)
_FORMAT_NAMES = {"csv": "CSV", "tsv": "TSV", "jsonl": "JSON Lines", "lines": "text"}


def with_retries(read: Callable[[], T], storage: Storage, path: str, version: Version | None = None) -> T:
    """Call `read`, and again if the storage fails. An error names the file and the cause."""
    for pause in (*_RETRY_PAUSES, None):
        try:
            return read()
        except MemoryError:
            raise
        except (OSError, pa.ArrowException) as error:
            # PyArrow reports some damage as an OSError too, but with no error number.
            of_storage = isinstance(error, OSError) and (error.errno is not None or not storage.local)
            if pause is not None and of_storage and not isinstance(error, FileNotFoundError | PermissionError):
                time.sleep(pause)
                continue
            if version is not None:
                with contextlib.suppress(OSError):
                    storage.check_unchanged(path, version)
            message = f"Cannot read {path!r}: {error}" if of_storage else _diagnosis(storage, path, error)
            kind = OSError if isinstance(error, OSError) else ValueError
            raise kind(redacted(message)) from (error if redacted(message) == message else None)
    raise AssertionError


def _diagnosis(storage: Storage, path: str, error: Exception) -> str:
    with storage.system.open_input_file(path) as stream:
        start = stream.read(64)
    if not start.startswith(b"PAR1"):
        text = "JSON Lines" if start.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"{") else None
        kind = signature_of(start) or text or _FORMAT_NAMES.get(kind_of(path).format or "") if start else "empty"
        return f"{path!r} is {f'{kind}, ' * bool(kind)}not Parquet. Convert it, or leave it out with a glob."
    if isinstance(error, NotImplementedError) or "not yet implemented" in str(error).lower():
        return f"{path!r} uses a part of Parquet that PyArrow cannot read: {error}. Leave that column or file out."
    return f"{path!r} is damaged: {error}. Repair that file, or leave it out."
