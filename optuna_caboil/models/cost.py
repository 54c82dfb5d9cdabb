"""The two cost models: all that tells BOIL from CA-BOIL."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from optuna_caboil.models.gp import Fitter, Normal
from optuna_caboil.models.kernel import LogNormal, Points, Priors
from optuna_caboil.models.warp import quantise

PRIORS = Priors(
    lengthscale=LogNormal(0.5, 0.7),
    smooth=LogNormal(0.3, 1.5),
    linear=LogNormal(1.0, 1.5),
    noise=LogNormal(0.01, 1.5),
    timescale=LogNormal(4.0, 0.7),
    private=LogNormal(1e-4, 0.1),
    private_timescale=LogNormal(1.0, 0.1),
    growth=LogNormal(1.0, 0.1),
)


class Paid(NamedTuple):
    """Costs that were really paid: ``(n, d)`` features, ``(n,)`` positions and amounts."""

    x: np.ndarray
    positions: np.ndarray
    amounts: np.ndarray
    total_count: int  # Those left out of the model too.


class CostForecast(NamedTuple):
    """``(m,)`` forecasts of log cost, and the log of what the acquisition divides by."""

    log_cost: Normal
    log_divisor: Tensor


CostPredictor = Callable[[np.ndarray, np.ndarray], CostForecast]


class CostModel(Protocol):
    def fit(self, paid: Paid, fitter: Fitter) -> CostPredictor:
        """Learn from at least one positive cost."""


def by_length_alone(x: np.ndarray, positions: np.ndarray) -> CostForecast:
    """The forecast while no cost is known."""
    log_length = torch.from_numpy(np.log(positions))
    return CostForecast(Normal(log_length, torch.zeros_like(log_length)), log_length)


def _floored(amounts: np.ndarray) -> np.ndarray:
    """Free runs count as half the cheapest paid one, which keeps their logarithm finite."""
    return np.maximum(amounts, amounts[amounts > 0].min() / 2)


@dataclass(frozen=True)
class LinearCost:
    """BOIL: linear regression of min-max scaled cost on ``(x, t)``, floored at 0, plus 0.1."""

    def fit(self, paid: Paid, fitter: Fitter) -> CostPredictor:
        amounts = _floored(paid.amounts)
        cheapest, spread = amounts.min(), np.ptp(amounts)
        scaled = torch.from_numpy(quantise((amounts - cheapest) / (spread or 1)))
        inputs = _with_length(paid.x, paid.positions)
        centre = inputs.mean(0)
        slopes = torch.linalg.pinv(inputs - centre, atol=1e-8) @ (scaled - scaled.mean())
        residual = (scaled - scaled.mean() - (inputs - centre) @ slopes).square().mean().sqrt()

        def predict(x: np.ndarray, positions: np.ndarray) -> CostForecast:
            floored = (scaled.mean() + (_with_length(x, positions) - centre) @ slopes).clamp_min(0)
            cost = cheapest + spread * floored
            return CostForecast(Normal(cost.log(), spread * residual / cost), (floored + 0.1).log())

        return predict


def _with_length(x: np.ndarray, positions: np.ndarray) -> Tensor:
    return torch.from_numpy(np.column_stack([x, positions]))


@dataclass(frozen=True)
class RiskAdjustedCost:
    """CA-BOIL: a GP on log cost, and a divisor of ``exp(mu + kappa sigma)``.

    The GP's prior mean is a cost in proportion to the run's length.
    """

    kappa: float

    def fit(self, paid: Paid, fitter: Fitter) -> CostPredictor:
        log_full_cost = np.log(_floored(paid.amounts)) - np.log(paid.positions)
        level = log_full_cost.mean()
        targets = torch.from_numpy(quantise(log_full_cost - level))
        points = Points.at(paid.x, paid.positions, np.arange(len(targets)))
        timed = bool((paid.positions < 1).any())
        gp = fitter.fit(points, lambda params: targets, (paid.total_count,), timed)

        def predict(x: np.ndarray, positions: np.ndarray) -> CostForecast:
            mean, std = gp.predict(Points.at(x, positions))
            mean = mean + torch.from_numpy(np.log(positions)) + level
            std = (std.square() + gp.kernel.noise).sqrt()
            return CostForecast(Normal(mean, std), mean + self.kappa * std)

        return predict
