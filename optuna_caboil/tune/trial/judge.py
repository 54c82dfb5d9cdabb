"""Stores a run's steps in its trial, and says when the run is to stop."""

import time
from collections.abc import Mapping

import optuna
from optuna.trial import FrozenTrial, Trial, TrialState

from optuna_caboil.adapters.reporting import report, should_prune
from optuna_caboil.models.kinds import kind_of
from optuna_caboil.study import keys, storage
from optuna_caboil.study.reports import steps_of
from optuna_caboil.study.trials import is_baseline, is_finishing_run
from optuna_caboil.tune.output.quiet import say_once
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.studies import full_steps, settle_full_steps
from optuna_caboil.tune.trial.constraints import ConstraintWatch


class Pruning:
    """Gives the study the pruner for what is known so far: a full run's length, and whether stopped
    runs can be saved."""

    def __init__(self, training: Training, study: optuna.Study) -> None:
        self._settings, self._database, self._study = training.settings, training.database, study
        self.pauses = training.settings.pause
        self._steps = full_steps(study) or training.max_steps
        self._made_for: tuple[int | None, bool] | None = None

    def settle(self, own_steps: int) -> int | None:
        """Given the step at which a run will end, the one at which the study's full runs do."""
        if self._settings.method.chooses_length:
            return None
        self._steps = settle_full_steps(self._study, self._database, own_steps)
        return self._steps

    def stop_pausing(self, cause: str) -> None:
        """Later checkpoints are still tried: the disk may get room again."""
        self.pauses, pausing = False, " without pausing" if self._settings.pause else ""
        say_once(
            f"{cause} The search goes on{pausing}, and a run that has no checkpoint is trained "
            "from the start.",
            topic="unwritable",
        )

    def update(self) -> None:
        """Only now is our pruner imported, which takes seconds."""
        if self._made_for != (self._steps, self.pauses):
            self._made_for, settings = (self._steps, self.pauses), self._settings
            min_steps = settings.task.keys.min_steps
            # A command's length is only that of its first run, which a batch size may change.
            kinds = filter(None, map(kind_of, settings.task.space.names))
            may_vary = settings.task.is_command and any(kind.length_power for kind in kinds)
            steps = None if may_vary else self._steps
            self._study.pruner = settings.method.pruner(steps, min_steps, self.pauses)


class Judge:
    """
    Args:
        is_first: Whether no trial has yet shown that runs give all of the task's metrics.
    """

    def __init__(
        self,
        trial: Trial,
        stored: FrozenTrial,
        training: Training,
        pruning: Pruning,
        *,
        is_first: bool,
    ) -> None:
        self._trial, self._training, self._pruning = trial, training, pruning
        self._task, self._is_first = training.settings.task, is_first
        self._is_exempt, self._is_baseline = is_finishing_run(stored), is_baseline(stored)
        self._scale: tuple[int, int | None] | None = None  # Its own last step, and the study's.
        self.constraints = ConstraintWatch(trial, self._task.constraints)
        self.last_step = 0
        self._longest_finished: int | None = None

    def note_length(self, own_steps: int | None) -> None:
        self._scale = own_steps or 0, self._pruning.settle(own_steps) if own_steps else None

    def step_at(self, done: int) -> int:
        """A searched batch size changes how many batches a run has, and curves must compare."""
        own, full = self._scale or (0, None)
        return max(done * full // own if full else done, 1)

    def report(self, step: int, metrics: Mapping[str, float]) -> None:
        report(self._trial, list(map(metrics.get, self._task.metrics)), step)
        self.last_step = step

    def should_stop(self, metrics: Mapping[str, float]) -> bool:
        """Given the latest metrics, after a report. If so, the trial is told why."""
        if self._is_at_its_end():
            return False
        if self.is_out_of_time():
            return True
        if self._is_first and not metrics.keys() >= set(self._task.printed_metrics):
            return False  # Only its end can tell a late metric from a misspelt one.
        if self.constraints.is_lost(metrics, self.last_step):
            return True
        self._pruning.update()
        return not self._is_exempt and should_prune(self._trial)

    def is_out_of_time(self) -> bool:
        """By the search's timeout. If so, the trial is told."""
        if time.time() < self._training.deadline or self._is_at_its_end():
            return False
        self._trial.set_user_attr(keys.STOP_REASON, f"{keys.TIMED_OUT} (step {self.last_step})")
        # The next command takes up a baseline by itself, and its sampler may want any other run.
        if self._pruning.pauses and not self._is_baseline:
            storage.set_system_attr(self._trial.study, self._trial, keys.PAUSED, True)
        return True

    def _is_at_its_end(self) -> bool:
        """A stop at the last step would only keep the run from saving its model."""
        if self._scale:
            return self.last_step == self._scale[1]
        self._longest_finished = self._longest_finished or self._steps_of_finished_runs()
        return self.last_step == self._longest_finished

    def _steps_of_finished_runs(self) -> int | None:
        """The most that any has. It stands in for the length of a run that does not tell it."""
        trials = storage.all_trials(self._trial.study)
        finished = (trial for trial in trials if trial.state == TrialState.COMPLETE)
        steps = max((step for trial in finished for step in steps_of(trial)), default=None)
        if steps:
            self._pruning.settle(steps)
        return steps
