"""A search's *confirming runs*: its contenders, trained again under fresh seeds.

They are the trials of a study of their own, so they skew nothing that reads the search.
"""

import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.analysis import confirmation
from optuna_caboil.analysis.front import Front
from optuna_caboil.study import keys, storage
from optuna_caboil.study.table import read_table
from optuna_caboil.study.trials import (
    broken_by,
    has_timed_out,
    is_baseline,
    params_of,
    retried,
    sign_of,
)
from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.search.checkpoints import checkpoint_path, keep_only
from optuna_caboil.tune.storage.retries import is_owed_a_retry


class ConfirmingRuns:
    """The contenders are fixed when it is made. The runs are read anew by each method."""

    def __init__(self, study: optuna.Study, folder: Path) -> None:
        self.study, self.folder, self._sign = study, folder, sign_of(study)
        name, database = study.user_attrs[keys.CONFIRMS], storage.storage_of(study)
        self.search = optuna.load_study(study_name=name, storage=database, sampler=study.sampler)
        found = _contenders_of(self.search, study.user_attrs.get(keys.WINNERS, ()))
        self._has_front = len(study.directions) > 1
        self.contenders = {trial.number: trial for trial in found}
        self._baseline = next((t.number for t in found if is_baseline(t)), None)

    def wanted(self, seeds: int) -> list[tuple[int, int]]:
        """The contender and the round of each run that has yet to end."""
        # A front's rows are meant to be behind in one objective, so none is dropped.
        risk = 0.0 if self._has_front else confirmation.WRONG_DROP
        return confirmation.wanted_runs(self._scores(), seeds, self._baseline, wrong_drop=risk)

    def unstarted(self, seeds: int) -> list[tuple[int, int]]:
        begun = {(c, round_) for c, round_, run in self._attempts() if not run.state.is_finished()}
        return [place for place in self.wanted(seeds) if place not in begun]

    def ended(self) -> dict[int, dict[int, FrozenTrial]]:
        """Each contender's runs by their round, without those that will be run again."""
        ended: dict[int, dict[int, FrozenTrial]] = {number: {} for number in self.contenders}
        run_again = retried(storage.all_trials(self.study))
        for contender, round_, run in self._attempts():
            is_repeated = has_timed_out(run) or run.number in run_again or is_owed_a_retry(run)
            if run.state.is_finished() and not is_repeated:
                ended[contender][round_] = run
        return ended

    def best_first(self, contender: int) -> list[FrozenTrial]:
        """Its runs, without its failures."""
        runs = (run for run in self.ended().get(contender, {}).values() if failure_of(run) is None)
        return sorted(runs, key=lambda run: -self._sign * run.values[0])

    def best_kept(self, contender: int) -> FrozenTrial | None:
        """Its best run of those whose checkpoint is here."""
        runs = self.best_first(contender)
        return next((r for r in runs if checkpoint_path(self.folder, r.number).exists()), None)

    def keep_only_best_of(self, contenders: list[int], task: Task) -> None:
        # Listed first, or a run that ends meanwhile would lose its checkpoint.
        runs = storage.all_trials(self.study)
        kept = {run.number for run in map(self.best_kept, contenders) if run is not None}
        keep_only(runs, self.folder, task, kept)

    def verdict(self) -> dict[str, Any] | None:
        """As ``keys.CONFIRMED`` holds it. None until every contender has had a run."""
        if (found := self._of_front() if self._has_front else self._of_winner()) is None:
            return None
        return found | {"cost": read_table(self.study).tally.total, "failed": self.failures()}

    def _of_front(self) -> dict[str, Any] | None:
        standings = confirmation.standings(self._scores(), self._baseline, wrong_drop=0.0)
        rounds, rows = standings.rounds, []
        for contender, runs in self.ended().items():
            values = [runs[at].values for at in range(rounds) if failure_of(runs[at]) is None]
            rows.append(confirmation.front_row(contender, values, rounds))
        return {"rows": rows, "seeds": rounds} if any(row["values"] for row in rows) else None

    def _of_winner(self) -> dict[str, Any] | None:
        if (found := confirmation.verdict(self._scores(), self._baseline)) is None:
            return None
        return {
            "trial": found.winner,
            "values": [self._sign * value for value in found.values],
            **_stored(found.score.times(self._sign)),
            "gain": None if found.gain is None else _stored(found.gain),
        }

    def failures(self) -> list[dict[str, Any]]:
        return [
            {"trial": contender, "seed": run.user_attrs[keys.CONFIRMING]["seed"], "error": error}
            for contender, runs in self.ended().items()
            for run in runs.values()
            if (error := failure_of(run))
        ]

    def _scores(self) -> confirmation.Scores:
        return {
            contender: {
                round_: math.nan if failure_of(run) else self._sign * run.values[0]
                for round_, run in runs.items()
            }
            for contender, runs in self.ended().items()
        }

    def _attempts(self) -> Iterator[tuple[int, int, FrozenTrial]]:
        # Matched by their parameters, so they also count for a later trial with the same ones.
        for run in storage.all_trials(self.study):
            if note := run.user_attrs.get(keys.CONFIRMING):
                for number, contender in self.contenders.items():
                    if note["params"] == params_of(contender):
                        yield number, note["round"], run


def _contenders_of(search: optuna.Study, past_winners: Collection[int]) -> list[FrozenTrial]:
    """The best finished trials that meet the constraints and differ, the best first.

    The baseline is among them, and so is a past winner, which luckier trials must not crowd out.
    Of a front, they are the baseline and the rows that are shown.
    """
    if len(search.directions) > 1:
        return [row.trial for row in Front(search, confirmed=False).rows]
    finished = [row for row in read_table(search).rows if row.trial.state == TrialState.COMPLETE]
    scored = [row for row in finished if not math.isnan(row.score)]
    ranked = [row.trial for row in sorted(scored, key=lambda row: -sign_of(search) * row.score)]
    chosen = list(filter(is_baseline, ranked))
    places = confirmation.CONTENDERS + len(chosen)
    for trial in ranked:
        has_place = len(chosen) < places or trial.number in past_winners
        if has_place and params_of(trial) not in map(params_of, chosen):
            chosen.append(trial)
    return sorted(chosen, key=ranked.index)


def failure_of(run: FrozenTrial) -> str | None:
    """Why a run that has ended has no score that counts."""
    if run.state == TrialState.FAIL:
        return run.user_attrs.get(keys.ERROR, "its worker was lost.")
    if run.state != TrialState.COMPLETE or not all(map(math.isfinite, run.values)):
        return "it ended without a finite score."
    broken = broken_by(run)
    return f"it breaks {' and '.join(broken)}." if broken else None


def _stored(estimate: confirmation.Estimate) -> dict[str, Any]:
    return {"mean": estimate.mean, "interval": estimate.interval and list(estimate.interval)}
