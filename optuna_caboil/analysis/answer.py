"""What a search found, in plain sentences. The command's summary and the report both print it.

Not public: it is shared with the application. Only `Answer.table` needs the ``report`` extra.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.analysis._effects import Effects, find_effects
from optuna_caboil.analysis._words import failed_runs, fate, fresh_seeds
from optuna_caboil.analysis.records import record_study
from optuna_caboil.analysis.text import listed, printable, rounded, show
from optuna_caboil.study import keys, storage
from optuna_caboil.study.outlook import outlook
from optuna_caboil.study.trials import broken_by, is_baseline, params_of
from optuna_caboil.study.winner import winner_of

if TYPE_CHECKING:
    import pandas as pd

_MATTERS = 0.1  # The importance from which a parameter is named.


class _Verdict(NamedTuple):
    sentence: str
    is_tie: bool = False  # Then no advice may leave the baseline's values out.


def answer(study: Study) -> "Answer":
    """The answer for a study's first objective, whichever sampler made it."""
    return Answer(study)


class Answer:
    """Each part is worked out when it is first asked for.

    Attributes:
        trial: The confirmed winner, or else the best finished trial. None if there is neither.
        params: What that trial trained.
        score: The study's one result: the confirmed mean, or else that trial's value.
    """

    def __init__(self, study: Study) -> None:
        self._study, self._record = study, record_study(study)
        trials = storage.all_trials(study)
        self._baseline = self._record.baseline_among(trials)
        self._trials, self._confirmed = trials, self._record.confirmed
        self.trial: FrozenTrial | None = winner_of(study, trials)
        self.params: dict[str, Any] = {} if self.trial is None else params_of(self.trial)
        own = None if self.trial is None else self.trial.values[0]
        self.score: float | None = own if self._confirmed is None else self._confirmed["mean"]

    @property
    def score_source(self) -> str:
        """Words to follow `score`; none if it is one run's."""
        seeds = len((self._confirmed or {}).get("values") or ())
        return f"as the mean of {fresh_seeds(seeds)}" if seeds else ""

    @cached_property
    def effects(self) -> Effects:
        """The rows of `table` as plain records."""
        tied = params_of(self._baseline) if self._baseline and self._on_baseline.is_tie else {}
        return find_effects(self._study, None if self.trial is None else self.trial.number, tied)

    @property
    def widen(self) -> dict[str, str]:
        """``"low"`` or ``"high"`` for each parameter whose score still improves at that bound."""
        return {row.parameter: row.widen for row in self.effects.rows if row.widen}

    @property
    def table(self) -> "pd.DataFrame":
        """What `analysis.parameter_table` returns."""
        from optuna_caboil.analysis._table import tabulate_effects

        return tabulate_effects(self.effects)

    def sentences(self) -> list[str]:
        """The gain over the baseline, what mattered, what to widen, and whether to go on."""
        parts = (
            self._on_winner(),
            self._on_importance(),
            self._on_limits(),
            self._on_ranges(),
            self._on_going_on(),
        )
        return [printable(sentence) for part in parts for sentence in part]

    def confirmation(self) -> list[str]:
        """Those of the sentences that are about fresh seeds, and not about a search."""
        if (confirmed := self._confirmed) is None:
            return []
        said = failed_runs(confirmed)
        if seeds := len(confirmed.get("values") or ()):
            mean = f"a mean {self._record.metric} of {_with_interval(confirmed)}"
            cost = f"Confirming cost {show(confirmed.get('cost'))} {self._record.cost_unit}."
            said.insert(
                0, f"Under {fresh_seeds(seeds)}, trial {confirmed['trial']} has {mean}. {cost}"
            )
        return list(map(printable, said))

    def _on_winner(self) -> Iterator[str]:
        if self.trial is None:
            yield "No trial has finished with a score that counts, so there is no winner yet."
        yield from self.confirmation()
        if self._on_baseline.sentence:
            yield self._on_baseline.sentence

    @cached_property
    def _on_baseline(self) -> _Verdict:
        winner, baseline, metric = self.trial, self._baseline, self._record.metric
        if winner is None or baseline is None:
            return _Verdict("")
        if winner.number == baseline.number:
            others = [trial for trial in self._trials if not is_baseline(trial)]
            if others and all(keys.ERROR in trial.user_attrs for trial in others):
                cause = f"The last one's error: {others[-1].user_attrs[keys.ERROR]}"
                return _Verdict(f"Every other trial failed, so the baseline is the answer. {cause}")
            return _Verdict("Nothing beat the baseline, so it is the answer.")
        if self._confirmed is not None and (gain := self._confirmed.get("gain")):
            interval, amount = gain.get("interval"), _with_interval(gain, f" in {metric}")
            if interval is not None and interval[0] > 0:
                return _Verdict(f"The winner beats the baseline by {amount}.")
            size = (
                f"within the noise: {amount}"
                if interval
                else f"{amount}, on too few seeds to be sure"
            )
            return _Verdict(f"The gain over the baseline is {size}.", is_tie=True)
        scores = {trial.number: trial.score for trial in self._record.trials}
        ours, theirs = scores[winner.number], scores.get(baseline.number, math.nan)
        if baseline.state != TrialState.COMPLETE or math.isnan(theirs):
            return _Verdict(f"There is no gain to give, as the baseline {fate(baseline)}.")
        if self._confirmed is not None:
            return _Verdict("There is no gain to give: no fresh seed has a score of both.")
        if (gained := self._record.sign * (ours - theirs)) <= 0:
            return _Verdict(f"The baseline's {metric} of {show(theirs)} was not beaten.", True)
        return _Verdict(
            f"The winner beats the baseline by {show(gained)} in {metric}: {show(ours)} against "
            f"{show(theirs)}. That is one run of each, so some of the gain may be luck."
        )

    def _on_limits(self) -> Iterator[str]:
        """A limit binds if it rules out good values, or a run that beat the winner."""
        if self.trial is None or self.trial.values is None:
            return
        sign, to_beat = self._record.sign, self.trial.values[0]
        finished = (t for t in self._trials if t.state == TrialState.COMPLETE)
        better = (trial for trial in finished if sign * (trial.values[0] - to_beat) > 0)
        held: dict[str, list[str]] = {limit: [] for trial in better for limit in broken_by(trial)}
        for row in () if self.effects.doubt else self.effects.rows:
            for bound in row.line.binding() if row.line else ():
                held.setdefault(bound.limit, []).append(row.held_by(bound))
        for limit, values in held.items():
            if values:
                yield (
                    f"The limit {limit} binds: near the winner it is known to hold only for "
                    f"{listed(values)}, and scores are as good or better beyond."
                )
            else:
                yield f"The limit {limit} binds: a run that breaks it scored better."

    def _on_importance(self) -> Iterator[str]:
        if self.effects.doubt:
            yield self.effects.doubt
            return
        first, *others = self.effects.rows
        yield (
            f"{first.parameter} mattered most (importance {first.importance:.0%}), and "
            f"{first.good_values} does about as well as the best."
        )
        if named := [row for row in others if row.importance >= _MATTERS]:
            parts = [f"{r.parameter} ({r.importance:.0%}, good: {r.good_values})" for r in named]
            yield f"Next came {listed(parts)}."

    def _on_ranges(self) -> Iterator[str]:
        if not self.widen:
            if not self.effects.doubt:
                yield "No range looks too narrow."
            return
        bounds = [f"the {side} end of {name}" for name, side in self.widen.items()]
        # In doubt, a bound is named only because a winning baseline lies beyond it.
        claim = (
            "The winner lies beyond" if self.effects.doubt else "The score is still improving at"
        )
        found = f"{claim} {listed(bounds)}."
        # Read now, as the application works it out from `widen`.
        if overrides := storage.study_attrs(self._study).get(keys.STUDY_WIDEN):
            yield f"{found} To widen and build on this study, run again with: {overrides}"
        else:
            ranges = "those ranges" if len(bounds) > 1 else "that range"
            yield f"{found} Widen {ranges} in a new study, with warm_start= set to this one."

    def _on_going_on(self) -> Iterator[str]:
        if (ahead := outlook(self._study)) is None:
            yield (
                "It is too early to say what going on would buy: too little has been trained, "
                "or nothing has learnt yet."
            )
            return
        expected, most = rounded(ahead.expected_gain, 2), rounded(ahead.likely_most, 2)
        yield (
            f"Spending as much again is expected to gain {expected} in {self._record.metric}, "
            f"and is unlikely to gain more than {most}."
        )


def _with_interval(estimate: Mapping[str, Any], unit: str = "") -> str:
    mean, interval = show(estimate["mean"]) + unit, estimate.get("interval")
    return f"{mean} (90% interval {show(interval[0])} to {show(interval[1])})" if interval else mean
