"""The epoch rules: where a loader is, and where its next pass starts."""

from typing import NamedTuple, Protocol

from croupier.order.dealing import History, rows_dealt

RULE = 2
"""Each new epoch follows the rules of order that came with this version of the state's format."""


class Place(NamedTuple):
    """A place is a point in an epoch, between two steps."""

    epoch: int
    history: History = ()
    finished: bool = False
    world_size: int | None = None
    """For a stream, this is the number of ranks that shared it out in this epoch, if that is known."""
    rule: int = RULE


class Progress(Protocol):
    @property
    def steps(self) -> int: ...
    def after(self, steps: int) -> tuple[History, bool]: ...


class Pass:
    """A pass is one iteration over a loader. Its iterator counts the steps that it hands out."""

    __slots__ = ("in_mid_epoch", "open", "passed_over", "progress", "repeat_start", "start", "steps", "unused")

    def __init__(self, start: Place, progress: Progress, repeat_start: int | None) -> None:
        self.start, self.progress, self.repeat_start = start, progress, repeat_start
        self.steps = 0
        self.passed_over = 0
        """This many of the steps had no row left, and so no batch."""
        self.unused = 0
        """The consumer has only fetched this many of the steps ahead."""
        self.in_mid_epoch = False
        """This says whether it is known to have begun in the middle of a trainer's epoch."""
        self.open = True

    @property
    def is_one_batch(self) -> bool:
        return self.steps - self.passed_over == 1

    def place(self) -> Place:
        history, finished = self.progress.after(max(0, self.steps - self.unused))
        return self.start._replace(history=history, finished=finished, rule=RULE if finished else self.start.rule)


class Cursor:
    """A cursor is a loader's position. It knows nothing of data."""

    def __init__(self) -> None:
        self.sampler_epoch: int | None = None
        """This is the last value given to `sampler.set_epoch`."""
        self._repeat_start: int | None = None
        self._reset(Place(0))
        self._passes = 0  # Since the loader was made or loaded.
        self._loaded = False  # Whether `_rest` came from a state.
        self._loaded_rows = 0

    def _reset(self, place: Place) -> None:
        self._rest = place  # Where the loader stands until a pass hands out a batch.
        self.latest: Pass | None = None
        """A pass puts itself here whenever it hands out a batch."""
        self._started = False  # Whether a pass has started since then.
        self._interrupted: Pass | None = None  # The pass that was in progress when the latest one started.
        self._empty_pass = False

    def _peeked(self) -> bool:
        latest = self.latest
        return latest is not None and self._passes == 1 and latest.is_one_batch and not latest.place().finished

    def _untouched(self) -> bool:
        return not self._started or self._peeked()

    def _saved_pass(self) -> Pass | None:
        """A pass that was dropped after one batch, while another was in progress, was only a look at the data."""
        latest, other = self.latest, self._interrupted
        return other if latest and other and other.open and latest.is_one_batch and not latest.open else latest

    def place(self) -> Place:
        """Return what a saved state says."""
        return saved.place() if (saved := self._saved_pass()) else self._rest

    @property
    def repeat_start(self) -> int | None:
        """The epoch at which `repeat` began, if the saved place is within one."""
        return saved.repeat_start if (saved := self._saved_pass()) else self._repeat_start

    def next_start(self) -> Place:
        """Return where a pass would start now. If that place is finished, the pass is empty."""
        if self.latest is not None and not self._untouched():
            return Place(self.latest.start.epoch + 1)
        return Place(self._rest.epoch + 1) if self._rest.finished and not self._empty_pass else self._rest

    def epoch(self) -> int:
        """Return the epoch in progress, or else the one that comes next."""
        saved = self._saved_pass()
        return saved.start.epoch if saved and saved.open else self.next_start().epoch

    def resuming(self) -> bool:
        return self._loaded and self._untouched()

    def enter(self, started: Pass) -> None:
        """Record a pass that has a batch to hand out, or that has ended."""
        self._interrupted = None if self._peeked() else self._saved_pass()
        self.latest, self._started, self._empty_pass = started, True, False
        self._passes += 1

    def fail(self, failed: Pass) -> None:
        """Have the next pass try again the batch at which one has raised. One that handed out nothing did not count."""
        if self.latest is failed:
            self._reset(failed.place())
            self._loaded, self._repeat_start, self._passes = False, failed.repeat_start, self._passes + 1

    def skip_finished(self) -> None:
        """Record the empty pass that `set_epoch` asked for."""
        self._empty_pass = self._loaded = False

    def load(self, place: Place, sampler_epoch: int | None, repeat_start: int | None) -> None:
        self._reset(place)
        self._passes, self._loaded, self._loaded_rows = 0, True, rows_dealt(place.history)
        self.sampler_epoch, self._repeat_start = sampler_epoch, repeat_start

    def set_epoch(self, epoch: int) -> None:
        if self.resuming() and epoch == self._rest.epoch:
            self._reset(self._rest)
            self._empty_pass = self._rest.finished
        else:
            self._start_whole(epoch)

    def _start_whole(self, epoch: int) -> None:
        self._reset(Place(epoch))
        self._loaded, self._repeat_start = False, None

    def set_sampler_epoch(self, epoch: int, own_epoch: int) -> None:
        """Follow a trainer's count of epochs, which may be all that it tells a loader about a resume.

        A fresh loader then starts at `own_epoch`, which is larger if the trainer makes several passes an epoch.
        """
        previous, self.sampler_epoch = self.sampler_epoch, epoch
        if previous is None:
            if self._untouched() and not self._loaded:
                self._start_whole(own_epoch)
        elif previous != epoch and (place := self.place()).history:
            # Resumed at an epoch's end with max_steps, Lightning takes one batch of the next epoch, and counts that as
            # the end of the old one. That is no epoch of a single step, if the saved one was longer.
            stray = self._peeked() and not self.next_start().history and rows_dealt(place.history) < self._loaded_rows
            if stray and not (self.latest and self.latest.in_mid_epoch):
                self._reset(place)
            else:
                self._start_whole(place.epoch + 1)

    def __getstate__(self) -> dict[str, object]:
        """A copy has the place of a pass in progress, but no way to go on with it."""
        state = vars(self) | {"_interrupted": None}
        if saved := self._saved_pass():
            state["latest"] = frozen = Pass(saved.start, _Frozen(saved.place()), saved.repeat_start)
            frozen.steps, frozen.passed_over, frozen.open = saved.steps, saved.passed_over, False
        return state


class _Frozen(NamedTuple):
    place: Place
    steps: int = 0

    def after(self, steps: int) -> tuple[History, bool]:
        return self.place.history, self.place.finished
