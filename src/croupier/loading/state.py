"""The saved state: its format, and the checks that refuse a damaged or foreign one."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from croupier.loading.changes import Names
from croupier.loading.cursor import RULE, Place
from croupier.migrations.states import upgraded
from croupier.order.seeds import SeedTuple
from croupier.scans.fingerprints import FIXED_ROWS, OF_THE_FILES

VERSION = 2
_FORMAT = "croupier.Loader"


class Saved(NamedTuple):
    seed: SeedTuple | None
    place: Place
    sampler_epoch: int | None
    repeat_start: int | None


def encode(saved: Saved, order: dict[str, Any], names: Names) -> dict[str, Any]:
    """`order` holds whatever else the order depends on, by the name that a user would know it by."""
    return {
        "format": _FORMAT,
        "version": VERSION,
        "order": dict(order),
        "seed": None if saved.seed is None else list(saved.seed),
        "rule": saved.place.rule,
        "epoch": saved.place.epoch,
        "dealt": [list(pair) for pair in saved.place.history],
        "finished": saved.place.finished,
        "world_size": saved.place.world_size,
        "sampler_epoch": saved.sampler_epoch,
        "repeat_start": saved.repeat_start,
        "notes": names.notes(),
    }


def check_format(state: Any, name: str, version: int) -> None:
    """Refuse anything but a state of the named class, in a version that this release reads."""
    if not isinstance(state, Mapping) or state.get("format") != name:
        raise ValueError(f"This is not the state of a {name}. Pass the dict that its state_dict() returned.")
    if state.get("version") not in range(1, version + 1):
        raise ValueError(
            f"The state has format version {state.get('version')!r}, but this croupier reads versions up to "
            f"{version}. Upgrade croupier."
        )


def field(state: Mapping[str, Any], key: str, valid: Any) -> Any:
    if key not in state or not valid(state[key]):
        found = f"is {state[key]!r:.80}" if key in state else "is missing"
        raise ValueError(f"The state is damaged: its {key!r} {found}. Load an earlier checkpoint.")
    return state[key]


def is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def is_counts(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and all(map(is_count, value))


def decode(
    state: Any,
    order_under: Callable[[int, int], dict[str, Any]],
    names: Names,
    seed: SeedTuple | None,
    world_size: int | None,
) -> Saved:
    """Read a state for a loader that has a certain order for each rule and epoch, and `seed` if it was given one."""
    check_format(state, _FORMAT, VERSION)
    epoch = field(state, "epoch", is_count)
    state = upgraded(state, lambda rule: order_under(rule, epoch))
    order = order_under(rule := field(state, "rule", lambda value: is_count(value) and 1 <= value <= RULE), epoch)
    ranks = field(state, "world_size", lambda value: value is None or is_count(value))
    finished = field(state, "finished", lambda value: type(value) is bool)
    if state.get("dealt") and not finished:  # This comes first, since a rank's length changes with it too.
        check_world_size(ranks, world_size)
    theirs = field(state, "order", lambda value: isinstance(value, Mapping))
    differing = [key for key in {**order, **theirs} if theirs.get(key) != order.get(key)]
    if has_other_files := "files" in differing and "files" in order and "files" in theirs:
        _check_other_files(names.change("files", state.get("notes")), finished or not state.get("dealt"), differing)
    for key in sorted(differing, key="view".__ne__):  # Another view explains another length, and much else.
        if not (has_other_files and key in OF_THE_FILES):
            shown = not isinstance(order.get(key) or theirs.get(key), str)  # A fingerprint would tell nobody anything.
            change = f"{theirs.get(key)} then, {order.get(key)} now" if shown else names.change(key, state.get("notes"))
            raise _differs(key, change and f" ({change})")
    saved_seed = field(state, "seed", lambda value: is_counts(value) or (value is None and not order["shuffle"]))
    if saved_seed is not None and seed is not None and tuple(saved_seed) != seed:
        raise _differs("seed", f" ({list(saved_seed)} then, {list(seed)} now)")

    def is_history(pairs: Any) -> bool:
        if not isinstance(pairs, list | tuple) or not all(is_counts(p) and len(p) == 2 and all(p) for p in pairs):
            return False
        return order["length"] is None or finished or bool(sum(rows for _, rows in pairs) <= order["length"])

    history = tuple((ranks, rows) for ranks, rows in field(state, "dealt", is_history))
    place = Place(epoch, history, finished, ranks, rule)
    counts = (field(state, key, lambda v: v is None or is_count(v)) for key in ("sampler_epoch", "repeat_start"))
    return Saved(None if saved_seed is None else tuple(saved_seed), place, *counts)


def _check_other_files(change: str, between_epochs: bool, differing: list[str]) -> None:
    start = f"The state was saved with another 'files'{change and f' ({change})'}"
    if FIXED_ROWS in differing:
        raise ValueError(
            f"{start}. They are under a mix or a split, so rows would repeat or change sides. Restore the files, or "
            "start a whole epoch with set_epoch instead of loading the state. Only a split by groups allows new files."
        )
    if not between_epochs:
        raise ValueError(
            f"{start}, and in mid-epoch, so rows would be lost or repeated. Finish the epoch on the old files, "
            "load a state from an epoch's end, or start a whole epoch with set_epoch instead of loading the state."
        )


def check_world_size(then: int | None, now: int | None) -> None:
    if None not in (then, now) and then != now:
        raise ValueError(
            f"The state was saved in mid-epoch with a world size of {then}, but that is now {now}. Each rank reads its "
            f"own part of a stream, so rows would be lost or repeated. Finish the epoch on {then} ranks, loading the "
            "state once they have a process group, or start a whole epoch with set_epoch instead of loading it."
        )


def _differs(key: str, values: str) -> ValueError:
    if key == "encode":
        return ValueError(
            "The state was saved with another 'encode', so ids would stand for other values than the model has learnt. "
            "Save the vocabularies with the checkpoint, and pass the same ones."
        )
    return ValueError(
        f"The state was saved with another {key!r}{values}, so the order would differ and rows would be lost or "
        "repeated. Build the loader as it was then, or start a whole epoch with set_epoch instead of loading the state."
    )
