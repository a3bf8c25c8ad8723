"""Transformers' Trainer for Loaders. Every use of its private parts stands in this file."""

import json
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import transformers
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

from croupier.hf.gathering import gather_rows
from croupier.hf.prepared import Evaluation, Prepared, Training, drive
from croupier.hf.schedule import Schedule
from croupier.loading.driven import Driven
from croupier.loading.loader import Loader
from croupier.rows.ragged import Ragged

STATE_NAME = "loader.json"


class Trainer(transformers.Trainer):
    """This Trainer also takes Loaders as `train_dataset` and `eval_dataset`, and in `evaluate` and `predict`.

    A Loader decides the batches, so the arguments for batch sizes, samplers and workers do not apply to it, nor does
    `data_collator`. Each checkpoint holds the training Loader's state, and resumes under any world size, batch size and
    gradient accumulation. An evaluation gives the results of a single process.
    """

    _resumed_updates = 0
    _steps_taken = 0  # In the current pass.
    _before_update: tuple[int, dict[str, Any]] | None = None  # The updates done at the last fetch, and the state then.

    def _drive(self, loader: Loader) -> Driven:
        return drive(self.accelerator, loader, self.get_tp_size())

    def _validate_args(self) -> None:
        if isinstance(self.train_dataset, Loader):
            self._drive(self.train_dataset)  # Its length is asked for, which depends on the ranks.
            if self.args.auto_find_batch_size:
                raise ValueError("auto_find_batch_size cannot change a Loader's batch_size. Leave it out.")
        super()._validate_args()

    def _configured[P: Prepared](self, prepared: P) -> P:
        """A Loader that has no function of its own gives the data's columns, to which the Trainer's options apply."""
        if not self._drive(prepared.loader).has_functions:
            collator = self.data_collator
            if collator is not transformers.default_data_collator and not self._has_padding_collator():
                warnings.warn(
                    "data_collator is not applied to a Loader's batches. Give it to the Loader, as collate_fn.",
                    stacklevel=3,
                )
            if self.args.remove_unused_columns:
                self._set_signature_columns_if_needed()
                prepared.columns = self._signature_columns
        return prepared

    def _has_padding_collator(self) -> bool:
        """Return whether the collator is the one that a Trainer makes for its tokenizer."""
        return self.processing_class is not None and type(self.data_collator) is transformers.DataCollatorWithPadding

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Loader):
            return super().get_train_dataloader()
        return self._configured(Training(self.accelerator, self.train_dataset))

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        data = self.eval_dataset[data] if isinstance(data, str) else data
        if not isinstance(data, Loader):
            return super().get_eval_dataloader(eval_dataset)
        if not data:
            raise ValueError(
                "The Loader to evaluate has no rows. Hold out more data; under packed, it must fill at least one row."
            )
        return self.get_test_dataloader(data)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, Loader):
            return super().get_test_dataloader(test_dataset)
        return self._configured(Evaluation(self.accelerator, test_dataset, filled=False))

    def _prepare_input(self, data: Any) -> Any:
        if isinstance(data, Ragged):
            raise TypeError(
                "A batch has sequences of unequal lengths, which a model cannot take. Give the Loader a transform "
                "that calls croupier.pad_sequences, or use croupier.packed."
            )
        return super()._prepare_input(data)

    def num_examples(self, dataloader: Any) -> int:
        if isinstance(dataloader, Evaluation):
            return dataloader.driven.whole_batches(filled=False).rows
        return dataloader.driven.rows or 0 if isinstance(dataloader, Training) else super().num_examples(dataloader)

    def get_total_train_batch_size(self, args: Any) -> int:
        if not isinstance(self.train_dataset, Loader):
            return super().get_total_train_batch_size(args)
        return self.train_dataset.batch_size * args.gradient_accumulation_steps * args.world_size

    def train(self, resume_from_checkpoint: Any = None, *more: Any, **options: Any) -> Any:
        """Train from epoch 0, or from the place in the Loader's epochs at which a checkpoint was saved."""
        checkpoint = resume_from_checkpoint
        if isinstance(loader := self.train_dataset, Loader):
            self._resumed_updates, self._before_update = 0, None
            if checkpoint is True:
                checkpoint = get_last_checkpoint(self.args.output_dir) or True  # Without one, the base class raises.
            if checkpoint is None or isinstance(checkpoint, bool):
                loader.set_epoch(0)
            else:
                self._load_loader(loader, Path(checkpoint))
        return super().train(checkpoint, *more, **options)

    def _load_loader(self, loader: Loader, checkpoint: Path) -> None:
        if not (checkpoint / TRAINER_STATE_NAME).is_file():
            raise ValueError(
                f"{str(checkpoint)!r} has no {TRAINER_STATE_NAME}, so it is no whole checkpoint. Resume from another."
            )
        saved = transformers.TrainerState.load_from_json(str(checkpoint / TRAINER_STATE_NAME))
        self._resumed_updates = saved.global_step
        if (checkpoint / STATE_NAME).is_file():
            loader.load_state_dict(json.loads((checkpoint / STATE_NAME).read_text("utf-8")))
        elif self.args.ignore_data_skip:
            loader.set_epoch(int(saved.epoch or 0))
        else:
            raise ValueError(
                f"The checkpoint {str(checkpoint)!r} has no {STATE_NAME}, so the rows that were used are not known. "
                "Resume from one that croupier.hf.Trainer saved, or set ignore_data_skip=True to start its epoch again."
            )
        driven = self._drive(loader)
        if driven.rows and not driven.steps_left():  # With drop_last, the rows left may not fill a larger step.
            loader.set_epoch(loader.epoch + 1)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if isinstance(self.train_dataset, Loader) and self.args.should_save:
            updates, state = self._before_update or (None, None)
            if updates != self.state.global_step:  # Otherwise batches were fetched that the model does not show yet.
                state = self.train_dataset.state_dict()
            folder = Path(self._get_output_dir(trial=trial), f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / STATE_NAME).write_text(json.dumps(state), "utf-8")  # First, so that a whole checkpoint has it.
        super()._save_checkpoint(model, trial)

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: Any) -> Any:
        if isinstance(self.train_dataset, Loader):
            self._before_update = self.state.global_step, self.train_dataset.state_dict()
        batches, items = super().get_batch_samples(epoch_iterator, num_batches, device)
        self._steps_taken += len(batches)
        return batches, items

    def _schedule(self, training: Training, updates_done: int) -> Schedule:
        accumulation = self.args.gradient_accumulation_steps
        return Schedule(len(training), accumulation, training.epoch, training.driven.steps_left(), updates_done)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> tuple[Any, ...]:
        epochs, *others, max_steps = super().set_initial_training_values(args, dataloader)
        if isinstance(dataloader, Training) and dataloader.driven.rows:
            schedule = self._schedule(dataloader, self._resumed_updates)
            epochs, max_steps = schedule.length(args.num_train_epochs, args.max_steps)
        return epochs, *others, max_steps

    def _init_training_state(self, *arguments: Any, **options: Any) -> tuple[int, int]:
        """Return the first epoch, and the batches to skip in it. A Loader is at the right batch already."""
        start = super()._init_training_state(*arguments, **options)
        return (self.train_dataset.epoch, 0) if isinstance(self.train_dataset, Loader) else start

    def _run_epoch(self, **options: Any) -> None:
        """A resumed epoch runs as a shorter one, so that its last update ends with its last batch."""
        training = options["train_dataloader"]
        if not (isinstance(training, Training) and training.driven.rows):
            return super()._run_epoch(**options)
        training.set_epoch(options["epoch"])
        schedule, self._steps_taken = self._schedule(training, self.state.global_step), 0
        left = schedule.steps_left
        options |= {"steps_in_epoch": left, "num_update_steps_per_epoch": schedule.updates(left)}
        self.callback_handler.callbacks.insert(0, reporter := _EpochReporter(self, schedule))
        try:
            super()._run_epoch(**options)
        finally:
            self.callback_handler.remove_callback(reporter)

    def evaluation_loop(self, dataloader: Any, *more: Any, **options: Any) -> Any:
        if not isinstance(dataloader, Evaluation):
            return super().evaluation_loop(dataloader, *more, **options)
        predict, args = self.prediction_step, self.args

        def prediction_step(*arguments: Any, **named: Any) -> tuple[Any, ...]:
            loss, *outputs = predict(*arguments, **named)
            return None if loss is None else _BatchLoss(loss, dataloader.real_rows), *outputs

        def gather(results: Any) -> Any:
            return gather_rows(results, is_repeat=not dataloader.real_rows)

        with ExitStack() as stack:
            stack.enter_context(_replaced(self, "prediction_step", prediction_step))
            stack.enter_context(_replaced(self, "gather_function", gather))
            if args.world_size > 1:  # Each batch's loss is then its own mean, whatever the other ranks have.
                stack.enter_context(_replaced(args, "average_tokens_across_devices", False))
            return super().evaluation_loop(dataloader, *more, **options)


class _EpochReporter(transformers.TrainerCallback):
    """This corrects `state.epoch` for the part of the epoch before a resume, ahead of all other callbacks."""

    def __init__(self, trainer: Trainer, schedule: Schedule) -> None:
        self._trainer, self._schedule = trainer, schedule

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        state.epoch = self._schedule.progress(self._trainer._steps_taken)


class _BatchLoss(NamedTuple):
    """The evaluation loop repeats a loss for each row of `eval_batch_size`. This one knows its batch's rows."""

    mean: Any
    rows: int

    def repeat(self, _: int) -> Any:
        return self.mean.repeat(self.rows)


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Give an object another attribute for a while. A method of its class shows again afterwards."""
    attributes = vars(owner)
    earlier = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(earlier)
