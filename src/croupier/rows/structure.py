"""Taking tuples, dicts and dataclasses apart, and building others like them."""

import copy
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple


class Node(NamedTuple):
    """A node is one level of a structure: its keys, its values, and a function that builds another like it."""

    keys: tuple[Any, ...]
    values: tuple[Any, ...]
    build: Callable[[Iterable[Any]], Any]


def open_node(node: Any) -> Node | None:
    """Return the fields of a tuple, a mapping or a dataclass, in order. Anything else is a leaf, and gives `None`."""
    kind = type(node)
    if isinstance(node, tuple):
        return Node(getattr(node, "_fields", tuple(range(len(node)))), node, getattr(kind, "_make", kind))
    if isinstance(node, Mapping):
        keys = tuple(node)
        if isinstance(node, defaultdict):
            factory = node.default_factory
            return Node(keys, tuple(node.values()), lambda new: defaultdict(factory, zip(keys, new, strict=True)))
        if kind is dict or not isinstance(node, MutableMapping):
            return Node(keys, tuple(node.values()), lambda new: dict(zip(keys, new)))  # noqa: B905 (a hot path)
        return Node(keys, tuple(node.values()), _refiller(node, keys, kind.__setitem__))
    if hasattr(kind, "__dataclass_fields__"):
        keys = tuple(field.name for field in dataclasses.fields(node))
        return Node(keys, tuple(getattr(node, key) for key in keys), _refiller(node, keys, object.__setattr__))
    return None


def _refiller(node: Any, keys: tuple[Any, ...], put: Callable[[Any, Any, Any], None]) -> Callable[[Iterable[Any]], Any]:
    """Return a builder that copies `node`, since a constructor may take other arguments, or change values again."""

    def build(values: Iterable[Any]) -> Any:
        new = copy.copy(node)
        for key, value in zip(keys, values, strict=True):
            put(new, key, value)
        return new

    return build


def matching_values(node: Node, other: Any, name: str) -> tuple[Any, ...]:
    """Return the values of `other` in the order of `node`'s keys, which it must share."""
    opened = open_node(other)
    if opened is not None and opened.keys == node.keys:
        return opened.values
    if opened is None or set(opened.keys) != set(node.keys):
        found = f"is of type {type(other).__name__}" if opened is None else f"has {list(opened.keys)}"
        raise ValueError(f"{name} must have the fields {list(node.keys)}, but {found}. Give it the same structure.")
    by_key = dict(zip(opened.keys, opened.values, strict=True))
    return tuple(by_key[key] for key in node.keys)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Return the same structure with `function` applied to each leaf."""
    node = open_node(tree)
    return function(tree) if node is None else node.build([map_leaves(function, value) for value in node.values])


def leaves(batch: Any) -> Iterator[Any]:
    """Yield a batch's leaves, with those inside lists that are not of text."""
    if type(batch) is list and batch and not isinstance(batch[0], str | bytes):
        values: Iterable[Any] = batch
    elif node := open_node(batch):
        values = node.values
    else:
        yield batch
        return
    for value in values:
        yield from leaves(value)
