"""Splitting scans: by position, at random, by a hash of some columns, and by label. Stored states depend on it."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from croupier.order.permutation import Permutation
from croupier.order.seeds import Seed, SeedTuple, derive_key, seed_tuple
from croupier.order.span import Span
from croupier.runtime.arguments import check_bool
from croupier.runtime.memory import Array
from croupier.scans.choices import Choice, Section
from croupier.scans.labels import check_labels, hashes_in, labels_in
from croupier.scans.scan import ChosenScan, Scan, sliced


class ScanAssignment:
    """This shares out a scan's rows among splits, as `Assignment` does those of other data."""

    def __init__(self, scan: Scan, name: str, shuffle: bool, seed: Seed | None, stratify: Any, groups: Any) -> None:
        if stratify is not None:
            raise ValueError(
                "A scan cannot be stratified. With shuffle=True, large classes come close to their shares. For exact "
                "ones, split each scan of grouped(scan, column), and concat the results."
            )
        self._scan, self._name, self._shuffle = scan, name, check_bool("shuffle", shuffle)
        self.columns = None if groups is None else check_labels(scan.sources(), groups, "groups")
        self._drawn = shuffle and seed is None and groups is None
        self._seed = seed_tuple(None if self._drawn else 0 if seed is None else seed)

    def assign(self, sizes: Sequence[int]) -> None:
        """Take each split's rows or, for a split by hash, its share."""
        self._bounds = list(itertools.accumulate(sizes, initial=0))

    def view(self, split: int, *, inside: bool = True) -> Scan:
        """Return a scan of the rows of a split, or of all the others."""
        scan, (start, stop) = self._scan, self._bounds[split : split + 2]
        how: tuple[Any, ...] = ()
        if self.columns is not None:
            start, stop = (end * 2**63 // self._bounds[-1] for end in (start, stop))
            pick = partial(_hashed_between, self.columns, derive_key(b"groups", 0, self._seed), start, stop, inside)
            choose, how = partial(_picked, scan, pick), (self.columns, self._seed)
        elif self._shuffle:
            choose, how = partial(_at_random, scan, self._seed, start, stop, inside), (self._seed,)
        else:
            choose = partial(_consecutive, scan, start, stop, inside)
        view = ChosenScan(scan, choose, self._name, start, stop, inside, *how)
        view.seed_was_drawn, view.needs_same_rows = self._drawn, self.columns is None
        return view


def _consecutive(scan: Scan, start: Any, stop: Any, inside: bool) -> list[Section]:
    sections = scan.sections(0)
    return sliced(sections, start, stop) if inside else sliced(sections, 0, start) + sliced(sections, stop, len(scan))


def _picked(scan: Scan, pick: Callable[[Choice, int], Array]) -> list[Section]:
    return [[choice.picked(pick) for choice in section] for section in scan.sections(0)]


def _at_random(scan: Scan, seed: SeedTuple, start: Any, stop: Any, inside: bool) -> list[Section]:
    """The split has the rows that `permutation(len(scan), seed=seed)` has from `start` to `stop`."""
    positions, first, sections = Permutation(len(scan), seed).inverse, 0, list[Section]()
    for section in scan.sections(0):
        sections.append(own := [])
        for choice in (each._replace(times=1) for each in section for _ in range(each.times)):
            firsts, first = first + choice.rows.cumsum() - choice.rows, first + choice.length
            own.append(choice.picked(partial(_placed_between, positions, firsts, start, stop, inside)))
    return sections


def _placed_between(
    positions: Permutation, firsts: Array, start: int, stop: int, inside: bool, choice: Choice, entry: int
) -> Array:
    own = Span(positions, int(firsts[entry]), int(choice.stops[entry] - choice.starts[entry])).array()
    return ((start <= own) & (own < stop)) == inside


def _hashed_between(
    columns: tuple[str, ...], key: int, start: Any, stop: Any, inside: bool, choice: Choice, entry: int
) -> Array:
    own = hashes_in(choice, entry, columns, key) >> 1
    return ((start <= own) & (own < stop)) == inside


def classes_of_scan(scan: Scan, labels: Any) -> dict[Any, Scan]:
    """Return a scan of each label's rows, with the labels in sorted order. This reads the labels."""
    columns, sections = check_labels(scan.sources(), labels, "labels"), scan.sections(0)
    found: dict[Any, dict[int, list[Choice]]] = {}
    for number, section in enumerate(sections):
        for choice in section:
            for label, own in _classes(choice, columns):
                found.setdefault(label, {}).setdefault(number, []).append(own)
    return {
        label: ChosenScan(scan, partial(list, list(found[label].values())), "grouped", columns, str(label))
        for label in sorted(found)
    }


def _classes(choice: Choice, columns: tuple[str, ...]) -> list[tuple[Any, Choice]]:
    def counted(entry: int) -> list[tuple[Any, int]]:
        labels = labels_in(choice, entry, columns)
        return list(zip(labels.values, np.bincount(labels.codes).tolist(), strict=True))

    counts: dict[Any, list[tuple[int, int]]] = {}
    for entry, pairs in enumerate(choice.source.each(counted, range(len(choice.groups)))):
        for label, count in pairs:
            counts.setdefault(label, []).append((entry, count))
    classes, rows = [], choice.rows
    for label, pairs in counts.items():
        entries, own = np.array(pairs, np.int64).T
        scattered = choice.scattered or bool(2 * own[own < rows[entries]].sum() > own.sum())
        picked = choice.picked(partial(_labelled, columns, label), entries, own)
        classes.append((label, picked._replace(scattered=scattered)))
    return classes


def _labelled(columns: tuple[str, ...], label: Any, choice: Choice, entry: int) -> Array:
    labels = labels_in(choice, entry, columns)
    return labels.codes == labels.values.index(label)
