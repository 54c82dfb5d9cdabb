"""What the application adds to ``CABOILCallback``: steps on one scale, constraints, the metrics
that need no code, the deadline and the best checkpoint."""

import math
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from optuna.trial import BaseTrial

from optuna_caboil.analysis.front import is_beaten
from optuna_caboil.lightning import CABOILCallback, steps
from optuna_caboil.lightning.distributed.rank_trial import real_trial, set_system_attr
from optuna_caboil.runner.measures import MEASURED, Measures
from optuna_caboil.runner.writing import write_checkpoint
from optuna_caboil.study import keys, storage
from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.tasks.project import TrialOptions
from optuna_caboil.tune.trial.constraints import ConstraintWatch


class Reporter(CABOILCallback):
    """
    Args:
        counts_updates: Whether steps are optimiser steps, in place of epochs or batches.
    """

    def __init__(
        self,
        trial: BaseTrial,
        task: Task,
        options: TrialOptions,
        checkpoint: Path,
        *,
        counts_updates: bool,
    ) -> None:
        super().__init__(trial, task.metrics)
        self._task, self._options, self._checkpoint = task, options, checkpoint
        self._counts_updates = counts_updates
        self._own_steps: int | None = None
        self._full_steps: int | None = None
        self._constrained: dict[str, float] = {}
        self._limits = ConstraintWatch(real_trial(trial), task.constraints)
        self._measures = Measures(task.printed_metrics)
        self._measurable = MEASURED.intersection(task.printed_metrics)
        self._stand_ins: set[str] = set()  # Those of them that we have measured.
        self._loaded: tuple[dict[str, Any], Any] | None = None
        self.bests_saved = 0

    @property
    def is_stopped(self) -> bool:
        return self._pruned is not None

    def note_progress(self) -> None:
        """The run has been saved. If the trial is killed, it has paid for what its retry keeps."""
        self._store_cost()
        set_system_attr(self._trial, keys.WAS_SAVED, True)

    def note_resumption(self, trainer: Trainer, *, is_exact: bool) -> None:
        """The run's state is back, and with it metrics that were reported before."""
        self._new_metrics(trainer)
        if not is_exact:
            set_system_attr(self._trial, keys.MAY_DRAW_OTHERWISE, True)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "constrained": dict(self._constrained),
            "inference_seconds": self._measures.seconds,
        }

    def _resume(self, state: dict[str, Any], run: Any) -> None:
        self._loaded = state, run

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

    def on_train_batch_end(self, *_: Any) -> None:
        self._measures.stop_watching()
        # Only now, as a checkpoint that does not fit must leave the trial fit for a fresh start.
        if self._loaded is not None:
            (state, run), self._loaded = self._loaded, None
            super()._resume(state, run)
            self._constrained = state["constrained"]
            self._limits.store(self._constrained)
            self._measures.seconds = state.get("inference_seconds")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        last, settle = steps.last_validation(trainer), self._options.settle_steps
        if self._counts_updates:
            self._own_steps = last.updates if last else trainer.max_steps
        elif last is not None:
            self._own_steps = (
                last.batches if steps.validates_within_epochs(trainer) else last.epochs
            )
        full_steps = settle(self._own_steps) if settle and self._own_steps else None
        self._full_steps = trainer.strategy.broadcast(full_steps)
        if self._measurable:
            self._measurable -= trainer.strategy.broadcast(self._logged_late())

    def _logged_late(self) -> set[str]:
        real = real_trial(self._trial)
        noted = (
            {key for t in storage.all_trials(real.study) for key in t.system_attrs} if real else ()
        )
        return {name for name in MEASURED if keys.LOGS_LATE + name in noted}

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._require_a_validation(trainer)  # Another batch size may reach one.
        self._read_others(trainer)
        self._read_constraints(trainer)
        has_result = self._pruned is None and not math.isnan(self._best_score)
        if self._reported and not has_result:
            return
        # A run may also lack its steps because a metric that would make them is not logged.
        for metric in self._task.printed_metrics:
            if self._value_of(trainer, metric) is None:
                raise self._missing(trainer, metric)
        if not self._reported:
            raise self._missing(trainer, self._task.metric)

    def _missing(self, trainer: Trainer, metric: str) -> TuneError:
        key = "metric" if metric in self._task.metrics else f"constraints.{metric}"
        obstacle = self._measures.obstacle if metric in MEASURED else None
        cause = f", and it cannot be measured: {obstacle}" if obstacle else ""
        return TuneError(
            f"{self._task.source}: {key}: the module does not log {metric!r}{cause}. "
            f"It logs: {', '.join(sorted(trainer.callback_metrics)) or 'nothing'}."
        )

    def _value_of(self, trainer: Trainer, name: str) -> float | None:
        if (logged := super()._value_of(trainer, name)) is None and name in self._measurable:
            self._stand_ins.add(name)
            return self._measures.value_of(trainer, name)
        if name in self._stand_ins:  # It is logged after all, so later runs will wait for it.
            self._stand_ins.remove(name)
            set_system_attr(self._trial, keys.LOGS_LATE + name, True)
            self._constrained.pop(name, None)
            if name in self._other_names:
                self._best_others[self._other_names.index(name)] = logged
        return logged

    def _new_score(self, trainer: Trainer) -> float | None:
        if self._monitor not in self._measurable or self._monitor in trainer.callback_metrics:
            return super()._new_score(trainer)
        # It is never new, so there is a step whenever the task's other metrics are.
        new, others = self._new_metrics(trainer), set(self._task.printed_metrics) - MEASURED
        is_due = bool(new.keys() & others if others else new)
        return self._value_of(trainer, self._monitor) if is_due else None

    def _beats_best(self, score: float, others: list[float | None]) -> bool:
        may_be_fixed = self._task.prefers_later_steps or self._monitor in self._stand_ins
        if may_be_fixed and score == self._best_score:
            self._best_others = others
            return True
        return super()._beats_best(score, others)

    def _step_of(self, trainer: Trainer, done: int) -> int:
        # A searched batch size changes how many batches a run has, and curves must be comparable.
        done = trainer.global_step if self._counts_updates else done
        if self._full_steps and self._own_steps:
            done = done * self._full_steps // self._own_steps
        return max(done, 1)

    def _on_best_score(self, trainer: Trainer) -> None:
        self._constrained = {}
        is_feasible = self._read_constraints(trainer)
        # Until a run has finished, the module may yet replace a value that we have measured.
        is_feasible |= self._options.proves_constraints and bool(self._stand_ins)
        # Saving is collective, and only rank 0 knows the study's best. Most trials write nothing.
        leads = not is_beaten(self.best_score, self._options.to_beat, self._task.signs)
        if trainer.strategy.broadcast(leads and is_feasible):
            if write_checkpoint(trainer, self._checkpoint, self._options.on_unwritable):
                self.bests_saved += 1
            elif trainer.is_global_zero and self._checkpoint.is_file():
                self._checkpoint.unlink()  # It would pass for the best epoch.

    def _should_stop(self, trainer: Trainer, step: int) -> bool:
        if step == self._full_steps:
            return False
        if trainer.strategy.broadcast(time.time() >= self._options.deadline):
            self._trial.set_user_attr(keys.STOP_REASON, f"{keys.TIMED_OUT} (step {step})")
            if self._options.pauses:  # The next command's sampler may go on with it.
                set_system_attr(self._trial, keys.PAUSED, {"price": None, "supplied": False})
            return True
        unseen = None in [self._value_of(trainer, name) for name in self._task.printed_metrics]
        if trainer.strategy.broadcast(unseen and self._options.proves_constraints):
            return False  # Only its end can tell a late metric from a misspelt one.
        return self._has_lost_a_limit(trainer, step) or super()._should_stop(trainer, step)

    def _has_lost_a_limit(self, trainer: Trainer, step: int) -> bool:
        if not self._task.constraints:
            return False
        return trainer.strategy.broadcast(self._limits.is_lost(self._limited(trainer), step))

    def _limited(self, trainer: Trainer) -> dict[str, float]:
        """The latest values of the metrics that have a limit."""
        values = {c.metric: self._value_of(trainer, c.metric) for c in self._task.constraints}
        return {name: value for name, value in values.items() if value is not None}

    def _read_constraints(self, trainer: Trainer) -> bool:
        """Store those that the best validation still lacks. Return whether none is broken."""
        latest, known = self._limited(trainer), self._constrained
        if due := {name: value for name, value in latest.items() if name not in known}:
            known |= due
            self._limits.store(known)
        return all(excess <= 0 for excess in self._limits.excesses(known).values())
