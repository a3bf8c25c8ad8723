"""Loaders that Accelerate treats as it does its own."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from croupier.loading.device import Mover, as_tensors
from croupier.loading.driven import Driven
from croupier.loading.loader import Loader
from croupier.runtime.arguments import check_bool


def prepare(accelerator: Any, loader: Loader, *, evaluation: bool = False) -> Prepared:
    """Return what to iterate in place of `loader`: this rank's batches, as tensors on the accelerator's device.

    In training, `accelerator.accumulate` syncs on an epoch's last batch, and `save_state` and `load_state` cover the
    loader.

    Args:
        accelerator: Accelerate's `Accelerator`.
        loader: a `Loader`, which gets the accelerator's ranks.
        evaluation: do not move or save the loader. On several ranks the last step is filled with repeats, which
            `gather_for_metrics` trims.
    """
    if not hasattr(accelerator, "gradient_state"):
        raise TypeError(
            f"accelerator must be an Accelerator, but got {type(accelerator).__name__}. Call "
            "prepare(accelerator, loader)."
        )
    if not isinstance(loader, Loader):
        raise TypeError(
            f"loader must be a croupier.Loader, but got {type(loader).__name__}. Give a DataLoader, a model or an "
            "optimizer to accelerator.prepare."
        )
    if check_bool("evaluation", evaluation):
        return Evaluation(accelerator, loader, filled=True)
    training = Training(accelerator, loader)
    accelerator.register_for_checkpointing(loader)
    return training


def drive(accelerator: Any, loader: Loader, ranks_per_model: int = 1) -> Driven:
    """Make a loader deal to the accelerator's ranks, each of which must be a whole replica of the model."""
    config = getattr(accelerator, "parallelism_config", None)
    if (ranks := max(ranks_per_model, config.non_data_parallel_size if config else 1)) > 1:
        raise ValueError(
            f"croupier.hf gives each rank its own rows, but here {ranks} ranks need the same ones. Give the Loader "
            "the data-parallel rank and world_size, and iterate it yourself."
        )
    return Driven(loader, accelerator.process_index, accelerator.num_processes)


class Prepared:
    """A prepared loader tells Accelerate when its last batch is out, and how many of that step's rows are real."""

    end_of_dataloader = False
    remainder = -1
    """The last step has this many real rows over all ranks. It is 0 or -1 where there is nothing to trim."""
    columns: Collection[str] | None = None
    """If this is set, a batch keeps only these keys."""

    def __init__(self, accelerator: Any, loader: Loader) -> None:
        self.loader, self.driven, self._accelerator = loader, drive(accelerator, loader), accelerator

    def __len__(self) -> int:
        """Return the number of batches in a whole epoch, on this rank."""
        return len(self.loader)

    def __bool__(self) -> bool:
        return bool(self.loader)

    def __iter__(self) -> Iterator[Any]:
        accelerator = self._accelerator
        mover = Mover(accelerator.device) if accelerator.device_placement else None
        self.end_of_dataloader = False
        # Accelerate has no public way to say which loader is being iterated.
        accelerator.gradient_state._add_dataloader(self)
        try:
            for batch, is_last in self._batches():
                batch, self.end_of_dataloader = self._chosen(batch), is_last
                yield mover.send(batch)() if mover else as_tensors(batch)
        finally:
            accelerator.gradient_state._remove_dataloader(self)

    def _batches(self) -> Iterable[tuple[Any, bool]]:
        """Yield each batch of a pass, and whether it is the last."""
        raise NotImplementedError

    def _chosen(self, batch: Any) -> Any:
        if self.columns is None or not isinstance(batch := as_tensors(batch), Mapping):
            return batch
        return {name: column for name, column in batch.items() if name in self.columns}


class Training(Prepared):
    """Each pass is the loader's next epoch. Nothing is fetched ahead, so its state is exact at any step."""

    def __init__(self, accelerator: Any, loader: Loader) -> None:
        super().__init__(accelerator, loader)
        self.driven.check_training()

    @property
    def epoch(self) -> int:
        """This is the epoch in progress, or else the one that the next pass deals."""
        return self.loader.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass epoch `epoch`, as the loader's own method does."""
        self.loader.set_epoch(epoch)

    def _batches(self) -> Iterable[tuple[Any, bool]]:
        return ((batch, self.driven.is_finished()) for batch in self.loader)


class Evaluation(Prepared):
    """Each pass has the batches that a single process would get, dealt to the ranks in turn."""

    real_rows = 0
    """This many rows of this rank's current batch are no repeats."""

    def __init__(self, accelerator: Any, loader: Loader, filled: bool) -> None:
        super().__init__(accelerator, loader)
        self.driven.check_evaluation(filled)
        self._filled = filled

    def __len__(self) -> int:
        return len(self.driven.whole_batches(self._filled))

    def _batches(self) -> Iterable[tuple[Any, bool]]:
        batches, ranks = self.driven.whole_batches(self._filled), self._accelerator.num_processes
        self.remainder = batches.rows % (self.loader.batch_size * ranks) if self._filled and ranks > 1 else 0
        for batch, self.real_rows, is_last in batches:
            yield batch, is_last
