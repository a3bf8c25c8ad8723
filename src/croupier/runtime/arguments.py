"""Checks of the plain arguments that many functions share."""

import operator
import re
from typing import Any

import numpy as np

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def check_int(name: str, value: Any, least: int = 0, most: int | None = None) -> int:
    """Return `value` as an int, or raise an error that names the argument."""
    if type(value) is not int:
        try:
            if isinstance(value, bool | np.bool_):
                raise TypeError
            value = operator.index(value)
        except TypeError:
            raise TypeError(f"{name} must be an integer, but got {value!r}. Pass an int.") from None
    if value < least or (most is not None and value > most):
        rule = f"at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{name} must be {rule}, but got {value}.")
    return int(value)


def check_bool(name: str, value: Any) -> bool:
    """Return `value` as a bool. Text such as "false" is refused, since it would count as true."""
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, but got {value!r}.")
    return bool(value)


def check_size(name: str, value: int | str, least: int = 1) -> int:
    """Read a size such as `4096`, `"500MB"` or `"1.5GiB"`. A bare `"2G"` is binary, as in GNU tools."""
    if isinstance(value, str):
        match = _SIZE.fullmatch(value)
        if not match:
            raise ValueError(f"{name} must be a size in bytes, but got {value!r}. Write it like '512MiB' or '2GB'.")
        number, prefix, binary = match.groups()
        base = 1024 if binary or "b" not in value.lower() else 1000
        value = int(float(number) * base ** (" kmgt".index((prefix or " ").lower())))
    return check_int(f"{name} (in bytes)", value, least)
