"""Object storage, and storage that fails."""

import threading

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer
from parquet_helpers import as_lists, numbered, shuffled_table, write
from pyarrow import fs

from croupier import Loader, scan_parquet


def epoch(paths, **options):
    return as_lists(Loader(scan_parquet(paths, **options), 64, shuffle=True, seed=0, memory=6000))


def test_s3(tmp_path, monkeypatch):
    for name, value in {"EC2_METADATA_DISABLED": "true", "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    out = tmp_path / "_out.parquet"
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = f"127.0.0.1:{server.get_host_and_port()[1]}"
        s3 = fs.S3FileSystem(region="us-east-1", scheme="http", endpoint_override=endpoint, allow_bucket_creation=True)
        s3.create_dir("bucket")
        for path in numbered(tmp_path, group=200).iterdir():
            with s3.open_output_stream(f"bucket/set/{path.name}") as stream:
                stream.write(path.read_bytes())
        assert epoch("s3://bucket/set/", filesystem=s3) == epoch(tmp_path)
        assert epoch(f"s3://bucket/set?region=us-east-1&scheme=http&endpoint_override={endpoint}") == epoch(tmp_path)
        for number in range(3):
            with s3.open_output_stream(f"bucket/my set/{number}.parquet") as stream:
                pq.write_table(pa.table({"id": [number]}), stream)
        uri = f"s3://test:SEC%2FRET@bucket/my%20set/{{}}?region=us-east-1&scheme=http&endpoint_override={endpoint}"
        for paths in ([uri.format("0.parquet"), uri.format("1.parquet")], uri.format("[01].parqu?t")):
            assert sorted(epoch(paths)["id"]) == shuffled_table(paths, out, overwrite=True)["id"].to_pylist() == [0, 1]
        with pytest.raises(FileNotFoundError, match=r"^There is no file or folder 'bucket/my set/9'"):
            epoch([uri.format("0.parquet"), uri.format("9")])
        scan = scan_parquet(uri.format("0.parquet"))
        s3.copy_file("bucket/my set/1.parquet", "bucket/my set/0.parquet")
        with pytest.raises(ValueError, match=r"0\.parquet' has changed"):
            list(Loader(scan, 1))
        scan = scan_parquet(uri.format("2.parquet"))
        s3.open_output_stream("bucket/my set/2.parquet").close()
        with pytest.raises(ValueError, match=r"2\.parquet' has changed"):
            list(Loader(scan, 1))
    finally:
        server.stop()


class Store(fsspec.AbstractFileSystem):
    """A store of local files, which reads ahead as fsspec's do. The requests whose numbers are in `failing` fail."""

    cachable = False

    def __init__(self, failing=(), error=None, together=1):
        super().__init__()
        self.failing, self.error, self.requests = failing, error, []
        self.meeting = threading.Barrier(together)

    def ls(self, path, detail=True, **options):
        return fsspec.filesystem("file").ls(path, detail)

    def info(self, path, **options):
        return fsspec.filesystem("file").info(path)

    def _open(self, path, mode="rb", **options):
        return StoreFile(self, path, **options)


class StoreFile(fsspec.spec.AbstractBufferedFile):
    def _fetch_range(self, start, end):
        self.fs.requests.append(end - start)
        if len(self.fs.requests) in self.fs.failing:
            if self.fs.error is None:
                return bytes((end - start) // 2)
            raise self.fs.error
        if end - start > 50_000 and self.fs.meeting.parties > 1:
            self.fs.meeting.wait(60)
        with open(self.path, "rb") as file:
            file.seek(start)
            return file.read(end - start)


class PayloadError(Exception):
    """Like aiohttp's and httpx's errors, this is no OSError."""


@pytest.mark.parametrize("error", [PayloadError("the line dropped"), ConnectionResetError("the line dropped"), None])
@pytest.mark.parametrize("group", [20, 400])
def test_a_read_that_fails_once_loses_nothing(tmp_path, monkeypatch, group, error):
    monkeypatch.setattr("croupier.sources.storage._RETRY_PAUSES", (0, 0))
    numbered(tmp_path, files=2, group=group, data_page_size=1, write_batch_size=100)
    wanted = epoch(tmp_path, filesystem=(counting := Store()))
    assert wanted == epoch(tmp_path) == epoch(tmp_path, filesystem=fs.PyFileSystem(fs.FSSpecHandler(Store())))
    for failing in range(1, len(counting.requests), 1 + len(counting.requests) // 12):
        assert epoch(tmp_path, filesystem=Store({failing}, error)) == wanted
    with pytest.raises(OSError, match=r"part-\d\.parquet.*(the line dropped|cut short) \(tried 3 times"):
        epoch(tmp_path, filesystem=Store(range(len(counting.requests) // 2, 10**9), error))


def wide(path, **options):
    rng = np.random.default_rng(0)
    return write(path, {f"c{i}": rng.random(64_000) for i in range(12)}, use_dictionary=False, **options)


@pytest.mark.parametrize("names", [range(12), range(0, 12, 2), [0, 1, 2, 3, 5, 6, 7]])
def test_requests_are_merged_and_fetch_little_that_is_not_needed(tmp_path, names):
    size, store = wide(tmp_path / "a.parquet", row_group_size=2000).stat().st_size, Store()
    scan = scan_parquet(tmp_path, columns=[f"c{i}" for i in names], filesystem=store)
    assert len(as_lists(Loader(scan, 500, shuffle=True, seed=0, memory="2MB", interleave=4))["c0"]) == 64_000
    assert sum(store.requests) < 1.5 * size * len(names) / 12
    assert len(store.requests) <= 2 + 32 * (5 if names[1] == 2 else 1)


def test_requests_run_side_by_side(tmp_path):
    wide(tmp_path / "a.parquet", row_group_size=4000)
    scan = scan_parquet(tmp_path, filesystem=(store := Store()))
    store.meeting = threading.Barrier(8)
    assert len(as_lists(Loader(scan, 500))["c0"]) == 64_000


def test_damage_is_reported_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", None)
    data = bytearray((path := wide(tmp_path / "a.parquet", write_page_checksum=True)).read_bytes())
    data[5000] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match=r"a\.parquet' is damaged: a page does not match its checksum"):
        list(Loader(scan_parquet(path, filesystem=Store()), 500))


@pytest.mark.parametrize("index", [False, True])
def test_parts_of_row_groups_are_fetched_ahead_in_few_requests(tmp_path, index):
    rng, n = np.random.default_rng(0), 24_000
    columns = {"id": np.arange(n), "text": [rng.bytes(size) for size in rng.integers(0, 2000, n)]}
    options = {"data_page_size": 50_000, "write_batch_size": 16, "use_dictionary": False, "write_page_index": index}
    size = write(tmp_path / "a.parquet", columns, row_group_size=n // 4, **options).stat().st_size

    def batches(**options):
        return as_lists(Loader(scan_parquet(tmp_path, **options), 99, shuffle=True, seed=0, memory="8MB", interleave=2))

    assert batches(filesystem=(store := Store())) == batches()
    assert sum(store.requests) < 1.5 * size
    assert len(store.requests) < 100
