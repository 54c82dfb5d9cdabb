"""The model of how good a run will be, fitted to final scores or to compressed curves."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.special import ndtri
from scipy.stats import rankdata
from torch import Tensor

from optuna_caboil.models.compression import Observed, SigmoidCompression, Trace
from optuna_caboil.models.gp import Fitter, GaussianProcess, Normal, quantise
from optuna_caboil.models.kernel import LogNormal, Points, Priors
from optuna_caboil.models.warp import Warp

_MAX_POINTS = 160

PRIORS = Priors(
    lengthscale=LogNormal(0.3, 0.6),
    smooth=LogNormal(1.0, 0.7),
    linear=LogNormal(0.5, 0.8),
    noise=LogNormal(0.003, 1.5),
    timescale=LogNormal(1.2, 0.2),
    private=LogNormal(0.03, 0.6),
    private_timescale=LogNormal(1.0, 0.5),
    growth=LogNormal(1.2, 0.2),
)
# A strong linear trend would send every search to the corners, where real training fails.
SCORE_PRIORS = replace(PRIORS, linear=LogNormal(0.02, 0.8), noise=LogNormal(0.008, 1.5))


def _standardise(targets: Tensor) -> Tensor:
    return (targets - targets.mean()) / (targets.var(correction=0) + 1e-4).sqrt()


def normal_ranks(scores: np.ndarray) -> np.ndarray:
    """The normal quantiles of ``(n,)`` scores' ranks, which no outlier can upset."""
    spread = np.ptp(np.quantile(scores, [0.25, 1], method="higher"))
    # Scores that differ by rounding alone are tied, whatever their unit.
    ranks = rankdata(np.round((scores - scores.max()) / (spread or 1.0), 9))
    return quantise(ndtri((ranks - 0.5) / len(ranks)))


def fit_scores(
    points: Points, scores: np.ndarray, fitter: Fitter, sizes: Sequence[int]
) -> GaussianProcess:
    """A GP over configurations alone, on ``(n,)`` ranked or warped scores at full length."""
    targets = _standardise(torch.from_numpy(scores))
    return fitter.fit(points, lambda params: targets, sizes, timed=False)


def warped(traces: Sequence[Trace], warp: Warp) -> list[Trace]:
    # One call for all curves: there are many, and most are short.
    scores = warp(np.concatenate([trace.scores for trace in traces]))
    parts = np.split(scores, np.cumsum([len(trace.scores) for trace in traces[:-1]], dtype=int))
    return [Trace(trace.positions, part) for trace, part in zip(traces, parts, strict=True)]


def fit_curves(
    observed: Observed,
    compression: SigmoidCompression,
    fitter: Fitter,
    sizes: Sequence[int],
    timed: bool,
) -> GaussianProcess:
    """BOIL's GP over configuration and length, with the compression fitted along."""
    room = max(0, _MAX_POINTS - len(observed.traces))
    picks = compression.pick(observed, fitter.kernel(timed), room)
    targets = compression.targets(observed, picks)
    return fitter.fit(observed.points(picks), lambda p: _standardise(targets(p)), sizes, timed)


class Utility:
    """Predicts new runs, in standard deviations of those seen so far.

    Args:
        contenders: The numbers of the runs that may count as the best.
        prior_means: What was expected of the GP's ``(n,)`` points. It then predicts how far a new
            run differs from what is expected of that.
    """

    def __init__(
        self, gp: GaussianProcess, contenders: Sequence[int], prior_means: Tensor | None = None
    ) -> None:
        fitted = gp.fitted
        if prior_means is not None:
            gp = GaussianProcess(gp.kernel, gp.points, gp.targets - prior_means)
            fitted = gp.fitted + prior_means
        self._fitted = self._gp = gp
        allowed = fitted[torch.from_numpy(np.isin(gp.points.run.numpy(), contenders))]
        # While nothing is feasible, any feasible result is an improvement.
        self.incumbent = float(allowed.max() if len(allowed) else fitted.min() - 3)

    def predict(self, points: Points) -> Normal:
        return self._gp.predict(points)

    def expect(self, points: Points, prior_means: Tensor, n_contending: int) -> None:
        """Assume that runs end as predicted, and that the first few of them may become the best."""
        self._gp = self._fitted.expecting(points)
        expected = (self._gp.targets[-len(points.x) :] + prior_means)[:n_contending]
        self.incumbent = max([self.incumbent, *expected.tolist()])
