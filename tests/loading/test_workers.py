"""Worker processes: what they deliver, and how they seed, fail and end."""

import ctypes
import dataclasses
import gc
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from helpers import check_resume_from_every_step, deal, flat, run_python
from optional import pl
from parquet_helpers import numbered
from torch.utils.data import DataLoader, get_worker_info

import croupier as c
from croupier import Loader
from croupier.loading.workers.cargo import Cargo
from croupier.rows.structure import leaves

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc"),
    pytest.mark.usefixtures("forking"),
]


@pytest.fixture(autouse=True)
def no_worker_is_left():
    yield
    gc.collect()
    assert not [child for child in multiprocessing.active_children() if child.name.startswith("croupier")]


class Items:
    def __init__(self, n, item):
        self.n, self.item = n, item

    def __len__(self):
        return self.n

    def __getitem__(self, index):
        return self.item(index)


@dataclasses.dataclass
class Pair:
    image: object
    name: object


def described(batch):
    return [
        (type(leaf), str(getattr(leaf, "dtype", "")), leaf.to_pylist() if isinstance(leaf, pa.Array) else leaf)
        if not isinstance(leaf, np.ndarray | torch.Tensor | pd.DataFrame)
        else (type(leaf), leaf.to_dict() if isinstance(leaf, pd.DataFrame) else (str(leaf.dtype), leaf.tolist()))
        for leaf in leaves(batch)
    ]


def same(batch):
    return batch


X = np.arange(90 * 700, dtype=np.float32).reshape(90, 700)
DATA = {
    "tensors": lambda: Items(90, lambda i: (torch.from_numpy(X[i]).bfloat16(), i, f"row {i}")),
    "dataclasses": lambda: Items(90, lambda i: Pair(X[i], {"when": np.datetime64(i, "D")})),
    "mapped": lambda: c.shuffled(c.mapped({"x": X, "y": np.arange(90)}, lambda row: row["x"] + row["y"]), seed=1),
    "mapped batches": lambda: c.mapped(X, lambda rows: rows[:, ::-2], batched=True),
    "a mix": lambda: c.mix([Items(70, int), Items(900, lambda i: -i)], [2, 1], length=90, seed=0),
    "arrays": lambda: (X, torch.arange(90), np.array([str(i) for i in range(90)], object)),
    "a table": lambda: {"text": pa.array([str(i) * 900 for i in range(90)]), "frame": pd.DataFrame({"a": range(90)})},
    "a list": lambda: [{"tokens": [i, i + 1]} for i in range(90)],
    "a stream": lambda: c.from_chunks(lambda epoch: c.batched(X + epoch, 23)),
}


@pytest.mark.parametrize("kind", [*DATA, "parquet"])
def test_batches_are_those_of_no_workers(kind, tmp_path):
    data = DATA[kind]() if kind in DATA else c.scan_parquet(numbered(tmp_path))
    options = {"shuffle": True, "seed": 0, "transform": lambda batch, rng: (batch, rng.random()), "memory": "20kB"}
    ours, theirs = (list(Loader(data, 16, num_workers=k, **options).repeat(2)) for k in (2, 0))
    assert list(map(described, ours)) == list(map(described, theirs))


def test_batches_are_a_dataloaders():
    data = Items(50, lambda i: {"image": torch.full((3, 40, 40), i / 7), "label": i})
    for ours, theirs in zip(Loader(data, 8, num_workers=2, device="cpu"), DataLoader(data, 8), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_odd_arrays_and_tensors_arrive_as_they_were_and_writable():
    def odd(_):
        images, frozen = torch.arange(24_000.0).view(2, 3, 40, 100), np.frombuffer(bytes(range(256)) * 99, np.uint8)
        tensors = [
            images.contiguous(memory_format=torch.channels_last),
            images[:, 1, ::3],
            images[:0],
            images[1, 2, 3, 4],
        ]
        tensors += [torch.ones(1).expand(9000), torch.tensor([1j]).conj(), images > 5, torch.nn.Parameter(images[0])]
        return tensors, [frozen, frozen[:9], X.T, X[:, ::2], np.ma.masked_less(X, 5)], torch.eye(3).to_sparse()

    ((tensors, arrays, sparse),), expected = Loader([0], 1, transform=odd, num_workers=1), odd(0)
    torch.testing.assert_close([tensors, sparse], [expected[0], expected[2]], rtol=0, atol=0)
    assert tensors[0].is_contiguous(memory_format=torch.channels_last)
    assert all(np.ma.allequal(a, b) and a.flags.writeable for a, b in zip(arrays, expected[1], strict=True))


def test_polars_is_refused_where_it_would_hang():
    with pytest.raises(TypeError, match="Polars hangs"):
        list(Loader(pl.DataFrame({"a": [1, 2]}), 2, transform=same, num_workers=1))


def test_a_gradient_is_not_lost_silently():
    with pytest.raises(ValueError, match="tracks a gradient"):
        list(Loader(torch.ones(4, requires_grad=True), 2, transform=same, num_workers=1))


def test_what_is_held_is_never_overwritten_even_by_code_that_keeps_its_batches():
    kept, scratch = [], np.empty((8, 2000))

    def transform(batch):
        for old in kept[-3:]:
            old += 1
        kept.append(batch)
        scratch[:] = batch
        return batch, scratch

    loader = Loader(Items(1600, lambda i: np.full(2000, float(i))), 8, transform=transform, num_workers=2)
    held = [(step, batch[step % 2][2:, 5:]) for step, batch in enumerate(loader.repeat(2)) if step % 5]
    del loader
    for step, part in held:
        assert (part == np.arange(2, 8)[:, None] + step % 200 * 8).all()
        part += 1


def draws(index):
    return [index, random.random(), np.random.rand(), torch.rand(1).item()]


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "seed": 3}])
def test_augmentation_repeats_and_resumes_with_any_number_of_workers(options):
    counts = iter([1, 2, 3] * 9)

    def make():
        return Loader(Items(10, draws), 4, num_workers=next(counts), **options)

    check_resume_from_every_step(make, read=np.ndarray.tolist)
    values = np.concatenate(list(make().repeat(3)))[:, 1:]
    assert len(set(values.ravel())) == values.size


def test_seeds_and_ranks_draw_differently_and_the_callers_generators_are_left_alone():
    random.seed(0)
    before, first = random.getstate(), lambda loader: next(iter(loader))[0, 1]
    options = [{}, {"seed": 0}, {"seed": 1}, {"rank": 1, "world_size": 2}]
    found = [first(Loader(Items(8, draws), 2, num_workers=1, **own)) for own in options]
    assert found[0] == found[1]
    assert len(set(found)) == 3
    adopting = Loader(Items(8, draws), 2, num_workers=1)
    adopting.load_state_dict(Loader(Items(8, draws), 2, num_workers=1, seed=1).state_dict())
    assert first(adopting) == found[2]
    assert random.getstate() == before


def test_workers_last_and_know_who_they_are():
    def who(_):
        info = get_worker_info()
        return [os.getpid(), info.id, info.num_workers, len(info.dataset), torch.get_num_threads()]

    loader = Loader(Items(40, who), 1, num_workers=2)
    for _ in range(20):
        next(iter(loader))
    seen = {tuple(row) for batch in loader.repeat(3) for row in batch.tolist()}
    assert sorted(row[1:] for row in seen) == [(0, 2, 40, 1), (1, 2, 40, 1)]
    assert os.getpid() not in {row[0] for row in seen}


def test_without_the_callers_code_or_with_threads_there_are_no_processes():
    tensors = torch.utils.data.TensorDataset(torch.arange(9))
    loaders = [Loader(data, 2, num_workers=2) for data in (X, list(range(9)), tensors)]
    loaders.append(Loader(Items(9, int), 2, num_workers=2, threads=True))
    assert all(len(list(loader)) == len(loader) for loader in loaders)
    assert not multiprocessing.active_children()


def test_a_file_that_was_opened_before_the_fork_gives_the_right_rows(tmp_path):
    np.arange(3000).tofile(tmp_path / "rows")
    with open(tmp_path / "rows", "rb", buffering=0) as file:

        def read(index):
            file.seek(8 * index)
            os.sched_yield()
            return int.from_bytes(file.read(8), "little")

        assert flat(deal(Loader(Items(3000, read), 10, num_workers=3))) == list(range(3000))


def test_changes_between_epochs_reach_the_workers():
    labels, names, scale = np.zeros(100, int), [0] * 100, 1
    data = Items(100, lambda i: labels[i] + names[i] + data.size)
    data.size = 0
    loader = Loader(data, 50, transform=lambda batch: batch * scale + 1000 * loader.epoch, num_workers=1)

    def last():
        return (loader.set_epoch(0), deal(loader))[1][-1][-1]

    assert last() == 0
    data.size = 1
    assert last() == 1
    labels[-1] = 10
    assert last() == 11
    names[-1] = 100
    assert last() == 111
    scale = 2
    assert last() == 222
    assert deal(loader)[-1][-1] == 1222


@dataclasses.dataclass(slots=True)
class Settings:
    size: int = 0


SETTINGS = Settings()


class Changing:
    shift = 0

    def __init__(self):
        self.frame, self.marked = pd.DataFrame({"label": [0], "name": ["a"]}), set()
        self.records, self.names = [{"y": 0} for _ in range(100)], np.array(["a"], object)

    def __len__(self):
        return 1

    def __getitem__(self, index):
        parts = (
            self.frame.label[0],
            len(self.frame.name[0]),
            len(self.marked),
            self.records[99]["y"],
            len(self.names[0]),
        )
        return sum(parts) + sum(SETTINGS.size for _ in "x") + self.shift


def test_deeper_changes_reach_them_too_and_nothing_else_starts_new_ones(monkeypatch):
    loader = Loader(data := Changing(), 1, num_workers=1)
    changes = [
        lambda: None,
        lambda: data.frame.iloc.__setitem__((0, 0), 1),
        lambda: data.frame.iloc.__setitem__((0, 1), "ab"),
        lambda: data.marked.add(0),
        lambda: data.records[99].update(y=1),
        lambda: data.names.fill("ab"),
        lambda: monkeypatch.setattr(SETTINGS, "size", 1),
        lambda: monkeypatch.setattr(Changing, "shift", 1),
    ]
    for expected, change in enumerate(changes, 2):
        change()
        assert deal(loader) == [[expected]]
        workers = multiprocessing.active_children()
        assert (deal(loader), multiprocessing.active_children()) == ([[expected]], workers)


class Picky(Exception):
    def __init__(self, path, reason):
        super().__init__(f"{path}: {reason}")
        self.path, self.file = path, sys.stdout if reason == "holds a file" else None


@pytest.mark.parametrize("error", [FileNotFoundError(2, "Gone", "a.jpg"), Picky("a", "b"), Picky("a", "holds a file")])
def test_an_error_keeps_its_type_and_traceback_and_names_its_row(error):
    def explode(index):
        if index == 37:
            raise error
        return index

    got = []
    with pytest.raises(type(error)) as caught:
        got.extend(Loader(Items(99, explode), 10, num_workers=2))
    assert (len(got), str(caught.value), caught.value.__notes__) == (3, str(error), ["The error came from row 37."])
    assert "in explode" in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("die", "words"),
    [(lambda: os.kill(os.getpid(), signal.SIGKILL), "SIGKILL"), (lambda: os._exit(3), "exited with code 3")],
)
def test_a_death_is_an_error_at_once_and_the_next_pass_goes_on(die, words, tmp_path):
    def item(index):
        if index in (0, 5) and not (tmp_path / "mended").exists():
            die() if index else time.sleep(600)
        return index

    loader = Loader(Items(40, item), 4, num_workers=2)
    with pytest.raises(RuntimeError, match=f"{words}. It had rows 4, 5, 6, 7"):
        list(loader)
    (tmp_path / "mended").touch()
    assert flat(deal(loader)) == list(range(40))


def test_a_copy_and_a_fork_get_workers_of_their_own():
    loader = Loader(Items(20, int), 5, num_workers=1)
    expected = deal(loader)
    assert deal(pickle.loads(pickle.dumps(loader))) == expected
    if not (child := os.fork()):
        os._exit(deal(loader) != expected)
    assert os.waitpid(child, 0)[1] == 0
    assert deal(loader) == expected


def shared_bytes():
    paths = [path for path in Path("/proc/self/fd").iterdir() if "memfd:croupier" in str(path.resolve())]
    return sum({stat.st_ino: stat.st_blocks * 512 for stat in map(os.stat, paths)}.values())


def test_shared_memory_is_reused_and_bounded_whatever_is_kept():
    loader = Loader(Items(2000, lambda i: np.full(50_000, i, "i4")), 4, num_workers=2)
    assert sum(len(batch) for batch in loader.repeat(2)) == 4000
    assert 0 < shared_bytes() < 100e6  # 800 MB have passed through it.
    assert [batch[0, -1] for batch in list(loader)] == list(range(0, 2000, 4))
    assert shared_bytes() < 180e6  # Of the 400 MB, each worker lends about 48, and five tasks of 8 are on their way.
    del loader
    assert shared_bytes() == 0


@pytest.mark.parametrize("lacking", ["pwrite", "memfd_create"])
def test_without_room_or_anonymous_files_batches_still_come(lacking, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    if lacking == "pwrite":
        monkeypatch.setattr(os, "pwrite", full)
    else:
        monkeypatch.setattr(ctypes, "CDLL", lambda name: None)
    x = np.arange(3 * 10**6).reshape(30, -1)
    assert np.array_equal(np.concatenate(list(Loader(x, 4, transform=same, num_workers=2))), x)


SCRIPT = """
    import multiprocessing, os, random, sys, time
    import numpy as np, croupier

    class Data:
        def __init__(self, calls): self.calls = calls
        def __len__(self): return 12
        def __getitem__(self, index):
            with self.calls.get_lock():
                self.calls.value += 1
            return np.full(5000, index + random.random())

    if __name__ == "__main__":
        multiprocessing.set_start_method(sys.argv[1])
        calls = multiprocessing.Value("i")
        print([batch[0, 0] for batch in croupier.Loader(Data(calls), 4, num_workers=2).repeat(2)], calls.value)
        try:
            list(croupier.Loader([1], 1, transform=lambda batch: batch, num_workers=1))
        except TypeError as error:
            print(error)
        assert "torch" not in sys.modules
"""


def test_every_start_method_gives_the_same_without_torch(tmp_path):
    (script := tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))

    def run(method):
        return subprocess.run([sys.executable, script, method], capture_output=True, text=True, check=True)

    (forked,), served, spawned = (run(method).stdout.splitlines() for method in ("fork", "forkserver", "spawn"))
    assert forked == served[0] == spawned[0]
    assert forked.endswith("] 24")
    assert all(
        lines[1].startswith("The transform cannot be pickled") and "lambda" in lines[1] for lines in (served, spawned)
    )


def test_without_fork_workers_share_large_data_and_leave_it_where_it_is(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(10**6).reshape(-1, 2))
    mapped, x = np.load(tmp_path / "a.npy", mmap_mode="r")[::-1, 1], torch.arange(10**6)
    data = mapped, x[1::2], x[: len(mapped)], np.arange(len(mapped)), torch.arange(len(mapped)).share_memory_()
    cargo = Cargo({"data": data[:4]}, "spawn")
    for _ in range(2):
        cargo.__reduce__()
    assert len(cargo.message) < 5000
    assert os.fstat(cargo.file.fileno()).st_size == x.nbytes + data[3].nbytes
    multiprocessing.set_start_method("forkserver", force=True)
    assert Loader(c.mapped(data, sum), 3, num_workers=1).peek(7).tolist() == [10**6 + 3 * i for i in (21, 22, 23)]
    assert not x.is_shared()


def test_code_that_a_worker_cannot_import_is_named():
    out = run_python("""
        import multiprocessing, croupier
        multiprocessing.set_start_method("spawn")
        def in_a_notebook(batch): return batch
        try:
            list(croupier.Loader([1], 1, transform=in_a_notebook, num_workers=1))
        except AttributeError as error:
            print(error, error.__notes__)
    """)
    assert "in_a_notebook" in out
    assert "Define them in a module" in out


STUCK = """
    import multiprocessing, os, sys, time, croupier

    def stuck(batch):
        os.write(1, b"%d\\n" % os.getpid())
        time.sleep(600)

    if __name__ == "__main__":
        multiprocessing.set_start_method(sys.argv[1])
        list(croupier.Loader([0, 1], 1, transform=stuck, num_workers=2))
"""


@pytest.mark.parametrize("method", ["fork", "forkserver"])
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_busy_workers_end_with_their_process_and_leave_no_file(ending, method, tmp_path):
    (script := tmp_path / "script.py").write_text(textwrap.dedent(STUCK))
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": os.environ | {"TMPDIR": folder}}
        with subprocess.Popen(
            [sys.executable, script, method], text=True, start_new_session=True, **options
        ) as process:
            assert len({process.stdout.readline(), process.stdout.readline()}) == 2
            process.kill() if ending == signal.SIGKILL else os.killpg(process.pid, ending)
            _, errors = process.communicate(timeout=60)  # The pipes close only when the workers have ended too.
        assert os.listdir(folder) == []
    assert errors.count("Traceback") == (ending == signal.SIGINT)
