"""Models of whether a run will fail or break a constraint."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from optuna_caboil.models.gp import Fitter, GaussianProcess, quantise
from optuna_caboil.models.kernel import LogNormal, Points, Priors
from optuna_caboil.policy.history import History, representative
from optuna_caboil.policy.runs import SCORE_LIMIT, Outcome, Run

_MAX_RUNS = 120
# With an optimum at the edge of a bad region, expected improvement alone pulls most trials across
# it. So while more than this share of the latest trials went bad, only safe points are taken.
_TOLERATED_SHARE = 0.15
_LATEST = 10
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
    """One GP for each constraint and one for failure; in each, a positive value is bad.

    Args:
        fitter: Gives the fitter that is kept under a name.
    """

    def __init__(self, history: History, fitter: Callable[[str], Fitter]) -> None:
        self._history = history
        self._models: list[tuple[GaussianProcess, float]] = []
        went_bad = [run.has_failed or run.violates for run in history.runs[-_LATEST:]]
        # Before the first feasible run there is no safe place to keep to.
        self._wary = bool(history.contenders) and sum(went_bad) > _TOLERATED_SHARE * _LATEST
        for name in history.constraint_names:
            known = [
                run
                for run in history.runs
                if name in run.constraints or run.outcome is Outcome.FINISHED
            ]
            runs = representative(known, _MAX_RUNS)
            values = _squashed(np.array([run.constraints.get(name, 0.0) for run in runs]))
            gp = self._fit(fitter(f"constraint:{name}"), runs, values, (len(known),))
            self._models.append((gp, 0.0))
        if history.failed:
            sound = [r for r in history.runs if r.outcome in (Outcome.FINISHED, Outcome.STOPPED)]
            failed = representative(history.failed, _MAX_RUNS // 2)
            runs = failed + representative(sound, _MAX_RUNS - len(failed))
            labels = np.where(np.arange(len(runs)) < len(failed), 1.0, -1.0)
            sizes = (len(history.failed), len(sound))
            self._models.append((self._fit(fitter("failure"), runs, labels, sizes), _SAFE_LABEL))

    def log_weight(self, points: Points) -> Tensor:
        """``(m,)`` log factor on the expected improvement, at most 0."""
        weight = torch.zeros_like(points.time)
        for gp, safe_level in self._models:
            mean, std = gp.predict(points)
            weight += torch.special.log_ndtr(-mean / std)
            if self._wary:
                weight -= _UNSAFE_PENALTY * (mean + std - safe_level).clamp_min(0)
        return weight

    def _fit(
        self, fitter: Fitter, runs: Sequence[Run], values: np.ndarray, sizes: Sequence[int]
    ) -> GaussianProcess:
        space, units = self._history.space, self._history.units(runs)
        points = Points.at(
            space.features(units), space.planned_positions(units), np.arange(len(runs))
        )
        targets = torch.from_numpy(values)
        return fitter.fit(points, lambda params: targets, sizes, timed=bool(space.fidelity))


def _squashed(values: np.ndarray) -> np.ndarray:
    """Constraint values of about unit size, with their signs kept and outliers drawn in."""
    values = values.clip(-SCORE_LIMIT, SCORE_LIMIT)
    sizes = np.abs(values[values != 0])
    scale = np.quantile(sizes, 0.75, method="lower") if len(sizes) else 1.0
    squashed = np.arcsinh(values.clip(-10 * scale, 10 * scale) / scale)
    if np.mean(values == 0) > 0.2:
        # The constraint is clipped or binary: zero means met, not on the boundary.
        squashed += np.where(values > 0, 0.5, -0.5)
    return quantise(squashed)
