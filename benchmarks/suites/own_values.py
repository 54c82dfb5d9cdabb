"""Generated tasks as their user has them: usual values, a rate that is off, and no ranges."""

import copy
from typing import Any, Self

import numpy as np

from benchmarks.suites import network
from benchmarks.suites.drawn import STORED, Config, between, stored_references
from benchmarks.suites.generated import USUAL, Generated
from benchmarks.suites.task import Training
from optuna_caboil.tune.config.known import worth_searching

REFERENCES = STORED / "own_values.json"

_BUDGET = 10
_DECAYS = {network.SGD: 5e-4, network.AdamW: 0.01}
_LOWEST, _HIGHEST = 1 / 50, 10  # The user's rate, over the best one.


class OwnValues(Generated):
    """Regret is 1 at the user's values, and their run is the unit. The model's width is settled."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        usual = USUAL | {"learning_rate": 0.01, "weight_decay": _DECAYS[self._optimiser]}
        usual |= {"dropout": 0.1, "layer_decay": 0.9}
        self.values = {name: usual[name] for name in self.space if name != "width"}

    def misjudge(self, best_rate: float) -> None:
        error = np.random.default_rng([self.seed, 1]).uniform(np.log(_LOWEST), np.log(_HIGHEST))
        self.values["learning_rate"] = float(f"{best_rate * np.exp(error):.1g}")

    def with_references(self) -> Self:
        best_rate, self.best = stored_references(REFERENCES, self.seed)
        self.misjudge(best_rate)
        self.median = self.score_of(self.values)
        *_, last = self.run(self.values | {"learning_rate": best_rate})  # This does not diverge.
        self.unit, self.start_up = last.cost, self._start_up_share * last.cost
        return self

    def with_ranges(self, reach: float | None) -> Self:
        """Usual ranges, and a factor of ``reach`` each way for the rate and the decay.

        For None, they are what ``caboil-tune`` searches when it is given no ranges.
        """
        task = copy.copy(self)
        if reach is None:
            derived = worth_searching(self.values, runs=_BUDGET, typed=self.values)
            task.space = {name: {"log": False} | entry for name, entry in derived.items()}
            return task
        task.space = {
            name: between(value / reach, value * reach)
            if name in ("learning_rate", "weight_decay")
            else self._usual_ranges[name]
            for name, value in self.values.items()
        }
        return task

    def usual_params(self) -> dict[str, Any]:
        return {name: self.values[name] for name in self.space}

    def run(self, searched: Config, seed: int | None = None) -> Training:
        return super().run(self.values | dict(searched), seed)
