"""The model of how good a new run will be, from the endings of those so far."""

import heapq
import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from optuna_caboil.models.endings import Endings
from optuna_caboil.models.ensemble import Ensemble, Prior
from optuna_caboil.models.run import Outcome, Run
from optuna_caboil.models.transfer import Source, Trust
from optuna_caboil.models.warp import Warp, quantise

_MODELLED = 60  # Runs, to bound think time.
_CONSIDERED = 200  # Of the stopped runs, the latest.


def final_scores(endings: Endings, most: int = _MODELLED) -> dict[Run, float]:
    """The endings of the best runs and of the latest. One that diverged counts as the worst."""
    runs = endings.runs
    older = heapq.nlargest(most // 2, runs.finished, key=lambda run: run.peak)
    scores = {run: endings.of(run) for run in (*older, *runs.informative[-_CONSIDERED:])}
    if not scores:
        return {}
    worst, poor = np.quantile(list(scores.values()), [0, 0.25], method="lower")
    scores |= dict.fromkeys(runs.stopped_without_score(runs.curves_rank_runs), poor)
    scores |= {run: worst for run in runs.failed[-most:] if run.outcome is Outcome.DIVERGED}
    by_age = sorted(scores, key=lambda run: run.number)
    kept = set(heapq.nlargest(most // 2, by_age, key=scores.__getitem__))
    kept.update([run for run in by_age if run not in kept][-most // 2 :])
    return {run: float(scores[run]) for run in by_age if run in kept}


def normal_ranks(scores: np.ndarray) -> np.ndarray:
    """The normal quantiles of ``(n,)`` scores' ranks, which no outlier can upset."""
    spread = np.ptp(np.quantile(scores, [0.25, 1], method="higher"))
    # Scores that differ by rounding alone are tied, whatever their unit.
    ranks = rankdata(np.round((scores - scores.max()) / (spread or 1.0), 9))
    return quantise(ndtri((ranks - 0.5) / len(ranks)))


def standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / math.sqrt(values.var() + 1e-4)


class RankedScores:
    """Predicts new runs, in standard deviations of those seen so far.

    A forecast from a few steps is good for a rank only. Whole runs also tell by how much.
    """

    def __init__(self, endings: Endings, sources: Sequence[Source], prior: Prior) -> None:
        runs, scores = endings.runs, final_scores(endings)
        # Where the objective could not take a planned value, the plan is known to lead here too.
        rows = [(run, config) for run in scores for config in (run.config, run.planned) if config]
        owners, configs = zip(*rows, strict=True)
        units, values = runs.space.to_units(configs), np.array([scores[run] for run in owners])
        shortness = -np.log([endings.lengths.reached(run) for run in owners])
        targets = standardised(
            normal_ranks(values) if shortness.any() else Warp(values, values)(values)
        )
        self.trust = Trust(sources, runs.space, units, targets)
        residuals = targets - self.trust.mean(units)
        self._model = Ensemble(
            runs.space, units, residuals, prior.shortness * shortness, prior=prior
        )
        self.log_odds = self._model.log_odds
        errors = self._model.errors()
        self.skill = 1 - float(np.mean(errors**2))
        means = self.predict(units)[0]
        allowed = means[[runs.is_feasible(run) and not run.has_failed for run in owners]]
        # While nothing is feasible, any feasible result is an improvement.
        self.incumbent = float(allowed.max() if len(allowed) else means.min() - 3)
        if settled := [
            *runs.pending,
            *(r for r in runs.failed[-_MODELLED // 2 :] if r not in scores),
        ]:
            # This removes the doubt that draws proposals to points that are running or failed.
            self._model.expect(runs.units(settled))
        if runs.pending and not runs.constraint_names:
            coming = self.predict(runs.units(runs.pending))[0]
            self.incumbent = max(self.incumbent, float(coming.max()))

    def predict(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, std = self._model.predict(units)
        return mean + self.trust.mean(units), std
