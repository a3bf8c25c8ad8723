"""Turning a footer into a table of its column chunks."""

from croupier.kernels.cpu.jit import brief_kernel, inline
from croupier.kernels.cpu.parquet import tables as t
from croupier.kernels.cpu.parquet.thrift import plan_of
from croupier.runtime.memory import Array

GROUP, CHUNK, _PAGE_COUNT = 1, 2, 3
SCHEMA, METADATA, WRITER = 1, 3, 5
"""The file's own row says in these columns where its schema, its metadata and its writer's name are."""
_ROWS = 1
_CODEC, _VALUES, _RAW_SIZE, _SIZE, _DATA_AT, _DICTIONARY_AT, _NULLS, _INDEX_AT, _INDEX_SIZE = range(1, 10)
_TEXT_SIZE, _ENCODINGS, _ENCODINGS_STOP, _ELSEWHERE = range(10, 14)
_KIND, _ENCODING, _COUNT = range(1, 4)
COLUMNS = 14
_MOST_VALUES, _MOST_EXPANSION = 2**48, 2**24
_INDEX_ENTRY_BYTES = 10
_LARGEST_PAGE = 100 << 20  # A writer that does not count its pages is taken to end one only at this size.

_STATED = {4: _CODEC, 5: _VALUES, 6: _RAW_SIZE, 7: _SIZE, 9: _DATA_AT, 11: _DICTIONARY_AT, 12: {3: _NULLS}}
_STATED |= {2: _ENCODINGS, 13: {"row": _PAGE_COUNT, 1: _KIND, 2: _ENCODING, 3: _COUNT}, 16: {1: _TEXT_SIZE}}
_CHUNK = {"row": CHUNK, 1: _ELSEWHERE, 3: _STATED, 4: _INDEX_AT, 5: _INDEX_SIZE}
FOOTER = plan_of({2: SCHEMA, 4: {"row": GROUP, 1: _CHUNK, 3: _ROWS}, 5: METADATA, 6: WRITER})
OFFSET_INDEX = plan_of({1: {"row": 1, 1: 1, 3: 2}})
"""This gives each data page a row, with its offset and its first row in columns 1 and 2."""


@inline
def _text_size(data: Array, entry: Array) -> int:
    if 0 <= entry[_TEXT_SIZE] < _MOST_VALUES:
        return entry[_TEXT_SIZE]
    size, start = max(entry[_RAW_SIZE], 0), min(max(entry[_ENCODINGS], 0), len(data))
    for at in range(start + 1, min(max(entry[_ENCODINGS_STOP], 0), len(data))):
        if data[at] >> 1 in (t.PLAIN_DICTIONARY, t.RLE_DICTIONARY, t.DELTA_BYTE_ARRAY):  # Each is a doubled byte.
            size = min(size, t.HAS_PREFIXES if data[at] >> 1 == t.DELTA_BYTE_ARRAY else t.HAS_CODES)
    return size


@brief_kernel
def list_chunks(data: Array, entries: Array, group_rows: Array, chunks: Array) -> int:
    """Fill in each row group's rows and chunks from what `FOOTER` picked. Return a fault if their number is wrong.

    A chunk that is in another file, or has no metadata in the clear, gets a negative start.
    """
    group, leaf = -1, chunks.shape[1] - 1
    for entry in entries[1:]:
        if entry[0] == GROUP:
            if leaf != chunks.shape[1] - 1 or group + 1 == len(group_rows) or entry[_ROWS] < 0:
                return t.BAD_THRIFT
            group, leaf = group + 1, -1
            group_rows[group] = entry[_ROWS]
        elif entry[0] == CHUNK:
            leaf += 1
            if leaf == chunks.shape[1]:
                return t.BAD_THRIFT
            chunk, first = chunks[group, leaf], max(entry[_DATA_AT], -1)
            start = entry[_DICTIONARY_AT] if 0 < entry[_DICTIONARY_AT] < first else first
            chunk[t.CHUNK_START] = start if entry[_ELSEWHERE] == t.ABSENT else -1
            chunk[t.CHUNK_SIZE], chunk[t.CHUNK_RAW_SIZE] = max(entry[_SIZE], -1), max(entry[_RAW_SIZE], -1)
            chunk[t.CHUNK_VALUES], chunk[t.CHUNK_NULLS] = max(entry[_VALUES], -1), max(entry[_NULLS], -1)
            chunk[t.CHUNK_CODEC], chunk[t.CHUNK_DICTIONARY_SIZE] = entry[_CODEC], first - start
            chunk[t.CHUNK_TEXT_SIZE] = _text_size(data, entry)
            chunk[t.CHUNK_PAGES] = chunk[t.CHUNK_CODED_PAGES] = -1
            chunk[t.CHUNK_INDEX_START], chunk[t.CHUNK_INDEX_SIZE] = entry[_INDEX_AT], max(entry[_INDEX_SIZE], -1)
        elif entry[_KIND] in (t.DATA_PAGE, t.DATA_PAGE_V2) and 0 < entry[_COUNT] < 2**31:
            chunk, coded = chunks[group, leaf], entry[_ENCODING] in (t.PLAIN_DICTIONARY, t.RLE_DICTIONARY)
            chunk[t.CHUNK_PAGES] = max(chunk[t.CHUNK_PAGES], 0) + entry[_COUNT]
            chunk[t.CHUNK_CODED_PAGES] = max(chunk[t.CHUNK_CODED_PAGES], 0) + entry[_COUNT] * coded
    if leaf != chunks.shape[1] - 1 or group + 1 != len(group_rows):
        return t.BAD_THRIFT
    for group in range(len(chunks)):
        for chunk in chunks[group]:
            if chunk[t.CHUNK_PAGES] <= 0:  # The window rule depends on this guess, so it must never change.
                guess = max(chunk[t.CHUNK_INDEX_SIZE] // _INDEX_ENTRY_BYTES, chunk[t.CHUNK_RAW_SIZE] // _LARGEST_PAGE)
                chunk[t.CHUNK_PAGES] = max(1, guess)
    return 0


@brief_kernel
def check_chunks(chunks: Array, group_rows: Array, is_list: Array, file_size: int, faults: Array) -> None:
    """Give a fault to each leaf that has a chunk which does not lie in the file, or cannot have its group's rows."""
    for group, rows in enumerate(group_rows):
        for leaf in range(len(faults) if rows else 0):
            chunk = chunks[group, leaf]
            start, size, values = chunk[t.CHUNK_START], chunk[t.CHUNK_SIZE], chunk[t.CHUNK_VALUES]
            index, index_size = chunk[t.CHUNK_INDEX_START], chunk[t.CHUNK_INDEX_SIZE]
            fits = 0 < size <= file_size - max(start, 0) and chunk[t.CHUNK_DICTIONARY_SIZE] <= size
            fits &= 0 <= chunk[t.CHUNK_RAW_SIZE] // _MOST_EXPANSION <= size
            fits &= rows <= values < _MOST_VALUES and (is_list[leaf] or values == rows)
            fits &= index_size <= 0 or (index > 0 and index_size <= file_size - index)
            if start < 0 or not fits:
                faults[leaf] = t.ELSEWHERE if start < 0 else t.BAD_CHUNK
            elif not 0 <= chunk[t.CHUNK_CODEC] < t.CODECS or chunk[t.CHUNK_CODEC] == t.LZO:
                faults[leaf] = t.OTHER_CODEC
