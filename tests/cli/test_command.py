import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pytest
from helpers import run_python
from optional import pl
from parquet_helpers import write

from croupier import Loader, scan_parquet, shuffle, shuffle_files

COMMAND = [sys.executable, "-m", "croupier"]
LINES = [b"%d\n" % i for i in range(200_000)]
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


def croupier(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, timeout=300, **options)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.txt").write_bytes(b"".join(LINES))
    return tmp_path / "in.txt"


def test_help_imports_nothing_slow():
    code = """
        import atexit, sys
        from croupier.cli.main import main
        atexit.register(lambda: print({"numpy", "pyarrow", "numba"} & set(sys.modules)))
        sys.argv[1:] = ["--help"]
        main()
    """
    out = run_python(code)
    assert "shuffle" in out
    assert out.endswith("set()\n")


def test_standard_streams_and_the_drawn_seed():
    done = croupier("shuffle", "-", "-o", "-", "--memory", "1MiB", input=b"".join(LINES))
    (summary,) = done.stderr.decode().splitlines()
    assert summary.startswith("Shuffled 200,000 records into standard output with seed ")
    assert done.stdout == b"".join(shuffle(LINES, seed=int(summary.split("seed ")[1].split()[0])))


def test_an_error_is_one_line_and_names_stay_text(tmp_path):
    done = croupier("shuffle", tmp_path / "[red]\x1b[2J\nx.csv", "-o", tmp_path / "out.csv")
    (line,) = done.stderr.decode().splitlines()
    assert (done.returncode, "\x1b" in line, "[red]" in line, os.listdir(tmp_path)) == (1, False, True, [])


@posix
def test_a_closed_pipe_ends_quietly(source, tmp_path):
    command = [*COMMAND, "shuffle", source, "-o", "-", "--memory", "1MiB"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=os.environ | {"TMPDIR": str(tmp_path)}
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert os.listdir(tmp_path) == ["in.txt"]


@posix
def test_progress_bars_on_a_terminal(source, tmp_path):
    import contextlib

    ours, theirs = os.openpty()
    with subprocess.Popen(
        [*COMMAND, "shuffle", source, "-o", tmp_path / "out.txt"], stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    assert b"Writing" in shown
    assert b"Shuffled 200,000 records" in shown


@posix
@pytest.mark.parametrize("memory", ["1GiB", "1MiB"])
def test_a_full_disk_loses_nothing(source, tmp_path, memory):
    import resource

    (output := tmp_path / "out.txt").write_bytes(b"earlier")
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))  # noqa: E731
    done = croupier("shuffle", source, "-o", output, "--overwrite", "--memory", memory, preexec_fn=limit)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert b"Free some space" in done.stderr
    assert (output.read_bytes(), sorted(os.listdir(tmp_path))) == (b"earlier", ["in.txt", "out.txt"])


@posix
@pytest.mark.parametrize(
    ("how", "caller"),
    [
        ("SIGKILL", "command"),
        ("SIGTERM", "command"),
        ("SIGHUP", "command"),
        ("SIGTERM", "script"),
        ("SIGHUP", "script"),
    ],
)
def test_being_killed_loses_nothing(source, tmp_path, how, caller):
    (output := tmp_path / "out.txt").write_bytes(b"earlier")
    script = "import croupier, sys; croupier.shuffle_files(*sys.argv[1:], overwrite=True, memory=4096)"
    commands = {
        "command": [*COMMAND, "shuffle", source, "-o", output, "--overwrite", "--memory", "4KiB"],
        "script": [sys.executable, "-c", script, source, output],
    }
    number = getattr(signal, how)
    with subprocess.Popen(commands[caller], preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)) as process:
        while process.poll() is None and not list(tmp_path.glob(".croupier-*/spill/*")):
            time.sleep(0.01)
        process.send_signal(number)
    assert process.returncode == -number
    assert (output.read_bytes(), source.read_bytes()) == (b"earlier", b"".join(LINES))
    assert how == "SIGKILL" or len(os.listdir(tmp_path)) == 2


@posix
def test_a_dask_cluster_that_loses_a_worker_writes_the_same_bytes(source, tmp_path):
    from distributed import Client, LocalCluster

    def contents(name):
        return [path.read_bytes() for path in sorted((tmp_path / name).iterdir())]

    parquet = write(tmp_path / "in.parquet", {"id": np.arange(50_000), "s": LINES[:50_000]}, row_group_size=5000)
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, local_directory=tmp_path / "dask", **options) as cluster,
        Client(cluster) as client,
    ):
        victims = list(client.run(os.getpid).values())[:1]

        def progress(phase, done, total):
            if phase == "Spilling" and victims:
                os.kill(victims.pop(), 9)

        for name, path in (("text", source), ("parquet", parquet)):
            shuffle_files(path, tmp_path / name, seed=0, memory=300_000, shards=4)
            shuffle_files(
                path,
                tmp_path / f"{name}-dask",
                seed=0,
                memory=300_000,
                shards=4,
                executor=client.get_executor(pure=False),
                progress=progress,
            )
            assert contents(f"{name}-dask") == contents(name)
        assert not victims
        done = croupier(
            "shuffle",
            source,
            "-o",
            tmp_path / "command",
            "--seed=0",
            "--shards=4",
            "--memory=1MiB",
            "--scheduler",
            cluster.scheduler_address,
        )
        assert contents("command") == contents("text"), done.stderr


def test_inspect(tmp_path):
    labels = np.arange(60_000) // 6000
    columns = {"[b]$x^\x1b": labels, "maybe": [1, None] * 30_000, "text": labels.astype(str)}
    path = write(tmp_path / "a.parquet", columns, row_group_size=200)
    name, plot = next(iter(columns)), tmp_path / "mix.png"
    summary = json.loads(
        croupier("inspect", path, "--memory=60KB", "--interleave=3", "--label", name, "--json", "--plot", plot).stdout
    )
    assert (summary["rows"], summary["row_groups"], summary["windows"] > 1) == (60_000, 300, True)
    assert [column["delivered"] for column in summary["columns"]] == ["NumPy int64", "Arrow int64", "Arrow string"]
    batches = Loader(scan_parquet(path), 512, shuffle=True, seed=0, memory="60KB", interleave=3, drop_last=True)
    actual = np.mean([np.abs(np.bincount(batch[name], minlength=10) / 512 - 0.1).sum() / 2 for batch in batches])
    assert summary["mixing"]["distance"] == pytest.approx(actual, rel=0.3)
    assert plot.read_bytes().startswith(b"\x89PNG")
    advised = summary["mixing"]["advice"].split("Pass interleave=")[1].split(",")[0]
    text = croupier("inspect", path, "--memory", "60KB", "--interleave", advised, "--label", "text").stdout.decode()
    assert ("are well mixed" in text, "[b]$x^\\x1b" in text) == (True, True)


def test_inspect_says_how_many_places_and_whether_pages_limit_them(tmp_path):
    path = write(tmp_path / "a.parquet", {"x": np.arange(600_000)}, use_dictionary=False, data_page_size=2000)
    text = croupier("inspect", path, "--memory=1MB").stdout.decode()
    assert ("each from about 48 places" in text, "too large" in text) == (True, False)
    pl.DataFrame({"x": np.arange(600_000)}).write_parquet(path)
    assert "The pages are too large" in croupier("inspect", path, "--memory=1MB").stdout.decode()


@pytest.mark.parametrize("label", ["time", "price"])
def test_inspect_cuts_times_and_numbers_into_ranges(tmp_path, label):
    columns = {"time": pa.array(np.arange(90_000), pa.timestamp("ns")), "price": np.linspace(0, 9, 90_000) ** 3}
    path = write(tmp_path / "a.parquet", columns, row_group_size=500)

    def mixing(*options):
        return json.loads(croupier("inspect", path, "--label", label, "--json", "--memory=300KB", *options).stdout)[
            "mixing"
        ]

    few, many = mixing("--interleave=1"), mixing("--interleave=90", "--plot", tmp_path / "mix.png")
    assert (few["classes"], few["in_ranges"]) == (10, True)
    assert many["distance"] < 1.25 * many["full_shuffle_distance"] < few["distance"]


@posix
def test_many_buckets_and_shards_need_few_open_files(source, tmp_path):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))

    options = ("--seed=0", "--memory=100KB", "--shards=80")
    done = croupier("shuffle", source, "-o", tmp_path / "out", *options, preexec_fn=limit)
    assert done.returncode == 0, done.stderr
    written = b"".join(path.read_bytes() for path in sorted((tmp_path / "out").iterdir()))
    assert written == b"".join(shuffle(LINES, seed=0))
