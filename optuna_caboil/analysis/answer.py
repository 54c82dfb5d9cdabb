"""What a search found, in plain sentences. The command's summary and the report both print it.

Not public: it is shared with the application, and needs nothing from an extra.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.analysis._effects import Effect, Effects, find_effects
from optuna_caboil.analysis.records import StudyRecord, record_study
from optuna_caboil.analysis.text import counted, listed, printable, rounded, show
from optuna_caboil.study import keys, storage
from optuna_caboil.study.outlook import outlook
from optuna_caboil.study.trials import broken_by, is_baseline, params_of
from optuna_caboil.study.winner import baseline_trial, confirmed_trial, counts, winner_of

_MATTERS = 0.1  # The importance from which a parameter is named.


class BaseAnswer:
    """What the answers for one objective and for several both say."""

    record: StudyRecord
    trial: FrozenTrial | None  # The winner.
    confirmed: dict[str, Any] | None  # As in best.json.

    @property
    def score_source(self) -> str:
        """Words to follow the winner's score; none if it is one run's."""
        return f"as the mean of {self._reruns}" if self.confirmed else ""

    @property
    def _source(self) -> str:
        return self.score_source or f"in one run{' that may have been lucky' * self._is_lucky}"

    @property
    def _tried(self) -> int:
        return sum(run.settles_score for run in self.record.runs)

    @property
    def _is_lucky(self) -> bool:
        return self.trial is not None and self.confirmed is None and self._tried > 1

    @property
    def _reruns(self) -> str:
        """How a contender was trained again. A command without ``{seed}`` is only repeated."""
        assert self.confirmed is not None
        noun = "fresh seed" if self.confirmed.get(keys.SEEDED, True) else "plain repeat"
        return counted(self.confirmed.get("seeds") or len(self.confirmed.get("values", ())), noun)

    def _on_reruns(self, result: str, *, are_identical: bool) -> list[str]:
        assert self.confirmed is not None
        cost, is_seeded = show(self.confirmed.get("cost")), self.confirmed.get(keys.SEEDED, True)
        said = [f"{result} These extra runs cost {cost} {self.record.cost_unit}."]
        if are_identical:
            remedy = "Check that your code uses the seed."
            remedy = remedy if is_seeded else "Put {seed} where the command takes its seed."
            said.append(f"The runs all scored the same, so they say nothing about luck. {remedy}")
        for run in self.confirmed.get("failed") or ():
            seed = f" with seed {run['seed']}" if is_seeded else ""
            said.append(f"The confirming run of trial {run['trial']}{seed} failed: {run['error']}")
        return list(map(printable, said))

    def _how_to_confirm(self) -> list[str]:
        if self.trial is None or not self._is_lucky:
            return []
        how = f"train trial {self.trial.number}'s parameters a few more times"
        if keys.TRAINING_SEED in self.trial.user_attrs:  # Only the command stores it.
            how = "run the same command again with confirm=3"
        return [f"To see how much is luck, {how}."]


def fate(baseline: FrozenTrial) -> str:
    """Why it has no score that counts."""
    if baseline.state == TrialState.FAIL:
        error = baseline.user_attrs.get(keys.ERROR)
        return f"failed ({error})" if error else "failed"
    if baseline.state != TrialState.COMPLETE:
        return "did not finish"
    has_score = all(map(math.isfinite, baseline.values))
    return "breaks a constraint" if has_score else "has no finite score"


class Answer(BaseAnswer):
    """For a study's first objective, whichever sampler made it.

    Attributes:
        params: What the winner trained.
        score: The study's one result: the confirmed mean, or else the winner's value.
    """

    def __init__(self, study: Study) -> None:
        self.study, self.record = study, record_study(study)
        self._trials, self._baseline = storage.all_trials(study), baseline_trial(study)
        is_confirmed = confirmed_trial(study, self._trials)
        self.confirmed = study.user_attrs[keys.CONFIRMED] if is_confirmed else None
        self.trial = winner_of(study, self._trials)
        self.params: dict[str, Any] = params_of(self.trial) if self.trial else {}
        own = self.trial.values[0] if self.trial else None
        self.score: float | None = self.confirmed["mean"] if self.confirmed else own

    @property
    def result(self) -> str:
        return f"{self.record.metric} {show(self.score)} {self._source}"

    @cached_property
    def effects(self) -> Effects:
        tied = params_of(self._baseline) if self._baseline and self._gain()[1] else {}
        return find_effects(self.study, self.trial, tied)

    @property
    def widen(self) -> dict[str, str]:
        """``"low"`` or ``"high"`` for each parameter whose score still improves at that bound."""
        return {row.parameter: row.widen for row in self.effects.rows if row.widen}

    def as_dict(self) -> dict[str, Any]:
        return {
            "trial": self.trial.number if self.trial else None,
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
            return ["No trial has finished with a valid score, so there is no winner yet."]
        luck = (
            f"The winner's {self.record.metric} is the best of {self._tried} runs, so part of it "
            "may be luck. If training is random, expect a rerun to score worse."
        )
        said = [*self.confirmation(), self._gain()[0], luck * self._is_lucky]
        return [printable(sentence) for sentence in said if sentence]

    def confirmation(self) -> list[str]:
        """Those of the sentences that are about confirming runs, and not about a search."""
        if (confirmed := self.confirmed) is None:
            return []
        mean = f"a mean {self.record.metric} of {_with_interval(confirmed)}"
        result = f"Under {self._reruns}, trial {confirmed['trial']} has {mean}."
        return self._on_reruns(result, are_identical=self._are_identical)

    def on_parameters(self) -> list[str]:
        """Which of the winner's parameters mattered, their good values, and the limits on them."""
        return list(map(printable, [*self._on_importance(), *self._on_limits()]))

    def next_steps(self) -> list[str]:
        """What to widen, whether to go on, and how to tell luck."""
        said = [*self._on_ranges(), self._on_going_on(), *self._how_to_confirm()]
        return list(map(printable, said))

    @property
    def _are_identical(self) -> bool:
        values = (self.confirmed or {}).get("values") or ()
        return len(values) > 1 and len(set(values)) == 1

    def _gain(self) -> tuple[str, bool]:
        """A sentence, and whether it is a tie. Then no advice leaves the baseline's values out."""
        winner, baseline, unit = self.trial, self._baseline, f" in {self.record.metric}"
        if winner is None or baseline is None:
            return "", False
        if winner.number == baseline.number:
            errors = [t.user_attrs.get(keys.ERROR) for t in self._trials if not is_baseline(t)]
            if errors and all(errors):
                cause = f"The last one's error: {errors[-1]}"
                return f"Every other trial failed, so the baseline is the answer. {cause}", False
            return "Nothing beat the baseline, so it is the answer.", False
        if gain := (self.confirmed or {}).get("gain"):
            amount, (low, high) = _with_interval(gain, unit), gain.get("interval") or (0, 0)
            if low == high and (self._are_identical or not gain.get("interval")):
                runs = "In those runs" if self._are_identical else "From one run of each"
                return f"{runs}, the gain over the baseline is {amount}.", gain["mean"] <= 0
            if low > 0:
                return f"The winner beats the baseline by {amount}.", False
            return f"The gain over the baseline is within the noise: {amount}.", True
        if self.confirmed or not counts(baseline):
            cause = "failed in its confirming runs" if counts(baseline) else fate(baseline)
            return f"The gain is unknown, as the baseline {cause}.", False
        ours, theirs = winner.values[0], baseline.values[0]
        if (gained := self.record.sign * (ours - theirs)) <= 0:
            return f"The baseline's {self.record.metric} of {show(theirs)} was not beaten.", True
        scores = f"{show(gained)}{unit}: {show(ours)} against {show(theirs)}"
        return f"With one run of each, the winner beats the baseline by {scores}.", False

    def _on_limits(self) -> Iterator[str]:
        """A limit binds if it rules out good values, or a run that beat the winner."""
        if self.trial is None:
            return
        sign, to_beat = self.record.sign, self.trial.values[0]
        finished = (t for t in self._trials if t.state == TrialState.COMPLETE)
        better = (trial for trial in finished if sign * (trial.values[0] - to_beat) > 0)
        held: dict[str, list[str]] = {limit: [] for trial in better for limit in broken_by(trial)}
        for row in () if self.effects.doubt else self.effects.rows:
            for limit in row.line.binding() if row.line else ():
                held.setdefault(limit, []).append(row.parameter)
        for limit, names in held.items():
            loss = f"values of {listed(names)} that would score as well or better"
            yield f"The limit {limit} binds: it rules out {loss if names else 'a better run'}."

    def _on_importance(self) -> Iterator[str]:
        if self.effects.doubt:
            yield self.effects.doubt
        elif rows := [row for row in self.effects.rows if row.good_values]:
            first, *others = rows
            scope = "" if first is self.effects.rows[0] else "Of the winner's parameters, "
            yield f"{scope}{first.parameter} mattered most ({_importance(first)})."
            if named := [row for row in others if row.importance >= _MATTERS]:
                yield f"Next came {listed([f'{r.parameter} ({_importance(r)})' for r in named])}."

    def _on_ranges(self) -> list[str]:
        if not (ends := [f"the {side} end of {name}" for name, side in self.widen.items()]):
            return []
        # In doubt, a bound is named only because a winning baseline lies beyond it.
        claim = "winner lies beyond" if self.effects.doubt else "score is still improving at"
        ranges = "those ranges" if len(ends) > 1 else "that range"
        advice = f"Widen {ranges} in a new study, and give CABOILSampler this one as warm_start."
        # Read now, as the application works it out from `widen`.
        if overrides := storage.study_attrs(self.study).get(keys.STUDY_WIDEN):
            advice = f"To widen {ranges} and build on this study, run again with: {overrides}"
        return [f"The {claim} {listed(ends)}. {advice}"]

    def _on_going_on(self) -> str:
        if (ahead := outlook(self.study)) is None:
            unknown = "It is too early to say how much a longer search would gain."
            return f"{unknown} Go on if you can afford it."
        if not ahead:
            return "A longer search of the same space is unlikely to gain anything."
        most = f"{rounded(ahead, 2)} in {self.record.metric}"
        return f"Spending as much again is unlikely to gain more than {most}."


def _importance(row: Effect) -> str:
    return f"importance {row.importance:.0%}; good values: {row.good_values}"


def _with_interval(estimate: Mapping[str, Any], unit: str = "") -> str:
    """An interval of no width, which earlier releases stored, claims nothing."""
    mean, (low, high) = show(estimate["mean"]) + unit, estimate.get("interval") or (0, 0)
    return f"{mean} (90% interval {show(low)} to {show(high)})" if low < high else mean
