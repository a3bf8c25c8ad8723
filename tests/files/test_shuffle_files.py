import decimal
import gzip
import os
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from optional import pl
from parquet_helpers import SAMPLES, write

from croupier import permutation, shuffle, shuffle_files, take

BUDGETS = ["1GiB", 4096]


def run(tmp_path, name, data, **options):
    (tmp_path / name).write_bytes(data)
    output = tmp_path / f"out-{name}"
    shuffle_files(tmp_path / name, output, **{"seed": 1, "overwrite": True, **options})
    assert sorted(os.listdir(tmp_path)) == sorted([name, output.name])
    return output.read_bytes()


def shuffled(records):
    return b"".join(shuffle(records, seed=1))


@pytest.mark.parametrize("memory", ["1GiB", 200_000, 4096])
@pytest.mark.parametrize("shards", [None, 1, 7])
@pytest.mark.parametrize("workers", [0, 3])
def test_the_order_is_the_permutation_whatever_the_plan(tmp_path, memory, shards, workers):
    lines = [b"%d%s\n" % (i, b"x" * (200 if i % 97 == 0 else i % 9)) for i in range(6000)]
    (folder := tmp_path / "b").mkdir()
    (tmp_path / "z.txt").write_bytes(b"".join(lines[:100]))
    (folder / "1.txt.gz").write_bytes(
        gzip.compress(b"".join(lines[100:900])) + gzip.compress(b"".join(lines[900:2000]))
    )
    (folder / "2.TXT").write_bytes(b"".join(lines[2000:]))
    (folder / "3.txt").touch()
    with ThreadPoolExecutor(3) as pool:
        options = {"memory": memory, "shards": shards, "executor": pool if workers else None}
        done = shuffle_files([tmp_path / "z.txt", folder], tmp_path / "out", seed=1, **options)
    parts = [open(path, "rb").read() for path in done.files]  # noqa: SIM115
    assert b"".join(parts) == shuffled(lines)
    assert {part.count(b"\n") for part in parts} <= {6000 // (shards or 1), 6000 // (shards or 1) + 1}
    assert (done.records, done.seed, done.spilled_bytes > 0) == (6000, 1, memory != "1GiB")
    assert sorted(os.listdir(tmp_path)) == ["b", "out", "z.txt"]


@pytest.mark.parametrize("memory", BUDGETS)
@pytest.mark.parametrize("bom", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize(
    ("name", "sep"), [("a.csv", b","), ("a.CSV", b";"), ("a.csv", b"\t"), ("a.csv", b"|"), ("a.tsv", b"\t")]
)
def test_csv_as_people_save_it(tmp_path, name, sep, end, bom, memory):
    fields = [b'"a\nb"', b'"say ""hi"""', b'5" pipe', b"caf\xe9", b"007", b"1e3", b"", b'"x' + sep + b'\r\n\r\ny"']
    header, records = sep.join([b'"id"', b"v"]) + end, [b"%d" % i + sep + fields[i % 8] + end for i in range(201)]
    data = (
        bom + end + header + b"".join(records[:50]) + (end + b"  " + end) * 2 + b"".join(records[50:]).removesuffix(end)
    )
    assert run(tmp_path, name, data, memory=memory) == bom + header + shuffled(records)
    assert run(tmp_path, name, data, memory=memory, header=False) == bom + shuffled([header, *records])


@pytest.mark.parametrize("memory", BUDGETS)
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_blank_lines_are_records_only_in_plain_lines(tmp_path, end, memory):
    lines = [(b'{"a": "\\"%d \xe9"}' % i if i % 3 else b" " * (i % 2)) + end for i in range(1, 300)]
    data = b"".join(lines).removesuffix(end)
    assert run(tmp_path, "a.jsonl", b"\xef\xbb\xbf" + data, memory=memory) == shuffled(
        [line for line in lines if line.strip()]
    )
    assert run(tmp_path, "a.jsonl", data, memory=memory, format="lines") == shuffled(lines)


@pytest.mark.parametrize(
    ("name", "data", "out"),
    [("a.txt", b"", b""), ("a.txt", b"x", b"x\n"), ("a.csv", b"a,b", b"a,b\n"), ("a.csv", b"\n\n", b"")],
)
def test_next_to_nothing(tmp_path, name, data, out):
    assert run(tmp_path, name, data) == out


def test_several_csv_inputs_share_one_header(tmp_path):
    for name, data in {
        "1.csv": b"a,b\n1,2",
        "2.csv": b"\xef\xbb\xbfa,b\r\n3,4\r\n",
        "3.csv": b"",
        "README.md": b"notes",
    }.items():
        (tmp_path / name).write_bytes(data)
    shuffle_files(tmp_path, tmp_path / "_out", seed=0, shards=3)
    assert sorted(path.read_bytes() for path in (tmp_path / "_out").iterdir()) == [
        b"a,b\n",
        b"a,b\n1,2\n",
        b"a,b\n3,4\r\n",
    ]
    (tmp_path / "4.csv").write_bytes(b"b,a\n5,6\n")
    with pytest.raises(ValueError, match=r"4\.csv' has the header 'b,a'"):
        shuffle_files(tmp_path / "*.csv", tmp_path / "_other.csv")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", b'a,b\n1,2\n3,"x\n4,5\n', "line 3: a quote"),
        *(
            ("a.csv", "a,b\n1,2\n".encode(codec), "line 1: this is UTF-16")
            for codec in ("utf-16", "utf-16-be", "utf-32")
        ),
        ("a.csv", b"Sales report\n\na,b\n1,2\n3,4\n", "line 1: .*title.*line 3"),
        ("a.csv", b"Sales, 2020\na;b;c\n1;2;3\n4;5;6\n", "line 1: .*title.*line 2"),
        ("a.csv", b"\nSales,,\na,b,c\n1,2,3\n", "line 2: .*title.*line 3"),
        ("a.csv", b"sep=;\na;b;c\n1;2;3\n", "line 1: .*title"),
        ("a.csv", gzip.compress(b"a,b\n", mtime=0), "gzip"),
        ("a.csv.gz", gzip.compress(b"a,b\n" * 999, mtime=0)[:-20], r"Cannot read .*a\.csv\.gz"),
        ("a.jsonl", b'[\n {"a": 1},\n {"a": 2}\n]\n', "line 1: .*not JSON Lines"),
        ("a.dat", b"1\n", "names no format"),
    ],
)
def test_what_cannot_be_split_safely_is_refused(tmp_path, name, data, message):
    with pytest.raises((OSError, ValueError), match=message):
        run(tmp_path, name, data)
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize(("suffix", "codec"), [(".gz", "gzip"), (".ZST", "zstd")])
def test_compression(tmp_path, suffix, codec):
    lines = [b"%d\n" % i for i in range(500)]
    out = run(tmp_path, "a.txt" + suffix, pa.compress(b"".join(lines), codec, asbytes=True), memory=4096)
    assert pa.input_stream(pa.py_buffer(out), codec).read() == shuffled(lines)


def test_an_existing_output_is_replaced_only_when_asked_and_safe(tmp_path):
    lines = [b"%d\n" % i for i in range(900)]
    (source := tmp_path / "a.txt").write_bytes(b"".join(lines))
    shuffle_files(source, tmp_path / "shards", shards=3)
    for output in (source, tmp_path / "shards"):
        with pytest.raises(FileExistsError, match="overwrite"):
            shuffle_files(source, output)
    with pytest.raises(FileExistsError, match="no shard"):
        shuffle_files(source, tmp_path, shards=2, overwrite=True)
    with pytest.raises(ValueError, match="among the inputs"):
        shuffle_files(tmp_path, source, overwrite=True)
    with pytest.raises(ValueError, match="Only CSV, TSV and JSON Lines are converted"):
        shuffle_files(source, tmp_path / "b.parquet")
    source.chmod(0o600)
    shuffle_files(source, source, seed=1, overwrite=True, memory=4096)
    assert source.read_bytes() == shuffled(lines)
    assert os.name == "nt" or source.stat().st_mode & 0o777 == 0o600
    done = shuffle_files(tmp_path / "shards", tmp_path / "shards", shards=2, overwrite=True)
    assert (done.records, sorted(os.listdir(tmp_path / "shards"))) == (900, ["part-00000.txt", "part-00001.txt"])


@pytest.mark.parametrize("inputs", ["set/part-0000[12].txt", "set/part-00003.txt", "alias/part-0000[12].txt"])
def test_shards_that_are_no_input_are_never_replaced_by_some_that_are(tmp_path, inputs):
    (source := tmp_path / "a.txt").write_text("line\n" * 100)
    shuffle_files(source, folder := tmp_path / "set", shards=10)
    (tmp_path / "alias").symlink_to(folder)
    with pytest.raises(ValueError, match=r"more shards such as 'part-00000\.txt'"):
        shuffle_files(tmp_path / inputs, folder, shards=2, overwrite=True)
    assert [path.read_text() for path in folder.iterdir()] == ["line\n" * 10] * 10


@pytest.mark.parametrize("memory", BUDGETS)
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("row", [b"%s", b"1\t%s", b"%s\tx\t"])
def test_quotes_in_a_tsv_that_may_mean_nothing(tmp_path, row, end, memory):
    header, *records = (row % title + end for title in (b"title", b'"Half a quote', b"plain", b'Single 12"', b"last"))
    records = records[-1:] * 500 + records
    data = header + b"".join(records)
    with pytest.raises(ValueError, match=r"line 502: .*--quotes.*--no-quotes"):
        run(tmp_path, "a.tsv", data, memory=memory)
    assert run(tmp_path, "a.tsv", data, memory=memory, quotes=False) == header + shuffled(records)
    joined = [*records[:500], b"".join(records[500:503]), records[503]]
    assert run(tmp_path, "a.tsv", data, memory=memory, quotes=True) == header + shuffled(joined)


@pytest.mark.parametrize("memory", BUDGETS)
@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("values", [[1, None, 3, None], [None, None], [None, "a;b", "", "c", "d,e", " "] * 300])
def test_in_one_column_a_blank_line_is_a_missing_value(tmp_path, values, end, memory):
    data = pl.DataFrame({"a": values}).write_csv(line_terminator=end).encode()
    header, *records = data.splitlines(keepends=True)
    assert len(records) == len(values)
    assert run(tmp_path, "a.csv", end.encode() + data, memory=memory) == header + shuffled(records)


@pytest.mark.parametrize("failure", ["task", "progress"])
def test_no_task_outlives_a_failed_shuffle(tmp_path, failure):
    """Like Dask's, this executor's futures say that they are cancelled while their tasks still run."""
    finished = []

    class Executor(ThreadPoolExecutor):
        def submit(self, task, *arguments):
            future, first = Future(), not futures

            def work():
                time.sleep(0 if first else 0.05)
                try:
                    result = 1 / 0 if first and failure == "task" else task(*arguments)
                    settle = partial(future.set_result, result)
                except Exception as error:
                    settle = partial(future.set_exception, error)
                finished.append(bool(list(tmp_path.glob(".croupier-*"))))
                settle()

            futures.append(super().submit(work))
            return future

    futures = []
    source = write(tmp_path / "a.parquet", {"id": np.arange(5000)}, row_group_size=500)
    with Executor(2) as executor, pytest.raises(ZeroDivisionError):
        shuffle_files(source, tmp_path / "out.parquet", memory=40_000, executor=executor, progress=lambda *_: 1 / 0)
    assert finished == [True] * len(futures) != [True]
    assert os.listdir(tmp_path) == ["a.parquet"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("memory", BUDGETS)
def test_a_pipe_is_read_once(tmp_path, memory):
    lines = [b"%d,x\n" % i for i in range(2000)]
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[b"a,b\n" + b"".join(lines)], daemon=True).start()
    shuffle_files(pipe, tmp_path / "out.csv", seed=1, memory=memory)
    assert (tmp_path / "out.csv").read_bytes() == b"a,b\n" + shuffled(lines)


@pytest.mark.parametrize("memory", ["1GiB", 60_000])
def test_parquet_keeps_its_schema(tmp_path, memory):
    ids = np.arange(6000)
    columns = {
        "id": ids,
        "when": pa.array(ids, pa.timestamp("ns", "Asia/Tokyo")),
        "price": [decimal.Decimal(int(i)) / 4 if i % 5 else None for i in ids],
        "nested": [{"a": [int(i)] * (i % 3), "b": str(i)} for i in ids],
        "size": pa.array(pd.Categorical.from_codes(ids % 2 + 1, ["xs", "s", "m"], ordered=True)),
        "word": pa.array(ids.astype(str)).dictionary_encode(),
    }
    table = pa.table(columns, metadata={"origin": "test"})
    table = table.cast(table.schema.set(0, pa.field("id", pa.int64(), False, {"unit": "row"})))
    first, second = (
        write(tmp_path / name, part, row_group_size=700, compression="zstd")
        for name, part in (("z.parquet", table[:2500]), ("a.parquet", table[2500:]))
    )
    done = shuffle_files([first, second], tmp_path / "out", seed=1, memory=memory, shards=2)
    got = pq.read_table(tmp_path / "out")
    assert got.schema.equals(pq.read_table(first).schema, check_metadata=True)
    assert got.to_pylist() == take(table.to_pylist(), permutation(6000, seed=1))
    assert got["size"].chunk(0).dictionary.to_pylist() == ["xs", "s", "m"]
    assert pq.read_metadata(done.files[0]).row_group(0).column(0).compression == "ZSTD"


def test_partitions_become_columns_and_empty_shards_are_parquet(tmp_path):
    write(tmp_path / "in/day=3/a.parquet", {"v": [1]})
    done = shuffle_files(tmp_path / "in", tmp_path / "out", shards=2)
    assert [pq.read_table(path).to_pydict() for path in done.files] == [{"v": [], "day": []}, {"v": [1], "day": [3]}]


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_parquet_from_many_writers(tmp_path, path):
    table = pq.read_table(path)
    shuffle_files(path, tmp_path / "out.parquet", seed=1, memory=max(4096, table.nbytes // 2, 10 * len(table)))
    got = pq.read_table(tmp_path / "out.parquet")
    assert got.schema.equals(table.schema)
    assert repr(got.to_pylist()) == repr(take(table.to_pylist(), permutation(len(table), seed=1)))


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs a list of the open files")
@pytest.mark.parametrize("memory", ["1GiB", 20_000])
@pytest.mark.parametrize("shards", [None, 3])
@pytest.mark.parametrize("name", ["a.txt", "a.csv.gz", "a.parquet"])
def test_no_file_is_open_when_it_is_moved_or_removed(tmp_path, monkeypatch, name, shards, memory):
    """Windows refuses that."""
    path, touched, still_open = tmp_path / name, [], []
    if name == "a.parquet":
        pq.write_table(pa.table({"a": np.arange(6000)}), path, row_group_size=900)
    else:
        with pa.output_stream(path) as stream:
            stream.write(b"".join(b"%d\n" % i for i in range(6000)))

    def watched(call, *paths, **options):
        held = [os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]
        touched.extend(map(str, paths))
        still_open.extend(own for own in held for path in paths if f"{own}/".startswith(f"{path}/"))
        return call(*paths, **options)

    for call in (os.replace, os.rename, os.unlink):
        monkeypatch.setattr(os, call.__name__, partial(watched, call))
    output = tmp_path / "out" if shards else path
    shuffle_files(path, output, shards=shards, memory=memory, overwrite=True)
    assert str(output) in touched
    assert not still_open
