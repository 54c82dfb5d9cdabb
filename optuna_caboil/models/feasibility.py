"""Models of whether a run will fail or break a constraint."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from optuna_caboil.models.gp import Fitter, GaussianProcess, quantise
from optuna_caboil.models.kernel import LogNormal, Points, Priors

_SAFE_LABEL = -0.4  # On a scale from -1, sure to succeed, to 1, sure to fail.
_UNSAFE_PENALTY = 1e3

PRIORS = Priors(
    lengthscale=LogNormal(0.35, 0.7),
    smooth=LogNormal(1.0, 0.7),
    linear=LogNormal(1.0, 1.0),
    noise=LogNormal(0.01, 1.5),
    timescale=LogNormal(2.0, 0.5),
    private=LogNormal(1e-4, 0.1),
    private_timescale=LogNormal(1.0, 0.1),
    growth=LogNormal(1.0, 0.1),
)


class Limit(NamedTuple):
    """A GP whose positive values are bad, and the level below which a point is safe."""

    gp: GaussianProcess
    safe_level: float


def constraint_limit(
    fitter: Fitter, points: Points, values: np.ndarray, sizes: Sequence[int], timed: bool
) -> Limit:
    targets = torch.from_numpy(_squashed(values))
    return Limit(fitter.fit(points, lambda params: targets, sizes, timed), 0.0)


def failure_limit(
    fitter: Fitter, points: Points, failed: np.ndarray, sizes: Sequence[int], timed: bool
) -> Limit:
    targets = torch.from_numpy(np.where(failed, 1.0, -1.0))
    return Limit(fitter.fit(points, lambda params: targets, sizes, timed), _SAFE_LABEL)


def log_weight(limits: Sequence[Limit], points: Points, wary: bool) -> Tensor:
    """``(m,)`` log chance to keep all limits. If ``wary``, unsafe points get next to none."""
    weight = torch.zeros_like(points.time)
    for gp, safe_level in limits:
        mean, std = gp.predict(points)
        weight += torch.special.log_ndtr(-mean / std)
        if wary:
            weight -= _UNSAFE_PENALTY * (mean + std - safe_level).clamp_min(0)
    return weight


def _squashed(values: np.ndarray) -> np.ndarray:
    """Constraint values of about unit size, with their signs kept and outliers drawn in."""
    sizes = np.abs(values[values != 0])
    scale = np.quantile(sizes, 0.75, method="lower") if len(sizes) else 1.0
    squashed = np.arcsinh(values.clip(-10 * scale, 10 * scale) / scale)
    if np.mean(values == 0) > 0.2:
        # The constraint is clipped or binary: zero means met, not on the boundary.
        squashed += np.where(values > 0, 0.5, -0.5)
    return quantise(squashed)
