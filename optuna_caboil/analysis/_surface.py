"""A model of the score at full length over a study's whole space. Importing it loads torch."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.special import ndtr
from scipy.stats import kruskal, qmc, spearmanr

from optuna_caboil.analysis._line import Line
from optuna_caboil.models.conditions import Conditions
from optuna_caboil.models.endings import Endings
from optuna_caboil.models.gp import Fitter, negative_log_likelihood
from optuna_caboil.models.host import isolated
from optuna_caboil.models.kernel import LogNormal, Points
from optuna_caboil.models.run import Run
from optuna_caboil.models.runs import Runs
from optuna_caboil.models.scores import final_scores, normal_ranks, standardised
from optuna_caboil.models.space import Axis
from optuna_caboil.models.utility import PRIORS

# A search does well to assume that every parameter matters and that scores are exact. To tell
# parameters apart, their lengthscales must be free to differ, and forecasts count as noisy.
_PRIORS = replace(
    PRIORS, lengthscale=LogNormal(0.4, 1.3), linear=LogNormal(0.02, 0.8), noise=LogNormal(0.15, 0.7)
)
_MODELLED = 110  # Runs.
_BY_CHANCE = 100  # A ratio of likelihoods. It is high, as the fit can bend to noise too.
_FALSE_ALARMS = 0.05  # Of the rank tests of all parameters together.
_FEWEST_TESTED = 8  # Of fewer runs, the tests' p-values are too rough.
_BACKGROUNDS, _LEVELS = 128, 9  # Of the other parameters, and of the one whose variance is taken.
_LINE_LEVELS = 41
_BEST_RUNS = 5  # A line through the best run alone would follow its luck.


def scores_at_full_length(runs: Runs) -> dict[Run, float]:
    """As the sampler forecasts them."""
    # The sampler also counts a stopped run that has no score as poor, which is only a guess.
    guessed = set(runs.stopped_without_score(runs.curves_rank_runs))
    scores = final_scores(Endings(runs), _MODELLED)
    return {run: score for run, score in scores.items() if run not in guessed}


class Surface:
    """A GP fitted to the runs' ranks: near 0 for the worst, 1 for the best.

    On the scores themselves, a few terrible runs would decide what matters.

    Args:
        scores: Higher is better, and they are not all the same.
    """

    def __init__(self, runs: Runs, scores: dict[Run, float]) -> None:
        self._space, self._conditions = runs.space, Conditions(runs)
        self._runs = list(scores)
        self._units = runs.units(self._runs)
        self._scores = np.array(list(scores.values()))
        self._ranks = ndtr(normal_ranks(self._scores))
        with isolated():
            # After a failed fit, the priors' own parameters serve.
            fitter = Fitter(self._space, _PRIORS, on_failure=lambda error: None)
            points, targets = self._points(self._units), torch.from_numpy(standardised(self._ranks))
            self._gp = fitter.fit(points, lambda params: targets, [len(scores)], timed=False)

    def beats_chance(self) -> bool:
        """Whether the model, or one parameter alone, explains more than it would of noise.

        The model sees peaks and interactions. A rank test needs fewer runs to see a plain slope.
        """
        chances = list(self._rank_tests())
        return any(p < _FALSE_ALARMS / len(chances) for p in chances) or self._model_beats_chance()

    def _rank_tests(self) -> Iterator[float]:
        """A p-value for each parameter that can be tested, on the runs that asked for it."""
        for units, axis in zip(self._units.T, self._space.axes.values(), strict=True):
            asked = ~np.isnan(units)
            values, ranks = units[asked], self._ranks[asked]
            if len(values) < _FEWEST_TESTED or np.ptp(values) == 0 or np.ptp(ranks) == 0:
                continue
            if axis.categorical:
                yield kruskal(*(ranks[values == value] for value in np.unique(values))).pvalue
            else:
                yield spearmanr(values, ranks).pvalue

    def _model_beats_chance(self) -> bool:
        gp = self._gp
        with isolated():
            noise = torch.eye(len(gp.targets), dtype=gp.targets.dtype) + 1
            theirs = negative_log_likelihood(noise, gp.targets)
            ours = negative_log_likelihood(gp.kernel.noisy(gp.points), gp.targets)
        return bool(theirs - ours > math.log(_BY_CHANCE))

    def variance(self, name: str) -> float:
        """The variance along one parameter, averaged over the whole space of the others."""
        points = qmc.Sobol(len(self._space.names), rng=0).random(_BACKGROUNDS)
        for column, axis in enumerate(self._space.axes.values()):
            points[:, column] = axis.to_unit(axis.from_unit(points[:, column]))
        values = _levels(self._space.axes[name], _LEVELS)
        with isolated():
            means = self._gp.predict_mean(self._along(name, values, points)).numpy()
        return float(means.reshape(len(values), -1).var(axis=0).mean())

    def line(self, name: str, winner: int | None) -> Line:
        """Along one parameter, with the others as in the best runs that asked for it."""
        runs, axis = self._runs, self._space.axes[name]
        rows = [i for i, run in enumerate(runs) if name in run.config]
        rows.sort(key=lambda i: (runs[i].number != winner, runs[i].violates, -self._scores[i]))
        best = np.nan_to_num(self._units[rows[:_BEST_RUNS]], nan=0.5)
        values = _levels(axis, _LINE_LEVELS)
        with isolated():
            mean, covariance = self._gp.joint(self._along(name, values, best))
        shape, spread = (len(values), len(best)), self._ranks.std()
        ranks = self._ranks.mean() + spread * mean.numpy().reshape(shape).mean(axis=1)
        return Line(
            axis,
            values,
            ranks,
            covariance=spread**2 * covariance.numpy().reshape(shape * 2).mean(axis=(1, 3)),
            predicted=np.interp(ranks, np.sort(self._ranks), np.sort(self._scores)),
            tried=np.array([runs[i].config[name] for i in rows]),
            scores=self._scores[rows],
            is_forecast=np.array([runs[i].value is None for i in rows]),
            breaks_limit=np.array([runs[i].violates for i in rows]),
        )

    def _along(self, name: str, values: np.ndarray, points: np.ndarray) -> Points:
        """All of the ``(m, p)`` points for each value, less what they would not ask for."""
        grid = np.repeat(points[None], len(values), axis=0)
        grid[:, :, self._space.names.index(name)] = self._space.axes[name].to_unit(values)[:, None]
        return self._points(self._conditions.blank_inactive(grid.reshape(-1, points.shape[1])))

    def _points(self, units: np.ndarray) -> Points:
        return Points.at(self._space.features(units), np.ones(len(units)))


def _levels(axis: Axis, most: int) -> np.ndarray:
    if axis.categorical:
        return np.arange(axis.size)
    return np.unique(axis.from_unit(np.linspace(0, 1, most)))
