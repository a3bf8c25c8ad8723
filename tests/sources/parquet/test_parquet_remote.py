"""Object storage, and storage that fails."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer
from parquet_helpers import as_lists, numbered, shuffled_table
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
    finally:
        server.stop()


class Flaky(fs.FSSpecHandler):
    """Local files, of which the reads whose numbers are in `failing` fail."""

    def __init__(self, failing):
        import fsspec

        super().__init__(fsspec.filesystem("file"))
        self.failing, self.reads = failing, 0

    def open_input_file(self, path):
        handler = self

        class File(io.FileIO):
            def read(self, size=-1):
                handler.reads += 1
                if handler.reads in handler.failing:
                    raise ConnectionResetError("the line dropped")
                return super().read(size)

        return pa.PythonFile(File(path), "r")


def test_a_read_that_fails_once_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("croupier.sources.parquet.blocks._BATCH_BYTES", 200)
    monkeypatch.setattr("croupier.sources.parquet.blocks._LEAST_COLUMN_BYTES", 1)
    monkeypatch.setattr("croupier.sources.parquet.reader._REMOTE_READ_BYTES", 64)
    monkeypatch.setattr("croupier.sources.parquet.errors._RETRY_PAUSES", (0, 0))
    numbered(tmp_path, files=2, group=400, data_page_size=1, write_batch_size=100)
    counting = Flaky(())
    wanted = epoch(tmp_path, filesystem=fs.PyFileSystem(counting))
    for failing in range(1, counting.reads + 1, 2):
        assert epoch(tmp_path, filesystem=fs.PyFileSystem(Flaky({failing}))) == wanted
    with pytest.raises(OSError, match=r"part-\d\.parquet.*the line dropped"):
        epoch(tmp_path, filesystem=fs.PyFileSystem(Flaky(range(counting.reads - 5, 10**9))))
