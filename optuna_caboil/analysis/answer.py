"""What a search found, in plain sentences. The command's summary and the report both print it.

Not public: it is shared with the application, and needs nothing from an extra.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.analysis import _words
from optuna_caboil.analysis._effects import Effects, find_effects
from optuna_caboil.analysis.records import record_study
from optuna_caboil.analysis.text import listed, printable, rounded, show
from optuna_caboil.study import keys, storage
from optuna_caboil.study.outlook import outlook
from optuna_caboil.study.trials import broken_by, is_baseline, params_of
from optuna_caboil.study.winner import baseline_trial, counts, winner_of

_MATTERS = 0.1  # The importance from which a parameter is named.


class _Gain(NamedTuple):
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
        self.study, self.record = study, record_study(study)
        self._trials, self._baseline = storage.all_trials(study), baseline_trial(study)
        self._confirmed = self.record.confirmed
        self.trial: FrozenTrial | None = winner_of(study, self._trials)
        self.params: dict[str, Any] = {} if self.trial is None else params_of(self.trial)
        own = None if self.trial is None else self.trial.values[0]
        self.score: float | None = own if self._confirmed is None else self._confirmed["mean"]

    @property
    def score_source(self) -> str:
        """Words to follow `score`; none if it is one run's."""
        return _words.mean_of(self._confirmed) if self._confirmed else ""

    @property
    def result(self) -> str:
        """What the winner scored, and how."""
        luck = "in one run that may have been lucky" if self._is_lucky else "in one run"
        return f"{self.record.metric} {show(self.score)} {self.score_source or luck}"

    @cached_property
    def effects(self) -> Effects:
        tied = params_of(self._baseline) if self._baseline and self._gain.is_tie else {}
        return find_effects(self.study, None if self.trial is None else self.trial.number, tied)

    @property
    def widen(self) -> dict[str, str]:
        """``"low"`` or ``"high"`` for each parameter whose score still improves at that bound."""
        return {row.parameter: row.widen for row in self.effects.rows if row.widen}

    def as_dict(self) -> dict[str, Any]:
        return {
            "trial": None if self.trial is None else self.trial.number,
            "params": self.params,
            "score": self.score,
            "sentences": self.sentences(),
            "parameters": [row.as_dict() for row in self.effects.rows],
        }

    def sentences(self) -> list[str]:
        return [*self.verdict(), *self.on_parameters(), *self.next_steps()]

    def verdict(self) -> list[str]:
        """The gain over the baseline, and how sure the winner's score is."""
        if self.trial is None:
            return ["No trial has finished with a score that counts, so there is no winner yet."]
        said = [*self.confirmation(), self._gain.sentence]
        if self._is_lucky:
            said.append(
                f"The winner's {self.record.metric} is the best of {self._tried} runs, so part of "
                "it may be luck. If training is random, expect a rerun to score worse."
            )
        return [printable(sentence) for sentence in said if sentence]

    def confirmation(self) -> list[str]:
        """Those of the sentences that are about confirming runs, and not about a search."""
        if (confirmed := self._confirmed) is None:
            return []
        mean = show(self.score) if self._is_identical else _with_interval(confirmed)
        result = (
            f"Under {_words.reruns(confirmed)}, trial {confirmed['trial']} has a mean "
            f"{self.record.metric} of {mean}."
        )
        return _words.confirmation(result, confirmed, self.record.cost_unit, self._is_identical)

    def on_parameters(self) -> list[str]:
        """Which of the winner's parameters mattered, their good values, and the limits on them."""
        return list(map(printable, [*self._on_importance(), *self._on_limits()]))

    def next_steps(self) -> list[str]:
        """What to widen, whether to go on, and how to tell luck."""
        confirm = [_words.how_to_confirm(self.trial)] if self.trial and self._is_lucky else []
        return list(map(printable, [*self._on_ranges(), self._on_going_on(), *confirm]))

    @property
    def _tried(self) -> int:
        return sum(run.settles_score for run in self.record.runs)

    @property
    def _is_lucky(self) -> bool:
        return self._confirmed is None and self._tried > 1

    @property
    def _is_identical(self) -> bool:
        values = (self._confirmed or {}).get("values") or ()
        return len(values) > 1 and len(set(values)) == 1

    @cached_property
    def _gain(self) -> _Gain:
        winner, baseline, metric = self.trial, self._baseline, self.record.metric
        if winner is None or baseline is None:
            return _Gain("")
        if winner.number == baseline.number:
            others = [trial for trial in self._trials if not is_baseline(trial)]
            if others and all(keys.ERROR in trial.user_attrs for trial in others):
                cause = f"The last one's error: {others[-1].user_attrs[keys.ERROR]}"
                return _Gain(f"Every other trial failed, so the baseline is the answer. {cause}")
            return _Gain("Nothing beat the baseline, so it is the answer.")
        if self._confirmed is not None and (gain := self._confirmed.get("gain")):
            return self._confirmed_gain(gain)
        if not counts(baseline):
            return _Gain(f"The gain is unknown, as the baseline {_words.fate(baseline)}.")
        if self._confirmed is not None:
            return _Gain("The gain is unknown, as the baseline's confirming runs failed.")
        ours, theirs = winner.values[0], baseline.values[0]
        if (gained := self.record.sign * (ours - theirs)) <= 0:
            return _Gain(f"The baseline's {metric} of {show(theirs)} was not beaten.", True)
        return _Gain(
            f"With one run of each, the winner beats the baseline by {show(gained)} in {metric}: "
            f"{show(ours)} against {show(theirs)}."
        )

    def _confirmed_gain(self, gain: Mapping[str, Any]) -> _Gain:
        interval, unit = gain.get("interval"), f" in {self.record.metric}"
        if self._is_identical and (interval is None or interval[0] == interval[1]):
            amount = show(gain["mean"]) + unit
            return _Gain(f"In those runs, the gain over the baseline is {amount}.", True)
        amount = _with_interval(gain, unit)
        if interval is None:
            return _Gain(f"The gain over the baseline is {amount}, from one run of each.", True)
        if interval[0] > 0:
            return _Gain(f"The winner beats the baseline by {amount}.")
        return _Gain(f"The gain over the baseline is within the noise: {amount}.", True)

    def _on_limits(self) -> Iterator[str]:
        """A limit binds if it rules out good values, or a run that beat the winner."""
        if self.trial is None:
            return
        sign, to_beat = self.record.sign, self.trial.values[0]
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
        elif rows := [row for row in self.effects.rows if row.good_values]:
            first, *others = rows
            scope = "" if first is self.effects.rows[0] else "Of the winner's parameters, "
            yield (
                f"{scope}{first.parameter} mattered most (importance {first.importance:.0%}), and "
                f"{first.good_values} does about as well as the best."
            )
            if named := [row for row in others if row.importance >= _MATTERS]:
                parts = [
                    f"{r.parameter} ({r.importance:.0%}, good: {r.good_values})" for r in named
                ]
                yield f"Next came {listed(parts)}."

    def _on_ranges(self) -> Iterator[str]:
        if not self.widen:
            return
        bounds = [f"the {side} end of {name}" for name, side in self.widen.items()]
        # In doubt, a bound is named only because a winning baseline lies beyond it.
        claim = (
            "The winner lies beyond" if self.effects.doubt else "The score is still improving at"
        )
        found = f"{claim} {listed(bounds)}."
        # Read now, as the application works it out from `widen`.
        if overrides := storage.study_attrs(self.study).get(keys.STUDY_WIDEN):
            yield f"{found} To widen and build on this study, run again with: {overrides}"
        else:
            ranges = "those ranges" if len(bounds) > 1 else "that range"
            advice = (
                f"Widen {ranges} in a new study, and give CABOILSampler this one as warm_start."
            )
            yield f"{found} {advice}"

    def _on_going_on(self) -> str:
        if (ahead := outlook(self.study)) is None:
            return (
                "It is too early to say how much a longer search would gain. "
                "Go on if you can afford it."
            )
        if not ahead:
            return "A longer search of the same space is unlikely to gain anything."
        most = rounded(ahead, 2)
        return (
            f"Spending as much again is unlikely to gain more than {most} in {self.record.metric}."
        )


def _with_interval(estimate: Mapping[str, Any], unit: str = "") -> str:
    mean, interval = show(estimate["mean"]) + unit, estimate.get("interval")
    return f"{mean} (90% interval {show(interval[0])} to {show(interval[1])})" if interval else mean
