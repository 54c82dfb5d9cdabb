"""Gives a trial the steps that a command prints, and says when to stop it."""

import functools
import math
import time
from collections.abc import Mapping

from optuna.trial import Trial, TrialState

from optuna_caboil.adapters.reporting import report, should_prune
from optuna_caboil.study import keys, storage
from optuna_caboil.study.reports import steps_of
from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.tasks.project import Scores, TrialOptions
from optuna_caboil.tune.trial.constraints import ConstraintWatch

# Each report is a write to the storage. So beyond these steps, one is due only after such growth.
_ALL_STORED, _GROWTH = 1000, 1.01


class Reporter:
    """A step is a line that gives the task's first metric."""

    def __init__(self, trial: Trial, task: Task, options: TrialOptions) -> None:
        self._trial, self._task, self._options = trial, task, options
        self._sign = task.signs[0]
        self._constraints = ConstraintWatch(trial, task.constraints)
        self.steps = self._reported = 0
        self._best_score = self._unreported = math.nan
        self._latest: dict[str, float] = {}
        self._at_best: dict[str, float] = {}
        # A metric that was first printed before the first step precedes every step that it is of.
        self._precede: set[str] = set()
        self._awaited: set[str] = set()

    @functools.cached_property
    def _full_steps(self) -> int | None:
        """Those of the longest finished run. They are read while the command is already running."""
        trials = storage.all_trials(self._trial.study)
        finished = (trial for trial in trials if trial.state == TrialState.COMPLETE)
        steps = max((step for trial in finished for step in steps_of(trial)), default=0)
        if steps and self._options.settle_steps:
            self._options.settle_steps(steps)  # So that the pruner knows too.
        return steps or None

    @property
    def unread(self) -> list[str]:
        """The task's metrics that no line has given."""
        return [name for name in self._task.printed_metrics if name not in self._latest]

    @property
    def scores(self) -> Scores:
        """Once no metric is unread."""
        return [self._counting[name] for name in self._task.metrics]

    @property
    def _counting(self) -> dict[str, float]:
        """The metrics of the best step."""
        if self.steps == 1:
            return self._latest  # The first is printed once, as a size is, so it picks no step.
        return self._latest | self._at_best

    def note(self, values: Mapping[str, float]) -> bool:
        """Take in one line's metrics. Returns whether a step was reported."""
        self._latest |= values
        if (score := values.get(self._task.metric)) is None:
            self._precede.update(() if self.steps else values)
            self._at_best |= {name: values[name] for name in self._awaited & values.keys()}
            self._awaited -= values.keys()
            return False
        self.steps += 1
        is_tie = score == self._best_score
        if self._beats(score, self._best_score) or (is_tie and self._task.prefers_later_steps):
            self._best_score, self._at_best = score, dict(self._latest)
            self._awaited = {*self._task.printed_metrics} - self._precede - values.keys()
        if self._beats(score, self._unreported):
            self._unreported = score
        if is_due := self.steps <= _ALL_STORED or self.steps >= _GROWTH * self._reported:
            self._report()
        return is_due

    def should_stop(self) -> bool:
        """To be asked after each report."""
        if self.steps == self._full_steps:
            return False  # All that is left is likely to save the model.
        if self.unread and self._options.proves_constraints:
            return False  # Only its end can tell a late metric from a misspelt one.
        return self._constraints.is_lost(self._latest, self.steps) or should_prune(self._trial)

    def is_out_of_time(self) -> bool:
        if is_late := time.time() >= self._options.deadline and self.steps != self._full_steps:
            self._trial.set_user_attr(keys.STOP_REASON, f"{keys.TIMED_OUT} (step {self.steps})")
        return is_late

    def end(self) -> None:
        if self.steps > self._reported:
            self._report()
        self._constraints.store(self._counting)

    def _report(self) -> None:
        others = map(self._latest.get, self._task.metrics[1:])
        report(self._trial, [self._unreported, *others], self.steps)
        self._reported, self._unreported = self.steps, math.nan
        if self._options.on_row is not None:
            self._options.on_row({**self._latest, "epoch": self.steps})

    def _beats(self, score: float, other: float) -> bool:
        return math.isnan(other) or self._sign * score > self._sign * other
