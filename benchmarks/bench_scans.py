"""Views of scans and `encode`, mostly beside a plain scan of the same files."""

import itertools

import numpy as np
import pyarrow.compute as pc

import croupier
from benchmarks.data import named_rows, names, odd_parquet_set, parquet_set, peak_bytes, scratch, user_clicks
from benchmarks.harness import Figure, Race, benchmark, count, drain

BATCH, MEMORY = 4096, 256 << 20


def loader(scan, batch=BATCH, memory=MEMORY):
    return croupier.Loader(scan, batch, shuffle=True, seed=0, memory=memory)


def scans_of(folder, parts):
    return [croupier.scan_parquet(list(files)) for files in np.array_split(sorted(folder.iterdir()), parts)]


def beside_one_scan(work, scan, folder, target, batch=BATCH, memory=MEMORY, whole=False):
    """The plain scan's time is scaled to as many rows, unless its `whole` epoch is the measure."""
    ours, theirs = (loader(own, batch, memory) for own in (scan, croupier.scan_parquet(folder)))

    def check(_):
        ours.set_epoch(0)
        ids = np.concatenate([rows["id"].copy() for rows in ours])
        return np.array_equal(np.sort(ids), np.sort(scan.read()["id"]))

    scale = {} if whole else {"one scan": len(ours) / len(theirs)}
    return Race(work, lambda: drain(ours), {"one scan": lambda: drain(theirs)}, check, target, scale)


@benchmark
def scan_views():
    for work, folder, parts, batch in (
        ("3 scans of numbers", parquet_set(), 3, BATCH),
        ("3 scans of documents", odd_parquet_set("documents"), 3, 256),
        ("100 scans with row groups of 4,000", parquet_set(files=100, group=4000), 100, BATCH),
    ):
        scans, weights = scans_of(folder, parts), np.resize([6, 3, 1], parts)
        yield beside_one_scan(f"`concat` of {work}", croupier.concat(scans), folder, 0.8, batch)
        yield beside_one_scan(f"`mix` of {work}", croupier.mix(scans, weights, seed=0), folder, 0.8, batch)
    scan = croupier.scan_parquet(folder := user_clicks())
    classes = croupier.grouped(scan, "label")
    for work, length in (("as many rows as the scan", None), ("each rare row once", 4 * len(classes[1]))):
        mixed = croupier.mix(classes.values(), [3, 1], length=length, seed=0)
        yield beside_one_scan(f"`mix` of two classes, {work}", mixed, folder, 1, whole=True)
    yield beside_one_scan("90% of the users", croupier.split_rows(scan, 0.9, groups="user")[0], folder, 0.7)
    yield beside_one_scan("90% of the rows", croupier.split_rows(scan, 0.9, shuffle=True, seed=0)[0], folder, 0.7)
    scans = scans_of(folder := parquet_set(), 3)
    mixed = croupier.mix(scans, [6, 3, 1], seed=0)
    yield beside_one_scan("`mix` of 3 scans that fit the budget", mixed, folder, 0.8, memory=1 << 30)


def encode_races(size):
    path, values, columns = named_rows(size), names(size), [f"c{c}" for c in range(4)]
    ours = loader(croupier.scan_parquet(path, encode=dict.fromkeys(columns, values)), memory=1 << 27)
    plain, some = loader(croupier.scan_parquet(path), memory=1 << 27), 10 if size > 10**4 else 10**6

    def check(_):
        plain.set_epoch(ours.epoch)
        got, text = next(iter(ours)), next(iter(plain))
        return np.array_equal(got["c0"], 1 + pc.index_in(text["c0"], values).to_numpy())

    def index_in():
        drain([pc.index_in(batch[name], values) for name in columns] for batch in itertools.islice(plain, some))

    epoch, scale = lambda: drain(ours), {"`index_in`": max(1, len(plain) / some)}
    yield Race(f"4 columns of {count(size)} names", epoch, {"no `encode`": lambda: drain(plain)}, check, 1)
    yield Race(f"  the same {count(size)}", epoch, {"`index_in`": index_in}, check, 10, scale)


@benchmark
def scan_encode():
    for size in (100, 10**4, 10**6):
        yield from encode_races(size)


def interleaved(files, rows):
    import datasets

    streams = [datasets.IterableDataset.from_parquet(str(path), cache_dir=scratch() / "hf") for path in files]
    mixed = datasets.interleave_datasets(streams, [0.6, 0.3, 0.1], seed=0, stopping_strategy="all_exhausted")
    drain(itertools.islice(mixed.shuffle(seed=0, buffer_size=10_000).iter(256), rows // 256))


@benchmark
def scan_others():
    files = sorted(odd_parquet_set("documents").iterdir())[:3]
    make = lambda: loader(croupier.mix(map(croupier.scan_parquet, files), [6, 3, 1], seed=0), 256)
    peers, check = {"`interleave_datasets`": lambda: interleaved(files, 120_000)}, lambda _: len(make()) == 938
    yield Race("A mix of three corpora of text", lambda: drain(make()), peers, check, 10, dict.fromkeys(peers, 2))

    def resampled():
        train = croupier.split_rows(croupier.scan_parquet(user_clicks()), 0.9, groups="user")[0]
        return loader(croupier.mix(croupier.grouped(train, "label").values(), [3, 1], seed=0))

    def first_batch(make, state=None):
        own = make()
        own.load_state_dict(state or own.state_dict())
        return next(iter(own))["id"]

    for (name, make), share in itertools.product((("corpora", make), ("split classes", resampled)), (0.3, 0.9)):  # noqa: B020
        (running := make()).set_epoch(1000)
        drain(itertools.islice(batches := iter(running), int(share * len(running))))
        state, wanted = running.state_dict(), next(batches)["id"]
        work, fresh = f"First batch of {name}, resumed at {share:.0%}", {"a fresh start": lambda: first_batch(make)}
        yield Race(work, lambda: first_batch(make, state), fresh, lambda ids: np.array_equal(ids, wanted), 0.5)

    def peak(view, folder, memory):
        return peak_bytes(
            f"import glob\nfiles = sorted(glob.glob({str(folder / '*')!r}))\n"
            "scan, scans = croupier.scan_parquet(files), [croupier.scan_parquet(file) for file in files]\n"
            f"for _ in croupier.Loader({view}, {BATCH}, shuffle=True, memory={memory}).repeat(2): pass"
        )

    for work, folder, view in (
        ("a mix of 100 scans", parquet_set(files=100, group=4000), "croupier.mix(scans, range(1, 1 + len(scans)))"),
        ("a mix of two classes", user_clicks(), "croupier.mix(croupier.grouped(scan, 'label').values(), [3, 1])"),
        ("a split by user", user_clicks(), "croupier.split_rows(scan, 0.9, groups='user')[0]"),
    ):
        base = min(peak(view, user_clicks(8000), 1 << 20) for _ in range(2))
        grown = peak(view, folder, 1 << 27) - base
        yield Figure(f"Peak of {work}, memory=128 MiB", f"{grown / (1 << 27):.2f} × `memory`", "1.5, and a page")
