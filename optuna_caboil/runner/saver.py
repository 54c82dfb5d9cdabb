"""The callback that saves a run so that a later trial can go on with it, and that goes on."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint

from optuna_caboil.lightning import internals
from optuna_caboil.lightning.trial_callback import TrialCallback
from optuna_caboil.processes.devices import breaks_device, lacks_memory
from optuna_caboil.runner.protocol import Job
from optuna_caboil.runner.reporter import Reporter
from optuna_caboil.runner.run_state import RunState
from optuna_caboil.runner.writing import read_run, tell_unwritable, write_run


class MisfitError(Exception):
    """The checkpoint cannot be used. All ranks raise it together, before any training counts."""

    def __init__(self, in_training: bool = False) -> None:
        super().__init__()
        self.in_training = in_training  # It loaded, so the fault may also be the code's or data's.


class FirstBatchTrained(Exception):
    """Ends a fit that was only to show that a new run trains."""


class Saver(Callback):
    """Saves when the run is paused, and often enough that a kill loses at most ``every`` seconds.

    It restores the run itself, so the fit is given no checkpoint.
    """

    def __init__(self, reporter: Reporter, job: Job) -> None:
        self._reporter, self._job, self._every = reporter, job, job.every
        self._path, self._has_file = Path(job.latest or ""), job.resumes
        self._loaded: tuple[dict[str, Any], dict[str, Any]] | None = None  # Until it is taken up.
        self._state: RunState | None = None
        self._hooks = ExitStack()
        self._is_over = not job.latest or not (job.every or job.resumes or job.keeps_stopped_run)
        self._is_saving = self._is_first_batch = False

    @contextmanager
    def guarding(self, trainer: Trainer) -> Iterator[None]:
        """Around the fit. It raises `MisfitError` for what may be the checkpoint's fault."""
        if self._has_file:  # Lightning would load what that callback left in the run's folder.
            others = internals.callbacks(trainer)
            others[:] = [other for other in others if not isinstance(other, OnExceptionCheckpoint)]
        with self._hooks:
            try:
                yield
            except Exception as error:
                # One of several ranks may fail alone, and must not then start again alone.
                is_suspect = self._is_first_batch and trainer.world_size == 1
                if is_suspect and not isinstance(error, OSError) and not _is_machines_fault(error):
                    raise MisfitError(in_training=True) from error
                raise

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if not self._is_saving:  # Whoever loads any other would be told to add our callbacks.
            for callback in _our_callbacks(trainer):
                checkpoint["callbacks"].pop(callback.state_key, None)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._is_over:
            return
        if self._has_file:
            with _restoring(trainer):
                self._loaded = checkpoint, _ = read_run(self._path, trainer.global_rank)
                states = [
                    (c, checkpoint["callbacks"][c.state_key]) for c in _our_callbacks(trainer)
                ]
            for callback, state in states:
                callback.load_state_dict(state)
        hooks = internals.following(
            trainer,
            started=lambda: self._start(trainer),
            making_batches=lambda begin: self._begin_batches(trainer, begin),
            at_rest=lambda batches: self._at_rest(trainer, batches),
        )
        self._hooks.enter_context(hooks)

    def on_train_batch_end(self, *_: Any) -> None:
        self._is_first_batch = False
        if self._job.only_first_batch:
            raise FirstBatchTrained

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._is_over = True  # A project that fits several times is saved only in its first fit.

    def _start(self, trainer: Trainer) -> bool:
        """Return whether the run goes on within an epoch."""
        if self._is_over:
            return False
        self._pace = _Pace(self._every)
        self._bests_saved = self._reporter.bests_saved
        if self._loaded is None:
            try:
                self._state = RunState(trainer, Path(self._job.folder), self._job.seed)
            except Exception as error:  # Looking into objects runs the user's code.
                tell_unwritable(error)
            self._is_over = not trainer.strategy.reduce_boolean_decision(self._state is not None)
            return False
        checkpoint, own = self._loaded
        with _restoring(trainer):
            self._state = RunState(trainer, Path(self._job.folder), self._job.seed)
            self._state.restore(own, lambda: _run_load_hooks(trainer, checkpoint))
        if not own["batches"]:
            self._go_on(trainer, self._state, own)
        return own["batches"] > 0

    def _begin_batches(self, trainer: Trainer, begin: Callable[[], None]) -> None:
        if self._is_over or self._state is None:
            begin()
        elif self._loaded is None:
            self._state.note_epoch_start()
            begin()
        else:
            _, own = self._loaded
            with _restoring(trainer):
                self._state.rejoin_epoch(own, begin)
            self._go_on(trainer, self._state, own)

    def _go_on(self, trainer: Trainer, state: RunState, own: dict[str, Any]) -> None:
        self._loaded, self._is_first_batch = None, True
        self._reporter.note_resumption(trainer, is_exact=not state.may_draw_otherwise(own))

    def _at_rest(self, trainer: Trainer, batches: int) -> None:
        if self._is_over or (state := self._state) is None:
            return
        if is_stopped := self._reporter.is_stopped:
            self._is_over = True  # Lightning goes on to end the epoch, whatever is left of it.
            is_due = self._job.keeps_stopped_run
        elif self._every is None and not self._has_file:
            return
        else:
            # A retry's best score must be that of the best epoch's file.
            is_behind = self._has_file and self._bests_saved != self._reporter.bests_saved
            is_due = (self._pace.is_due() or is_behind) and not internals.is_done(trainer)
        is_due = is_due and state.can_be_captured(batches)
        if not trainer.strategy.reduce_boolean_decision(is_due, all=False):
            return
        self._is_saving = True
        is_written = write_run(
            trainer,
            self._path,
            lambda: state.capture(batches, should_stop=trainer.should_stop and not is_stopped),
        )
        self._is_saving = False
        if is_written:
            self._has_file = True
            self._reporter.note_saved(trainer)
        self._bests_saved = self._reporter.bests_saved
        self._pace.start_again()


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


@contextmanager
def _restoring(trainer: Trainer) -> Iterator[None]:
    """If it fails on any rank, all raise `MisfitError` together."""
    fault: Exception | None = None
    try:
        yield
    except Exception as error:
        if _is_machines_fault(error):
            raise
        fault = error
    if not trainer.strategy.reduce_boolean_decision(fault is None):
        raise MisfitError from fault or OSError("another rank cannot use it")


def _is_machines_fault(error: Exception) -> bool:
    return lacks_memory(error) or breaks_device(error)


def _our_callbacks(trainer: Trainer) -> list[TrialCallback]:
    return [found for found in internals.callbacks(trainer) if isinstance(found, TrialCallback)]


def _run_load_hooks(trainer: Trainer, checkpoint: dict[str, Any]) -> None:
    """The project's own, as Lightning calls them."""
    module, datamodule = trainer.lightning_module, getattr(trainer, "datamodule", None)
    module.on_load_checkpoint(checkpoint)
    if datamodule is not None and (state := checkpoint.get(type(datamodule).__qualname__)):
        datamodule.load_state_dict(state)
    for callback in internals.callbacks(trainer):
        # ModelCheckpoint would take the run's files, which have moved, for another run's.
        if not isinstance(callback, TrialCallback | ModelCheckpoint):
            callback.on_load_checkpoint(trainer, module, checkpoint)
            if state := checkpoint["callbacks"].get(callback.state_key):
                callback.load_state_dict(state)
