"""A GP that is not fitted: its parameters are drawn from a prior, and weighed by the data.

Ten runs in six dimensions cannot say which parameter matters, so the prior has to.
``benchmarks.fit_prior`` fits it to random runs of many tasks. The matrices are so small that
NumPy's lower overhead beats torch.
"""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from optuna_caboil.models.space import Axis, Space

_RATE_DECADES = 3  # The width of a usual range.
_MEMBERS = 24  # Drawn from the prior, and as many again near the likeliest few of those.
_PARENTS, _NEARNESS = 3, 0.85
_BOWL_POWER = 0.7  # Of a parameter's importance: minor ones have a bowl too.
_LEAST_DAMPING = 0.005  # Of 1 minus the momentum.
_KEPT = 6  # The others have next to no weight.
# How far a member's lengthscale, slope, noise and bowl stray from the prior's, in log.
_SHAPE_SPREADS = np.array([0.3, 0.75, 1.2, 0.45])


@dataclass(frozen=True)
class Prior:
    """Of standardised scores over the unit cube. The parameters' importances sum to 1."""

    importance_spread: float = 0.8  # The deviation of a parameter's log importance.
    rate_importance: float = 2.2  # Added to that of a parameter named as a learning rate.
    coupling: float = 0.7  # The rate acts as if it were divided by 1 - momentum to this power.
    lengthscale: float = 0.33
    slope: float = 0.3  # The variance of a linear trend, for each parameter.
    bowl: float = 4.5  # How steeply scores are expected to fall away from the start.
    curvature: float = 8.0  # The variance of that, for each parameter on its own.
    noise: float = 0.04  # The variance of a finished run.


FLAT = Prior(rate_importance=0.0, coupling=0.0, bowl=0.0)
# A model's size or speed follows a few parameters steadily, with little noise.
STEADY = replace(
    FLAT, importance_spread=1.5, lengthscale=1.0, slope=3.0, curvature=3.0, noise=0.005
)


class _Members(NamedTuple):
    """``k`` GPs: ``(k, 1, d)`` importances of the features, and ``(k, 1, 1)`` shapes."""

    importance: np.ndarray
    lengthscale: np.ndarray
    slope: np.ndarray
    noise: np.ndarray
    bowl: np.ndarray


class Ensemble:
    """Conditioned on ``(n,)`` standardised targets at ``(n, p)`` points."""

    def __init__(
        self, space: Space, units: np.ndarray, targets: np.ndarray, *, prior: Prior
    ) -> None:
        self._space, self._prior = space, prior
        axes = [space.axes[space.names[column]] for column in space.config_columns]
        self._by_name = np.array([_importance_by_name(axis, prior) for axis in axes])
        self._is_numeric = np.array([not a.categorical for a in axes], bool)[space.feature_groups]
        self._start = space.features(space.start[None])
        self._x, self._targets = self._features(units), targets
        draws, steps = _normal_draws(2, _MEMBERS, len(_SHAPE_SPREADS) + len(axes))
        evidence = self._evidence(draws)
        # How much likelier the targets are than as noise, in log.
        self.log_odds = float(
            np.logaddexp.reduce(evidence - math.log(_MEMBERS)) + targets @ targets / 2
        )
        # This move leaves the prior as it is.
        parents = draws[np.argsort(-evidence, kind="stable")[np.arange(_MEMBERS) % _PARENTS]]
        children = _NEARNESS * parents + math.sqrt(1 - _NEARNESS**2) * steps
        draws, evidence = (
            np.vstack([draws, children]),
            np.append(evidence, self._evidence(children)),
        )
        likeliest = np.argsort(-evidence, kind="stable")[:_KEPT]
        self._members = self._members_of(draws[likeliest])
        self._weights = np.exp(evidence[likeliest] - evidence.max())
        self._weights /= self._weights.sum()
        self._solve()

    def predict(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ``(m,)`` means and deviations of the noise-free function."""
        x, members = self._features(units), self._members
        cross = self._covariance(members, self._x, x)
        means = self._mean(members, x) + (self._solved.swapaxes(1, 2) @ cross)[:, 0]
        explained = (cross * (self._precision @ cross)).sum(1)
        trend = np.square(self._trend(members, x)).sum(-1)
        variances = (2 + trend - explained).clip(1e-12)
        mean = self._weights @ means
        return mean, np.sqrt(self._weights @ (variances + np.square(means - mean)))

    def expect(self, units: np.ndarray) -> None:
        """Assume that these points score as predicted: the same mean, with less doubt."""
        self._targets = np.append(self._targets, self.predict(units)[0])
        self._x = np.vstack([self._x, self._features(units)])
        self._solve()

    def errors(self) -> np.ndarray:
        """By how much each ``(n,)`` target would be missed, were it predicted from the others."""
        return self._weights @ (self._solved[..., 0] / self._precision.diagonal(0, 1, 2))

    def _features(self, units: np.ndarray) -> np.ndarray:
        """The space's, but with the rate as it acts under each point's momentum."""
        space, rate, momentum = self._space, self._space.rate, self._space.first_of("momentum")
        if rate is not None and momentum is not None and self._prior.coupling:
            axes, units = list(space.axes.values()), units.copy()
            values = axes[momentum].from_unit(np.append(units[:, momentum], space.start[momentum]))
            damping = np.log10((1 - values).clip(_LEAST_DAMPING))
            shift = np.nan_to_num(damping[-1] - damping[:-1]) / axes[rate].decades
            units[:, rate] += self._prior.coupling * shift * axes[rate].log
        return space.features(units)

    def _solve(self) -> None:
        self._precision = np.linalg.inv(self._noisy_covariance(self._members))
        residuals = self._targets - self._mean(self._members, self._x)
        self._solved = self._precision @ residuals[..., None]

    def _evidence(self, draws: np.ndarray) -> np.ndarray:
        """The ``(k,)`` log likelihoods of the members that these draws stand for."""
        members, size = self._members_of(draws), len(self._targets)
        # With the residuals as a last row, one factorisation also whitens them.
        bordered = np.full((len(draws), size + 1, size + 1), 1e30)
        bordered[:, :size, :size] = self._noisy_covariance(members)
        bordered[:, size, :size] = self._targets - self._mean(members, self._x)
        factor = np.linalg.cholesky(bordered)[..., :size]
        return -np.square(factor[:, size]).sum(1) / 2 - np.log(factor.diagonal(0, 1, 2)).sum(1)

    def _members_of(self, draws: np.ndarray) -> _Members:
        prior, (shapes, logs) = self._prior, np.hsplit(draws, [len(_SHAPE_SPREADS)])
        length, slope, noise, bowl = np.exp(_SHAPE_SPREADS * shapes).T[..., None, None]
        importance = np.exp(prior.importance_spread * logs + self._by_name)
        importance /= importance.sum(1, keepdims=True)
        return _Members(
            importance[:, None, self._space.feature_groups],
            prior.lengthscale * length,
            prior.slope * len(self._by_name) * slope,
            prior.noise * noise,
            prior.bowl * bowl,
        )

    def _noisy_covariance(self, members: _Members) -> np.ndarray:
        covariance, diagonal = self._covariance(members, self._x, self._x), range(len(self._x))
        covariance[:, diagonal, diagonal] += members.noise[:, 0]
        return covariance

    def _covariance(self, members: _Members, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """``(k, n, m)``: Matern 5/2 of the weighted distance, plus a trend and a level."""
        # This is most of the think time, and single precision is finer than any run's noise.
        gaps = np.square(a[:, None] - b, dtype=np.float32).reshape(len(a) * len(b), -1)
        scales = (5 * members.importance / members.lengthscale**2).astype(np.float32)
        r = np.sqrt(scales[:, 0] @ gaps.T)
        matern = (np.exp(-r) * (1 + r * (1 + r / 3))).reshape(-1, len(a), len(b))
        return self._trend(members, a) @ self._trend(members, b).swapaxes(1, 2) + (matern + 1)

    def _trend(self, members: _Members, x: np.ndarray) -> np.ndarray:
        linear = np.sqrt(members.slope * members.importance) * x
        curved = np.sqrt(self._prior.curvature * members.importance) * self._bowl(x, 0.0)
        return np.concatenate([linear, curved], axis=-1)

    def _mean(self, members: _Members, x: np.ndarray) -> np.ndarray:
        """``(k, m)``"""
        steepness = (members.bowl * members.importance**_BOWL_POWER)[:, 0]
        return steepness @ self._bowl(x, self._start).T

    def _bowl(self, x: np.ndarray, top: np.ndarray | float) -> np.ndarray:
        """Falls away from the top along each numeric range. Around the middle it averages 0."""
        return (1 / 12 - np.square(x.clip(-0.5, 0.5) - top)) * self._is_numeric


def _importance_by_name(axis: Axis, prior: Prior) -> float:
    """In log. A learning rate whose range is narrow matters no more than the others."""
    if axis.kind and axis.kind.is_rate:
        return prior.rate_importance * min(axis.decades / _RATE_DECADES, 1.0)
    return 0.0


@cache
def _normal_draws(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape)
