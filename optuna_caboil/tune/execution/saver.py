"""The callback that saves a run so that a later trial can go on with it, and that goes on."""

import math
import time
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, cast

import torch.distributed as dist
from lightning.pytorch import Callback, LightningModule, Trainer

from optuna_caboil.lightning.devices import breaks_device
from optuna_caboil.lightning.trial_callback import TrialCallback
from optuna_caboil.tune.execution import loops, randomness
from optuna_caboil.tune.execution.reporter import Briefing, Reporter
from optuna_caboil.tune.execution.writing import write_checkpoint

_KEY = "caboil_resume"


class MisfitError(Exception):
    """The checkpoint cannot be used. All ranks raise it together, before any training counts."""


class Saver(Callback):
    """Saves when the run is paused, and often enough that a kill loses at most ``every`` seconds.

    Args:
        own_folder: Where the user's callbacks write in this trial.
        resumes: Whether the fit is given ``path`` to go on from.
    """

    def __init__(
        self,
        reporter: Reporter,
        briefing: Briefing,
        path: Path,
        own_folder: Path,
        every: float | None,
        *,
        seed: int,
        resumes: bool,
    ) -> None:
        self._reporter, self._briefing, self._path = reporter, briefing, path
        self._own_folder, self._every, self._seed = own_folder, every, seed
        self._resumes = self._has_file = resumes
        self._loaded: dict[str, Any] | None = None
        self._hooks = ExitStack()
        self._is_over = self._is_saving = False

    @contextmanager
    def guarding(self, trainer: Trainer) -> Iterator[None]:
        """Around the fit. It raises `MisfitError` for what may be the checkpoint's fault."""
        with self._hooks:
            if self._resumes:
                self._hooks.enter_context(
                    loops.restoring_within(trainer, lambda: self._restoring(trainer))
                )
            try:
                yield
            except Exception as error:
                # One of several ranks may fail alone, and must not then start again alone.
                is_first_batch = self._resumes and self._loaded is not None
                if is_first_batch and trainer.world_size == 1 and _may_be_misfit(error):
                    raise MisfitError from error
                raise

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if not self._is_saving:  # Whoever loads any other would be told to add our callbacks.
            for callback in cast(Any, trainer).callbacks:
                if isinstance(callback, TrialCallback):
                    checkpoint["callbacks"].pop(callback.state_key, None)

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._resumes:
            self._loaded = checkpoint[_KEY]
            # Or ModelCheckpoint would take the run's files for another run's.
            folders = self._loaded["folder"], str(self._own_folder)
            checkpoint["callbacks"] = _moved(checkpoint["callbacks"], *folders)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._is_over:  # A project that fits several times is saved only in its first fit.
            return
        self._pace = _Pace(self._every)
        self._bests_saved = self._reporter.bests_saved
        self._setup = _setup(trainer, self._seed)
        if self._loaded is not None:
            changed = [key for key, now in self._setup.items() if self._loaded["setup"][key] != now]
            if changed:
                raise MisfitError from ValueError(f"it was saved with another {changed[0]}")
            loops.rewind_to_epoch_start(trainer, loops.Place(*self._loaded["place"]))
        hooks = loops.following(
            trainer,
            before_epoch=lambda: self._before_epoch(trainer),
            before_batches=lambda: self._before_batches(trainer),
            at_rest=lambda place: self._at_rest(trainer, place),
        )
        self._hooks.enter_context(hooks)

    def on_train_batch_end(self, *_: Any) -> None:
        self._loaded, self._resumes = None, False

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._is_over = True

    def _before_epoch(self, trainer: Trainer) -> None:
        if self._loaded is not None:
            own = self._loaded["ranks"][trainer.global_rank]
            randomness.restore(trainer, own["epoch_start"])
            if not loops.Place(*self._loaded["place"]).batches:
                _load_loaders(trainer, own["loaders"])
        self._epoch_start = randomness.capture(trainer)

    def _before_batches(self, trainer: Trainer) -> None:
        if self._loaded is not None and (batches := loops.Place(*self._loaded["place"]).batches):
            own = self._loaded["ranks"][trainer.global_rank]
            loops.skip_batches(
                trainer, batches, loaders_know=_load_loaders(trainer, own["loaders"])
            )
            randomness.restore(trainer, own["now"])

    def _at_rest(self, trainer: Trainer, place: loops.Place) -> None:
        if self._is_over:
            return
        if self._reporter.is_stopped:
            self._is_over = True  # Lightning goes on to end the epoch, whatever is left of it.
            is_due = self._briefing.keeps_stopped_run
        elif self._every is None and not self._has_file:
            return
        else:
            # A retry's best score must be that of the best epoch's file.
            is_behind = self._has_file and self._bests_saved != self._reporter.bests_saved
            is_due = self._pace.is_due() or is_behind
            is_due = is_due and loops.is_worth_saving(trainer, place)
        if trainer.strategy.reduce_boolean_decision(is_due, all=False):
            self._save(trainer, place)

    def _save(self, trainer: Trainer, place: loops.Place) -> None:
        now = randomness.capture(trainer)
        own = {
            "epoch_start": self._epoch_start if place.batches else now,
            "now": now,
            "loaders": [loader.state_dict() for loader in _stateful_loaders(trainer)],
        }
        ranks = [own] * trainer.world_size
        if trainer.world_size > 1:
            dist.all_gather_object(ranks, own)
        state = {"place": tuple(place), "ranks": ranks, "setup": self._setup}
        extra = {_KEY: state | {"folder": str(self._own_folder)}}
        self._is_saving = True
        is_written = write_checkpoint(trainer, self._path, self._briefing.on_unwritable, extra)
        self._is_saving = False
        if is_written:
            self._has_file = True
            self._reporter.note_progress()
        self._bests_saved = self._reporter.bests_saved
        self._pace.start_again()

    @contextmanager
    def _restoring(self, trainer: Trainer) -> Iterator[None]:
        fault: Exception | None = None
        if self._loaded is None:
            fault = _damage(self._path)
            if not trainer.strategy.reduce_boolean_decision(fault is None):
                raise MisfitError from fault or OSError("another rank cannot read it")
        try:
            yield
        except Exception as error:
            if breaks_device(error):
                raise
            raise MisfitError from error


class _Pace:
    """Says to save if the next chance to might come too late."""

    def __init__(self, every: float | None) -> None:
        self._every = math.inf if every is None else every
        self._longest_wait = 0.0
        self.start_again()

    def start_again(self) -> None:
        self._saved_at = self._asked_at = time.monotonic()
        # One slow batch, as when a model is compiled, must not set the pace for good.
        self._longest_before, self._longest_wait = self._longest_wait, 0.0

    def is_due(self) -> bool:
        now = time.monotonic()
        self._longest_wait = max(self._longest_wait, now - self._asked_at)
        self._asked_at = now
        return now + max(self._longest_wait, self._longest_before) >= self._saved_at + self._every


def _setup(trainer: Trainer, seed: int) -> dict[str, Any]:
    """What Lightning does not compare as it loads."""
    return {
        "seed": seed,
        "number of devices": trainer.world_size,
        "optimiser": [type(optimizer).__name__ for optimizer in trainer.optimizers],
        "schedule": [type(config.scheduler).__name__ for config in trainer.lr_scheduler_configs],
    }


def _may_be_misfit(error: Exception) -> bool:
    return not isinstance(error, MisfitError | OSError) and not breaks_device(error)


def _damage(path: Path) -> Exception | None:
    """``torch.load`` does not look at the checksums that ``torch.save`` stores."""
    try:
        path.stat()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if archive.testzip() is not None:
                    return ValueError("its checksum is wrong")
    except Exception as error:
        return error
    return None


def _stateful_loaders(trainer: Trainer) -> list[Any]:
    """All of the training loaders if each can store its place, or else none."""
    loaders = loops.train_loaders(trainer)
    return loaders if all(hasattr(loader, "load_state_dict") for loader in loaders) else []


def _load_loaders(trainer: Trainer, states: list[Any]) -> bool:
    pairs = list(zip(_stateful_loaders(trainer), states, strict=False))
    for loader, state in pairs:
        loader.load_state_dict(state)
    return bool(pairs)


def _moved(state: Any, old: str, new: str) -> Any:
    if type(state) is dict:
        return {_moved(key, old, new): _moved(value, old, new) for key, value in state.items()}
    if isinstance(state, str) and Path(state).is_relative_to(old):
        return str(new / Path(state).relative_to(old))
    return state
