"""Libraries that some Pythons have no build of. A test that names a missing one is skipped."""

import importlib.util
import inspect
import re
from unittest import mock

MISSING = [name for name in ("polars", "deltalake", "h5py") if not importlib.util.find_spec(name)]


def __getattr__(name):
    if name not in ("pl", "deltalake", "h5py"):
        raise AttributeError(name)
    name = "polars" if name == "pl" else name
    return mock.MagicMock() if name in MISSING else importlib.import_module(name)


def lacked_by(test):
    """Return the missing libraries that a test or its decorators use."""
    return [name for name in MISSING if name in re.sub(r"\bpl\.", "polars.", inspect.getsource(test))]
