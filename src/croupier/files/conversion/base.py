"""What the parsers have in common: a survey of the values that each field has had, from which its type is settled."""

from typing import Any, NamedTuple, Protocol

import pyarrow as pa

EXACT_IN_FLOAT = 2**53

FieldPath = tuple[str | None, ...]
"""A path has the names that lead to a field, with `None` for the elements of a list."""


class Seen(NamedTuple):
    """This says which kinds of value a field has had, and the range of its integers."""

    kinds: frozenset[str] = frozenset()
    least: int = 0
    most: int = 0

    def merged(self, other: Seen) -> Seen:
        return Seen(self.kinds | other.kinds, min(self.least, other.least), max(self.most, other.most))

    def number_type(self) -> Any:
        """Return the type that holds all the values, if they are numbers and a plain one does."""
        if self.kinds == {"int"} and self.least >= -(2**63) and self.most < (2**63 if self.least < 0 else 2**64):
            return pa.int64() if self.most < 2**63 else pa.uint64()
        is_exact = max(-self.least, self.most) <= EXACT_IN_FLOAT
        return pa.float64() if "float" in self.kinds and self.kinds <= {"int", "float"} and is_exact else None


Survey = dict[FieldPath, Seen]
"""A survey has the fields in the order in which they first appeared."""


def merged(first: Survey, second: Survey) -> Survey:
    return first | {path: first[path].merged(seen) if path in first else seen for path, seen in second.items()}


class Unfit(Exception):
    """Some records do not parse, or have values that no column could hold. The message has the cause and repair."""


class Parser(Protocol):
    def parse(self, records: Any, before: Survey) -> tuple[Any, Survey]:
        """Return some records as a table that has lost nothing, and their survey. `before` is that of earlier ones."""

    def schema(self, survey: Survey) -> Any:
        """Return the schema for all the records of a survey, or raise `Unfit`."""

    def conformed(self, table: Any, schema: Any) -> Any:
        """Return a table from `parse` with the final schema."""
