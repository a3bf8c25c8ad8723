"""Output to an object store: S3, as a local server plays it."""

import gzip
import itertools
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer
from parquet_helpers import numbered
from pyarrow import fs

from croupier import permutation, scan_parquet, shuffle_files

BUCKETS = (f"bucket{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def endpoint():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"EC2_METADATA_DISABLED": "true", "ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b"}.items():
            patch.setenv(f"AWS_{name}", value)
        (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
        yield f"127.0.0.1:{server.get_host_and_port()[1]}"
        server.stop()


class Bucket:
    def __init__(self, endpoint):
        self._name, self._options = next(BUCKETS), f"region=us-east-1&scheme=http&endpoint_override={endpoint}"
        s3 = fs.S3FileSystem(region="us-east-1", scheme="http", endpoint_override=endpoint, allow_bucket_creation=True)
        s3.create_dir(self._name)
        self.system = fs.SubTreeFileSystem(self._name, s3)

    def uri(self, key):
        return f"s3://a:SECRET@{self._name}/{key}?{self._options}"

    def keys(self):
        return sorted(own.path for own in self.system.get_file_info(fs.FileSelector("", recursive=True)) if own.is_file)


@pytest.fixture
def bucket(endpoint):
    return Bucket(endpoint)


@pytest.mark.parametrize("memory", ["1GiB", 20_000])
def test_shards_are_written_and_replaced(bucket, memory, tmp_path):
    done = shuffle_files(numbered(tmp_path), bucket.uri("my%20set"), seed=0, shards=3, memory=memory)
    assert bucket.keys() == [f"my set/part-0000{i}.parquet" for i in range(3)]
    assert "SECRET" not in str(done) and done.files[2].endswith("/my%20set/part-00002.parquet")
    with pytest.raises(FileExistsError, match="--overwrite"):
        shuffle_files(tmp_path, bucket.uri("my%20set"), shards=2)
    with pytest.raises(ValueError, match="holds inputs"):
        shuffle_files(bucket.uri("my%20set"), bucket.uri("my%20set"), overwrite=True)
    shuffle_files(tmp_path, bucket.uri("my%20set"), seed=1, shards=2, memory=memory, overwrite=True)
    assert len(bucket.keys()) == 2
    assert pq.read_table("my set", filesystem=bucket.system)["id"].to_pylist() == permutation(1200, seed=1).tolist()


def test_single_files_of_any_format(bucket, tmp_path):
    (source := tmp_path / "a.csv").write_text("a\n1\n2\n3\n")
    for name in ("x/a.csv.gz", "x/a.parquet"):
        shuffle_files(source, bucket.uri(name), seed=0)
    expected = (permutation(3, seed=0) + 1).tolist()
    assert gzip.decompress(bucket.system.open_input_file("x/a.csv.gz").read()).split()[1:] == [
        b"%d" % i for i in expected
    ]
    assert scan_parquet(bucket.uri("x/a.parquet")).read()["a"].to_pylist() == expected
    with pytest.raises(FileExistsError, match="which is no shard"):
        shuffle_files(source, bucket.uri("x"), overwrite=True)
    assert shuffle_files(source, (tmp_path / "b c.csv").as_uri()).files == [str(tmp_path / "b c.csv")]


def test_a_failure_leaves_nothing(bucket, tmp_path):
    def interrupt(phase, done, total):
        if len(bucket.keys()) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        shuffle_files(numbered(tmp_path), bucket.uri("set"), shards=4, progress=interrupt)
    assert bucket.keys() == []


def test_a_killed_run_leaves_what_no_reader_takes_for_whole(bucket, tmp_path):
    (tmp_path / "in").mkdir()
    code = f"""if 1:
        import os, croupier
        calls = iter([False, False, True])
        paths = {str(numbered(tmp_path / "in"))!r}, {bucket.uri("set")!r}
        croupier.shuffle_files(*paths, shards=4, progress=lambda *_: next(calls) and os._exit(9))
    """
    assert subprocess.run([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(tmp_path)}).returncode == 9
    assert len(bucket.keys()) == 3
    for key in ("set", "set/*.parquet"):
        with pytest.raises(ValueError, match="has not finished"):
            scan_parquet(bucket.uri(key))
    with pytest.raises(pa.ArrowInvalid):
        pq.read_table("set", filesystem=bucket.system)
    command = [
        sys.executable,
        "-m",
        "croupier",
        "shuffle",
        tmp_path / "in",
        "-o",
        bucket.uri("set"),
        "--overwrite",
        "--columns",
        "id",
    ]
    assert "SECRET" not in subprocess.run(command, check=True, capture_output=True, text=True).stderr
    assert scan_parquet(bucket.uri("set")).read().shape == (1200, 1)
