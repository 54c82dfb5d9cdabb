"""What the user knew before the study began, and how far the study's own runs bear it out.

Each *source*, a guess or an earlier study, predicts the normal score of a configuration's rank.
The score model takes a weighted sum of these predictions as its prior mean.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from optuna_caboil.models.cost import Paid
from optuna_caboil.models.gp import Fitter, GaussianProcess
from optuna_caboil.models.kernel import Points
from optuna_caboil.models.space import Space
from optuna_caboil.models.utility import SCORE_PRIORS, fit_scores, normal_ranks
from optuna_caboil.policy.history import History
from optuna_caboil.policy.runs import Run

_MOST_TRUSTED = 3  # Further sources would add think time, and little else.
_FAVOURITES = 3  # Of each earlier study.
_FIRST_TRUST = 0.3  # In runs. With more, a search clings to what a sibling task liked.
_BORROWED_COSTS = 12  # Earlier studies fill the cost model up to this many runs.
_COST_RIDGE = 0.05
_GUESS_FADES = 20  # After this many runs, a guess has half of its weight.
_GUESS_HEIGHT = 2.0  # In standard deviations: about the best of 30 runs.
_GUESS_WIDTH = 0.25  # Of each range.


class Source(Protocol):
    def predict(self, space: Space, units: np.ndarray) -> np.ndarray:
        """``(m,)`` normal scores of ``(m, p)`` points, or zeros if the space is unknown."""

    def favourites(self, space: Space) -> list[dict[str, float]]:
        """Its best configurations, as far as the space can express them."""


@dataclass(frozen=True, eq=False)
class Guess:
    """Values that the user expects to be good: a hill around them."""

    params: Mapping[str, Any]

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


@dataclass(eq=False)
class EarlierStudy:
    """A study as it was when the sampler was made.

    Args:
        scores: What its runs would have returned at full length.
        best: The parameters of its best trial.
        is_fitted: Whether its kernel is fitted to it. That takes as long as several suggestions.
    """

    name: str
    history: History
    scores: list[tuple[Run, float]]
    best: Mapping[str, Any]
    is_fitted: bool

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


class Prior:
    """The sources, weighed against the standardised scores that a GP was given."""

    def __init__(self, sources: Sequence[Source], history: History, gp: GaussianProcess) -> None:
        self._space, self._sources = history.space, sources
        self._trusted: list[tuple[Source, float]] = []
        self.at_runs: Tensor | None = None
        if not sources:
            return
        by_number = {run.number: run for run in history.runs}
        units = history.units([by_number[number] for number in gp.points.run.tolist()])
        predicted = np.column_stack([source.predict(self._space, units) for source in sources])
        weights = trust(predicted, gp.targets.numpy())
        for index, source in enumerate(sources):
            if isinstance(source, Guess):
                weights[index] *= _GUESS_FADES / (_GUESS_FADES + len(units))
        kept = [i for i in np.argsort(-weights, kind="stable")[:_MOST_TRUSTED] if weights[i]]
        self._trusted = [(sources[index], weights[index]) for index in kept]
        means = predicted[:, kept] @ weights[kept]
        self._level = means.mean()
        self.at_runs = torch.from_numpy(means - self._level)

    @property
    def is_trusted(self) -> bool:
        return bool(self._trusted)

    def mean(self, units: np.ndarray) -> Tensor:
        means = np.zeros(len(units))
        for source, weight in self._trusted:
            means += weight * source.predict(self._space, units)
        return torch.from_numpy(means - self._level if self._trusted else means)

    def favourites(self) -> list[dict[str, float]]:
        return [config for source, _ in self._trusted for config in source.favourites(self._space)]

    def with_earlier_costs(self, paid: Paid, units: np.ndarray) -> Paid:
        """Add, while few costs were paid, what the earlier study that fits them best expects."""
        space, count = self._space, _BORROWED_COSTS - len(units)
        studies = [source for source in self._sources if isinstance(source, EarlierStudy)]
        if count <= 0 or not studies or not paid.amounts.all():
            return paid
        draws = np.random.default_rng(0).random((count, len(space.names)))
        own = np.log(paid.amounts / paid.positions)
        known = [study.log_costs(space, np.vstack([draws, units])) for study in studies]
        # Equal costs everywhere are the rival that a study must beat, and come last to lose ties.
        flat = np.zeros(count + len(own))
        forecasts = [*(forecast for forecast in known if forecast is not None), flat]
        best = min(forecasts, key=lambda forecast: np.var(own - forecast[count:]))
        if best is flat:
            return paid
        return paid._replace(
            x=torch.cat([paid.x, space.features(draws)]),
            positions=np.append(paid.positions, np.ones(count)),
            amounts=np.append(paid.amounts, np.exp(best[:count] + np.mean(own - best[count:]))),
        )


def trust(predicted: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The ``(k,)`` weights, none below 0, with which ``(n, k)`` predictions best give the scores.

    It is a ridge regression that starts from equal weights which sum to 1. A source that knows
    nothing of the space gets no weight.
    """
    speaks = (predicted != 0).sum(axis=0) > 0
    pull = np.sqrt(_FIRST_TRUST) * np.eye(len(speaks))
    inputs = np.vstack([predicted - predicted.mean(0), pull])
    targets = np.append(scores - scores.mean(), pull @ speaks / max(speaks.sum(), 1))
    weights = nnls(inputs, targets)[0]
    return weights / max(weights.sum(), 1.0)
