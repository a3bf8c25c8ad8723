"""Worker processes, beside a DataLoader with as many persistent ones."""

import io
import multiprocessing
import os
import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

import croupier
from benchmarks.harness import Figure, Race, benchmark, drain
from benchmarks.peers import rng

WORKERS = min(8, croupier.get_num_threads())


class Computed:
    def __len__(self):
        return 4000

    def __getitem__(self, index):
        return sum(i * i % 7 for i in range(3500)), index


class Photographs:
    def __init__(self, count, side, crop):
        smooth = Image.fromarray(rng.integers(0, 256, (side // 8, side // 8, 3), np.uint8)).resize((side, side))
        smooth.save(file := io.BytesIO(), "JPEG")
        self.count, self.file, self.side, self.crop = count, file.getvalue(), side, crop

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        left, top = (random.randint(0, self.side - self.crop) for _ in range(2))
        image = Image.open(io.BytesIO(self.file)).crop((left, top, left + self.crop, top + self.crop))
        return torch.from_numpy(np.array(image)).permute(2, 0, 1).float().div_(255), index


class Tensors:
    def __init__(self, count, size):
        self.rows = torch.rand(count, size // 4)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index], index


def is_an_epoch(loader, data):
    return lambda _: sorted(np.concatenate([batch[1] for batch in loader])) == list(range(len(data)))


def megabytes():
    """Return the proportional memory of this process and its workers."""
    pids = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
    return sum(int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) for pid in pids) / 1e3


@benchmark
def workers():
    for work, data, size, target in (
        ("Pure Python, 0.2 ms an item", Computed(), 32, 1),
        ("JPEG of 256 × 256, cropped to 224 × 224 floats", Photographs(1500, 256, 224), 32, 1.5),
        ("JPEG of 64 × 64, cropped to 56 × 56 floats", Photographs(6000, 64, 56), 32, 1.5),
        ("Tensors of 500 kB", Tensors(2000, 500_000), 32, 2),
        ("Tensors of 80 bytes", Tensors(100_000, 80), 64, 2),
    ):
        theirs = DataLoader(data, size, shuffle=True, num_workers=WORKERS, persistent_workers=True)
        for threads in (False, True):
            ours = croupier.Loader(data, size, shuffle=True, num_workers=WORKERS, device="cpu", threads=threads)
            label, peers = "  the same with threads=True" if threads else work, {"DataLoader": lambda: drain(theirs)}
            yield Race(label, lambda: drain(ours), peers, is_an_epoch(ours, data), None if threads else target)
    theirs = ours = None
    loader = croupier.Loader(Tensors(1000, 500_000), 32, shuffle=True, num_workers=WORKERS)
    for _ in range(50):  # Dropped passes need the most buffers at a time.
        next(iter(loader))
    drain(loader.repeat(2))
    before = megabytes()
    drain(loader.repeat(20))
    yield Figure("Growth of memory over 20 epochs", f"{megabytes() - before:.0f} MB", "flat")
    before = megabytes()
    for _ in range(1000):
        next(iter(loader))
    yield Figure("The same over 1,000 dropped iterators", f"{megabytes() - before:.0f} MB", "flat")
