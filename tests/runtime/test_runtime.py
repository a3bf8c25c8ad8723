"""Threads, forks, exits and the kernel cache."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import run_python

import croupier
from croupier.kernels.cpu.jit import factory
from croupier.runtime.arguments import check_size
from croupier.runtime.pool import SharedIterator
from croupier.runtime.threads import parallel_map, parallel_ranges

needs_posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")


def test_importing_is_light():
    code = """
        import sys, threading, croupier
        assert threading.active_count() == 1
        print({"torch", "triton", "pandas", "polars", "scipy", "dask", "numba"} & set(sys.modules))
        list(croupier.Loader(list(range(9)), 2, shuffle=True))
        print({"torch", "triton", "pandas", "polars", "dask", "pyarrow"} & set(sys.modules))
    """
    assert run_python(code).split() == ["set()", "set()"]


def test_a_shared_iterator_gives_each_item_once():
    items, got = SharedIterator(range(200_000)), [[] for _ in range(4)]
    takers = [threading.Thread(target=own.extend, args=(items,)) for own in got]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, takers))
    assert sorted(item for own in got for item in own) == list(range(200_000))


def test_work_uses_no_more_threads_than_allowed(threads):
    meeting = threading.Barrier(threads)
    assert len(set(parallel_map(lambda i: (meeting.wait(30), threading.get_ident())[1], 4 * threads))) == threads
    assert parallel_ranges(lambda a, b: (a, b, threading.get_ident()), 1000, 5) == [(0, 1000, threading.get_ident())]
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda i: 1 / (i - 5), 9)


def test_calls_from_many_threads():
    x = np.arange(400_000)

    def work(seed):
        dealt = np.concatenate(list(croupier.Loader(x, 512, shuffle=True, seed=seed)))
        return np.array_equal(croupier.shuffle(x, seed=(seed, 0)), dealt)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(32)))


@needs_posix
def test_a_forked_child_can_shuffle_and_go_on_with_a_pass():
    run_python("""
        import os, time, numpy as np, croupier
        x = np.arange(2_000_000)
        wanted = croupier.shuffle(x, seed=(0, 0))
        for transform in (None, lambda batch: time.sleep(0.003) or batch):
            options = {"transform": transform, "num_workers": 2, "threads": True}
            batches = iter(croupier.Loader(x, 50_000, shuffle=True, seed=0, **options))
            first = next(batches)
            child = os.fork()
            good = np.array_equal(np.concatenate([first, *batches]), wanted)
            good &= np.array_equal(croupier.shuffle(x, seed=(0, 0)), wanted)
            if not child:
                os._exit(not good)
            assert good and os.waitpid(child, 0)[1] == 0
    """)


@needs_posix
@pytest.mark.parametrize("ending", ["pass", "list(batches)"])
def test_a_blocked_transform_does_not_keep_the_process_alive(ending):
    code = f"""if True:
        import threading, numpy as np, croupier
        def transform(batch):
            return batch[0] and threading.Event().wait()
        batches = iter(croupier.Loader(np.arange(99), 1, transform=transform))
        next(batches)
        print(flush=True)
        {ending}
    """
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        if ending != "pass":
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == (0 if ending == "pass" else -signal.SIGINT)


@pytest.mark.parametrize("work", ["x @ x", "[x[:300, :300] @ x[:300, :300] for _ in iter(int, 1)]"])
def test_a_script_can_end_while_a_transform_computes(work):
    run_python(f"""
        import threading, time, numpy as np, torch, croupier
        torch.set_num_threads(1)
        x, started = torch.ones(5000, 5000), threading.Event()
        def transform(batch):
            return batch[0] and (started.set(), {work})
        batches = iter(croupier.Loader(np.arange(99), 1, transform=transform))
        next(batches), started.wait()
    """)


@needs_posix
@pytest.mark.parametrize("names", [["SIGTERM"], ["SIGHUP"], ["SIGINT", "SIGINT"], ["SIGINT", "SIGTERM"]])
@pytest.mark.parametrize("rows", [50_000, 10**6])
def test_no_signal_leaves_a_file_half_shuffled(tmp_path, names, rows):
    np.save(path := tmp_path / "x.npy", np.arange(rows))
    code = f"""if True:
        import os, signal, time, numpy as np, croupier
        from croupier.kernels.cpu import cycles
        signal.signal(signal.SIGHUP, signal.SIG_DFL), signal.signal(signal.SIGINT, signal.default_int_handler)
        x, walk = np.load({str(path)!r}, "r+"), cycles.walk_segments
        def interrupted(*arguments):
            walk(*arguments)
            for name in {names}:
                os.kill(os.getpid(), getattr(signal, name))
                time.sleep(0.02)
        cycles.walk_segments = interrupted
        croupier.shuffle(x, seed=0, out=x)
    """
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == -getattr(signal, names[-1])
    assert np.array_equal(np.load(path), croupier.permutation(rows, seed=0))


@needs_posix
def test_ctrl_c_does_not_leave_a_shuffle_half_done():
    run_python("""
        import os, signal, time, numpy as np, croupier
        from croupier.kernels.cpu import cycles
        x, y, walk = np.arange(10**6), np.arange(10**6), cycles.walk_the_rest
        def interrupted(*arguments):
            cycles.walk_the_rest = walk
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.1)
            walk(*arguments)
        cycles.walk_the_rest = interrupted
        try:
            croupier.shuffle((x, y), seed=0, out=(x, y))
            raise SystemExit("The interrupt was lost.")
        except KeyboardInterrupt:
            assert np.array_equal(x, y) and np.array_equal(x, croupier.permutation(10**6, seed=0))
    """)


FIRST_BATCH = """
    import numpy as np, croupier
    from croupier.kernels.cpu.gather import gathers
    batch = next(iter(croupier.Loader(np.arange(10**5), 4096, shuffle=True, seed=0)))
    print(batch.sum(), sum(gathers(8).whole.stats.cache_hits.values()))
"""
FIRST_SUM = str(croupier.permutation(10**5, seed=(0, 0))[:4096].sum())


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_signal_that_arrives_in_a_finalizer_still_unwinds():
    code = """if True:
        import signal, time
        from croupier.runtime.signals import clean_exit_on_signals
        class Garbage:
            def __del__(self):
                signal.raise_signal(signal.SIGTERM)
        with clean_exit_on_signals():
            try:
                Garbage()
                time.sleep(60)
                print("went on")
            finally:
                print("cleaned up", flush=True)
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (-signal.SIGTERM, "cleaned up\n", "")


def test_ranks_share_a_cold_cache_and_survive_a_damaged_one(tmp_path):
    def start(_=None):
        return run_python(FIRST_BATCH, NUMBA_CACHE_DIR=str(tmp_path), timeout=300).split()

    with ThreadPoolExecutor(8) as pool:
        assert {total for total, _ in pool.map(start, range(8))} == {FIRST_SUM}
    assert start() == [FIRST_SUM, "1"]
    for file in tmp_path.rglob("gather*.nbc"):
        file.write_bytes(file.read_bytes()[:-50])
    assert start() == [FIRST_SUM, "0"]


def test_threads_that_race_for_a_kernel_get_the_same_one():
    meeting = threading.Barrier(2)

    @factory
    def kernels(size):
        meeting.wait(30)
        return [size]

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(kernels, [4, 4])
    assert first is second is kernels(4)


def test_no_cache_folder_is_writable(tmp_path):
    package = shutil.copytree(Path(croupier.__file__).parent, tmp_path / "croupier", ignore=lambda *_: ["__pycache__"])
    blocked = package / "kernels" / "cpu" / "__pycache__"
    blocked.touch()  # Not even root can make a folder where a file is.
    places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    assert run_python(FIRST_BATCH, PYTHONPATH=str(tmp_path), **places).split() == [FIRST_SUM, "0"]


def test_sizes():
    sizes = {"1GiB": 2**30, "1.5 gib": 3 * 2**29, "500MB": 5 * 10**8, "2G": 2**31, "64": 64, "7b": 7, 9: 9}
    assert {text: check_size("memory", text) for text in sizes} == sizes
