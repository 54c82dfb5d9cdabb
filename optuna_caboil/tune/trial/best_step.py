"""The best of the steps that a program's Lightning fits send, and its metrics at that step."""

import math
from collections import defaultdict
from collections.abc import Mapping

from optuna_caboil.runner.protocol import Final, Step
from optuna_caboil.tune.config.task import Task


class BestStep:
    """The latest fit counts. If it is one of several folds, the mean over them does.

    Attributes:
        of_fit: Each fit's metrics at its best step. One that was not known by then has its first
            value since.
        measured: The metrics that the runner has measured, as the module had not logged them.
        logged_late: Those of them that the module has logged after all.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        self.of_fit: dict[int, dict[str, float]] = defaultdict(dict)
        self.measured: set[str] = set()
        self.logged_late: set[str] = set()
        self._counting = [0]  # The latest fit is the last.
        self._last_scores: dict[int, float] = {}

    @property
    def metrics(self) -> dict[str, float]:
        fits = [self.of_fit[number] for number in self._counting]
        return {name: sum(fit.get(name, math.nan) for fit in fits) / len(fits) for name in fits[-1]}

    @property
    def diverged_to(self) -> float | None:
        """The last score of a fit that counts, if that was NaN or infinite."""
        last = (self._last_scores.get(number, 0.0) for number in self._counting)
        return next((score for score in last if not math.isfinite(score)), None)

    def add(self, step: Step) -> bool:
        """Returns whether it is its fit's best so far."""
        self._counting = [*step.folds, step.fit]
        self._last_scores[step.fit] = step.metrics[self._task.metric]
        self.fill_in(step)
        if is_best := self._beats(step.metrics, self.of_fit[step.fit]):
            self.of_fit[step.fit] = dict(step.metrics)
        return is_best

    def fill_in(self, message: Step | Final) -> None:
        late = (self.measured & message.metrics.keys()) - set(message.measured)
        self.measured, self.logged_late = set(message.measured), self.logged_late | late
        own = self.of_fit[self._counting[-1]]
        for name, value in message.metrics.items():
            if name != self._task.metric and (name in late or name not in own):
                own[name] = value

    def _beats(self, metrics: Mapping[str, float], others: Mapping[str, float]) -> bool:
        task = self._task
        score, best = metrics[task.metric], others.get(task.metric, math.nan)
        if task.keys.score == "last":
            return True
        if math.isnan(score) or math.isnan(best):
            return not math.isnan(score)
        if score == best:  # It may be a size, beside which the other metrics are learnt.
            return task.prefers_later_steps or task.metric in self.measured
        return task.signs[0] * score > task.signs[0] * best
