"""What every benchmark problem offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.trial import BaseTrial

from optuna_caboil import CABOILSampler


class Step(NamedTuple):
    score: float  # Higher is better. NaN if the run has diverged.
    cost: float  # Of the run so far, without its start-up.
    is_last: bool


Training = Iterator[Step]


class Task(ABC):
    """A problem with simulated cost. ``unit`` is the cost of a mean full run."""

    median: float
    best: float
    unit: float
    steps: int
    start_up: float = 0.0  # Paid by each trial, new or resumed.
    no_score: float = math.nan  # Returned by a run that has no finite score.

    @abstractmethod
    def train(self, trial: BaseTrial) -> Training:
        """Ask for a configuration at once, and train it as its steps are taken."""

    def centre(self) -> dict[str, Any]:
        """The middle of each range, which is our sampler's first trial."""
        trial = optuna.create_study(sampler=CABOILSampler()).ask()
        self.train(trial)
        return trial.params

    def usual_params(self) -> dict[str, Any]:
        """What its user's own config would hold, if the task knows."""
        return self.centre()


def replay(scores: np.ndarray, costs: np.ndarray) -> Training:
    for step, (score, cost) in enumerate(zip(scores.tolist(), costs.tolist(), strict=True), 1):
        yield Step(score, cost, step == len(scores))


def suggest(trial: BaseTrial, name: str, spec: Mapping[str, Any]) -> Any:
    if spec["type"] == "categorical":
        return trial.suggest_categorical(name, spec["choices"])
    ask = trial.suggest_int if spec["type"] == "int" else trial.suggest_float
    return ask(name, spec["low"], spec["high"], log=spec["log"])
