"""Searched options that change nothing, as when the script never reads them.

The evidence is runs with other values and the very same score at every step. An option that matters
little changes some digit. So does chance, beside which nothing can be told.
"""

from collections import defaultdict
from collections.abc import Sequence

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study import keys, storage
from optuna_caboil.study.reports import reports_of
from optuna_caboil.study.trials import has_score, params_of
from optuna_caboil.study.winner import best_trial
from optuna_caboil.tune.config.space import Parameter, SearchSpace
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.output.quiet import say_once

# Runs that learn nothing may well tie, as at the accuracy of a guess.
_RUNS_THAT_LEARN, _FLAT_RUNS = 4, 6
_RUNS_BEFORE_A_SHARED_SEED = 3
_VALUES_COMPARED = 3
_CHECK = "Check that the script reads it, and that no config overrides it."


def end_if_options_are_idle(space: SearchSpace, study: optuna.Study) -> None:
    """After each trial. If none has an effect the search ends, though only once."""
    scored = [trial for trial in storage.all_trials(study) if has_score(trial)]
    searched = [parameter for parameter in space.parameters if len(parameter.extremes()) > 1]
    runs = scored if _are_alike(scored) else _of_one_seed(scored)
    if not _are_alike(runs) or len(runs) < 2:
        for parameter in (p for p in searched if _is_idle(p, scored)):
            fact = "Runs that differ only in it have had the same score at every step."
            say_once(f"{parameter.name} has had no effect so far. {fact} {_CHECK}")
        return
    varied = [p.name for p in searched if len({repr(params_of(t).get(p.name)) for t in runs}) > 1]
    points = _count_points(runs)
    # The pruner stops a run that repeats a curve. It counts half, as an option may matter late.
    whole = _count_points([trial for trial in runs if trial.state == TrialState.COMPLETE])
    evidence = (points + whole) / 2 if whole > 1 else 0
    enough = _RUNS_THAT_LEARN if any(map(_learns, runs)) else _FLAT_RUNS
    fact = f"{' or '.join(varied)} had no effect: {points} runs with other values scored the same"
    if evidence >= enough and keys.STUDY_WAS_IDLE not in storage.study_attrs(study):
        storage.set_study_attr(study, keys.STUDY_WAS_IDLE, True)
        raise TuneError(
            f"{fact} at every step, so the search stops.\n{_CHECK} If it does matter at other "
            "values, run the command again."
        )
    if varied and whole == len(space.points(enough)):  # There are no more to try.
        say_once(f"{fact} at every step. {_CHECK}")


def telling_seed(trial: FrozenTrial, study: optuna.Study) -> int | None:
    """An earlier run's seed for this one, as a new seed would hide that the options do nothing.

    One run of a search gets the best run's. More do so only for as long as they score the same.
    """
    others = [t for t in storage.all_trials(study) if has_score(t) or t.state == TrialState.RUNNING]
    others = [other for other in others if keys.TRAINING_SEED in other.user_attrs]
    best, runs = best_trial(study), _of_one_seed(others)
    if best is None or sum(map(has_score, others)) < _RUNS_BEFORE_A_SHARED_SEED:
        return None
    runs = runs if len(runs) > 1 else [best]
    is_open = len(runs) < _FLAT_RUNS and all(map(has_score, runs)) and _are_alike(runs)
    is_new = trial.params not in map(params_of, runs)
    return runs[0].user_attrs.get(keys.TRAINING_SEED) if is_open and is_new else None


def _of_one_seed(runs: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """The most that share one."""
    groups = defaultdict(list)
    for trial in runs:
        groups[trial.user_attrs.get(keys.TRAINING_SEED, trial.number)].append(trial)
    return max(groups.values(), key=len, default=[])


def _is_idle(parameter: Parameter, runs: Sequence[FrozenTrial]) -> bool:
    """It must show beside two settings of the others, as it may matter only under one."""
    groups = defaultdict(list)
    for trial in runs:
        if parameter.name in (params := params_of(trial)):
            value = repr(params.pop(parameter.name))
            groups[repr(sorted(params.items()))].append((value, trial))
    needed = len(parameter.values(_VALUES_COMPARED) or range(_VALUES_COMPARED))
    shown = sum(len(dict(group)) >= needed for group in groups.values())
    return shown >= 2 and all(_are_alike([run for _, run in group]) for group in groups.values())


def _count_points(runs: Sequence[FrozenTrial]) -> int:
    return len({repr(sorted(params_of(trial).items())) for trial in runs})


def _learns(trial: FrozenTrial) -> bool:
    return len(set(reports_of(trial).values())) > 1


def _are_alike(runs: Sequence[FrozenTrial]) -> bool:
    """Stopped ones, as far as they got."""
    scores: dict[int, float] = {}
    for trial in runs:
        if any(scores.setdefault(step, own) != own for step, own in reports_of(trial).items()):
            return False
    finished = (trial for trial in runs if trial.state == TrialState.COMPLETE)
    ends = {
        repr([t.values, len(reports_of(t)), t.user_attrs.get(keys.CONSTRAINED)]) for t in finished
    }
    return len(ends) <= 1
