"""A Loader's state in an earlier format, as one in the present format."""

from collections.abc import Callable, Mapping
from typing import Any


def upgraded(state: Mapping[str, Any], order_under: Callable[[int], dict[str, Any]]) -> Mapping[str, Any]:
    """Version 1 did not record how many ranks shared out a stream, so that goes unchecked.

    Once its epoch has ended, only the new rule is left to follow, and it cannot know what that depends on.
    """
    if state["version"] > 1:
        return state
    state = {**state, "version": 2, "world_size": None, "rule": 2 if state.get("finished") else 1}
    if state["rule"] == 2 and isinstance(order := state.get("order"), Mapping) and "decoded sizes" in order:
        unknown = {key: order_under(2).get(key) for key in ("decoded sizes", "interleave", "footers")}
        return state | {"order": {**order, **unknown}}
    return state
