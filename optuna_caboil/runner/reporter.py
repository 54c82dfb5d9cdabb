"""The callbacks that tell the search how a run goes, and do as its verdicts say."""

from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from optuna.study import StudyDirection
from optuna.trial import FixedTrial

from optuna_caboil.lightning import EpochLog, internals, steps
from optuna_caboil.lightning.step_callback import StepCallback
from optuna_caboil.runner import talk
from optuna_caboil.runner.measures import Measures
from optuna_caboil.runner.protocol import (
    MEASURED,
    Attribute,
    Final,
    Following,
    Job,
    Length,
    Message,
    Resumed,
    Row,
    Saved,
    Step,
    Verdict,
)
from optuna_caboil.runner.writing import write_checkpoint


class Reporter(StepCallback):
    """One serves all the fits of a run."""

    def __init__(self, job: Job, clock: talk.Clock) -> None:
        super().__init__(FixedTrial({}))  # The trial is the search's.
        self._job, self._clock, self._monitor = job, clock, job.metrics[0]
        self._measures = Measures(job.measures)
        self._done = self._done_before = 0  # By the whole run, and by its earlier fits.
        self._memo: Any = None
        self._resumed: Resumed | None = None
        self._is_first_fit = self._is_expected = True
        self.is_stopped = False
        self.bests_saved = 0

    def note_saved(self, trainer: Trainer) -> None:
        _tell(trainer, Saved(self._clock.seconds))

    def note_resumption(self, trainer: Trainer, *, is_exact: bool) -> None:
        """The run's state is back, and with it metrics that were reported before."""
        self._new_metrics(trainer)
        self._resumed = Resumed(self._memo, is_exact)

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": (self._last_step, self._done),
            "memo": self._memo,
            "inference_seconds": self._measures.seconds,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        (self._last_step, self._done), self._memo = state_dict["steps"], state_dict["memo"]
        self._measures.seconds = state_dict["inference_seconds"]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._is_expected = True
        if self._job.program is None:
            _tell(trainer, Following(True))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._is_first_fit:
            _tell(trainer, Length(_length(trainer)))
        elif not trainer.global_step:
            self._done_before = self._done
        self._is_first_fit = False

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, *_: Any, **__: Any
    ) -> None:
        if not trainer.sanity_checking:
            self._measures.watch(trainer, batch)

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        self._measures.stop_watching()

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, *_: Any, **__: Any
    ) -> None:
        if not trainer.enable_validation:
            self._measures.watch(trainer, batch)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._measures.stop_watching()
        # Only now, as a checkpoint that does not fit must leave the trial fit for a fresh start.
        if self._resumed is not None:
            _tell(trainer, self._resumed)
            self._resumed = None

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._job.program is not None and not self._done:
            self._require_a_validation(trainer)  # Another batch size may reach one.
        self._give_way(trainer)
        known, logged = self._known(trainer), sorted(trainer.callback_metrics)
        _tell(trainer, Final(*known, self._clock.seconds, logged, self._measures.obstacle))

    def _after_epoch(self, trainer: Trainer) -> None:
        super()._after_epoch(trainer)
        if self._validations or not trainer.enable_validation:
            self._give_way(trainer)

    def _give_way(self, trainer: Trainer) -> None:
        """A command whose module does not log the metric may print it."""
        if self._job.program is None and self._is_expected and not self._done:
            self._is_expected = False
            _tell(trainer, Following(False))

    def _new_score(self, trainer: Trainer) -> float | None:
        if self._monitor not in self._job.measures or self._monitor in trainer.callback_metrics:
            return super()._new_score(trainer)
        # It is never new, so there is a step whenever the task's other metrics are.
        new, others = self._new_metrics(trainer), set(self._job.metrics) - MEASURED
        is_due = bool(new.keys() & others if others else new)
        return self._measures.value_of(trainer, self._monitor) if is_due else None

    def _known(self, trainer: Trainer) -> tuple[dict[str, float], list[str]]:
        """The latest metrics, and which of them are ours. All ranks call it together."""
        values = {name: self._value_of(trainer, name) for name in self._job.metrics}
        measured = [name for name in self._job.measures if values[name] is None]
        values |= {name: self._measures.value_of(trainer, name) for name in measured}
        known = {name: value for name, value in values.items() if value is not None}
        return known, [name for name in measured if name in known]

    def _measure(self, trainer: Trainer, score: float, step: int, *, is_last: bool) -> None:
        self._reported, self._last_step = True, step
        own = max(trainer.global_step, 1) if _counts_updates(trainer) else step
        self._done = self._done_before + own
        known, measured = self._known(trainer)
        known[self._monitor], is_last = score, is_last or steps.is_stopping(trainer)
        told = Step(self._done, known, measured, self._clock.seconds, is_last)
        verdict: Verdict = trainer.strategy.broadcast(
            self._clock.ask(told) if trainer.is_global_zero else Verdict()
        )
        self._memo = verdict.memo
        if verdict.save_best and self._job.best:
            self._save_best(trainer, Path(self._job.best))
        if verdict.stop:
            self.is_stopped = trainer.should_stop = True
            internals.set_minimums(trainer, None, None)

    def _save_best(self, trainer: Trainer, path: Path) -> None:
        if write_checkpoint(trainer, path):
            self.bests_saved += 1
        elif trainer.is_global_zero and path.is_file():
            path.unlink()  # It would pass for the best epoch.


class Rows(EpochLog):
    """Sends what `EpochLog` would store."""

    def __init__(self, job: Job, predict: Any) -> None:
        monitor = next((name for name in job.metrics if name not in MEASURED), job.metrics[0])
        super().__init__(
            FixedTrial({}),
            predict=predict,
            monitor=predict and monitor,
            on_row=lambda row: talk.send(Row(row)),
        )
        self._directions = [StudyDirection.MAXIMIZE if job.maximizes else StudyDirection.MINIMIZE]

    def _begin_fit(self, trainer: Trainer) -> None:
        self._is_first_rank = trainer.is_global_zero

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._take_up(state_dict, [])

    def _store(self, key: str, value: Any) -> None:
        if self._is_first_rank:
            talk.send(Attribute(key, value))


def _tell(trainer: Trainer, message: Message) -> None:
    if trainer.is_global_zero:
        talk.send(message)


def _counts_updates(trainer: Trainer) -> bool:
    """Whether a run's length, and so its steps, are optimiser steps."""
    return trainer.max_epochs in (None, -1) and trainer.max_steps != -1


def _length(trainer: Trainer) -> int | None:
    last = steps.last_validation(trainer)
    if _counts_updates(trainer):
        return last.updates if last else trainer.max_steps
    if last is None:
        return None
    return last.batches if steps.validates_within_epochs(trainer) else last.epochs
