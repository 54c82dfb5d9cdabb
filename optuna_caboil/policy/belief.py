"""The fitted models of one moment in a study, and the acquisition function that joins them."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch

from optuna_caboil.models import cost, feasibility
from optuna_caboil.models.acquisition import log_expected_improvement, log_open_minded_improvement
from optuna_caboil.models.compression import SigmoidCompression
from optuna_caboil.models.cost import CostForecast, CostModel, Paid
from optuna_caboil.models.gp import Fitter, GaussianProcess, Normal
from optuna_caboil.models.kernel import Points, Priors
from optuna_caboil.models.space import Space
from optuna_caboil.models.utility import Utility
from optuna_caboil.policy.history import MAX_MODELLED, History, representative
from optuna_caboil.policy.prior import Prior, Shortlist
from optuna_caboil.policy.runs import SCORE_LIMIT, Outcome, Run

_MAX_COSTS = 60
_SETTLED_AFTER = 5  # Runs for each parameter.
_MAX_LIMIT_RUNS = 120
# A run is avoided if it would cost more than this many times what is left of the budget.
_OVERSHOOT = 1.5
# With an optimum at the edge of a bad region, expected improvement alone pulls most trials across
# it. So while more than this share of the latest trials went bad, only safe points are taken.
_TOLERATED_SHARE = 0.15
_LATEST = 10


class Assessment(NamedTuple):
    """What is expected of ``m`` candidates."""

    acquisition: torch.Tensor
    log_cost: Normal


class Learner:
    """Carries the models' parameters from one belief to the next.

    Args:
        state: An earlier learner's `state`, to go on exactly as that one would have.
    """

    def __init__(
        self,
        cost_model: CostModel,
        on_failure: Callable[[Exception], None],
        state: Mapping[str, Any],
        refit_growth: float,
    ) -> None:
        self._refit_growth = refit_growth
        self.cost_model, self._on_failure, self._earlier = cost_model, on_failure, state
        self.compression = SigmoidCompression()
        self.compression.added = dict(state)  # It drops the entries that are not its own.
        self._fitters: dict[str, Fitter] = {}

    def fitter(self, space: Space, priors: Priors, name: str, n_target_params: int = 0) -> Fitter:
        layout = zlib.crc32(ascii((space.names, space.feature_groups.tolist())).encode())
        key = f"{name} {layout}"
        if key not in self._fitters:
            self._fitters[key] = Fitter(
                space, priors, self._on_failure, n_target_params, self._refit_growth
            )
            if key in self._earlier:
                self._fitters[key].restore(self._earlier[key])
        return self._fitters[key]

    @property
    def state(self) -> dict[str, Any]:
        return self.compression.added | {key: fit.state for key, fit in self._fitters.items()}


class Valuation(Protocol):
    """The parts of a belief in which the strategies differ."""

    refit_growth: ClassVar[float]

    def fit_utility(self, history: History, learner: Learner) -> GaussianProcess: ...


class Belief:
    """Utility, cost and feasibility, fitted to a history that has at least one scored run."""

    def __init__(
        self, history: History, learner: Learner, valuation: Valuation, shortlist: Shortlist
    ) -> None:
        self.history = history
        contenders = [run.number for run in history.informative if history.is_feasible(run)]
        gp = valuation.fit_utility(history, learner)
        self.prior = Prior(shortlist, history, gp)
        self.utility = Utility(gp, contenders, self.prior.at_runs)
        # This removes the doubt that draws proposals to points that are running or have failed.
        if settled := [*history.pending, *history.failed[-MAX_MODELLED // 3 :]]:
            n_contending = 0 if history.constraint_names else len(history.pending)
            numbers = np.array([run.number for run in settled])
            units = history.units(settled)
            self.utility.expect(self._points(units, numbers), self.prior.mean(units), n_contending)
        self._limits = self._fit_limits(learner)
        went_bad = sum(run.has_failed or run.violates for run in history.runs[-_LATEST:])
        # Before the first feasible run there is no safe place to keep to.
        self._wary = bool(contenders) and went_bad > _TOLERATED_SHARE * _LATEST
        runs, paid = _paid(history)
        self.knows_cost = bool((paid.amounts > 0).any())
        self._predict_cost: cost.CostPredictor = cost.by_length_alone
        if self.knows_cost:
            paid = self.prior.with_earlier_costs(paid, history.units(runs))
            fitter = learner.fitter(history.space, cost.PRIORS, "cost")
            self._predict_cost = learner.cost_model.fit(paid, fitter)

    def assess(self, units: np.ndarray, margin: float = 0.0) -> Assessment:
        """``log EI - log cost`` of ``(m, p)`` candidates, less for likely failure or overshoot."""
        space = self.history.space
        x, positions = space.features(units), space.planned_positions(units)
        points, forecast = Points.at(x, positions), self._predict_cost(x, positions)
        predicted = self._predict(units, points)
        log_gain = self._log_improvement(predicted, margin) + self._log_caution(points, forecast)
        return Assessment(log_gain - forecast.log_divisor, forecast.log_cost)

    def acquisition(self, units: np.ndarray, margin: float = 0.0) -> np.ndarray:
        return self.assess(units, margin).acquisition.numpy()

    def promise(self, units: np.ndarray) -> np.ndarray:
        """The predicted utility, with the same caution."""
        points = self._points(units)
        forecast = self._predict_cost(points.x, self.history.space.planned_positions(units))
        caution = self._log_caution(points, forecast)
        return (self._predict(units, points).mean + caution).numpy()

    def _predict(self, units: np.ndarray, points: Points) -> Normal:
        mean, std = self.utility.predict(points)
        return Normal(mean + self.prior.mean(units), std)

    def _log_improvement(self, predicted: Normal, margin: float) -> torch.Tensor:
        history = self.history
        # A margin keeps a settled search moving, and without one the allowance for surprise must.
        if margin or len(history.scored) < _SETTLED_AFTER * len(history.space.names):
            return log_expected_improvement(predicted, self.utility.incumbent + margin)
        return log_open_minded_improvement(predicted, self.utility.incumbent)

    def _points(self, units: np.ndarray, numbers: np.ndarray | None = None) -> Points:
        space = self.history.space
        return Points.at(space.features(units), space.planned_positions(units), numbers)

    def _fit_limits(self, learner: Learner) -> list[feasibility.Limit]:
        """One model for each constraint, and one for failure."""
        history, limits = self.history, []
        timed = bool(history.space.fidelity)

        def data(name: str, runs: Sequence[Run]) -> tuple[Fitter, Points]:
            fitter = learner.fitter(history.space, feasibility.PRIORS, name)
            return fitter, self._points(history.units(runs), np.arange(len(runs)))

        for name in history.constraint_names:
            known = [r for r in history.runs if name in r.constraints or r.value is not None]
            runs = representative(known, _MAX_LIMIT_RUNS)
            values = np.clip(
                [r.constraints.get(name, 0.0) for r in runs], -SCORE_LIMIT, SCORE_LIMIT
            )
            fitter, points = data(f"constraint:{name}", runs)
            limits.append(
                feasibility.constraint_limit(fitter, points, values, (len(known),), timed)
            )
        if history.failed:
            sound = [r for r in history.runs if r.outcome in (Outcome.FINISHED, Outcome.STOPPED)]
            runs = representative(history.failed, _MAX_LIMIT_RUNS // 2)
            runs += representative(sound, _MAX_LIMIT_RUNS - len(runs))
            failed = np.array([run.has_failed for run in runs])
            sizes = (len(history.failed), len(sound))
            limits.append(feasibility.failure_limit(*data("failure", runs), failed, sizes, timed))
        return limits

    def _log_caution(self, points: Points, forecast: CostForecast) -> torch.Tensor:
        caution = feasibility.log_weight(self._limits, points, self._wary)
        left = self.history.budget_left
        # A budget that is spent already belongs to an earlier call of `optimize`.
        if self.knows_cost and 0 < left < math.inf:
            mean, std = forecast.log_cost
            headroom = (math.log(_OVERSHOOT * left) - mean) / std.clamp_min(0.1)
            caution = caution + torch.special.log_ndtr(headroom)
        return caution


def _paid(history: History) -> tuple[list[Run], Paid]:
    # A failure's cost says nothing of the run, and neither does a stop at an unknown step.
    known = [
        run
        for run in history.runs
        if run.number in history.costs
        and (run.outcome is Outcome.FINISHED or (run.outcome is Outcome.STOPPED and run.curve))
    ]
    runs = representative(known, _MAX_COSTS)
    return runs, Paid(
        history.space.features(history.units(runs)),
        np.array([history.reached(run) for run in runs]),
        np.array([history.costs[run.number] for run in runs]),
        len(known),
    )
