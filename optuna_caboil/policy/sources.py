"""What the user knew before the study began.

Each *source*, a guess or an earlier study, predicts the normal score of a configuration's rank.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np

from optuna_caboil.models.gp import Fitter, GaussianProcess
from optuna_caboil.models.kernel import Points
from optuna_caboil.models.space import Space
from optuna_caboil.models.utility import SCORE_PRIORS, fit_scores, normal_ranks
from optuna_caboil.policy.history import History
from optuna_caboil.policy.runs import Curve, Run

_FAVOURITES = 3  # Of each earlier study.
_COST_RIDGE = 0.05  # Keeps the slopes finite if a parameter hardly varied.
_SAME_CURVE = 0.25  # Two curves are alike within this share of the usual gap between runs.
_GUESS_HEIGHT = 2.0  # In standard deviations: about the best of 30 runs.
_GUESS_WIDTH = 0.25  # Of each range.


class Source(Protocol):
    first_trust: ClassVar[float]  # How many runs the trust that it starts with is worth.
    fades_after: ClassVar[float]  # After this many runs, it has half of its weight.

    @property
    def best_rose(self) -> bool:
        """Whether its best configuration was seen to learn."""

    def predict(self, space: Space, units: np.ndarray) -> np.ndarray:
        """``(m,)`` normal scores of ``(m, p)`` points, or zeros if the space is unknown."""

    def favourites(self, space: Space) -> list[dict[str, float]]:
        """Its best configurations, as far as the space can express them."""

    def foretold(self, curve: Curve, step: float) -> bool:
        """Whether, up to a step, a curve goes as that of its best configuration did."""


@dataclass(frozen=True, eq=False)
class Guess:
    """Values that the user expects to be good: a hill around them."""

    params: Mapping[str, Any]
    first_trust: ClassVar[float] = 1.0
    fades_after: ClassVar[float] = 20

    @property
    def best_rose(self) -> bool:
        return False

    def predict(self, space: Space, units: np.ndarray) -> np.ndarray:
        (config,) = self.favourites(space)
        named = np.array([name in config for name in space.names])
        if not named.any():
            return np.zeros(len(units))
        x = space.features(np.where(named, units, np.nan))
        squares = (x - space.features(space.to_units([config]))).square().sum(1).numpy()
        closeness = np.exp(-squares / (2 * _GUESS_WIDTH**2 * named.sum()))
        return _GUESS_HEIGHT * closeness

    def favourites(self, space: Space) -> list[dict[str, float]]:
        return [space.config_of(self.params)]

    def foretold(self, curve: Curve, step: float) -> bool:
        return False


@dataclass(eq=False)
class EarlierStudy:
    """A study as it was when the sampler was made.

    Args:
        scores: What its runs would have returned at full length.
        best: The parameters of its best trial.
        best_curve: That trial's reports.
        is_fitted: Whether its kernel is fitted to it. That takes as long as several suggestions.
    """

    name: str
    history: History
    scores: list[tuple[Run, float]]
    best: Mapping[str, Any]
    best_curve: Curve | None
    is_fitted: bool
    first_trust: ClassVar[float] = 0.3  # With more, a search clings to what a sibling task liked.
    fades_after: ClassVar[float] = math.inf

    @property
    def best_rose(self) -> bool:
        return self.best_curve is not None and self.best_curve.rises

    def shares_parameters(self, names: Sequence[str]) -> bool:
        return not self.history.space.axes.keys().isdisjoint(names)

    def predict(self, space: Space, units: np.ndarray) -> np.ndarray:
        if not self.shares_parameters(space.names):
            return np.zeros(len(units))
        x = self.history.space.features(self._own_units(space, units))
        return self._model.predict_mean(Points.at(x, np.ones(len(x)))).numpy()

    def favourites(self, space: Space) -> list[dict[str, float]]:
        ranked = sorted(self.scores, key=lambda pair: -pair[1])
        runs = [run for run, _ in ranked if not run.violates][:_FAVOURITES]
        return [space.config_of(self.history.space.params_of(run.config)) for run in runs]

    def foretold(self, curve: Curve, step: float) -> bool:
        if self.best_curve is None:
            return False
        step = min(step, curve.length)
        then = self.best_curve.best_at(step)
        gaps = [abs(run.curve.best_at(step) - then) for run, _ in self.scores if run.curve]
        return bool(abs(curve.best_at(step) - then) <= _SAME_CURVE * np.quantile(gaps, 0.75))

    def log_costs(self, space: Space, units: np.ndarray) -> np.ndarray | None:
        """The ``(m,)`` log costs of full runs, but for a constant, as the unit may differ."""
        if self._cost_slopes is None or not self.shares_parameters(space.names):
            return None
        x = self.history.space.features(self._own_units(space, units))
        return x.numpy() @ self._cost_slopes

    def _own_units(self, space: Space, units: np.ndarray) -> np.ndarray:
        own = self.history.space
        # A parameter that is no longer searched has most likely been fixed at its best value.
        converted = np.repeat(self._best_units, len(units), axis=0)
        for column, (name, axis) in enumerate(own.axes.items()):
            if name in space.axes and name != space.fidelity:
                theirs = units[:, space.names.index(name)]
                converted[:, column] = axis.units_from(space.axes[name], theirs)
        # Beyond a bound the model would fall back to its mean, and so shun a widened range.
        return converted.clip(0, 1)

    @cached_property
    def _best_units(self) -> np.ndarray:
        space = self.history.space
        return space.to_units([space.config_of(self.best)])

    @cached_property
    def _model(self) -> GaussianProcess:
        runs, scores = zip(*self.scores, strict=True)
        x = self.history.space.features(self.history.units(runs))
        # If a fit fails, the priors' medians serve.
        fitter = Fitter(self.history.space, SCORE_PRIORS, on_failure=lambda error: None)
        if not self.is_fitted:
            fitter.restore([fitter.state[0], [len(runs)]])
        points = Points.at(x, np.ones(len(x)), np.arange(len(x)))
        return fit_scores(points, normal_ranks(np.array(scores)), fitter, (len(runs),))

    @cached_property
    def _cost_slopes(self) -> np.ndarray | None:
        history = self.history
        runs = [run for run in history.informative if history.costs.get(run.number)]
        if len(runs) < 2:
            return None
        x = history.space.features(history.units(runs)).numpy()
        x = x - x.mean(0)
        full = np.log([history.costs[run.number] / history.reached(run) for run in runs])
        return np.linalg.solve(x.T @ x + _COST_RIDGE * np.eye(x.shape[1]), x.T @ full)
