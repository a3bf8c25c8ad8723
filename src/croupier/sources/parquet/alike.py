"""Giving the batches of several scans the same columns, so that one window can hold the rows of all."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

from pyarrow.types import is_temporal

from croupier.rows.arrow_types import plain_type
from croupier.rows.numeric import element_type
from croupier.sources.parquet.columns import Column, Request, column_of
from croupier.sources.parquet.selection import Selection
from croupier.sources.parquet.widening import may_lose, widened


def alike_columns(
    selections: Sequence[Selection], nullable: Sequence[Collection[str]], form: str
) -> list[list[Column]]:
    """Return each selection's columns, in one order. `nullable` names each one's stored columns that have nulls."""
    keys = list(selections[0].requests)
    for number, selection in enumerate(selections):
        if odd := [
            key
            for key in {**selections[0].requests, **selection.requests}
            if (key in keys) != (key in selection.requests)
        ]:
            raise TypeError(
                f"All scans must have the same columns, but only one of number 0 and number {number} has {odd[0]!r}. "
                "Choose and rename them with columns, as in columns={'text': 'content'}."
            )
    by_key = [_alike([selection.requests[key] for selection in selections], nullable, form) for key in keys]
    return [list(columns) for columns in zip(*by_key, strict=True)]


def _alike(requests: list[list[Request]], nullable: Sequence[Collection[str]], form: str) -> list[Column]:
    kinds = [[element_type(request.field.type) for request in own] for own in requests]
    if (
        len(
            units := {tuple(getattr(kind, "unit", str(kind)) for kind in own if is_temporal(kind)) for own in kinds}
            - {()}
        )
        > 1
    ):
        raise TypeError(
            f"All scans must count the times in {requests[0][0].key!r} in one unit, but they have {sorted(units)}. "
            "Scan their files together, which gives them the finest."
        )
    pairs = list(zip(_united(requests), nullable, strict=True))
    columns = [column_of(*pair, form) for pair in pairs]
    in_arrow = any(column.dtype is None for column in columns)
    for early in (False, True):
        if len(set(map(_signature, columns))) > 1:
            columns = [column_of(own, nulls, form, in_arrow and not own[0].is_stacked, early) for own, nulls in pairs]
    for number, column in enumerate(columns):
        if _signature(column) != _signature(columns[0]):
            raise TypeError(
                f"All scans must give {column.name!r} one type, but it is {_described(columns[0])} in number 0 and "
                f"{_described(column)} in number {number}. Give them the same dtypes, shapes, encode and fill_null."
            )
    return columns


def _united(requests: list[list[Request]]) -> list[list[Request]]:
    """Widen a column's types to one, as for the files of one scan, if that keeps every value."""
    kinds = [own[0].field.type for own in requests]
    if len(set(kinds)) == 1 or any(len(own) > 1 or own[0].encoder for own in requests):
        return requests
    kind = functools.reduce(lambda a, b: None if a is None else widened(a, b), map(plain_type, kinds))
    if kind is None or any(may_lose(plain_type(own), kind) for own in kinds):
        return requests
    return [[own._replace(field=own.field.with_type(kind))] for (own,) in requests]


def _signature(column: Column) -> tuple[Any, ...]:
    held = (column.kind, repr(column.parts[0].fill)) if column.dtype is None else (column.dtype.str,)
    return *held, column.shape, str(column.late)


def _described(column: Column) -> str:
    if column.dtype is not None:
        return f"{column.late or column.dtype}{list(column.shape) or ''}"
    fill = column.parts[0].fill
    return (
        f"{column.kind}"
        + f" cast to {column.late}" * (column.late is not None)
        + f" filled with {fill!r}" * (fill is not None)
    )
