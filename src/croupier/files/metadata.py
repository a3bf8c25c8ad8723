"""The metadata of a shuffle's output. What the inputs say is rewritten to fit it, or left out if it may be stale."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from pyarrow import types

from croupier.sources.parquet.schema import UNNAMED_INDEX, Columns

Entries = list[tuple[Any, Any]]
"""Entries pair the schema of each input that has some key with the JSON value that it has for it."""

_OF_PAGES = (b"content_defined_chunking",)


def index_column(columns: Columns) -> list[str]:
    """Return the column that must be added so that pandas finds each label with its row, if there is one.

    An index that is a range is only described in the metadata. One that just counts from 0 labels nothing.
    """
    filled = [number for number, file in enumerate(columns.files.files) if any(file.group_rows)]
    ranges = filter(None, (columns.range_indexes[number] for number in filled))
    names = {name for name, labels in ranges if name != UNNAMED_INDEX or labels != range(len(labels))}
    return [name for name in names - {*columns.names} if all(columns.has(number, name) for number in filled)]


def with_metadata(schema: Any, columns: Columns, categories: dict[str, int]) -> Any:
    """Return the output's schema with its metadata. `categories` says how many the categorical columns have."""
    files = [file for file in columns.files.files if any(file.group_rows)] or columns.files.files[:1]
    distinct = {own.serialize().to_pybytes(): own for own in map(columns.files.own_schema, files)}
    inputs = list(distinct.values())
    same_columns = all(own.equals(schema) for own in inputs)
    quoted = [json.dumps(name).encode() for own in inputs for name in own.names] * (not same_columns)
    rewriters: dict[bytes, Callable[[Any, Entries], Any]] = {
        b"pandas": lambda schema, entries: _pandas(schema, entries, len(inputs), categories),
        b"org.apache.spark.sql.parquet.row.metadata": _spark,
        b"huggingface": _hugging_face,
        b"geo": _geo,
    }
    metadata = {
        key: value
        for key, value in _agreed([own.metadata for own in inputs]).items()
        if key not in rewriters and key not in _OF_PAGES and not any(name in value for name in quoted)
    }
    for key, rewrite in rewriters.items():
        try:
            entries = [(own, json.loads(own.metadata[key])) for own in inputs if key in (own.metadata or ())]
            if entries and (value := rewrite(schema, entries)) is not None:
                metadata[key] = next(
                    (o.metadata[key] for o, old in entries if old == value), json.dumps(value).encode()
                )
        except LookupError, TypeError, ValueError:  # It is not what its name says, so it is not understood.
            pass
    for index, field in enumerate(schema):
        own_metadata = [own.field(field.name).metadata for own in inputs if field.name in own.names]
        schema = schema.set(index, field.with_metadata(_agreed(own_metadata)))
    return schema.with_metadata(metadata)


def _agreed(dicts: list[dict[bytes, bytes] | None]) -> dict[bytes, bytes]:
    first = next(iter(dicts), None) or {}
    return {key: value for key, value in first.items() if all((own or {}).get(key) == value for own in dicts)}


def _descriptions(field: Any, entries: Entries, listed: str, key: str) -> Iterator[dict[str, Any]]:
    """Yield what the inputs that have a field with its present type say of it."""
    for own, value in entries:
        if field.name in own.names:
            kind = own.field(field.name).type
            if kind == field.type or (types.is_dictionary(kind) and types.is_dictionary(field.type)):
                yield from (entry for entry in value[listed] if entry.get(key, entry["name"]) == field.name)


def _pandas(schema: Any, entries: Entries, inputs: int, categories: dict[str, int]) -> Any:
    def names(levels: list[Any]) -> list[str]:
        return [
            own if type(own) is str else UNNAMED_INDEX if own["name"] is None else str(own["name"]) for own in levels
        ]

    first, index = entries[0][1], names(entries[0][1]["index_columns"])
    agreed = len(entries) == inputs and all(names(value["index_columns"]) == index for _, value in entries)
    index, described = index if agreed and set(index) <= set(schema.names) else [], []
    for field in schema:
        # A nullable integer type, which has a capital, must win over the plain one.
        found = min(_descriptions(field, entries, "columns", "field_name"), key=lambda e: e["numpy_type"], default=None)
        if found is not None and types.is_dictionary(field.type):
            counted = {"num_categories": categories[field.name]} if field.name in categories else {}
            details = {"ordered": bool(field.type.ordered)} | counted
            found = found | {"numpy_type": str(field.type.index_type), "metadata": details}
        elif found is None and field.name in index:
            found = {"name": None if field.name == UNNAMED_INDEX else field.name, "field_name": field.name}
            found |= {"pandas_type": str(field.type), "numpy_type": str(field.type), "metadata": None}
        described += [found] if found else []
    # These say how to turn the columns' names back into labels, which a name from elsewhere may not allow.
    labels_fit = len(described) == len(schema) and all(
        v["column_indexes"] == first["column_indexes"] for _, v in entries
    )
    return first | {
        "index_columns": index,
        "columns": described,
        "column_indexes": first["column_indexes"] * labels_fit,
    }


def _spark(schema: Any, entries: Entries) -> Any:
    """Return Spark's metadata, or `None` unless it describes every column: Spark takes it for the whole schema."""
    fields: list[Any] = []
    for field in schema:
        plain = {"int64": "long", "string": "string"}.get(str(field.type))
        found = list(_descriptions(field, entries, "fields", "name"))
        if not found and plain is None:
            return None
        entry = found[0] if found else {"name": field.name, "type": plain, "metadata": {}}
        alike = all(other.get("metadata") == entry.get("metadata") for other in found)
        fields.append(entry | {"nullable": field.nullable} | ({} if alike else {"metadata": {}}))
    return {"type": "struct", "fields": fields}


def _hugging_face(schema: Any, entries: Entries) -> Any:
    """Keep only the features, since a fingerprint stands for the rows in their old order."""
    features: dict[str, Any] = {}
    for own, value in entries:
        for name, feature in value["info"]["features"].items():
            if name in schema.names and own.field(name).type == schema.field(name).type:
                features[name] = feature if features.get(name, feature) == feature else None
    return {"info": {"features": {name: feature for name, feature in features.items() if feature is not None}}}


def _geo(schema: Any, entries: Entries) -> Any:
    """Merge GeoParquet's metadata. A bounding box is optional, and an empty list of geometry types means unknown."""
    columns: dict[str, Any] = {}
    for _, value in entries:
        for name, column in value["columns"].items():
            column = {key: item for key, item in column.items() if key != "bbox"}
            vague: Any = column | {"geometry_types": []}
            if columns.setdefault(name, column) != column:
                if columns[name] | {"geometry_types": []} != vague:
                    return None
                columns[name] = vague
    return entries[0][1] | {"columns": columns}
