"""The epoch rules: where a loader is, and where its next pass starts."""

from typing import NamedTuple, Protocol

from croupier.order.dealing import History, rows_dealt


class Place(NamedTuple):
    """A point in an epoch, between two steps."""

    epoch: int
    history: History = ()
    finished: bool = False


class Progress(Protocol):
    @property
    def steps(self) -> int: ...
    def after(self, steps: int) -> tuple[History, bool]: ...


class Pass:
    """One iteration over a loader. Its iterator counts the steps that it hands out."""

    __slots__ = ("open", "progress", "start", "steps")

    def __init__(self, start: Place, progress: Progress) -> None:
        self.start, self.progress = start, progress
        self.steps = 0
        self.open = True

    def place(self) -> Place:
        return Place(self.start.epoch, *self.progress.after(self.steps))


class Cursor:
    """A loader's position. It knows nothing of data."""

    def __init__(self) -> None:
        self.sampler_epoch: int | None = None
        """The last value given to `sampler.set_epoch`."""
        self.repeat_start: int | None = None
        """The epoch at which the latest `repeat` began, if the latest pass was one of its own."""
        self._settle(Place(0))
        self._passes = 0  # Since the loader was made or loaded.
        self._loaded = False  # Whether `_rest` came from a state.
        self._loaded_rows = 0

    def _settle(self, place: Place) -> None:
        self._rest = place  # Where the loader stands until a pass hands out a batch.
        self._pass: Pass | None = None
        self._empty_pass = False

    def _peeked(self) -> bool:
        latest = self._pass
        return latest is not None and self._passes == 1 and latest.steps == 1 and not latest.place().finished

    def _untouched(self) -> bool:
        return self._pass is None or self._peeked()

    def place(self) -> Place:
        """What a saved state says."""
        return self._rest if self._pass is None else self._pass.place()

    def next_start(self) -> Place:
        """Where a pass would start now. If that place is finished, the pass is empty."""
        if self._pass is not None and not self._peeked():
            return Place(self._pass.start.epoch + 1)
        return Place(self._rest.epoch + 1) if self._rest.finished and not self._empty_pass else self._rest

    def epoch(self) -> int:
        """The epoch in progress, or else the one that comes next."""
        return self._pass.start.epoch if self._pass and self._pass.open else self.next_start().epoch

    def resuming(self) -> bool:
        return self._loaded and self._untouched()

    def enter(self, started: Pass, repeat_start: int | None) -> None:
        """Record a pass that has a batch to hand out, or that has ended."""
        self._pass, self._empty_pass, self.repeat_start = started, False, repeat_start
        self._passes += 1

    def skip_finished(self) -> None:
        """Record the empty pass that `set_epoch` asked for."""
        self._empty_pass = self._loaded = False

    def load(self, place: Place, sampler_epoch: int | None, repeat_start: int | None) -> None:
        self._settle(place)
        self._passes, self._loaded, self._loaded_rows = 0, True, rows_dealt(place.history)
        self.sampler_epoch, self.repeat_start = sampler_epoch, repeat_start

    def set_epoch(self, epoch: int) -> None:
        if self.resuming() and epoch == self._rest.epoch:
            self._settle(self._rest)
            self._empty_pass = self._rest.finished
        else:
            self._start_whole(epoch)

    def _start_whole(self, epoch: int) -> None:
        self._settle(Place(epoch))
        self._loaded, self.repeat_start = False, None

    def set_sampler_epoch(self, epoch: int) -> None:
        """Follow a trainer's own count of epochs, which may be all that it tells a loader about a resume."""
        previous, self.sampler_epoch = self.sampler_epoch, epoch
        if previous is None:
            if self._untouched() and not self._loaded:
                self._start_whole(epoch)
        elif previous != epoch and (place := self.place()).history:
            # Resumed at an epoch's end with max_steps, Lightning takes one batch of the next epoch, and counts that as
            # the end of the old one. That is no epoch of a single step, if the saved one was longer.
            stray = self._peeked() and not self.next_start().history and rows_dealt(place.history) < self._loaded_rows
            if stray:
                self._settle(place)
            else:
                self._start_whole(place.epoch + 1)

    def __getstate__(self) -> dict[str, object]:
        """A copy has the place of a pass in progress, but no way to go on with it."""
        state = vars(self).copy()
        if self._pass is not None:
            frozen = Pass(self._pass.start, _Frozen(self._pass.place()))
            frozen.steps, frozen.open = self._pass.steps, False
            state["_pass"] = frozen
        return state


class _Frozen(NamedTuple):
    place: Place
    steps: int = 0

    def after(self, steps: int) -> tuple[History, bool]:
        return self.place.history, self.place.finished
