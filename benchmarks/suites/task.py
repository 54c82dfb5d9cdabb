"""What every benchmark problem offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import BaseTrial, FrozenTrial

from optuna_caboil import CABOILSampler
from optuna_caboil.study.distributions import to_axis, to_param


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
        """The middle of each range, and the middle one of each set of choices."""
        return self._first_params(_Middle())

    def usual_params(self) -> dict[str, Any]:
        """What an expert tries first. It is our sampler's first trial, so both know the same."""
        return self._first_params(CABOILSampler(seed=0))

    def with_ranges(self, reach: float | None) -> "Task":
        """Only a task that comes without ranges leaves a choice of them."""
        return self

    def _first_params(self, sampler: BaseSampler) -> dict[str, Any]:
        trial = optuna.create_study(sampler=sampler).ask()
        self.train(trial)
        return trial.params


class _Middle(RandomSampler):
    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, name: str, distribution: BaseDistribution
    ) -> Any:
        return to_param(float(to_axis(distribution).from_unit(np.array(0.5))), distribution)


def replay(scores: np.ndarray, costs: np.ndarray) -> Training:
    for step, (score, cost) in enumerate(zip(scores.tolist(), costs.tolist(), strict=True), 1):
        yield Step(score, cost, step == len(scores))


def suggest(trial: BaseTrial, name: str, spec: Mapping[str, Any]) -> Any:
    if spec["type"] == "categorical":
        return trial.suggest_categorical(name, spec["choices"])
    ask = trial.suggest_int if spec["type"] == "int" else trial.suggest_float
    return ask(name, spec["low"], spec["high"], log=spec["log"])
