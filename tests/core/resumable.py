"""An objective that goes on with paused runs."""

import math
from collections import Counter

import optuna

from optuna_caboil import CABOILPruner, resumed_from
from tests.core.problems import saturating

STEPS = 32


class Resumable:
    """An objective that keeps its checkpoints in memory, and counts the steps that it trains."""

    def __init__(
        self, curve=saturating, *, asks_first=False, start_up=0.0, first_step=1, steps=STEPS
    ):
        self.curve, self.asks_first, self.start_up = curve, asks_first, start_up
        self.first_step, self.steps = first_step, steps
        self.checkpoints, self.trained = {}, Counter()

    def __call__(self, trial):
        earlier = resumed_from(trial=trial) if self.asks_first else None
        curve = self.curve(trial)
        earlier = earlier if self.asks_first else resumed_from(trial)
        done, best = (0, -math.inf) if earlier is None else self.checkpoints.pop(earlier)
        for step in range(done + 1, self.steps + 1):
            self.trained[*sorted(trial.params.items()), step] += 1
            best = max(best, curve(step))
            trial.set_user_attr("cost", self.start_up + step - done)
            trial.report(curve(step), step - 1 + self.first_step)
            if trial.should_prune():
                self.checkpoints[trial.number] = step, best
                raise optuna.TrialPruned
        return best


def pausing(steps=STEPS):
    return CABOILPruner(max_steps=steps, resumable=True)


def links(study):
    told = {trial.number: trial.user_attrs.get("resumed_from") for trial in study.trials}
    return {later: earlier for later, earlier in told.items() if earlier is not None}


def centre_is_best(trial):
    x = trial.suggest_float("x", 0, 1)
    return lambda step: (1 - abs(x - 0.5)) * (1 - 0.6 * math.exp(-step / 3))


def slow_and_sure(trial):
    """The best runs start slowest, so a run that was stopped may be wanted under a later lead."""
    x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
    top = 0.6 + 0.5 * x - (y - 0.7) ** 2
    return lambda step: top * (1 - math.exp(-step / (0.5 + 12 * x**2)))
