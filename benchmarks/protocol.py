"""One search on one task, and the measures taken of it. Every tuner gets the same objective."""

from dataclasses import dataclass

import numpy as np
import optuna
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from benchmarks.suites import Task

MAX_TRIALS = 400
_GRID = 0.1


@dataclass(frozen=True)
class Tuner:
    sampler: BaseSampler
    pruner: BasePruner
    asks_epochs: bool = False
    # Some samplers learn only from complete trials, so for them a stopped trial returns its score.
    returns_when_stopped: bool = False


def cost_grid(budget: float) -> np.ndarray:
    return np.arange(1, round(budget / _GRID) + 1) * _GRID


def regret_at(task: Task, moments: np.ndarray, events: list[tuple[float, float]]) -> np.ndarray:
    """Regret at each moment, given the scores that were seen and when, in order."""
    times, scores = np.array([(0.0, -np.inf), *events]).T
    best = np.maximum.accumulate(scores)[np.searchsorted(times, moments + 1e-9, "right") - 1]
    return ((task.best - best) / (task.best - task.median)).clip(0, 1)


def search(task: Task, tuner: Tuner, budget: float) -> tuple[np.ndarray, optuna.Study]:
    """Return the regret over `cost_grid`, and the study."""
    events: list[tuple[float, float]] = []

    def objective(trial: optuna.Trial) -> float:
        scores, costs = task.train(trial)
        length = trial.suggest_int("epochs", 1, task.steps) if tuner.asks_epochs else task.steps
        spent_before = events[-1][0] if events else 0.0
        for step in range(1, length + 1):
            events.append((spent_before + costs[step - 1] / task.unit, scores[step - 1]))
            trial.set_user_attr("cost", float(costs[step - 1]))
            if events[-1][0] >= budget:
                trial.study.stop()
                break
            if task.steps > 1:
                trial.report(scores[step - 1], step)
                if step < length and trial.should_prune():
                    if tuner.returns_when_stopped:
                        break
                    raise optuna.TrialPruned
        return scores[:step].max()

    study = optuna.create_study(direction="maximize", sampler=tuner.sampler, pruner=tuner.pruner)
    study.optimize(objective, n_trials=MAX_TRIALS)
    return regret_at(task, cost_grid(budget), events), study
