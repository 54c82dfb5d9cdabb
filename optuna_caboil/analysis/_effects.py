"""What a study shows of each parameter: how much it matters, its good values, a bound to widen."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil.analysis._line import Line
from optuna_caboil.analysis.text import listed, rounded
from optuna_caboil.models.run import Outcome, Run
from optuna_caboil.study import storage
from optuna_caboil.study.table import read_table
from optuna_caboil.study.trials import numbered, params_of

COLUMNS = ("parameter", "importance", "good_low", "good_high", "good_choices", "widen")
_FEWEST_RUNS = 10
_SPARE_RUNS = 3  # Beyond one for each parameter.
_WORTH_WIDENING = 0.05  # An importance. Of over ten parameters, half an even share is enough.


@dataclass(frozen=True, eq=False)
class Effect:
    """One parameter's row. Where no claim is made, its numbers are NaN."""

    parameter: str
    importance: float = math.nan
    good_low: float = math.nan
    good_high: float = math.nan
    good_choices: tuple[Any, ...] | None = None
    widen: str | None = None
    line: Line | None = None

    @property
    def good_values(self) -> str:
        ends = [self._number(end) for end in (self.good_low, self.good_high) if not math.isnan(end)]
        return listed([" to ".join(dict.fromkeys(ends)), *map(str, self.good_choices or ())], "or")

    def as_dict(self) -> dict[str, Any]:
        return {column: getattr(self, column) for column in COLUMNS}

    def _number(self, value: float) -> str:
        assert self.line is not None
        low, high = self.line.axis.low, self.line.axis.high
        # A range such as 0.99 to 0.9999 needs more digits.
        narrowness = max(abs(low), abs(high)) / (high - low or math.inf)
        digits = 3 + int(math.log10(max(narrowness, 1)))
        return f"{value:.0f}" if isinstance(low, int) else rounded(value, digits)


class Effects(NamedTuple):
    rows: list[Effect]  # The most important first.
    doubt: str | None = None  # A sentence on why the rows say little or nothing.


def find_effects(study: Study, winner: FrozenTrial | None, tied: Mapping[str, Any]) -> Effects:
    """``tied`` holds the parameters of a baseline that the winner was not shown to beat."""
    trials = [trial for trial in storage.all_trials(study) if trial.state.is_finished()]
    runs = read_table(study, trials).runs()
    blank = [Effect(name) for name in runs.space.names]
    needed = max(_FEWEST_RUNS, len(_varied(runs.all, runs.space.names)) + _SPARE_RUNS)
    if (count := sum(run.outcome is not Outcome.FAILED for run in runs.all)) >= needed:
        # It loads torch, which a running search and a small study do not need.
        from optuna_caboil.analysis import _surface

        count = len(scores := _surface.scores_at_full_length(runs))
    if count < needed:
        reason = f"that takes {needed} runs with a score, and it has {count}"
        return Effects(blank, f"The study is too small to say which parameters matter: {reason}.")
    if not (varied := _varied(scores, runs.space.names)):
        return Effects(blank, "No parameter was varied, so none can be said to matter.")
    if len(set(scores.values())) == 1:
        return Effects(blank, "All runs score the same, so no parameter can be said to matter.")
    if all(run.violates for run in scores):
        return Effects(blank, "No run has kept the limits, so no value can be called good.")

    surface, own = _surface.Surface(runs, scores), params_of(winner) if winner else {}
    shares, is_clear = surface.importances(varied, numbered(trials)), surface.beats_chance()
    rows = {name: Effect(name, shares.get(name, 0.0)) for name in runs.space.names}
    for name, line in surface.lines(varied, winner.number if winner else None).items():
        if winner is None or name in own:  # Else no advice on it applies to the winner.
            line.winner, line.tied = (
                line.axis.value_of(p.get(name, math.nan)) for p in (own, tied)
            )
            matters = is_clear and shares[name] >= min(_WORTH_WIDENING, 0.5 / len(shares))
            widen = line.side_of_winner or (line.side_to_widen() if matters else None)
            good = _good(line, [p[name] for p in (own, tied) if name in p]) if is_clear else {}
            rows[name] = replace(rows[name], widen=widen, line=line, **good)
    noise = "No parameter's effect stands out from the noise yet, so none can be said to matter."
    ranked = sorted(rows.values(), key=lambda row: -row.importance)
    return Effects(ranked, None if is_clear else noise)


def _varied(runs: Collection[Run], names: list[str]) -> list[str]:
    return [n for n in names if len({run.config[n] for run in runs if n in run.config}) > 1]


def _good(line: Line, own: list[Any]) -> dict[str, Any]:
    """A row's good values. ``own`` are good too, even if the space cannot hold them."""
    axis, good = line.axis, line.good_values()
    unlisted = tuple({repr(v): v for v in own if math.isnan(axis.value_of(v))}.values())
    if axis.categorical:
        return {"good_choices": (*unlisted, *map(axis.param_of, good))}
    low, high = min(good, default=math.nan), max(good, default=math.nan)
    return {"good_low": low, "good_high": high, "good_choices": unlisted or None}
