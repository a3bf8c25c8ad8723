"""Train an image classifier from JPEG files in class folders, and from the same images in Parquet.

Worker processes decode and augment. One image is corrupt, and is skipped. A run that is stopped in mid-epoch and
resumed ends with the same weights as one that was not, random crops and flips included.
"""

import io
import random
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

import croupier

CLASSES, EPOCHS = ["grass", "sand", "sea"], 3


def make_data(folder):
    """Write made-up photographs, and the Parquet file that Hugging Face would make of them."""
    rng, colours = np.random.default_rng(0), [(90, 140, 80), (170, 150, 100), (70, 110, 160)]
    for name, colour in zip(CLASSES, colours, strict=True):
        (folder / name).mkdir()
        for number in range(80):
            pixels = rng.normal(rng.normal(colour, 8), 30, (40, 40, 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{number}.jpg")
    (folder / "sand" / "13.jpg").write_bytes(b"not a picture")
    paths = sorted(folder.glob("*/*.jpg"))
    images = [{"bytes": path.read_bytes(), "path": path.name} for path in paths]
    labels = [CLASSES.index(path.parent.name) for path in paths]
    pq.write_table(pa.table({"image": images, "label": labels}), folder / "images.parquet", row_group_size=100)


def load(file, augment):
    image = Image.open(file).convert("RGB")
    left, top = (random.randint(0, 8), random.randint(0, 8)) if augment else (4, 4)
    pixels = torch.from_numpy(np.array(image.crop((left, top, left + 32, top + 32)))).permute(2, 0, 1)
    return pixels.flip(2) if augment and torch.rand(()) < 0.5 else pixels


class Folders(torch.utils.data.Dataset):
    """This is a Dataset as one would write it for a DataLoader."""

    def __init__(self, paths, augment):
        self.paths, self.augment = paths, augment

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return load(self.paths[index], self.augment), CLASSES.index(self.paths[index].parent.name)


class Decode:
    """This turns a batch of Parquet rows into images and labels."""

    def __init__(self, augment):
        self.augment = augment

    def __call__(self, batch):
        files = map(io.BytesIO, batch["image"].field("bytes").to_pylist())
        return torch.stack([load(file, self.augment) for file in files]), batch["label"]


OPTIONS = {"num_workers": 2, "on_error": "skip", "device": "cpu"}


def from_folders(folder):
    train, valid = croupier.split_rows(sorted(folder.glob("*/*.jpg")), [0.8, 0.2], shuffle=True, seed=0)
    return (
        croupier.Loader(Folders(train, augment=True), 16, shuffle=True, seed=0, **OPTIONS),
        croupier.Loader(Folders(valid, augment=False), 16, **OPTIONS),
    )


def from_parquet(folder):
    scan = croupier.scan_parquet(folder / "images.parquet")
    train, valid = croupier.split_rows(scan, [0.8, 0.2], shuffle=True, seed=0)
    return (
        croupier.Loader(train, 16, shuffle=True, seed=0, transform=Decode(augment=True), **OPTIONS),
        croupier.Loader(valid, 16, transform=Decode(augment=False), **OPTIONS),
    )


def fit(loader, checkpoint, stop_after=None):
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 8, 3, 2), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
    model = torch.nn.Sequential(*layers, torch.nn.Linear(8, len(CLASSES)))
    parts = {"model": model, "optimizer": torch.optim.Adam(model.parameters(), 0.03), "loader": loader}
    for name, state in torch.load(checkpoint).items() if checkpoint.exists() else ():
        parts[name].load_state_dict(state)
    for step, (images, labels) in enumerate(loader.repeat(EPOCHS), 1):
        parts["optimizer"].zero_grad()
        torch.nn.functional.cross_entropy(model(images / 128 - 1), labels).backward()
        parts["optimizer"].step()
        if step == stop_after:
            torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint)
            break
    return model


def main(folder):
    make_data(folder)
    for loaders in (from_folders, from_parquet):
        (train, valid), checkpoint = loaders(folder), folder / f"{loaders.__name__}.pt"
        model = fit(train, checkpoint)
        with torch.no_grad():
            hits = torch.cat([model(images / 128 - 1).argmax(1) == labels for images, labels in valid])
        fit(loaders(folder)[0], checkpoint, stop_after=17)
        resumed = fit(loaders(folder)[0], checkpoint)
        same = all(map(torch.equal, model.parameters(), resumed.parameters(), strict=True))
        skipped, accuracy = train.skipped // EPOCHS + valid.skipped, hits.float().mean()
        print(f"{loaders.__name__}: Resumed exactly: {same}. Skipped: {skipped}. Accuracy: {accuracy:.0%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
