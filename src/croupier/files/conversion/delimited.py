"""CSV and TSV as tables. Every field is read as text, and a column gets another type only if all its values have it."""

import csv
import io
import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pcsv

from croupier.files.conversion.base import Seen, Survey, Unfit
from croupier.files.text_inputs import bytes_of
from croupier.kernels.cpu import numerals as kernels
from croupier.rows.arrow_types import as_int64_array, offsets_of
from croupier.sources.text.dialect import Dialect

_DATE = r"\d{4}-\d\d-\d\d"
_TIME = _DATE + r"[ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_OTHER_KINDS = {
    "bool": (re.compile("true|false|True|False|TRUE|FALSE"), pa.bool_()),
    "date": (re.compile(_DATE), pa.date32()),
    "time": (re.compile(_TIME), pa.timestamp("us")),
    "time in UTC": (re.compile(_TIME + r"(Z|\+00(:?00)?)"), pa.timestamp("us", "UTC")),
}
_NOT_FINITE = "^(nan|NaN|-?inf|-?Inf|-?Infinity)$"


def names_in(record: bytes, dialect: Dialect, is_header: bool) -> list[str]:
    """Return the columns' names, given a file's first record. One that has none is named after its place."""
    try:
        text = io.StringIO(record.decode(), newline="")
    except UnicodeDecodeError:
        raise Unfit("this is not UTF-8. Save the file as UTF-8, as with iconv") from None
    quote = '"' if dialect.separator else None
    fields = next(csv.reader(text, delimiter=dialect.delimiter, quotechar=quote), None) or [""]
    names = [(name if is_header else "") or f"column{number}" for number, name in enumerate(fields)]
    if (most := Counter(names).most_common(1)[0])[1] > 1:
        raise Unfit(f"the header has {most[0]!r} {most[1]} times. Rename those columns")
    return names


class CsvParser:
    def __init__(self, columns: list[str] | None, names: list[str], dialect: Dialect) -> None:
        self.names, self._dialect = names, dialect
        self.wanted = names if columns is None else [name for name in columns if name in names] or names[:1]

    def parse(self, records: Any, before: Survey) -> tuple[Any, Survey]:
        text, quote = bytes_of(records), '"' if self._dialect.separator else False
        reading = pcsv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=self.names)
        parsing = pcsv.ParseOptions(
            delimiter=self._dialect.delimiter, quote_char=quote, newlines_in_values=True, ignore_empty_lines=False
        )
        as_text = {"column_types": dict.fromkeys(self.wanted, pa.string()), "include_columns": self.wanted}
        nulls = {"null_values": [""], "strings_can_be_null": True, "quoted_strings_can_be_null": False}
        try:
            table = pcsv.read_csv(pa.BufferReader(text), reading, parsing, pcsv.ConvertOptions(**as_text, **nulls))
        except pa.ArrowInvalid as error:
            if counts := re.search(r"Expected (\d+) columns, got (\d+)", str(error)):
                raise Unfit(f"this row has {counts[2]} fields, and not {counts[1]}. Repair or delete it") from None
            raise Unfit("this is not UTF-8. Save the file as UTF-8, as with iconv") from None
        if len(table) != len(records):
            raise Unfit("this row has a line end inside a field that has no quotes. Repair or delete it")
        columns, survey = {name: table[name].combine_chunks() for name in self.wanted}, Survey()
        for name, array in columns.items():
            is_text = "text" in before.get((name,), Seen()).kinds
            survey[name,], columns[name] = (Seen(), array) if is_text else _surveyed(array)
        return pa.Table.from_arrays(list(columns.values()), self.wanted), survey

    def schema(self, survey: Survey) -> Any:
        return pa.schema([(path[0], _type_of(seen)) for path, seen in survey.items()])

    def conformed(self, table: Any, schema: Any) -> Any:
        return pa.Table.from_arrays([_cast(table[own.name].chunk(0), own.type) for own in schema], schema=schema)


def _without_blanks(array: Any) -> Any:
    """A field that is only two quotes is empty text in a column of text, and in any other is missing."""
    blanks = np.count_nonzero(np.diff(offsets_of(array)) == 0)
    return array if blanks == array.null_count else pc.if_else(pc.equal(array, ""), None, array)


def _cast(array: Any, kind: Any) -> Any:
    return array if array.type == kind else (_without_blanks(array) if array.type == pa.string() else array).cast(kind)


def _surveyed(array: Any) -> tuple[Seen, Any]:
    """Return what some texts are, and them as integers if those would give the same texts back."""
    (valid, _, data), integers = array.buffers(), np.zeros(len(array), np.uint64)
    found, least, most = kernels.survey(data.address if data else 0, offsets_of(array).astype(np.int64), integers)
    numbers = {name for name, bit in (("int", kernels.INTEGER), ("float", kernels.FRACTION)) if found & bit}
    if not found & kernels.OTHER:
        seen = Seen(frozenset(numbers), -int(least), int(most))
        is_exact = seen.number_type() == pa.int64() and _without_blanks(array) is array
        return seen, as_int64_array(integers, valid) if is_exact else array
    return _other_kind(_without_blanks(array).drop_null()), array


def _other_kind(array: Any) -> Seen:
    if pc.any(special := pc.match_substring_regex(array, _NOT_FINITE)).as_py():
        return _surveyed(array.filter(pc.invert(special)))[0].merged(Seen(frozenset(["not finite"])))
    for name, (pattern, kind) in _OTHER_KINDS.items():
        if (
            pattern.fullmatch(array[0].as_py())
            and pc.all(pc.match_substring_regex(array, f"^({pattern.pattern})$")).as_py()
        ):
            try:
                array.cast(kind)
            except pa.ArrowInvalid:  # There is no such day.
                break
            return Seen(frozenset([name]))
    return Seen(frozenset(["text"]))


def _type_of(seen: Seen) -> Any:
    if "not finite" in seen.kinds and seen.kinds & {"int", "float"}:
        seen = seen._replace(kinds=seen.kinds - {"not finite"} | {"float"})
    only = next(iter(seen.kinds)) if len(seen.kinds) == 1 else ""
    return _OTHER_KINDS[only][1] if only in _OTHER_KINDS else seen.number_type() or pa.string()
