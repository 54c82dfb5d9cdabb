"""What a study shows of each parameter: how much it matters, its good values, a bound to widen."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil.analysis._limits import Bound, failure_bound, find_bounds
from optuna_caboil.analysis._line import Line, movable_bounds
from optuna_caboil.analysis.text import listed, rounded
from optuna_caboil.models.run import Outcome
from optuna_caboil.study import storage
from optuna_caboil.study.table import read_table
from optuna_caboil.study.trials import broken_by, numbered, parameter_order, params_of, sign_of

COLUMNS = ("parameter", "importance", "good_low", "good_high", "good_choices", "widen")
_FEWEST_TRIALS = 10
_SPARE_TRIALS = 3  # Beyond one for each parameter.
_FEWEST_CHOICES = 3  # Of two, the winner is always at an end.
_WORTH_WIDENING = 0.05  # An importance. Of over ten parameters, half an even share is enough.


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
    line: Line | None = None

    @property
    def good_values(self) -> str:
        ranges = [] if math.isnan(self.good_low) else [self._good_range()]
        return listed([*ranges, *map(str, self.good_choices or ())], "or")

    def as_dict(self) -> dict[str, Any]:
        return {column: getattr(self, column) for column in COLUMNS}

    def held_by(self, bound: Bound) -> str:
        """What a limit leaves of this parameter, in words."""
        if isinstance(self.distribution, CategoricalDistribution):
            barred = [str(self.distribution.choices[round(index)]) for index in bound.barred]
            return f"{self.parameter} other than {listed(barred, 'or')}"
        low, high = (self._number(e) if math.isfinite(e) else "" for e in (bound.low, bound.high))
        ends = [low and f"from {low}", high and f"up to {high}"]
        return " ".join(filter(None, [self.parameter, *ends]))

    def _good_range(self) -> str:
        return " to ".join(dict.fromkeys(map(self._number, (self.good_low, self.good_high))))

    def _number(self, value: float) -> str:
        assert self.line is not None
        if isinstance(self.distribution, IntDistribution):
            return f"{value:.0f}"
        # A range such as 0.99 to 0.9999 needs more digits.
        axis = self.line.axis
        narrowness = max(abs(axis.low), abs(axis.high)) / (axis.high - axis.low or math.inf)
        return rounded(value, 3 + int(math.log10(max(narrowness, 1))))


@dataclass(frozen=True)
class Effects:
    rows: list[Effect]  # The most important first.
    doubt: str | None = None  # A sentence on why the rows say little or nothing.


def find_effects(study: Study, winner: int | None, tied: Mapping[str, Any]) -> Effects:
    """
    Args:
        winner: The number of the trial around which good values are sought.
        tied: The parameters of a baseline that the winner was not shown to beat.
    """
    trials = [trial for trial in storage.all_trials(study) if trial.state.is_finished()]
    asked = {name: t.distributions[name] for t in trials for name in parameter_order(t)}
    blank = [Effect(name, distribution) for name, distribution in asked.items()]
    needed = max(_FEWEST_TRIALS, len(_varied(t.params for t in trials)) + _SPARE_TRIALS)

    def too_small(count: int) -> Effects:
        reason = f"that takes {needed} trials with a score, and it has {count}"
        return Effects(blank, f"The study is too small to say which parameters matter: {reason}.")

    by_number, runs = numbered(trials), read_table(study, trials).runs()
    if (count := sum(run.outcome is not Outcome.FAILED for run in runs.all)) < needed:
        return too_small(count)
    # These load torch and scikit-learn, which a running search and a small study do not need.
    from optuna_caboil.analysis import _importance, _surface

    scores = _surface.scores_at_full_length(runs)
    if len(scores) < needed:
        return too_small(len(scores))
    if not (varied := _varied(run.config for run in scores)):
        return Effects(blank, "No parameter was varied, so none can be said to matter.")
    if len(set(scores.values())) == 1:
        return Effects(blank, "All trials score the same, so no parameter can be said to matter.")
    ranked = [by_number[run.number] for run in sorted(scores, key=lambda run: -scores[run])]
    if all(map(broken_by, ranked)):
        return Effects(blank, "No trial has kept the limits, so no value can be called good.")
    bounds = find_bounds(sorted(ranked, key=lambda trial: bool(broken_by(trial))), winner)
    surface = _surface.Surface(runs, scores)
    variances = {name: surface.variance(name) for name in asked if name in varied}
    scored = [(by_number[run.number], score) for run, score in scores.items()]
    shares = _importance.importances(variances, scored)
    is_clear = surface.beats_chance()
    least = min(_WORTH_WIDENING, 0.5 / len(shares))
    best = None if winner is None else by_number[winner]
    rows = [replace(row, importance=0.0) for row in blank]
    for index, row in enumerate(rows):
        if (name := row.parameter) not in shares:
            continue
        rows[index] = row = replace(row, importance=shares[name])
        if best is None or name in params_of(best):  # Else no advice on it applies to the winner.
            own = (*bounds.get(name, ()), failure_bound(runs, name))
            row = replace(row, line=replace(surface.line(name, winner), bounds=own))
            has_effect = is_clear and shares[name] >= least
            rows[index] = _effect(row, best, tied, sign_of(study), has_effect=has_effect)
    if not is_clear:
        rows = [replace(r, good_low=math.nan, good_high=math.nan, good_choices=None) for r in rows]
    rows.sort(key=lambda row: -row.importance)
    noise = "No parameter's effect stands out from the noise yet, so none can be said to matter."
    return Effects(rows, None if is_clear else noise)


def _varied(configs: Iterable[Mapping[str, Any]]) -> set[str]:
    seen: dict[str, set[str]] = {}
    for config in configs:
        for name, value in config.items():
            seen.setdefault(name, set()).add(repr(value))
    return {name for name, values in seen.items() if len(values) > 1}


def _effect(
    row: Effect,
    winner: FrozenTrial | None,
    tied: Mapping[str, Any],
    sign: float,
    *,
    has_effect: bool,
) -> Effect:
    """The row with its good values and its bound to widen."""
    name, distribution, line = row.parameter, row.distribution, row.line
    assert line is not None
    unlisted: tuple[Any, ...] = ()
    if winner is not None and name not in winner.params:
        # The baseline trained a value that its distribution cannot hold, so the model lacks it.
        own = params_of(winner)[name]
        line = line.led_by(line.axis.value_of(own), sign * winner.values[0])
        unlisted = (own,) if math.isnan(line.tried[0]) else ()
    if name in tied:
        line = replace(line, tied=line.axis.value_of(tied[name]))
        unlisted += (tied[name],) if math.isnan(line.tied) and tied[name] not in unlisted else ()
    good = line.good_values().tolist()
    row = replace(row, line=line, good_choices=unlisted or None)
    if isinstance(distribution, CategoricalDistribution):
        choices = tuple(distribution.choices[round(index)] for index in good)
        side = _open_end(name, distribution.choices, line) if has_effect else None
        return replace(row, good_choices=unlisted + choices, widen=side)
    axis, is_whole = line.axis, isinstance(distribution, IntDistribution)
    can_claim = has_effect and axis.size > 1  # Its range may since have been fixed.
    sides = movable_bounds(name, axis.low, axis.high, is_whole=is_whole) if can_claim else []
    passed = filter(line.winner_is_beyond, ("low", "high"))
    widen = next(passed, None) or next(filter(line.improves_at, sides), None)
    low, high = min(good, default=math.nan), max(good, default=math.nan)
    return replace(row, good_low=low, good_high=high, widen=widen)


def _open_end(name: str, choices: Sequence[Any], line: Line) -> str | None:
    """Of a rising or falling list of numbers: the side on which the score is still improving."""
    if len(choices) < _FEWEST_CHOICES or any(type(c) not in (int, float) for c in choices):
        return None
    rising, is_whole = sorted(choices), all(isinstance(choice, int) for choice in choices)
    if list(choices) not in (rising, rising[::-1]) or not all(map(math.isfinite, rising)):
        return None
    ends = {"low": rising[:2], "high": rising[:-3:-1]}
    sides = movable_bounds(name, rising[0], rising[-1], is_whole=is_whole)
    return next((s for s in sides if line.improves_at_choice(*map(choices.index, ends[s]))), None)
