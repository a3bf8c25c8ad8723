"""The columns of the tables that the Parquet kernels work on, and the numbers that parquet.thrift gives to things."""

SLACK = 64

# Physical types, kinds of page, encodings, and codecs.
BOOLEAN, INT32, INT64, INT96, FLOAT, DOUBLE, BYTE_ARRAY, FIXED_LEN_BYTE_ARRAY = range(8)
DATA_PAGE, INDEX_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = range(4)
PLAIN, PLAIN_DICTIONARY, RLE, BIT_PACKED, DELTA_BYTE_ARRAY, RLE_DICTIONARY = 0, 2, 3, 4, 7, 8
NO_CODEC, SNAPPY, GZIP, LZO, BROTLI, HADOOP_LZ4, ZSTD, LZ4, CODECS = range(9)

# A column chunk, as its footer describes it. A count that the footer does not give is -1, but PAGES is then a guess.
CHUNK_START, CHUNK_SIZE, CHUNK_RAW_SIZE, CHUNK_VALUES, CHUNK_CODEC, CHUNK_NULLS = range(6)
CHUNK_DICTIONARY_SIZE, CHUNK_PAGES, CHUNK_CODED_PAGES, CHUNK_INDEX_START, CHUNK_INDEX_SIZE = range(6, 11)
# This is at least what its text takes when decoded. If the footer does not show that, it is one of the reasons below.
CHUNK_TEXT_SIZE, CHUNK_COLUMNS = range(11, 13)
HAS_CODES, HAS_PREFIXES = -1, -2

# A leaf of the schema. A value exists where the definition level is the greatest, and has a slot from SLOT_LEVEL on.
LEAF_NUMBER, LEAF_TYPE, LEAF_WIDTH, LEAF_REPETITION, LEAF_DEFINITION, LEAF_SLOT_LEVEL, LEAF_WHOLE_ROWS = range(7)
# What it is decoded to: the bytes of a cell, the bits that stand for a null, and whether text had better stay as codes.
LEAF_CELL_WIDTH, LEAF_FILL, LEAF_WANTS_CODES = range(7, 10)
# Its chunk: where that starts and stops, the stored bytes of its dictionary and of a usual page, and its totals.
LEAF_START, LEAF_STOP, LEAF_DICTIONARY_SIZE, LEAF_PAGE_SIZE, LEAF_MOST_BYTES, LEAF_MOST_VALUES, LEAF_CODEC = range(
    10, 17
)
# How far that has been read: the next page's offset and first row, and the bytes known to be needed there.
LEAF_OFFSET, LEAF_ROW, LEAF_NEEDED, LEAF_LACKS_DICTIONARY = range(17, 21)
# The part of a buffer that gets its next bytes.
LEAF_READ_AT, LEAF_READ_SIZE = range(21, 23)
# What a range of rows has: its pairs of levels, its values, how many of those are codes, and its dictionary's entries.
LEAF_ENTRIES, LEAF_VALUES, LEAF_CODES, LEAF_DICTIONARY, LEAF_AS_CODES = range(23, 28)
# Where that range is decoded to.
LEAF_CELLS, LEAF_REPETITIONS, LEAF_DEFINITIONS, LEAF_COLUMNS = range(28, 32)

# A page, as its header describes it. COMPRESSED comes to say where it is to be decompressed, if at all.
PAGE_KIND, PAGE_RAW_SIZE, PAGE_SIZE, PAGE_CRC, PAGE_ENTRIES, PAGE_ROWS, PAGE_ENCODING, PAGE_COMPRESSED = range(1, 9)
PAGE_REPETITION_ENCODING, PAGE_DEFINITION_ENCODING = range(9, 11)
TO_SCRATCH, TO_TEXT_ROOM = 1, 2
# Where it is: its leaf, its offset in the file, its first row, and the address of its stored bytes.
PAGE_LEAF, PAGE_OFFSET, PAGE_ROW, PAGE_BODY = 0, 11, 12, 13
# The addresses and then the sizes of its repetition levels, its definition levels, and its values.
PAGE_REPETITIONS, PAGE_DEFINITIONS, PAGE_VALUES = range(14, 17)
PAGE_REPETITIONS_SIZE, PAGE_DEFINITIONS_SIZE, PAGE_VALUES_SIZE = range(17, 20)
# The addresses of the buffers that its levels and its values need kept alive, or 0.
PAGE_LEVELS_HOME, PAGE_VALUES_HOME = range(20, 22)
# Which of its entries and values a range of rows has.
PAGE_SKIPPED_ENTRIES, PAGE_TAKEN_ENTRIES, PAGE_SKIPPED_VALUES, PAGE_TAKEN_VALUES, PAGE_COLUMNS = range(22, 27)

ABSENT = -(2**63)
"""A field that a Thrift struct does not have gets this value."""

# A kernel that finds damage returns one of these.
BAD_THRIFT, BAD_HEADER, BAD_SIZE, BAD_LEVELS, BAD_VALUES, BAD_CODE, BAD_ROWS, BAD_CHUNK = range(-1, -9, -1)
OLD_LEVELS, ELSEWHERE, OTHER_CODEC = -9, -10, -11
FAULTS = {
    BAD_THRIFT: "its metadata cannot be parsed",
    BAD_HEADER: "a page's header makes no sense",
    BAD_SIZE: "a page's size does not fit its contents or its column",
    BAD_LEVELS: "a page's levels are cut short or out of range",
    BAD_VALUES: "a page's values are cut short",
    BAD_CODE: "a page has a code that is not in its dictionary",
    BAD_ROWS: "a column's pages do not have the rows that the footer gives",
    BAD_CHUNK: "its footer gives a column a place or a size that it cannot have",
}
UNSUPPORTED = {
    OLD_LEVELS: "levels in the old BIT_PACKED encoding",
    ELSEWHERE: "a column that is encrypted, or in another file",
    OTHER_CODEC: "the LZO codec, or one that is unknown",
}
