"""Reads the studies that a sampler starts warm from. Nothing is written to them."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.models.endings import Endings
from optuna_caboil.models.scores import final_scores, normal_ranks
from optuna_caboil.models.transfer import EarlierStudy
from optuna_caboil.study import storage
from optuna_caboil.study.notices import Notices
from optuna_caboil.study.resumption import RunHistory
from optuna_caboil.study.table import Reader
from optuna_caboil.study.trials import broken_by, numbered, params_of, signs_of
from optuna_caboil.study.winner import confirmed_trial

_TRIALS_READ = 60  # Of each study, to bound think time.


def read_earlier(studies: Sequence[Study]) -> list[EarlierStudy]:
    found: list[EarlierStudy] = []
    for study in studies:
        storage.check_format(study)
        if not (read := _read(study)):
            skip(study.study_name, "has no trial with parameters and a score")
        found += read
    return found


def matched(earlier: Sequence[EarlierStudy], study: Study) -> list[EarlierStudy]:
    """Each in the place of the study's objective of the same name.

    Places count if either study names none. Two studies of one objective match under any names.
    """
    names, found = storage.metric_names(study), []
    for old in earlier:
        if not names or not old.metrics or len(names) == len(old.metrics) == 1:
            found.append(old)
        elif (metric := old.metrics[old.objective]) in names:
            found.append(replace(old, objective=names.index(metric)))
        elif not set(old.metrics) & set(names):
            cause = f"has the metrics {', '.join(old.metrics)}, and none of {', '.join(names)}"
            Notices(study).warn_once(f"other metrics {old.name}", skipped(old.name, cause))
    return found


def skip(name: str, cause: str) -> None:
    warnings.warn(f"optuna-caboil: {skipped(name, cause)}", stacklevel=2)


def skipped(name: str, cause: str) -> str:
    return f"warm_start skips the study {name!r}, which {cause}."


def _read(study: Study) -> list[EarlierStudy]:
    """One for each objective that has scores."""
    signs, stored = signs_of(study), storage.all_trials(study)
    name, metrics = study.study_name, study.metric_names or ()
    by_number, found = numbered(stored), []
    histories = (
        RunHistory.of(trial, by_number) for trial in _worth_reading(stored, signs[0], _TRIALS_READ)
    )
    table = Reader(*signs).read([trial for history in histories for trial in history.trials])
    for objective, runs in enumerate(table.objectives()):
        with np.errstate(all="ignore"):
            scores = final_scores(Endings(runs), learns=not objective)
        if not scores:
            continue
        # A value that was returned counts before one that is only forecast.
        leader = max(scores, key=lambda r: (not r.violates, r.value is not None, scores[r]))
        best = params_of(confirmed_trial(study, stored) or by_number[leader.number])
        scores |= dict.fromkeys(() if objective else runs.failed, min(scores.values()))
        units, ranks = runs.units([*scores]), normal_ranks(np.array([*scores.values()]))
        found.append(EarlierStudy(name, best, runs.space, units, ranks, objective, metrics))
    return found


def _worth_reading(trials: Sequence[FrozenTrial], sign: float, count: int) -> list[FrozenTrial]:
    """The best finished trials, and an even spread of the rest."""
    ended = [trial for trial in trials if trial.state.is_finished()]
    if len(ended) <= count:
        return ended

    def merit(trial: FrozenTrial) -> tuple[bool, float]:
        return not broken_by(trial) and bool(np.isfinite(trial.values[0])), sign * trial.values[0]

    finished = [trial for trial in ended if trial.state == TrialState.COMPLETE]
    best = sorted(finished, key=merit, reverse=True)[: count // 3]
    spread = np.linspace(0, len(ended) - 1, count - len(best)).astype(int)
    numbers = {trial.number for trial in (*best, *(ended[index] for index in spread))}
    return [trial for trial in ended if trial.number in numbers]
