"""Which files are read. The Loader and the command must agree on it."""

import gzip
import json
import os
import shutil
import sys
import traceback

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from optional import deltalake
from parquet_helpers import read, shuffled_table, write

from croupier import Loader, scan_parquet, shuffle_files


@pytest.fixture(params=["loader", "command"])
def ids(request, tmp_path_factory):
    """A function from paths to their sorted ids."""

    def through_the_command(paths):
        return shuffled_table(paths, tmp_path_factory.mktemp("out") / "out.parquet").to_pydict()

    return lambda paths: sorted((read if request.param == "loader" else through_the_command)(paths)["id"])


def lines(inputs, tmp_path_factory, **options):
    shuffle_files(inputs, out := tmp_path_factory.mktemp("out") / "out", **options)
    return sorted(out.read_text().splitlines())


def delta(folder, **options):
    deltalake.write_deltalake(folder, pa.table({"id": [0, 1, 2], "shop": ["a b/%", "x", "x"]}), **options)
    deltalake.DeltaTable(folder).delete("id = 1")
    return folder


@pytest.mark.parametrize("keys", [None, ["shop"]])
def test_a_delta_table_gives_its_current_rows(tmp_path, ids, keys):
    table = delta(tmp_path / "lake" / "table", partition_by=keys)
    assert ids(table) == ids(table / "**/*.parquet") == ids(tmp_path / "lake") == [0, 2]
    if keys:
        assert ids(table / "shop=x") == ids(table / "shop=x/*") == [2]
    deltalake.DeltaTable(table).optimize.compact()
    deltalake.write_deltalake(table, pa.table({"id": [7], "shop": ["y"]}), mode="overwrite")
    assert ids(table) == [7]
    assert ids(deltalake.DeltaTable(table, version=0).file_uris()) == [0, 1, 2]


def test_a_delta_table_in_a_store(tmp_path):
    table = delta(tmp_path / "table")
    deltalake.DeltaTable(table).create_checkpoint()
    deltalake.DeltaTable(table).delete("id = 0")
    (memory := fsspec.filesystem("memory")).put(str(table), "/delta", recursive=True)
    assert read("memory://delta", filesystem=memory)["id"] == [2]


@pytest.mark.parametrize(
    ("configuration", "message"),
    [
        ({"delta.enableDeletionVectors": "true"}, "Delta table .* deletion vectors.* Export"),
        ({"delta.columnMapping.mode": "name"}, "Delta table .* column mapping.* Export"),
    ],
)
def test_delta_features_that_change_the_rows_are_refused(tmp_path, ids, configuration, message):
    deltalake.write_deltalake(tmp_path, pa.table({"id": [0]}), configuration=configuration)
    with pytest.raises(ValueError, match=message):
        ids(tmp_path)


def test_a_delta_table_that_lacks_a_file_or_its_package(tmp_path, ids, monkeypatch):
    os.remove(deltalake.DeltaTable(delta(tmp_path)).file_uris()[0])
    with pytest.raises(FileNotFoundError, match=r"Delta table .* not there"):
        ids(tmp_path)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(ImportError, match=r"Delta table .* 'delta' extra"):
        ids(tmp_path)


@pytest.mark.parametrize(
    ("marker", "format"),
    [
        ("metadata/00001-ab.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("snapshot/snapshot-1", "Paimon"),
        ("data/ducklake-0197a0f0-0000-7000-8000-000000000000.parquet", "DuckLake"),
    ],
)
def test_other_table_formats_are_refused_by_name(tmp_path, ids, marker, format):
    file = write(tmp_path / "table/data/0.parquet", {"id": [0]})
    write(tmp_path / "table" / marker, {"id": [1]})
    for paths in (tmp_path, tmp_path / "table", file.parent, tmp_path / "table/**/*.parquet"):
        with pytest.raises(ValueError, match=f"{format} table.* Export"):
            ids(paths)
    assert ids(file) == [0]


def test_a_spark_stream_gives_what_it_committed(tmp_path, ids):
    for number in range(3):
        write(tmp_path / f"{number}.parquet", {"id": [number]})
    (tmp_path / "_spark_metadata").mkdir()
    for batch, number in enumerate((0, 2)):
        entry = json.dumps({"path": f"s3a://elsewhere/{number}.parquet", "action": "add"})
        (tmp_path / "_spark_metadata" / str(batch)).write_text(f"v1\n{entry}")
    assert ids(tmp_path) == [0, 2]


@pytest.mark.parametrize("folder", ["run [v2]", "run ?", "run *"])
def test_a_folder_that_exists_is_no_pattern(tmp_path, ids, monkeypatch, folder):
    write(tmp_path / folder / "a.parquet", {"id": [1]})
    write(tmp_path / "run v" / "a.parquet", {"id": [2]})
    monkeypatch.chdir(tmp_path / folder)
    monkeypatch.setenv("HOME", str(tmp_path / folder))
    assert ids("*.parquet") == ids("~/*.parquet") == ids(tmp_path / folder / "*.parquet") == [1]
    assert ids("../run [uv]/*.parquet") == [2]


def test_links(tmp_path, ids):
    data = write(tmp_path / "set/v2/a.parquet", {"id": [1]}).parent.parent
    (data / "b.parquet").symlink_to(write(tmp_path / "blobs/deep/0f3a", {"id": [2]}))
    (data / "README.md").symlink_to("nothing")
    (tmp_path / "deep").symlink_to(tmp_path / "blobs/deep")
    assert ids(data) == [1, 2]
    assert ids(f"{tmp_path}/deep/../deep") == [2]
    for name, target in {"gone.parquet": "nothing", "gone": "nothing", "latest": "v2", "up": "."}.items():
        (data / name).symlink_to(target)
        for paths in (data, data / "**/*.parquet"):
            with pytest.raises((FileNotFoundError, ValueError), match=f"link '{data / name}'"):
                ids(paths)
        assert ids(data / "b*") == [2]
        (data / name).unlink()
    with pytest.raises(ValueError, match="named twice"):
        ids([data, data / "v2"])


def test_notes_beside_parquet(tmp_path, ids):
    for number, name in enumerate(["license_plates.parquet", "README.parquet", "readme_texts", "000000_0"]):
        write(tmp_path / name, {"id": [number]})
    for name in ("LICENSE", "LICENSE-MIT", "license.txt", "README", "NOTICE", "notes.txt", "info.json", "a.md"):
        (tmp_path / name).write_text("notes")
    assert ids(tmp_path) == ids(tmp_path / "*") == [0, 1, 2, 3]


def test_a_file_with_the_formats_extension_is_never_a_note(tmp_path, tmp_path_factory):
    for name in ("faces", "license_plates", "README"):
        (tmp_path / f"{name}.jsonl").write_text(f'"{name}"\n')
    (tmp_path / "spark.json").write_text('"one"\n"two"\n')
    for name in ("LICENSE", "README.txt", "info.json", "state.json"):
        (tmp_path / name).write_text(json.dumps({"a": 1}, indent=2 if name == "info.json" else None))
    assert lines(tmp_path, tmp_path_factory) == ['"README"', '"faces"', '"license_plates"', '"one"', '"two"']


def test_json_with_an_object_on_each_line(tmp_path, tmp_path_factory):
    (tmp_path / "c4.0.json.gz").write_bytes(gzip.compress(b'{"a": 1}\n\n{"a": 2}\n'))
    (tmp_path / "dataset_info.json").write_text("{}")
    assert lines(tmp_path, tmp_path_factory) == lines(tmp_path / "*.gz", tmp_path_factory) == ['{"a": 1}', '{"a": 2}']
    for text in ('[{"a": 1}, {"a": 2}]', '[\n{"a": 1},\n{"a": 2}\n]'):
        (tmp_path / "array.json").write_text(text)
        with pytest.raises(ValueError, match=r"array\.json.* not JSON Lines"):
            lines(tmp_path / "array.json", tmp_path_factory)


@pytest.mark.parametrize("how", ["rename", "rename with the old time", "rewrite", "store"])
def test_a_file_that_is_replaced_in_mid_epoch_is_named(tmp_path, how):
    options = {"row_group_size": 100, "compression": "none", "use_dictionary": False}
    path, other = (
        write(tmp_path / name, {"id": np.arange(5000)[::step]}, **options) for name, step in (("a", 1), ("b", -1))
    )
    os.utime(path, (1, 1))
    assert path.stat().st_size == other.stat().st_size
    (memory := fsspec.filesystem("memory")).put(str(path), "/replaced/a")
    scan = scan_parquet("/replaced", filesystem=memory) if how == "store" else scan_parquet(path)
    batches = iter(Loader(scan, 50, shuffle=True, memory=4000))
    next(batches)
    path.chmod(0o600)
    assert len([next(batches) for _ in range(20)]) == 20
    memory.put(str(other), "/replaced/a")
    if how == "rename with the old time":
        os.utime(other, (1, 1))
    shutil.copyfile(other, path) if how == "rewrite" else other.replace(path)
    with pytest.raises(ValueError, match="/a' has changed"):
        list(batches)


def test_text_that_is_replaced_between_the_passes_is_named(tmp_path):
    (path := tmp_path / "a.txt").write_text("old\n" * 5000)
    os.utime(path, (1, 1))

    def progress(phase, done, total):
        if phase == "Spilling":
            with path.open("r+") as file:
                file.write("new")

    with pytest.raises(ValueError, match=r"a\.txt' has changed"):
        shuffle_files(path, tmp_path / "out.txt", memory=8192, progress=progress)
    assert os.listdir(tmp_path) == ["a.txt"]


def test_file_uris_and_a_cache(tmp_path, ids):
    paths = [write(tmp_path / "my set" / f"{number}.parquet", {"id": [number]}) for number in range(3)]
    assert ids([path.as_uri() for path in paths]) == [0, 1, 2]
    assert ids(paths[0].parent.as_uri() + "/[01].parquet") == [0, 1]
    fsspec.filesystem("memory").pipe({f"/cached/{path.name}": path.read_bytes() for path in paths})
    cache = fsspec.filesystem("filecache", target_protocol="memory", cache_storage=str(tmp_path / "cache"))
    assert read("memory://cached", filesystem=cache) == read("cached", filesystem=cache) == {"id": [0, 1, 2]}


@pytest.mark.parametrize(
    "paths",
    [
        "s3://key:SEC/RET@bucket/set?region=us-east-1",
        "nothing://key:SECRET@host/set",
        "nothing://host/set?token=SECRET",
        ["s3://key:SECRET@bucket/set?region=us-east-1", "here"],
        ["s3://key:SECRET@bucket/set?region=us-east-1", 3],
    ],
)
def test_no_message_shows_a_secret(ids, paths, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with pytest.raises((ValueError, TypeError, OSError)) as caught:
        ids(paths)
    assert "SEC" not in "".join(traceback.format_exception(caught.value))
