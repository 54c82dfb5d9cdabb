"""The model of how good a new run will be, from the endings of those so far."""

import heapq
import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from optuna_caboil.models.endings import Endings
from optuna_caboil.models.ensemble import FLAT, Ensemble, Prior
from optuna_caboil.models.run import Outcome, Run
from optuna_caboil.models.space import Space
from optuna_caboil.models.transfer import Source, Trust
from optuna_caboil.models.warp import Warp, as_sizes, quantise

MODELLED = 60  # Runs, to bound think time.
_CONSIDERED = 200  # Of the stopped runs, the latest.
_CLOSE_UP_RUNS, _CLOSE_UP_RUNS_A_PARAMETER = 8, 3
_PROBES = 32
_POOR = 0.25  # The quantile of a poor run.
_BELOW_THE_WORST = 0.5  # In standard deviations, so that the ends of a front have some volume.


def final_scores(
    endings: Endings, most: int = MODELLED, front: Collection[int] = (), learns: bool = True
) -> dict[Run, float]:
    """The endings of the best runs and of the latest.

    Args:
        front: The numbers of the runs that count as the best, whatever this objective says.
        learns: Whether training improves it. Only then does a run that broke off tell against it.
    """
    runs = endings.runs
    older = heapq.nlargest(most // 2, runs.finished, key=lambda r: (r.number in front, r.peak))
    scores = {run: endings.of(run) for run in (*older, *runs.informative[-_CONSIDERED:])}
    if not scores:
        return {}
    if learns:
        worst, poor = np.quantile(list(scores.values()), [0, _POOR], method="lower")
        scores |= dict.fromkeys(runs.stopped_without_score(runs.curves_rank_runs), float(poor))
        scores |= {run: worst for run in runs.failed[-most:] if run.outcome is Outcome.DIVERGED}
    by_age = sorted(scores, key=lambda run: run.number)
    kept = set(heapq.nlargest(most // 2, by_age, key=lambda r: (r.number in front, scores[r])))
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

    A forecast from a few steps is good for a rank only. Whole runs also tell by how much, and
    the volume of a front needs that.

    Args:
        priors: The one under which the scores are likeliest is used.
    """

    def __init__(
        self,
        endings: Endings,
        sources: Sequence[Source],
        priors: Sequence[Prior],
        front: Collection[int] = (),
        learns: bool = True,
    ) -> None:
        runs, scores = endings.runs, final_scores(endings, MODELLED, front, learns)
        # Where the objective could not take a planned value, the plan is known to lead here too.
        rows = [(run, config) for run in scores for config in (run.config, run.meant) if config]
        owners, configs = zip(*rows, strict=True)
        units, values = runs.space.to_units(configs), np.array([scores[run] for run in owners])
        has_forecasts = any(endings.lengths.reached(run) < 1 for run in scores)
        if learns and not front and (has_forecasts or runs.blown_up):
            targets = standardised(normal_ranks(values))
        else:
            targets = standardised(Warp(values, values)(values) if learns else as_sizes(values))
        self.trust = Trust(sources, runs.space, units, targets)
        residuals = targets - self.trust.mean(units)
        models = (Ensemble(runs.space, units, residuals, prior=prior) for prior in priors)
        self._model = max(models, key=lambda model: model.log_odds)
        self.skill = 1 - float(np.mean(self._model.errors() ** 2))
        means = self.predict(units)[0]
        allowed = means[[runs.is_feasible(run) and not run.has_failed for run in owners]]
        # A front is of use down to here. Among poor curves, it is easy to be the smallest.
        has_curves = learns and endings.lead is not None
        self.floor = np.quantile(means, _POOR) if has_curves else means.min() - _BELOW_THE_WORST
        if not learns:  # Sizes that are larger than any so far may be of use too.
            anywhere = np.random.default_rng(0).random((_PROBES, len(runs.space.names)))
            self.floor = min(self.floor, self.predict(anywhere)[0].min())
        # While nothing is feasible, any feasible result is an improvement.
        self.incumbent = float(allowed.max() if len(allowed) else means.min() - 3)
        if settled := [
            *runs.pending,
            *(r for r in runs.failed[-MODELLED // 2 :] if r not in scores),
        ]:
            # This removes the doubt that draws proposals to points that are running or failed.
            self._model.expect(runs.units(settled))
        if runs.pending and not runs.constraint_names:
            coming = self.predict(runs.units(runs.pending))[0]
            self.incumbent = max(self.incumbent, float(coming.max()))

    def predict(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, std = self._model.predict(units)
        return mean + self.trust.mean(units), std


class CloseUp:
    """Predicts new runs among the best ones, whose differences the whole study's model blurs.

    Its `space` has the ranges narrowed to where those runs lie, and so shrinks as they gather.
    """

    def __init__(self, endings: Endings) -> None:
        runs, scores = endings.runs, final_scores(endings)
        self._whole = whole = runs.space
        (best,) = runs.best(1)
        count = _CLOSE_UP_RUNS + _CLOSE_UP_RUNS_A_PARAMETER * len(whole.names)
        kept = heapq.nlargest(min(count, MODELLED // 2), scores, key=scores.__getitem__)
        centre = runs.units([best])[0]
        reaches = np.quantile(np.nan_to_num(np.abs(runs.units(kept) - centre)), 0.75, axis=0)
        axes = dict(whole.axes)
        for (name, axis), middle, reach in zip(whole.axes.items(), centre, reaches, strict=True):
            if reach > 0 and not axis.categorical:
                low, high = axis.from_unit(np.array([middle - reach, middle + reach])).tolist()
                axes[name] = replace(axis, low=low, high=high)
        self.space = Space(axes, whole.fidelity)
        units, values = self._narrowed(runs.units(kept)), np.array([scores[run] for run in kept])
        targets = standardised(Warp(values, values)(values))
        self._model = Ensemble(self.space, units, targets, prior=replace(FLAT, lengthscale=0.6))
        if runs.pending:
            self._model.expect(self._narrowed(runs.units(runs.pending)))
        self.incumbent = float(self.predict(runs.units([best]))[0][0])

    def predict(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of points in the whole space's coordinates."""
        return self._model.predict(self._narrowed(units))

    def _narrowed(self, units: np.ndarray) -> np.ndarray:
        pairs = zip(self.space.axes.values(), self._whole.axes.values(), units.T, strict=True)
        return np.column_stack([own.units_from(whole, column) for own, whole, column in pairs])
