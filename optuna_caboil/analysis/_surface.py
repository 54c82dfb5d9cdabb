"""A model of the score at full length over a study's whole space. Importing it loads torch."""

import inspect
import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import optuna
import torch
from optuna.importance import PedAnovaImportanceEvaluator
from optuna.trial import FrozenTrial, create_trial
from scipy.special import ndtr
from scipy.stats import kruskal, qmc, spearmanr

from optuna_caboil.analysis._limits import allowed_values
from optuna_caboil.analysis._line import Line
from optuna_caboil.models.conditions import Conditions
from optuna_caboil.models.endings import Endings
from optuna_caboil.models.gp import Fitter, negative_log_likelihood
from optuna_caboil.models.host import isolated
from optuna_caboil.models.kernel import LogNormal, Points
from optuna_caboil.models.run import Run
from optuna_caboil.models.runs import Runs
from optuna_caboil.models.scores import final_scores, normal_ranks, standardised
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
_BEST_SHARE = 0.4  # The runs whose crowding counts.
_LEAST_CROWDING = 1e-3  # So that the model decides where nothing crowds.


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
        self._runs, self._scores = runs, scores
        self._space, self._conditions = runs.space, Conditions(runs)
        self._units = runs.units(list(scores))
        self._ranks = ndtr(normal_ranks(np.array(list(scores.values()))))
        with isolated():
            # After a failed fit, the priors' own parameters serve.
            fitter = Fitter(self._space, _PRIORS, on_failure=lambda error: None)
            points, targets = self._points(self._units), torch.from_numpy(standardised(self._ranks))
            self._gp = fitter.fit(points, lambda params: targets, [len(scores)], timed=False)

    def beats_chance(self) -> bool:
        """Whether the model, or one parameter alone, explains more than it would of noise.

        The model sees peaks and interactions. A rank test needs fewer runs to see a plain slope.
        """
        gp, chances = self._gp, list(self._rank_tests())
        with isolated():
            noise = torch.eye(len(gp.targets), dtype=gp.targets.dtype) + 1
            theirs = negative_log_likelihood(noise, gp.targets)
            ours = negative_log_likelihood(gp.kernel.noisy(gp.points), gp.targets)
        is_sloped = any(p < _FALSE_ALARMS / len(chances) for p in chances)
        return is_sloped or bool(theirs - ours > math.log(_BY_CHANCE))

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

    def importances(
        self, names: Sequence[str], trials: Mapping[int, FrozenTrial]
    ) -> dict[str, float]:
        """Shares that sum to 1: the geometric mean of two estimates, which err differently.

        A search seldom tries poor values of the parameter that matters most, so a model underrates
        it. That the best runs crowd into a part of its range gives it away, but may be chance.
        """
        crowding = _crowding([(trials[run.number], score) for run, score in self._scores.items()])
        means = {n: self._variance(n) * max(crowding.get(n, 0), _LEAST_CROWDING) for n in names}
        return _shares({name: math.sqrt(product) for name, product in means.items()})

    def _variance(self, name: str) -> float:
        """The variance along one parameter, averaged over the whole space of the others."""
        points = qmc.Sobol(len(self._space.names), rng=0).random(_BACKGROUNDS)
        for column, axis in enumerate(self._space.axes.values()):
            points[:, column] = axis.to_unit(axis.from_unit(points[:, column]))
        values = self._levels(name, _LEVELS)
        with isolated():
            means = self._gp.predict_mean(self._along(name, values, points)).numpy()
        return float(means.reshape(len(values), -1).var(axis=0).mean())

    def lines(self, names: Sequence[str], winner: int | None) -> dict[str, Line]:
        """Along each parameter, with the others as in the best runs that asked for it."""
        scores, spread, lines = self._scores, self._ranks.std(), {}
        ranked = sorted(scores, key=lambda run: (run.number != winner, run.violates, -scores[run]))
        levels = {name: self._levels(name, _LINE_LEVELS) for name in names}
        allowed = allowed_values(self._runs, ranked, levels)
        for name, values in levels.items():
            asked = [run for run in ranked if name in run.config]
            best = np.nan_to_num(self._runs.units(asked[:_BEST_RUNS]), nan=0.5)
            with isolated():
                mean, covariance = self._gp.joint(self._along(name, values, best))
            shape = len(values), len(best)
            ranks = self._ranks.mean() + spread * mean.numpy().reshape(shape).mean(axis=1)
            lines[name] = Line(
                name,
                self._space.axes[name],
                values,
                ranks,
                covariance=spread**2 * covariance.numpy().reshape(shape * 2).mean(axis=(1, 3)),
                predicted=np.interp(ranks, np.sort(self._ranks), sorted(scores.values())),
                allowed_by=allowed[name],
                scores={run: scores[run] for run in asked},
            )
        return lines

    def _levels(self, name: str, most: int) -> np.ndarray:
        if (axis := self._space.axes[name]).categorical:
            return np.arange(axis.size)
        return np.unique(axis.from_unit(np.linspace(0, 1, most)))

    def _along(self, name: str, values: np.ndarray, points: np.ndarray) -> Points:
        """All of the ``(m, p)`` points for each value, less what they would not ask for."""
        grid = np.repeat(points[None], len(values), axis=0)
        grid[:, :, self._space.names.index(name)] = self._space.axes[name].to_unit(values)[:, None]
        return self._points(self._conditions.blank_inactive(grid.reshape(-1, points.shape[1])))

    def _points(self, units: np.ndarray) -> Points:
        return Points.at(self._space.features(units), np.ones(len(units)))


def _crowding(scored: Sequence[tuple[FrozenTrial, float]]) -> dict[str, float]:
    """Optuna's PED-ANOVA. It reads finished trials only, so it gets a copy in which all are."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # Or it announces the copy.
    copy = optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler())
    optuna.logging.set_verbosity(verbosity)
    for trial, score in scored:
        with suppress(ValueError):  # An enqueued trial may lie outside its distributions.
            params, distributions = trial.params, trial.distributions
            copy.add_trial(create_trial(params=params, distributions=distributions, value=score))
    if not copy.trials:
        return {}
    with warnings.catch_warnings(action="ignore"):  # They are about the copy.
        known = inspect.signature(PedAnovaImportanceEvaluator).parameters
        name = "target_quantile" if "target_quantile" in known else "baseline_quantile"  # Optuna 4.
        options: dict[str, Any] = {name: _BEST_SHARE, "evaluate_on_local": False}
        evaluator = PedAnovaImportanceEvaluator(**options)
        found = evaluator.evaluate(copy)
        # Optuna 4 leaves out a parameter that only some trials ask for, unless it is named.
        asked = Counter(name for trial in copy.trials for name in trial.params)
        for name in sorted(asked.keys() - found.keys()):
            found[name] = evaluator.evaluate(copy, [name])[name] * asked[name] / len(copy.trials)
    return _shares(found)


def _shares(amounts: Mapping[str, float]) -> dict[str, float]:
    total = sum(amounts.values())
    return {name: each / total if total else 1 / len(amounts) for name, each in amounts.items()}
