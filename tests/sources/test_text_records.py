"""Splitting text into records."""

import csv
import io
import random

import pytest

from croupier.sources.text.dialect import Dialect
from croupier.sources.text.reader import TextReader


def split(data, size, separator=",", limit=10**6):
    reader = TextReader(io.BytesIO(data), "f", Dialect((10, 10), b"", 10, ord(separator)), limit)
    return [record for chunk in reader.chunks(size) for record in chunk.records.to_pylist()]


def parse(data, separator, **options):
    return [
        row
        for row in csv.reader(io.StringIO(data.decode("latin-1"), newline=""), delimiter=separator, **options)
        if row
    ]


def test_against_the_csv_module_at_any_chunk_boundary():
    rng, refused = random.Random(0), 0
    for _ in range(2500):
        separator = rng.choice(",;\t")
        pieces = [
            '"',
            '""',
            separator,
            separator,
            ",",
            "a",
            "é" * 30,
            " ",
            "\n",
            "\r\n",
            "\r",
            f'{separator}"x\ny"{separator}',
        ]
        data = "".join(rng.choices(pieces, k=rng.randrange(25))).encode("latin-1")
        try:
            records = split(data, 10**4, separator)
        except ValueError:
            refused += 1
            with pytest.raises(csv.Error):  # Only what strict parsing refuses too.
                parse(data, separator, strict=True)
            continue
        assert [parse(record, separator) for record in records] == [[row] for row in parse(data, separator)]
        assert all(record.endswith((b"\n", b"\r")) and record.rstrip(b"\r\n") in data for record in records)
        assert split(data, rng.randrange(1, 40), separator) == split(data, 1, separator) == records
    assert 0 < refused < 1200


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'a\n"b\nc"\n"open\nd\n', "line 4: a quote opens"),
        (b'a\r\n"open,1\r\n"next",2\r\n', "line 2: a quote opens"),
        (b'a\n"' + b"x\n" * 99, "line 2: a quote opens"),
        (b"a\n\n" + b"x" * 99 + b"\nb\n", "line 3: a record is longer than 50"),
    ],
)
def test_errors_give_the_line(data, message, size):
    with pytest.raises(ValueError, match=message):
        split(data, size, limit=50)


def test_a_record_over_the_limit_is_refused_without_reading_on():
    stream = io.BytesIO(b"x" * 10**6)
    with pytest.raises(ValueError, match="longer than"):
        list(TextReader(stream, "f", Dialect(None, b"", 10, 0), 1000).chunks(100))
    assert stream.tell() < 1100
