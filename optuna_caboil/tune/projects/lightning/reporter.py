"""What the application adds to ``CABOILCallback``: steps on one scale, constraints, the deadline
and the best checkpoint."""

import math
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from optuna.trial import BaseTrial

from optuna_caboil.lightning import CABOILCallback, steps
from optuna_caboil.lightning.distributed.rank_trial import real_trial, set_system_attr
from optuna_caboil.lightning.trial_callback import mean_over_ranks
from optuna_caboil.study import keys
from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.projects.constraint_watch import ConstraintWatch
from optuna_caboil.tune.projects.lightning.writing import write_checkpoint
from optuna_caboil.tune.projects.project import (
    MAY_DRAW_OTHERWISE,
    TIMED_OUT,
    TrialOptions,
)
from optuna_caboil.tune.storage.retries import WAS_SAVED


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
        super().__init__(trial, task.metric)
        self._task, self._options, self._checkpoint = task, options, checkpoint
        self._counts_updates = counts_updates
        self._own_steps: int | None = None
        self._full_steps: int | None = None
        self._constrained: dict[str, float] = {}
        self._limits = ConstraintWatch(real_trial(trial), task.constraints)
        self._loaded: tuple[dict[str, Any], Any] | None = None
        self.bests_saved = 0

    @property
    def is_stopped(self) -> bool:
        return self._pruned is not None

    def note_progress(self) -> None:
        """The run has been saved. If the trial is killed, it has paid for what its retry keeps."""
        self._store_cost()
        set_system_attr(self._trial, WAS_SAVED, True)

    def note_resumption(self, trainer: Trainer, *, is_exact: bool) -> None:
        """The run's state is back, and with it metrics that were reported before."""
        self._new_metrics(trainer)
        if not is_exact:
            set_system_attr(self._trial, MAY_DRAW_OTHERWISE, True)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"constrained": dict(self._constrained)}

    def _resume(self, state: dict[str, Any], run: Any) -> None:
        self._loaded = state, run

    def on_train_batch_end(self, *_: Any) -> None:
        # Only now, as a checkpoint that does not fit must leave the trial fit for a fresh start.
        if self._loaded is not None:
            (state, run), self._loaded = self._loaded, None
            super()._resume(state, run)
            self._constrained = state["constrained"]
            self._limits.store(self._constrained)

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

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._require_a_validation(trainer)  # Another batch size may reach one.
        self._read_constraints(trainer)
        wanted = {"metric": self._task.metric} if not self._reported else {}
        if self._pruned is None and not math.isnan(self.best_score):
            unread = (c.metric for c in self._task.constraints if c.metric not in self._constrained)
            wanted |= {f"constraints.{metric}": metric for metric in unread}
        for key, metric in wanted.items():
            raise TuneError(
                f"{self._task.source}: {key}: the module does not log {metric!r}. "
                f"It logs: {', '.join(sorted(trainer.callback_metrics)) or 'nothing'}."
            )

    def _step_of(self, trainer: Trainer, done: int) -> int:
        # A searched batch size changes how many batches a run has, and curves must be comparable.
        done = trainer.global_step if self._counts_updates else done
        if self._full_steps and self._own_steps:
            done = done * self._full_steps // self._own_steps
        return max(done, 1)

    def _on_best_score(self, trainer: Trainer) -> None:
        self._constrained = {}
        is_feasible = self._read_constraints(trainer)
        # Saving is collective, and only rank 0 knows the study's best. Most trials write nothing.
        leads = self._improves(self.best_score, self._options.to_beat)
        if trainer.strategy.broadcast(leads and is_feasible):
            if write_checkpoint(trainer, self._checkpoint, self._options.on_unwritable):
                self.bests_saved += 1
            elif trainer.is_global_zero and self._checkpoint.is_file():
                self._checkpoint.unlink()  # It would pass for the best epoch.

    def _should_stop(self, trainer: Trainer, step: int) -> bool:
        if step == self._full_steps:
            return False
        if trainer.strategy.broadcast(time.time() >= self._options.deadline):
            self._trial.set_user_attr(keys.STOP_REASON, f"{TIMED_OUT} (step {step})")
            if self._options.pauses:  # The next command's sampler may go on with it.
                set_system_attr(self._trial, keys.PAUSED, {"price": None, "supplied": False})
            return True
        unseen = any(c.metric not in trainer.callback_metrics for c in self._task.constraints)
        if trainer.strategy.broadcast(unseen and self._options.proves_constraints):
            return False  # Only its end can tell a late metric from a misspelt one.
        return self._has_lost_a_limit(trainer, step) or super()._should_stop(trainer, step)

    def _has_lost_a_limit(self, trainer: Trainer, step: int) -> bool:
        if not self._task.constraints:
            return False
        metrics = trainer.callback_metrics
        logged = (c.metric for c in self._task.constraints if c.metric in metrics)
        values = {name: mean_over_ranks(trainer, metrics[name]) for name in logged}
        return trainer.strategy.broadcast(self._limits.is_lost(values, step))

    def _read_constraints(self, trainer: Trainer) -> bool:
        """Store those that the best validation still lacks. Return whether none is broken."""
        metrics, known = trainer.callback_metrics, self._constrained
        due = [c for c in self._task.constraints if c.metric in metrics and c.metric not in known]
        for constraint in due:
            known[constraint.metric] = mean_over_ranks(trainer, metrics[constraint.metric])
        if due:
            self._limits.store(known)
        return all(excess <= 0 for excess in self._limits.excesses(known).values())
