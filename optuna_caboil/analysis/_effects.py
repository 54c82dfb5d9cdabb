"""What a study shows of each parameter: how much it matters, its good values, a bound to widen."""

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.analysis._text import listed
from optuna_caboil.study import storage
from optuna_caboil.study.trials import parameter_order, sign_of

if TYPE_CHECKING:
    from optuna_caboil.analysis._surface import Surface

_FEWEST_TRIALS = 10
_GRID = 41
_AS_GOOD = 0.1
_BY_CHANCE = 2.0
_NEAR = 0.15
_INWARD = 0.3
_LEAST_GAIN = 0.05
_SURE = 1.0
# Many ranges end at 1 for no reason, so it takes the name to tell that a value is a share.
_SHARE = re.compile(
    "drop|momentum|beta|gamma|discount|sample|frac|(?<![a-z])ratio|prob|share|smooth|keep|mix"
    "|(?<![a-z])(p|tau|rho)(?![a-z])",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Profile:
    """Scores along one parameter, in the metric's unit. A choice is given by its index."""

    values: np.ndarray
    predicted: np.ndarray  # With the other parameters as in the best trial.
    tried: np.ndarray
    scores: np.ndarray  # Of the tried values, at full length.
    is_forecast: np.ndarray


@dataclass(frozen=True, eq=False)
class Effect:
    """One parameter's row. Where no claim is made, its numbers are NaN."""

    parameter: str
    distribution: BaseDistribution
    importance: float = math.nan
    good_low: float = math.nan
    good_high: float = math.nan
    good_choices: tuple[Any, ...] | None = None
    widen: str | None = None
    profile: Profile | None = None

    @property
    def good_values(self) -> str:
        if self.good_choices is not None:
            return listed(list(map(str, self.good_choices)), "or")
        ends = [end for end in (self.good_low, self.good_high) if not math.isnan(end)]
        is_whole = isinstance(self.distribution, IntDistribution)
        return " to ".join(
            dict.fromkeys(f"{end:.0f}" if is_whole else f"{end:.3g}" for end in ends)
        )


@dataclass(frozen=True)
class Effects:
    rows: list[Effect]  # The most important first.
    doubt: str | None = None  # A sentence on why the rows say little or nothing.


def find_effects(study: Study, winner: int | None) -> Effects:
    """``winner`` is the number of the trial around which good values are sought."""
    trials = [trial for trial in storage.all_trials(study) if trial.state.is_finished()]
    asked = {name: t.distributions[name] for t in trials for name in parameter_order(t)}
    blank = [Effect(name, distribution) for name, distribution in asked.items()]
    varied = [name for name in asked if _was_varied(name, trials)]
    needed = max(_FEWEST_TRIALS, len(varied) + 3)

    def too_small(count: int) -> Effects:
        reason = f"that takes {needed} trials with a score, and it has {count}"
        return Effects(blank, f"The study is too small to say which parameters matter: {reason}.")

    if (count := sum(trial.state != TrialState.FAIL for trial in trials)) < needed:
        return too_small(count)
    if not varied:
        return Effects(blank, "No parameter was varied, so none can be said to matter.")
    # Torch takes seconds to import, which a report with no claim to make need not pay.
    from optuna_caboil.analysis import _surface

    history = _surface.read_history(study, trials)
    scores = _surface.scores_at_full_length(history)
    if len(scores) < needed:
        return too_small(len(scores))
    if len(set(scores.values())) == 1:
        return Effects(blank, "All trials score the same, so no parameter can be said to matter.")
    surface = _surface.Surface(history, scores)
    variances = {name: _variance(surface, name) for name in varied if name in surface.space.axes}
    total = sum(variances.values())
    is_clear = surface.skill > _BY_CHANCE / math.sqrt(len(scores))
    rows = []
    for name, distribution in asked.items():
        if not variances.get(name):
            rows.append(Effect(name, distribution, importance=0.0))
            continue
        line = _Line(surface, name, winner)
        rows.append(
            Effect(
                name,
                distribution,
                variances[name] / total,
                **line.good_values(distribution),
                widen=line.bound_to_widen(distribution) if is_clear else None,
                profile=line.profile(sign_of(study)),
            )
        )
    rows.sort(key=lambda row: -row.importance)
    noise = "No parameter's effect stands out from the noise yet, so their ranking is a guess."
    return Effects(rows, None if is_clear else noise)


def _was_varied(name: str, trials: list[FrozenTrial]) -> bool:
    return len({repr(trial.params[name]) for trial in trials if name in trial.params}) > 1


def _levels(surface: "Surface", name: str, most: int) -> np.ndarray:
    axis = surface.space.axes[name]
    if axis.categorical:
        return np.arange(axis.size)
    return np.unique(axis.from_unit(np.linspace(0, 1, most)))


def _variance(surface: "Surface", name: str) -> float:
    from scipy.stats import qmc

    points = qmc.Sobol(len(surface.space.names), rng=0).random(128)
    for column, axis in enumerate(surface.space.axes.values()):
        points[:, column] = axis.to_unit(axis.from_unit(points[:, column]))
    units = surface.space.axes[name].to_unit(_levels(surface, name, 9))
    grid = np.repeat(points[None], len(units), axis=0)
    grid[:, :, surface.space.names.index(name)] = units[:, None]
    means = surface.mean(grid.reshape(-1, points.shape[1])).reshape(len(units), -1)
    return float(means.var(axis=0).mean())


class _Line:
    def __init__(self, surface: "Surface", name: str, winner: int | None) -> None:
        self._surface, self._name, self._axis = surface, name, surface.space.axes[name]
        self._column = surface.space.names.index(name)
        runs = surface.runs
        having = [i for i, run in enumerate(runs) if name in run.config]
        self._rows = sorted(
            having, key=lambda i: (runs[i].number != winner, runs[i].violates, -surface.scores[i])
        )
        self._tried = np.array([runs[i].config[name] for i in self._rows])
        self._values = np.union1d(_levels(surface, name, _GRID), self._tried[:1])
        self._means = surface.mean(self._at(self._axis.to_unit(self._values)))

    def _at(self, units: np.ndarray) -> np.ndarray:
        points = np.tile(
            np.nan_to_num(self._surface.units[self._rows[0]], nan=0.5), (len(units), 1)
        )
        points[:, self._column] = units
        return points

    def good_values(self, distribution: BaseDistribution) -> dict[str, Any]:
        best = self._values == self._tried[0]
        good = self._values[best | (self._means >= self._means.max() - _AS_GOOD)]
        if isinstance(distribution, CategoricalDistribution):
            return {"good_choices": tuple(distribution.choices[round(index)] for index in good)}
        return {"good_low": float(good[0]), "good_high": float(good[-1])}

    def bound_to_widen(self, distribution: BaseDistribution) -> str | None:
        if self._axis.categorical:
            return None
        for side, end in (("low", 0.0), ("high", 1.0)):
            if side == "low" and (
                self._axis.low == 0
                or (isinstance(distribution, IntDistribution) and self._axis.low == 1)
            ):
                continue
            if side == "high" and self._axis.high == 1 and _SHARE.search(self._name):
                continue
            mean, cov = self._surface.joint(self._at(np.array([end, abs(end - _INWARD)])))
            gain, spread = (
                mean[0] - mean[1],
                math.sqrt(max(cov[0, 0] + cov[1, 1] - 2 * cov[0, 1], 0)),
            )
            near = abs(self._axis.to_unit(self._tried[:1])[0] - end) <= _NEAR
            if near and gain > max(_LEAST_GAIN, _SURE * spread):
                return side
        return None

    def profile(self, sign: float) -> Profile:
        surface = self._surface
        predicted = np.interp(self._means, np.sort(surface.levels), np.sort(surface.scores))
        is_forecast = np.array([surface.runs[i].value is None for i in self._rows])
        scores = sign * surface.scores[self._rows]
        return Profile(self._values, sign * predicted, self._tried, scores, is_forecast)
