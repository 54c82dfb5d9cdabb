"""The forecast for any run, begun or not: how good it will end, how long it is, what it costs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from optuna_caboil.models import cost
from optuna_caboil.models.acquisition import log_expected_improvement, log_open_minded_improvement
from optuna_caboil.models.conditions import Conditions
from optuna_caboil.models.endings import Endings
from optuna_caboil.models.ensemble import Prior
from optuna_caboil.models.feasibility import Feasibility
from optuna_caboil.models.fits import Fits
from optuna_caboil.models.gp import Normal
from optuna_caboil.models.run import Outcome
from optuna_caboil.models.runs import Runs, representative
from optuna_caboil.models.scores import RankedScores
from optuna_caboil.models.transfer import EarlierStudy, Source
from optuna_caboil.models.utility import Utility

_MAX_COSTS = 60
_SETTLED_AFTER = 5  # Runs for each parameter.
_OVERSHOOT = 1.5  # A run is avoided if it would cost this many times what is left of the budget.


@dataclass(frozen=True)
class Models:
    """Which models make the forecast.

    Args:
        compresses_curves: Whether scores are modelled as BOIL does, by configuration and length.
    """

    cost: cost.CostModel
    prior: Prior
    sources: Sequence[Source] = ()
    compresses_curves: bool = False


class Assessment(NamedTuple):
    """What is expected of ``m`` candidates."""

    acquisition: np.ndarray
    log_cost: Normal


class Forecast:
    """Of one moment in a study. Each model is made when it is first asked."""

    def __init__(self, runs: Runs, models: Models, fits: Fits) -> None:
        self.runs, self._models, self._fits = runs, models, fits
        self.endings = Endings(runs)
        self.lengths = self.endings.lengths

    @cached_property
    def conditions(self) -> Conditions:
        return Conditions(self.runs)

    @cached_property
    def scores(self) -> RankedScores | Utility:
        """Of new runs. It needs a run with a score."""
        models = self._models
        if models.compresses_curves:
            return Utility(self.runs, self.lengths, models.sources, self._fits)
        return RankedScores(self.endings, models.sources, models.prior)

    @property
    def has_earlier_studies(self) -> bool:
        return any(isinstance(source, EarlierStudy) for source in self._models.sources)

    @property
    def knows_cost(self) -> bool:
        return self._cost is not cost.by_length_alone

    def assess(self, units: np.ndarray, margin: float = 0.0) -> Assessment:
        """``log EI - log cost`` of ``(m, p)`` candidates, less for likely failure or overshoot.

        Args:
            margin: In standard deviations. Improvement counts from this far above the best.
        """
        predicted = Normal(*map(torch.from_numpy, self.scores.predict(units)))
        costs = self._cost_of(units)
        # A margin keeps a settled search moving, and without one the allowance for surprise must.
        if margin or len(self.runs.scored) < _SETTLED_AFTER * len(self.runs.space.names):
            log_gain = log_expected_improvement(predicted, self.scores.incumbent + margin)
        else:
            log_gain = log_open_minded_improvement(predicted, self.scores.incumbent)
        acquisition = log_gain + self._log_caution(units, costs) - costs.log_divisor
        return Assessment(acquisition.numpy(), costs.log_cost)

    def promise(self, units: np.ndarray) -> np.ndarray:
        """The predicted score, with the same caution."""
        caution = self._log_caution(units, self._cost_of(units))
        return self.scores.predict(units)[0] + caution.numpy()

    def _cost_of(self, units: np.ndarray) -> cost.CostForecast:
        space = self.runs.space
        return self._cost(space.features(units), space.planned_positions(units))

    @cached_property
    def _cost(self) -> cost.CostPredictor:
        # A failure's cost says nothing of the run, and neither does a stop at an unknown step.
        known = [
            run
            for run in self.runs.ended
            if run.number in self.runs.costs
            and (run.outcome is Outcome.FINISHED or (run.outcome is Outcome.STOPPED and run.curve))
        ]
        runs, space = representative(known, _MAX_COSTS), self.runs.space
        amounts = np.array([self.runs.costs[run.number] for run in runs])
        if not amounts.any():
            return cost.by_length_alone
        reached = np.array([self.lengths.reached(run) for run in runs])
        paid = cost.Paid(space.features(self.runs.units(runs)), reached, amounts, len(known))
        return self._models.cost.fit(paid, self._fits.fitter(space, cost.PRIORS, "cost"))

    @cached_property
    def _feasibility(self) -> Feasibility:
        return Feasibility(self.runs, self._fits)

    def _log_caution(self, units: np.ndarray, costs: cost.CostForecast) -> torch.Tensor:
        caution, left = self._feasibility.log_weight(units), self.runs.budget_left
        # A budget that is spent already belongs to an earlier call of `optimize`.
        if self.knows_cost and 0 < left < math.inf:
            mean, std = costs.log_cost
            headroom = (math.log(_OVERSHOOT * left) - mean) / std.clamp_min(0.1)
            caution = caution + torch.special.log_ndtr(headroom)
        return caution
