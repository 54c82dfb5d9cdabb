"""The best of the steps that a Lightning fit sends, and the run's metrics at that step."""

import math
from collections.abc import Mapping

from optuna_caboil.runner.protocol import Final, Step
from optuna_caboil.tune.config.task import Task


class BestStep:
    """
    Attributes:
        metrics: Those at the best step. One that was not known by then has its first value since.
        measured: The metrics that the runner has measured, as the module had not logged them.
        logged_late: Those of them that the module has logged after all.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        self.metrics: dict[str, float] = {}
        self.measured: set[str] = set()
        self.logged_late: set[str] = set()

    @property
    def scores(self) -> list[float]:
        return [self.metrics.get(name, math.nan) for name in self._task.metrics]

    def add(self, step: Step) -> bool:
        """Returns whether it is the best so far."""
        self.fill_in(step)
        if is_best := self._is_beaten_by(step.metrics):
            self.metrics = dict(step.metrics)
        return is_best

    def fill_in(self, message: Step | Final) -> None:
        late = (self.measured & message.metrics.keys()) - set(message.measured)
        self.measured, self.logged_late = set(message.measured), self.logged_late | late
        for name, value in message.metrics.items():
            if name != self._task.metric and (name in late or name not in self.metrics):
                self.metrics[name] = value

    def _is_beaten_by(self, metrics: Mapping[str, float]) -> bool:
        task = self._task
        score, best = metrics[task.metric], self.scores[0]
        if task.keys.score == "last":
            return True
        if math.isnan(score) or math.isnan(best):
            return not math.isnan(score)
        if score == best:  # It may be a size, beside which the other metrics are learnt.
            return task.prefers_later_steps or task.metric in self.measured
        return task.signs[0] * score > task.signs[0] * best
