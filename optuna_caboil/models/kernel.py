"""The covariance that every model here uses, and the priors on its parameters."""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from optuna_caboil.models.libraries import MaternKernel
from optuna_caboil.models.space import Space

# Positions are modelled on a log scale, on which this one is a unit away from the full length.
_EARLY_POSITION = 1 / 50
_NOISE_FLOOR = 1e-6
NEW_RUN = -1


class Points(NamedTuple):
    """Model inputs: ``(n, d)`` features, ``(n,)`` log-scaled times, ``(n,)`` run numbers."""

    x: Tensor
    time: Tensor
    run: Tensor

    @classmethod
    def at(cls, x: np.ndarray, positions: np.ndarray, runs: np.ndarray | None = None) -> Self:
        """Points at the given positions; the time of a full run is 0 and earlier ones are below."""
        time = np.log(positions) / -math.log(_EARLY_POSITION)
        runs = np.full(len(x), NEW_RUN) if runs is None else runs
        return cls(torch.from_numpy(x), torch.from_numpy(time), torch.from_numpy(runs))

    @classmethod
    def of(cls, space: Space, units: np.ndarray, runs: np.ndarray | None = None) -> Self:
        """``(n, p)`` points of a space, each at the length that its fidelity gives."""
        return cls.at(space.features(units), space.planned_positions(units), runs)

    def take(self, rows: np.ndarray) -> "Points":
        index = torch.from_numpy(rows)
        return Points(self.x[index], self.time[index], self.run[index])

    def join(self, other: "Points") -> "Points":
        return Points(*(torch.cat(pair) for pair in zip(self, other, strict=True)))


class LogNormal(NamedTuple):
    median: float
    sigma: float


@dataclass(frozen=True)
class Priors:
    """Priors of the kernel's parameters. Amplitudes are variances."""

    lengthscale: LogNormal  # Grows with the root of the number of parameters.
    smooth: LogNormal
    linear: LogNormal
    noise: LogNormal
    timescale: LogNormal
    private: LogNormal
    private_timescale: LogNormal
    growth: LogNormal

    def moments(self, n_params: int) -> np.ndarray:
        """``(2, k)`` means and deviations of the log parameters, in `Kernel`'s order."""
        lengthscale, *others = vars(self).values()
        scaled = LogNormal(lengthscale.median * math.sqrt(n_params), lengthscale.sigma)
        priors = [scaled] * n_params + others
        return np.array([[math.log(prior.median), prior.sigma] for prior in priors]).T


@cache
def unit_matern() -> MaternKernel:
    kernel = MaternKernel(nu=2.5).double()
    kernel.lengthscale = torch.ones(1, 1, dtype=torch.float64)
    return kernel.requires_grad_(False)


class Kernel:
    """A product of a kernel on configurations and one on time, plus a term private to each run.

    ``a(t) a(t') [(Matern(x, x') + x.x' + 1) k(t, t') + same_run k_private(t, t')] + 1``

    The timescale of ``k`` is how far early steps can be trusted. ``a(t)`` lets runs that look
    alike at first spread out later.

    Args:
        log_params: The logarithms of one lengthscale a parameter and of the rest of `Priors`.
        groups: ``(d,)`` index of each feature's parameter.
        timed: False where all runs are seen at full length only, which drops every term in time.
    """

    def __init__(self, log_params: Tensor, groups: Tensor, timed: bool) -> None:
        params = log_params.exp()
        self._lengthscales = params[groups]
        self._timed = timed
        (
            self._smooth,
            self._linear,
            noise,
            self._timescale,
            self._private,
            self._private_timescale,
            self._growth,
        ) = params[-7:].unbind()
        self.noise = noise + _NOISE_FLOOR

    def __call__(self, a: Points, b: Points) -> Tensor:
        xa = a.x / self._lengthscales
        xb = xa if b is a else b.x / self._lengthscales
        shared = self._smooth * unit_matern().forward(xa, xb) + (self._linear * xa) @ xb.T + 1
        if not self._timed:
            return shared
        gap = (a.time[:, None] - b.time).abs()
        covariance = shared * torch.exp(gap.square() / -self._timescale.square())
        same_run = a.run[:, None] == b.run
        if same_run.any():
            private = torch.exp(gap / -self._private_timescale)
            covariance = covariance + self._private * (same_run * private)
        return covariance * torch.outer(self._amplitude(a), self._amplitude(b)) + 1

    def diagonal(self, points: Points) -> Tensor:
        shared = self._smooth + self._linear * (points.x / self._lengthscales).square().sum(1) + 1
        if not self._timed:
            return shared
        return (shared + self._private) * self._amplitude(points).square() + 1

    def noisy(self, points: Points) -> Tensor:
        """The kernel matrix of observations."""
        return self(points, points) + torch.diag(self.noise.expand(len(points.x)))

    def _amplitude(self, points: Points) -> Tensor:
        return self._growth ** points.time.clamp_min(-1.5)
