"""The utility model: one GP over configuration and length, for every way of use."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from optuna_caboil.models.acquisition import Gain
from optuna_caboil.models.gp import Fitter, Normal
from optuna_caboil.models.kernel import LogNormal, Points, Priors
from optuna_caboil.models.summaries import Observed, Summary, landmarks
from optuna_caboil.models.warp import Warp
from optuna_caboil.policy.history import History, representative
from optuna_caboil.policy.runs import Outcome, Run, Trace

MAX_RUNS = 110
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


def _moments(targets: Tensor) -> tuple[Tensor, Tensor]:
    return targets.mean(), (targets.var(correction=0) + 1e-4).sqrt()


def _standardise(targets: Tensor) -> Tensor:
    mean, std = _moments(targets)
    return (targets - mean) / std


class UtilityModel:
    """Predicts a run's summarised score, in standard deviations of those seen so far."""

    def __init__(self, history: History, summary: Summary, gain: Gain, fitter: Fitter) -> None:
        self._history, self._gain = history, gain
        runs = representative(history.scored, MAX_RUNS)
        traces = [history.trace(run) for run in runs]
        self._warp = Warp(
            np.array([run.peak for run in runs]), np.array([trace.scores[0] for trace in traces])
        )
        unscored = self._stopped_without_score()
        if unscored:
            # Somebody judged them poor, and left out they would be proposed again and again.
            poor = np.quantile([run.peak for run in runs], [0.25], method="lower")
            traces += [Trace(np.ones(1), poor, poor)] * len(unscored)
            runs += unscored
        observed = Observed(
            history.space.features(history.units(runs)),
            np.array([run.number for run in runs]),
            self._warped(traces),
        )
        timed = bool(history.space.fidelity) or any(trace.positions[0] < 1 for trace in traces)
        picks = summary.pick(observed, fitter.kernel(timed), max(0, _MAX_POINTS - len(runs)))
        targets = summary.targets(observed, picks)
        self._gp = fitter.fit(
            observed.points(picks),
            lambda params: _standardise(targets(params)),
            sizes=(len(history.scored), len(history.finished)),
            timed=timed,
        )
        self._mean, self._std = _moments(targets(fitter.target_params))
        self.incumbent = self._highest_mean()
        self._search_gp, self._search_incumbent = self._gp, self.incumbent
        self._expect(history.pending, history.failed[-MAX_RUNS // 3 :])

    def predict(self, points: Points) -> Normal:
        return self._search_gp.predict(points)

    def log_improvement(self, points: Points) -> Tensor:
        """Log-EI of new runs, given that the running ones turn out as predicted."""
        return self._gain(self.predict(points), self._search_incumbent, self._history)

    def log_improvement_of(self, run: Run) -> float:
        """Log-EI of taking to full length a run that is not in the model, given its curve."""
        trace = self._history.trace(run)
        seen = landmarks(trace.positions)
        x = self._history.space.features(self._history.units([run]))
        positions = np.append(trace.positions[seen], 1.0)
        mean, covariance = self._gp.joint(Points.at(x.expand(len(positions), -1), positions))
        scores = (torch.from_numpy(self._warp(trace.standing[seen])) - self._mean) / self._std
        noisy = covariance[:-1, :-1] + torch.diag(self._gp.kernel.noise.expand(len(seen)))
        weights = torch.linalg.solve(noisy, covariance[:-1, -1])
        final_mean = mean[-1:] + weights @ (scores - mean[:-1])
        final_std = (covariance[-1, -1:] - weights @ covariance[:-1, -1]).clamp_min(1e-12).sqrt()
        return self._gain(Normal(final_mean, final_std), self.incumbent, self._history).item()

    def _warped(self, traces: Sequence[Trace]) -> list[Trace]:
        # One call for all curves: there are many, and most are short.
        flat = np.concatenate([(trace.scores, trace.standing) for trace in traces], axis=1)
        warped, ends = self._warp(flat), np.cumsum([len(trace.scores) for trace in traces])
        return [
            Trace(trace.positions, *warped[:, end - len(trace.scores) : end])
            for trace, end in zip(traces, ends, strict=True)
        ]

    def _stopped_without_score(self) -> list[Run]:
        history = self._history
        return [
            run
            for run in history.runs[-MAX_RUNS // 2 :]
            if run.outcome is Outcome.STOPPED and not (run.curve and history.trusts_curves)
        ]

    def _highest_mean(self) -> float:
        numbers = [run.number for run in self._history.contenders]
        allowed = self._gp.fitted[torch.from_numpy(np.isin(self._gp.points.run.numpy(), numbers))]
        # While nothing is feasible, any feasible result is an improvement.
        return float(allowed.max() if len(allowed) else self._gp.fitted.min() - 3)

    def _expect(self, pending: Sequence[Run], failed: Sequence[Run]) -> None:
        """Remove the doubt that draws proposals to points that are running or have failed."""
        runs = [*pending, *failed]
        if not runs:
            return
        space, units = self._history.space, self._history.units(runs)
        numbers = np.array([run.number for run in runs])
        points = Points.at(space.features(units), space.planned_positions(units), numbers)
        self._search_gp = self._gp.expecting(points)
        if pending and not self._history.constraint_names:
            expected = self._search_gp.targets[-len(runs) :][: len(pending)]
            self._search_incumbent = max(self.incumbent, float(expected.max()))
