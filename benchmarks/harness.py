"""Timing contenders in turns, and printing and keeping the results."""

import gc
import json
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

BENCHMARKS: dict[str, Callable[[], Iterable[Any]]] = {}
RESULTS = Path(__file__).parent.parent / ".benchmarks"

TURN_SECONDS = 0.03  # A short call is repeated until a turn lasts this long.
CASE_SECONDS = 1.5  # Turns go on for about this long...
LEAST_TURNS, MOST_TURNS = 3, 15  # ...within these bounds.
ONCE_SECONDS = 5.0
REST_SECONDS = 0.02  # OpenMP threads spin after their work, which would slow whoever is next.
TINY_SECONDS = 1e-4  # On so little work, no special path is kept to save less than 10 µs.
SIZES = (1000, 30_000, 1_000_000)


def benchmark(function: Callable[[], Iterable[Any]]) -> Callable[[], Iterable[Any]]:
    """Register a generator of `Race`s or `Figure`s under its name."""
    BENCHMARKS[function.__name__] = function
    return function


@dataclass
class Race:
    """One piece of work, done by croupier and by its peers. The ratio is to the fastest peer."""

    work: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    check: Callable[[Any], Any]
    """Given our result, returns whether it is right."""
    target: float | None = None
    scale: dict[str, float] = field(default_factory=dict)
    """For a slow peer that does only a part of the work: how many times more the whole is."""
    choose: Callable[..., Any] = min
    """Where the peers are bounds that must all be met, `max` chooses the slowest."""
    limit: dict[str, Callable[[], Any]] = field(default_factory=dict)
    """The quickest of these does only what no implementation could avoid, such as a copy."""


@dataclass
class Figure:
    """A measurement that is no race."""

    work: str
    value: str
    target: str = ""


@dataclass
class Sweep:
    """One call beside the line that it replaces, at each of SIZES. `make(n)` gives both, and a check of ours."""

    work: str
    line: str
    make: Callable[[int], tuple[Callable[[], Any], Callable[[], Any], Callable[[Any], Any]]]


@dataclass
class Timed:
    """A call that returns its own seconds, so that what it does beside the work does not count."""

    seconds: Callable[[], float]

    def __call__(self) -> None:
        self.seconds()


def clock(call: Callable[[], Any] | Timed, repeats: int = 1) -> float:
    if isinstance(call, Timed):
        return call.seconds()
    started = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - started) / repeats


def in_turns(calls: dict[str, Callable[[], Any]], brevity: int = 1) -> dict[str, float]:
    """The median seconds of each call, after a warm-up. The calls take turns, so that noise hits all alike."""
    first = {name: clock(call) for name, call in calls.items()}
    first |= {
        name: min(first[name], clock(calls[name])) for name in calls if ONCE_SECONDS < first[name] < 4 * ONCE_SECONDS
    }
    warm = {name: first[name] if first[name] > 0.5 else clock(call) for name, call in calls.items()}
    repeats = {name: max(1, int(TURN_SECONDS / brevity / seconds)) for name, seconds in warm.items()}
    turn = sum(warm[name] * repeats[name] + REST_SECONDS for name in calls)
    # A call that takes this long takes no turns: it is already warm for nearly all of a run.
    times = {name: [first[name]] if first[name] > ONCE_SECONDS else [] for name in calls}
    calls = {name: call for name, call in calls.items() if not times[name]}
    gc.collect(2 if brevity == 1 else 0)
    for _ in range(max(LEAST_TURNS, min(MOST_TURNS, int(CASE_SECONDS / brevity / turn)))):
        for name, call in calls.items():
            time.sleep(REST_SECONDS)
            times[name].append(clock(call, repeats[name]))
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def duration(seconds: float) -> str:
    unit, size = next((u, s) for u, s in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)) if seconds >= s)
    return f"{seconds / (size or 1e-9):.3g} {unit}".replace("1e+03", "1000")


def race_cells(race: Race, result: dict[str, Any]) -> list[str]:
    if not race.check(race.ours()):
        raise AssertionError(f"{race.work}: croupier's result is wrong")
    seconds = in_turns({"croupier": race.ours, **race.peers, **race.limit})
    ours = seconds.pop("croupier")
    share = min((seconds.pop(name) for name in race.limit), default=0) / ours
    theirs, peer = race.choose((value * race.scale.get(name, 1), name) for name, value in seconds.items())
    ratio = theirs / ours
    target = "" if race.target is None else f"{race.target:g}x" + (" (short)" if round(ratio, 2) < race.target else "")
    if race.target == 1 and theirs < TINY_SECONDS:
        target = "within 10 µs" + " (short)" * (ours > theirs + 10e-6)
    result |= {"peer": peer, "ratio": ratio, "share": share}
    shown = f"{ratio:.{0 if ratio > 100 else 2}f}x"
    return [race.work, duration(ours), peer, duration(theirs), shown, target, f"{share:.0%}" * bool(share)]


def sweep_cells(sweep: Sweep, result: dict[str, Any]) -> list[str]:
    cells = [sweep.work, f"`{sweep.line}`"]
    for n in SIZES:
        ours, theirs, check = sweep.make(n)
        if not check(ours()):
            raise AssertionError(f"{sweep.work}: croupier's result for {n} rows is wrong")
        seconds = in_turns({"ours": ours, "theirs": theirs}, 4)
        ratio = seconds["theirs"] / seconds["ours"]
        result.setdefault("sizes", []).append(ratio)
        cells.append(f"{ratio:.1f}x" if ratio >= 0.995 else f"**{ratio:.2f}x**, {duration(seconds['ours'])}")
    return cells


def figure_cells(figure: Figure, result: dict[str, Any]) -> list[str]:
    result["value"] = figure.value
    return [figure.work, figure.value, figure.target]


def table(name: str, only: str = "") -> Iterable[str]:
    """Run a benchmark, and yield the lines of its Markdown tables as they are measured."""
    headers = {
        Race: ["Work", "croupier", "Peer", "Its time", "Ratio", "Target", "Share of the limit"],
        Figure: ["Work", "Measured", "Target"],
        Sweep: ["Work", "Beside", *(f"{count(n)} rows" for n in SIZES)],
    }
    kind, results = None, []
    for entry in BENCHMARKS[name]():
        if only not in entry.work:
            continue
        if type(entry) is not kind:
            yield from [""] if kind else []
            kind = type(entry)
            yield "| " + " | ".join(headers[kind]) + " |"
            yield "|" + "---|" * len(headers[kind])
        results.append({"work": entry.work})
        cells = {Race: race_cells, Figure: figure_cells, Sweep: sweep_cells}[kind](entry, results[-1])
        yield "| " + " | ".join(cells) + " |"
    if not only:
        RESULTS.mkdir(exist_ok=True)
        (RESULTS / f"{name}.json").write_text(json.dumps(results), "utf-8")


def drain(batches: Iterable[Any]) -> None:
    for _ in batches:
        pass


def count(n: float) -> str:
    """1000000 as 1e6."""
    mantissa, exponent = f"{n:.1e}".split("e")
    return str(int(n)) if n < 1000 or float(f"{n:.1e}") != n else f"{mantissa.removesuffix('.0')}e{int(exponent)}"
