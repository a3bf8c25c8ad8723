"""Epochs with dropped iterators, failing transforms, killed workers, forks and resumes. SOAK_SECONDS makes it long."""

import os
import sys

import pytest
from helpers import run_python
from parquet_helpers import numbered

SOAK = """
    import gc, itertools, json, multiprocessing, os, random, threading, time
    import numpy as np, croupier

    multiprocessing.set_start_method("fork")
    rng, n, failing = random.Random(0), 120_000, False

    def transform(batch):
        if failing and batch["id"][0] % 5 == 0:
            raise KeyError
        return batch

    arrays, scan = {{"id": np.arange(n), "x": np.ones((n, 16), "f4")}}, croupier.scan_parquet({folder!r})
    stream = croupier.from_chunks(lambda epoch: croupier.batched(arrays, 7000))
    makers = [
        lambda data=data, fn=fn: croupier.Loader(data, 2000, shuffle=True, seed=0, memory="2MiB", transform=fn)
        for data in (arrays, scan, stream) for fn in (None, transform)
    ]

    dataset = croupier.mapped(arrays, dict, batched=True)
    lasting = [
        croupier.Loader(data, 2000, shuffle=True, seed=0, memory="2MiB", transform=dict, num_workers=2)
        for data in (dataset, scan)
    ]

    def with_kills(loader):
        loader.set_epoch(rng.randrange(9))
        batches, kills = [], {{rng.randrange(80), rng.randrange(80)}}
        while len(batches) < len(loader):
            try:
                for batch in loader:
                    batches.append(batch)
                    if len(batches) in kills:
                        rng.choice(multiprocessing.active_children()).kill()
            except RuntimeError as error:
                assert "SIGKILL" in str(error)
        return batches

    def is_whole(batches):
        return np.array_equal(np.sort(np.concatenate([batch["id"] for batch in batches])), np.arange(n))

    def round_():
        global failing
        for make in makers:
            loader, failing = make(), True
            for _ in range(3):
                try:
                    list(itertools.islice(loader, rng.randrange(9)))
                except KeyError:
                    pass
            failing = False
            loader, resumed = make(), make()
            begun = list(itertools.islice(loader, rng.randrange(50)))
            resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
            if not (child := os.fork()):
                os._exit(not is_whole(make()))
            assert is_whole([*begun, *resumed]) and os.waitpid(child, 0)[1] == 0
        assert all(is_whole(with_kills(loader)) for loader in lasting)

    def usage():
        time.sleep(0.2)
        assert all(is_whole(list(loader)) for loader in lasting)
        gc.collect()
        assert len(multiprocessing.active_children()) == 4
        resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
        files = sum(os.path.isfile(f"/proc/self/fd/{{fd}}") for fd in os.listdir("/proc/self/fd"))
        return resident >> 20, threading.active_count(), files

    for _ in range(3):
        round_()
    before, deadline = usage(), time.monotonic() + {seconds}
    for loader in (makers[0](), lasting[0]):
        for _ in range(1000):
            next(iter(loader))
    round_()
    while time.monotonic() < deadline:
        round_()
    print(*before, *usage())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_threads_and_open_files_stay_flat(tmp_path):
    seconds = int(os.environ.get("SOAK_SECONDS", "5"))
    code = SOAK.format(folder=str(numbered(tmp_path, rows=40_000, group=2000)), seconds=seconds)
    out = run_python(code, timeout=seconds + 600, LOCAL_WORLD_SIZE="1")
    print("MiB, threads and open files, before and after:", out)
    memory, threads, files, memory_after, threads_after, files_after = map(int, out.split())
    assert memory_after < memory + 80
    assert threads_after <= threads + 4
    assert files_after == files
