"""Reads the studies that a sampler starts warm from. Nothing is written to them."""

import warnings
from collections.abc import Sequence

import numpy as np
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.policy.forecast import final_scores
from optuna_caboil.policy.sources import EarlierStudy
from optuna_caboil.study import storage
from optuna_caboil.study.reader import Reader
from optuna_caboil.study.spans import Span
from optuna_caboil.study.trials import confirmed_trial, numbered, params_of, sign_of, to_run

# To bound think time, the first studies are modelled closely and the others roughly.
_FITTED_STUDIES = 3
_TRIALS_IF_FITTED, _TRIALS_OTHERWISE = 60, 20


def read_earlier(studies: Sequence[Study]) -> list[EarlierStudy]:
    found: list[EarlierStudy] = []
    for study in studies:
        storage.check_format(study)
        if len(study.directions) > 1:
            skip(study.study_name, "has several objectives")
        elif (read := _read(study, is_fitted=len(found) < _FITTED_STUDIES)) is None:
            skip(study.study_name, "has no trial with parameters and a score")
        else:
            found.append(read)
    return found


def skip(name: str, cause: str) -> None:
    warnings.warn(f"optuna-caboil: {skipped(name, cause)}", stacklevel=2)


def skipped(name: str, cause: str) -> str:
    return f"warm_start skips the study {name!r}, which {cause}."


def _read(study: Study, is_fitted: bool) -> EarlierStudy | None:
    sign = sign_of(study)
    count = _TRIALS_IF_FITTED if is_fitted else _TRIALS_OTHERWISE
    stored = storage.all_trials(study)
    by_number = numbered(stored)
    spans = (Span.of(trial, by_number) for trial in _worth_reading(stored, sign, count))
    trials = list(numbered(trial for span in spans for trial in span.trials).values())
    history = Reader(sign, fidelity=None, max_steps=None, notices=None).read(trials, budget=None)
    if not history.informative:
        return None
    scores = final_scores(history)
    worst = min(score for _, score in scores)
    # A value that was returned counts before one that is only forecast.
    leader, _ = max(scores, key=lambda p: (not p[0].violates, p[0].value is not None, p[1]))
    best = confirmed_trial(study, stored) or next(t for t in trials if t.number == leader.number)
    scores += [(run, worst) for run in history.failed]
    curve = to_run(Span.of(best, by_number), sign).curve
    return EarlierStudy(study.study_name, history, scores, params_of(best), curve, is_fitted)


def _worth_reading(trials: Sequence[FrozenTrial], sign: float, count: int) -> list[FrozenTrial]:
    """The best finished trials, and an even spread of the rest."""
    ended = [trial for trial in trials if trial.state.is_finished()]
    if len(ended) <= count:
        return ended

    def merit(trial: FrozenTrial) -> tuple[bool, float]:
        is_feasible = all(value <= 0 for value in storage.constraints_of(trial).values())
        return is_feasible and bool(np.isfinite(trial.values[0])), sign * trial.values[0]

    finished = [trial for trial in ended if trial.state == TrialState.COMPLETE]
    best = sorted(finished, key=merit, reverse=True)[: count // 3]
    spread = np.linspace(0, len(ended) - 1, count - len(best)).astype(int)
    numbers = {trial.number for trial in (*best, *(ended[index] for index in spread))}
    return [trial for trial in ended if trial.number in numbers]
