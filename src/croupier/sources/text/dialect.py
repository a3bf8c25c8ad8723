"""What the start of a text file says: its encoding, line ends, separator and header."""

import codecs
import csv
import io
import itertools
import json
import statistics
from typing import NamedTuple

from croupier.sources.formats import kind_by_magic

SAMPLE_BYTES = 1 << 16

_SEPARATORS = {"csv": ",;\t|", "tsv": "\t"}


class TextFormat(NamedTuple):
    """A text format is what the caller says about some text files."""

    name: str
    header: bool
    quotes: bool | None


class Dialect(NamedTuple):
    padding: tuple[int, int] | None
    """A blank line may have these bytes beside its end. It is `None` where blank lines are records."""
    bom: bytes
    newline: int
    """This byte ends a line."""
    separator: int
    """This byte separates fields. It is 0 where quotes mean nothing."""
    doubtful_tabs: int | None = None
    """Where quotes may mean nothing, a line then has this many tabs."""
    start: int = 0
    first_line: int = 1
    """The header, or else the first record, starts on this line, at the byte `start`."""
    delimiter: str = ","
    """This separates a table's fields, whatever quotes mean."""


def sniff(sample: bytes, name: str, format: TextFormat) -> Dialect:
    """Work out a file's dialect from `sample`, its first SAMPLE_BYTES."""
    if kind := kind_by_magic(sample):
        raise ValueError(
            f"{name!r}, line 1: this is {kind}, not {format.name}. Give it the right extension, or unpack it."
        )
    if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) or sample[:8].count(0) >= 4:
        raise ValueError(
            f"{name!r}, line 1: this is UTF-16 or UTF-32. Save it as UTF-8, as with iconv -f UTF-16 -t UTF-8."
        )
    bom = codecs.BOM_UTF8 if sample.startswith(codecs.BOM_UTF8) else b""
    text = sample[len(bom) :].decode("latin-1")  # Any bytes will do, since only ASCII ones matter.
    whole = len(sample) < SAMPLE_BYTES
    newline = "\r" if "\r" in text[: None if whole else -1] and "\n" not in text else "\n"
    if format.name in _SEPARATORS:
        separator, fields = _separator(text, name, format)
        top = text.lstrip("\r\n")
        blank = text[: len(text) - len(top)] * format.header
        tabs = top.lstrip(" \r\n").partition(newline)[0].count("\t")
        return Dialect(
            (32, 32) if fields > 1 else None,  # In one column, a blank line is a missing value.
            bom,
            ord(newline),
            0 if format.quotes is False else ord(separator),
            tabs if separator == "\t" and format.quotes is None else None,
            len(bom) + len(blank),
            1 + blank.count(newline),
            separator,
        )
    first, ended, _ = text.lstrip().partition(newline)
    if format.name == "jsonl" and first and (ended or whole):
        try:
            json.loads(first, strict=False)
        except ValueError:
            line = text[: text.index(first)].count(newline) + 1
            raise ValueError(
                f"{name!r}, line {line}: this is not a whole JSON value, so the file is not JSON Lines. Write one "
                "record on each line, as with jq -c, or give the format as lines."
            ) from None
    return Dialect((32, 9) if format.name == "jsonl" else None, bom, ord(newline), 0, start=len(bom))


def _separator(text: str, name: str, format: TextFormat) -> tuple[str, int]:
    """Return the separator that gives the first row, and the rows below it, the most fields, and their number."""
    views = []
    for separator in _SEPARATORS[format.name]:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, quotechar=None if format.quotes is False else '"'
        )
        rows = [
            (reader.line_num, row)
            for row in itertools.islice((row for row in reader if len(row) > 1 or "".join(row).strip()), 100)
        ] or [(1, [""])]
        (_, first), usual = rows[0], statistics.median_low(len(row) for _, row in rows[1:] or rows)
        views.append(((len(first) == usual > 1, usual, len(first)), separator, rows))
    (_, usual, _), separator, rows = max(views, key=lambda view: view[0])
    below = [(line, row) for line, row in rows[1:] if len(row) == usual and sum(map(bool, row)) > 1]
    if format.header and below and _is_title(rows[0][1], [row for _, row in below]):
        raise ValueError(
            f"{name!r}, line {rows[0][0]}: this looks like a title above the header, since it has fewer fields than "
            f"the {usual} of line {below[0][0]}. Delete the lines above the header."
        )
    return separator, len(rows[0][1]) if format.header else usual


def _is_title(first: list[str], below: list[list[str]]) -> bool:
    missing = len(below[0]) - len(first)
    if first[0] and not any(first[1:]):  # A spreadsheet pads a title with empty cells.
        return missing > 0 or len(first) > 2 or _starts_with_names(below)
    return missing > 1 or (missing == 1 and _starts_with_names(below))  # R writes no name above its row names.


def _starts_with_names(rows: list[list[str]]) -> bool:
    numeric = [any(cell[:1].isdigit() for cell in row) for row in rows[:3]]
    return len(numeric) > 1 and not numeric[0] and all(numeric[1:])
