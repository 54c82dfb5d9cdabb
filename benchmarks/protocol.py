"""One search on one task, and the measures taken of it. Every tuner gets the same objective."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from benchmarks.suites.task import Task, Training
from optuna_caboil import resumed_from

MAX_TRIALS = 400  # For a budget of up to 20, and in proportion beyond.
_GRID = 0.1
_CLEAR_WIN = 0.05  # Of the way from the median score to the best.


class Meter:
    """Charges a search for its steps, and keeps each score with the moment at which it came."""

    def __init__(self, task: Task, budget: float) -> None:
        self.task, self.budget = task, budget
        self.spent, self.trials = 0.0, 0
        self.events: list[tuple[float, float]] = []
        self.stopped: dict[int, Run] = {}  # By trial, unless it was resumed.

    @property
    def is_spent(self) -> bool:
        return self.spent >= self.budget

    def start_trial(self) -> None:
        self.trials += 1
        self.spent += self.task.start_up / self.task.unit

    def take_step(self, score: float, cost: float) -> None:
        self.spent += cost / self.task.unit
        self.events.append((self.spent, score))

    def regret(self) -> np.ndarray:
        return regret_at(self.task, cost_grid(self.budget), self.events)

    def stopped_its_winner(self) -> bool:
        """Whether a stopped run would have ended clearly above the result. It trains them on."""
        result = np.nanmax([score for _, score in self.events])
        goal = result + _CLEAR_WIN * (self.task.best - self.task.median)
        return any(step.score > goal for run in self.stopped.values() for step in run.training)


@dataclass
class Run:
    """A training and how far it has come, as a checkpoint would hold it."""

    training: Training
    steps: int = 0
    paid: float = 0.0
    best: float = -math.inf
    has_ended: bool = False

    def take_step(self, meter: Meter) -> float:
        score, cost, self.has_ended = next(self.training)
        meter.take_step(score, cost - self.paid)
        # In this order, max passes over a NaN.
        self.steps, self.paid, self.best = self.steps + 1, cost, max(self.best, score)
        return score


@dataclass(frozen=True)
class OptunaTuner:
    sampler: BaseSampler
    pruner: BasePruner
    asks_epochs: bool = False
    # Some samplers learn only from complete trials, so for them a stopped trial returns its score.
    returns_when_stopped: bool = False
    first: dict[str, Any] | None = None  # The parameters that are enqueued.

    def search(self, meter: Meter, n_trials: int = MAX_TRIALS) -> optuna.Study:
        study = optuna.create_study(direction="maximize", sampler=self.sampler, pruner=self.pruner)
        if self.first:
            study.enqueue_trial(self.first)
        study.optimize(lambda trial: self._objective(trial, meter), n_trials=n_trials)
        return study

    def _objective(self, trial: optuna.Trial, meter: Meter) -> float:
        task = meter.task
        run = Run(task.train(trial))
        length = trial.suggest_int("epochs", 1, task.steps) if self.asks_epochs else task.steps
        if (earlier := resumed_from(trial)) is not None:
            run = meter.stopped.pop(earlier)
        meter.start_trial()
        paid_before = run.paid
        while True:
            score = run.take_step(meter)
            trial.set_user_attr("cost", task.start_up + run.paid - paid_before)
            if meter.is_spent:
                trial.study.stop()
                break
            if task.steps > 1:
                trial.report(score, run.steps)
            if run.has_ended or run.steps == length:
                break
            if trial.should_prune():
                meter.stopped[trial.number] = run
                if self.returns_when_stopped:
                    break
                raise optuna.TrialPruned
        return run.best if run.best > -math.inf else task.no_score


def cost_grid(budget: float) -> np.ndarray:
    return np.arange(1, round(budget / _GRID) + 1) * _GRID


def best_at(moments: np.ndarray, events: list[tuple[float, float]]) -> np.ndarray:
    """The best score so far at each moment, given the scores that were seen and when, in order."""
    times, scores = np.array([(0.0, -np.inf), *events]).T
    return np.fmax.accumulate(scores)[np.searchsorted(times, moments + 1e-9, "right") - 1]


def regret_at(task: Task, moments: np.ndarray, events: list[tuple[float, float]]) -> np.ndarray:
    return ((task.best - best_at(moments, events)) / (task.best - task.median)).clip(0, 1)
