"""BOIL's model of how good a run of a given length will be, fitted to compressed curves."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from optuna_caboil.models.compression import Observed, SigmoidCompression, Trace
from optuna_caboil.models.fits import Fits
from optuna_caboil.models.gp import GaussianProcess
from optuna_caboil.models.kernel import LogNormal, Points, Priors
from optuna_caboil.models.lengths import Lengths
from optuna_caboil.models.run import Run
from optuna_caboil.models.runs import Runs, representative
from optuna_caboil.models.transfer import Source, Trust
from optuna_caboil.models.warp import Warp

_MAX_RUNS, _MAX_POINTS = 110, 160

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


class Utility:
    """Predicts new runs, in standard deviations of those seen so far."""

    skill = 1.0  # The published method always trusts its model.

    def __init__(self, runs: Runs, lengths: Lengths, sources: Sequence[Source], fits: Fits) -> None:
        self._space, gp = runs.space, _fit(runs, lengths, fits)
        by_number, numbers = {run.number: run for run in runs.all}, gp.points.run.tolist()
        units = runs.units([by_number[number] for number in numbers])
        self.trust = Trust(sources, runs.space, units, gp.targets.numpy())
        known = torch.from_numpy(self.trust.mean(units))
        self._gp = GaussianProcess(gp.kernel, gp.points, gp.targets - known) if sources else gp
        contenders = [run.number for run in runs.informative if runs.is_feasible(run)]
        fitted = self._gp.fitted + known
        allowed = fitted[torch.from_numpy(np.isin(numbers, contenders))]
        # While nothing is feasible, any feasible result is an improvement.
        self.incumbent = float(allowed.max() if len(allowed) else fitted.min() - 3)
        # This removes the doubt that draws proposals to points that are running or have failed.
        if settled := [*runs.pending, *runs.failed[-_MAX_RUNS // 3 :]]:
            units, own = runs.units(settled), np.array([run.number for run in settled])
            self._gp = self._gp.expecting(Points.of(runs.space, units, own))
            expected = self._gp.targets[-len(settled) :].numpy() + self.trust.mean(units)
            coming = expected[: 0 if runs.constraint_names else len(runs.pending)]
            self.incumbent = float(coming.max(initial=self.incumbent))

    def predict(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, std = self._gp.predict(Points.of(self._space, units))
        return mean.numpy() + self.trust.mean(units), std.numpy()


def _fit(runs: Runs, lengths: Lengths, fits: Fits) -> GaussianProcess:
    """The GP over configuration and length, with the compression fitted along."""
    modelled = representative(runs.scored, _MAX_RUNS)
    traces, peaks = [_trace(runs, lengths, run) for run in modelled], [r.peak for r in modelled]
    warp = Warp(np.array(peaks), np.array([trace.scores[0] for trace in traces]))
    unscored = runs.stopped_without_score(runs.curves_are_scores)
    traces += [Trace(np.ones(1), np.quantile(peaks, [0.25], method="lower"))] * len(unscored)
    modelled += unscored
    x, numbers = runs.space.features(runs.units(modelled)), [run.number for run in modelled]
    observed = Observed(x, np.array(numbers), _warped(traces, warp))
    timed = bool(runs.space.fidelity) or any(trace.positions[0] < 1 for trace in traces)
    fitter = fits.fitter(runs.space, PRIORS, "utility", SigmoidCompression.n_params)
    picks = fits.compression.pick(observed, fitter.kernel(timed), max(0, _MAX_POINTS - len(traces)))
    targets = fits.compression.targets(observed, picks)
    sizes = len(runs.scored), len(runs.finished)
    return fitter.fit(observed.points(picks), lambda p: _standardise(targets(p)), sizes, timed)


def _trace(runs: Runs, lengths: Lengths, run: Run) -> Trace:
    planned = runs.planned(run)
    if run.curve is None or not runs.curves_are_scores:
        return Trace(np.array([planned]), np.array([run.peak]))
    if run.value is None:
        return Trace(np.minimum(lengths.progress(run), planned), run.curve.scores)
    # However many steps it took, a finished run has gone the whole of its way.
    positions = planned * run.curve.steps / run.curve.steps[-1]
    return Trace(np.append(positions[:-1], planned), run.curve.scores)


def _warped(traces: Sequence[Trace], warp: Warp) -> list[Trace]:
    # One call for all curves: there are many, and most are short.
    scores = warp(np.concatenate([trace.scores for trace in traces]))
    parts = np.split(scores, np.cumsum([len(trace.scores) for trace in traces[:-1]], dtype=int))
    return [Trace(trace.positions, part) for trace, part in zip(traces, parts, strict=True)]


def _standardise(targets: Tensor) -> Tensor:
    return (targets - targets.mean()) / (targets.var(correction=0) + 1e-4).sqrt()
