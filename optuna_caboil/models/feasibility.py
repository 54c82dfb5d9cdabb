"""Models of whether a run will fail or break a constraint."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from optuna_caboil.models.fits import Fits
from optuna_caboil.models.gp import GaussianProcess
from optuna_caboil.models.kernel import LogNormal, Points, Priors
from optuna_caboil.models.run import SCORE_LIMIT, Run
from optuna_caboil.models.runs import Runs, representative
from optuna_caboil.models.warp import quantise

_MAX_RUNS = 120
# With an optimum at the edge of a bad region, expected improvement alone pulls most trials across
# it. So while more than this many of the latest trials went bad, only safe points are taken.
_TOLERATED, _LATEST = 1, 10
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


class Feasibility:
    """A GP for each constraint, and one for failure. Their positive values are bad."""

    def __init__(self, runs: Runs, fits: Fits) -> None:
        self._runs, self._fits = runs, fits
        self._limits: list[tuple[GaussianProcess, float]] = []  # With the level that is safe.
        for name in runs.constraint_names:
            known = [run for run in runs.all if name in run.constraints or run.value is not None]
            some = representative(known, _MAX_RUNS)
            values = np.clip(
                [r.constraints.get(name, 0.0) for r in some], -SCORE_LIMIT, SCORE_LIMIT
            )
            gp = self._fit(f"constraint:{name}", some, _squashed(values), [len(known)])
            self._limits.append((gp, 0.0))
        if bad := {*runs.failed, *runs.blown_up}:
            sound = [run for run in runs.ended if run not in bad]
            some = representative([run for run in runs.ended if run in bad], _MAX_RUNS // 2)
            some += representative(sound, _MAX_RUNS - len(some))
            labels = np.array([1.0 if run in bad else -1.0 for run in some])
            gp = self._fit("failure", some, labels, [len(bad), len(sound)])
            self._limits.append((gp, _SAFE_LABEL))
        went_bad = sum(run in bad or run.violates for run in runs.all[-_LATEST:])
        # Before the first feasible run there is no safe place to keep to.
        self._is_wary = went_bad > _TOLERATED and any(map(runs.is_feasible, runs.informative))

    def log_weight(self, units: np.ndarray) -> Tensor:
        """``(m,)`` log chance to keep all limits. While wary, unsafe points get next to none."""
        weight = torch.zeros(len(units), dtype=torch.float64)
        for gp, safe_level in self._limits:
            mean, std = gp.predict(Points.of(self._runs.space, units))
            weight += torch.special.log_ndtr(-mean / std)
            if self._is_wary:
                weight -= _UNSAFE_PENALTY * (mean + std - safe_level).clamp_min(0)
        return weight

    def _fit(
        self, name: str, runs: Sequence[Run], targets: np.ndarray, sizes: Sequence[int]
    ) -> GaussianProcess:
        space = self._runs.space
        points = Points.of(space, self._runs.units(runs), np.arange(len(runs)))
        fitter, timed = self._fits.fitter(space, PRIORS, name), bool(space.fidelity)
        return fitter.fit(points, lambda params: torch.from_numpy(targets), sizes, timed)


def _squashed(values: np.ndarray) -> np.ndarray:
    """Constraint values of about unit size, with their signs kept and outliers drawn in."""
    sizes = np.abs(values[values != 0])
    scale = np.quantile(sizes, 0.75, method="lower") if len(sizes) else 1.0
    squashed = np.arcsinh(values.clip(-10 * scale, 10 * scale) / scale)
    if np.mean(values == 0) > 0.2:
        # The constraint is clipped or binary: zero means met, not on the boundary.
        squashed += np.where(values > 0, 0.5, -0.5)
    return quantise(squashed)
