"""The fitted models of one moment in a study, and the acquisition function that joins them."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from optuna_caboil.models import cost
from optuna_caboil.models.acquisition import Gain
from optuna_caboil.models.cost import CostForecast, CostModel, Paid
from optuna_caboil.models.gp import Fitter, Normal
from optuna_caboil.models.kernel import Points, Priors
from optuna_caboil.models.space import Space
from optuna_caboil.models.summaries import Summary
from optuna_caboil.policy import feasibility, utility
from optuna_caboil.policy.history import History, representative
from optuna_caboil.policy.runs import Outcome

_MAX_COSTS = 60
# A run is avoided if it would cost more than this many times what is left of the budget.
_OVERSHOOT = 1.5


class Assessment(NamedTuple):
    """What is expected of ``m`` candidates."""

    acquisition: torch.Tensor
    log_gain: torch.Tensor
    log_cost: Normal

    @property
    def log_rate(self) -> float:
        """Log improvement per cost of running them all. The risk premium is not really paid."""
        return (self.log_gain.logsumexp(0) - self.log_cost.mean.logsumexp(0)).item()


class Learner:
    """Fits beliefs, and carries the models' parameters from one to the next."""

    def __init__(
        self,
        summary: Summary,
        gain: Gain,
        cost_model: CostModel,
        on_failure: Callable[[Exception], None],
    ) -> None:
        self.summary, self.gain, self.cost_model = summary, gain, cost_model
        self._on_failure = on_failure
        self._fitters: dict[str, Fitter] = {}
        self._layout: object = None

    def fitter(self, space: Space, priors: Priors, name: str, n_target_params: int = 0) -> Fitter:
        layout = (space.names, space.feature_groups.tolist())
        if layout != self._layout:
            self._layout, self._fitters = layout, {}
        if name not in self._fitters:
            self._fitters[name] = Fitter(space, priors, self._on_failure, n_target_params)
        return self._fitters[name]


class Belief:
    """Utility, cost and feasibility, fitted to a history that has at least one scored run."""

    def __init__(self, history: History, learner: Learner) -> None:
        self.history = history
        fitter = partial(learner.fitter, history.space)
        utility_fitter = fitter(utility.PRIORS, "utility", learner.summary.n_params)
        self.utility = utility.UtilityModel(history, learner.summary, learner.gain, utility_fitter)
        self.feasibility = feasibility.Feasibility(history, partial(fitter, feasibility.PRIORS))
        paid = _paid(history)
        self.knows_cost = bool((paid.amounts > 0).any())
        self._predict_cost: cost.CostPredictor = cost.by_length_alone
        if self.knows_cost:
            self._predict_cost = learner.cost_model.fit(paid, fitter(cost.PRIORS, "cost"))
        # The best new run, once the sampler has searched for it.
        self.best_new_run: Assessment | None = None

    def points(self, units: np.ndarray) -> Points:
        space = self.history.space
        return Points.at(space.features(units), space.planned_positions(units))

    def log_costs_at(self, units: np.ndarray, positions: np.ndarray) -> torch.Tensor:
        """The likely log cost of one ``(1, p)`` configuration up to each position."""
        x = self.history.space.features(units).expand(len(positions), -1)
        return self._predict_cost(x, positions).log_cost.mean

    def assess(self, units: np.ndarray) -> Assessment:
        """``log EI - log cost`` of ``(m, p)`` candidates, less for likely failure or overshoot."""
        space = self.history.space
        x, positions = space.features(units), space.planned_positions(units)
        points, forecast = Points.at(x, positions), self._predict_cost(x, positions)
        log_gain = self.utility.log_improvement(points) + self._log_caution(points, forecast)
        return Assessment(log_gain - forecast.log_divisor, log_gain, forecast.log_cost)

    def acquisition(self, units: np.ndarray) -> np.ndarray:
        return self.assess(units).acquisition.numpy()

    def promise(self, units: np.ndarray) -> np.ndarray:
        """The predicted utility, with the same caution."""
        points = self.points(units)
        forecast = self._predict_cost(points.x, self.history.space.planned_positions(units))
        caution = self._log_caution(points, forecast)
        return (self.utility.predict(points).mean + caution).numpy()

    def _log_caution(self, points: Points, forecast: CostForecast) -> torch.Tensor:
        caution = self.feasibility.log_weight(points)
        left = self.history.budget_left
        # A budget that is spent already belongs to an earlier call of `optimize`.
        if self.knows_cost and 0 < left < math.inf:
            mean, std = forecast.log_cost
            headroom = (math.log(_OVERSHOOT * left) - mean) / std.clamp_min(0.1)
            caution = caution + torch.special.log_ndtr(headroom)
        return caution


def _paid(history: History) -> Paid:
    # A failure's cost says nothing of the run, and neither does a stop at an unknown step.
    known = [
        run
        for run in history.runs
        if run.number in history.costs
        and (run.outcome is Outcome.FINISHED or (run.outcome is Outcome.STOPPED and run.curve))
    ]
    runs = representative(known, _MAX_COSTS)
    return Paid(
        history.space.features(history.units(runs)),
        np.array([history.reached(run) for run in runs]),
        np.array([history.costs[run.number] for run in runs]),
        len(known),
    )
