"""A Loader's state in an earlier format, as one in the present format."""

from collections.abc import Mapping
from typing import Any


def upgraded(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """Version 1 did not record how many ranks shared out a stream, so that goes unchecked."""
    return {**state, "version": 2, "world_size": None} if state["version"] == 1 else state
