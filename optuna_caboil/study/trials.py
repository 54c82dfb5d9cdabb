"""What one stored trial says: its parameters, its role and its run."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.models.run import SCORE_LIMIT, Curve, Outcome, Role, Run
from optuna_caboil.study import keys, storage
from optuna_caboil.study.reports import last_report
from optuna_caboil.study.resumption import RunHistory, continued

_OPENING_TRIALS = 20  # A default that comes later joins a search that knows better.


def signs_of(study: Study) -> list[float]:
    """For each objective: a score times this is better when it is higher."""
    return [1.0 if way == StudyDirection.MAXIMIZE else -1.0 for way in study.directions]


def sign_of(study: Study) -> float:
    """That of the first objective."""
    return signs_of(study)[0]


def numbered(trials: Iterable[FrozenTrial]) -> dict[int, FrozenTrial]:
    return {trial.number: trial for trial in trials}


def history_of(study: Study, trial: FrozenTrial) -> RunHistory:
    is_resumed = continued(trial) is not None
    return RunHistory.of(trial, numbered(storage.all_trials(study) if is_resumed else ()))


def is_baseline(trial: FrozenTrial) -> bool:
    """Whether it runs the user's own values."""
    return keys.BASELINE in trial.system_attrs


def baseline_of(trials: Sequence[FrozenTrial]) -> FrozenTrial | None:
    """In whatever state: of several attempts, the last."""
    return next(filter(is_baseline, reversed(trials)), None)


def own_params(trials: Iterable[FrozenTrial]) -> dict[str, Any]:
    """The values that the user began the study with: a default's, or those enqueued first."""
    for trial in islice(trials, _OPENING_TRIALS):
        if is_baseline(trial) or (trial.number == 0 and keys.FIXED_PARAMS in trial.system_attrs):
            return dict(trial.params)
    return {}


def is_finishing_run(trial: FrozenTrial) -> bool:
    return keys.FINISHING_RUN in trial.system_attrs


def is_confirming(trial: FrozenTrial) -> bool:
    return keys.CONFIRMING in trial.user_attrs


def has_timed_out(trial: FrozenTrial) -> bool:
    return trial.user_attrs.get(keys.STOP_REASON, "").startswith(keys.TIMED_OUT)


def has_score(trial: FrozenTrial) -> bool:
    """Optuna gives a stopped trial its last report for a value, but only with one objective."""
    if trial.state == TrialState.PRUNED and (last := last_report(trial)):
        return not math.isnan(last[1][0] or 0)
    return trial.values is not None


def broken_by(trial: FrozenTrial) -> list[str]:
    """The names of the constraints that it breaks."""
    return [name for name, excess in storage.constraints_of(trial).items() if not excess <= 0]


def params_of(trial: FrozenTrial) -> dict[str, Any]:
    """What it trained. A baseline may have a value that its distribution cannot hold."""
    return trial.params | trial.system_attrs.get(keys.BASELINE, {})


def was_lost(trial: FrozenTrial) -> bool:
    """Whether it failed only because its worker ended, which says nothing of its parameters."""
    if trial.state != TrialState.FAIL:
        return False
    if keys.INTERRUPTED in trial.system_attrs:
        return True
    if keys.WORKER in trial.system_attrs:
        return keys.ERROR not in trial.user_attrs
    # Our sampler began it, and was not there to end it.
    return keys.THINK_SECONDS in trial.user_attrs and keys.COST_SOURCE not in trial.user_attrs


def earlier_attempts(trial: FrozenTrial) -> Sequence[int]:
    """The numbers of the interrupted trials that this one runs again."""
    return trial.system_attrs.get(keys.RETRY_HISTORY, ())


def retried(trials: Iterable[FrozenTrial]) -> set[int]:
    """The numbers of the interrupted trials that one of these runs again."""
    return {number for trial in trials for number in earlier_attempts(trial)}


def parameter_order(trial: FrozenTrial) -> list[str]:
    """Its parameters' names, the same in every process: a storage may return them in any order."""
    asked = [name for name in trial.system_attrs.get(keys.ORDER, ()) if name in trial.distributions]
    return list(dict.fromkeys([*asked, *sorted(trial.distributions)]))


def role_of(trial: FrozenTrial) -> Role | None:
    if is_baseline(trial):
        return Role.LEADER
    plan = trial.system_attrs.get(keys.PLAN)
    return None if plan is None else Role(plan["role"])


def to_config(
    params: Mapping[str, Any], distributions: Mapping[str, BaseDistribution]
) -> dict[str, float]:
    """Parameters as numbers, less any that their distribution cannot express."""
    config = {}
    for name, value in params.items():
        try:
            number = float(distributions[name].to_internal_repr(value))
        except (KeyError, ValueError):
            continue
        if math.isfinite(number):
            config[name] = number
    return config


def to_run(history: RunHistory, signs: Sequence[float]) -> Run:
    """As the first objective sees it."""
    trial = history.trials[-1]
    config = to_config(trial.params, trial.distributions)
    plan = trial.system_attrs.get(keys.PLAN, {})
    if trial.state == TrialState.RUNNING:
        # It may not have asked for all of its parameters yet.
        config = {**plan.get("config", {}), **config}
    outcome = _outcome(trial)
    role = role_of(trial) or Role.SEARCH
    replaced = {
        name: planned
        for name, planned in plan.get("config", {}).items()
        if name in trial.params and not math.isclose(planned, config.get(name, planned))
    }
    run = partial(
        Run,
        trial.number,
        config,
        outcome,
        role,
        constraints=storage.constraints_of(trial),
        repeats=plan.get("repeats"),
        is_paused=outcome is Outcome.STOPPED and keys.PAUSED in trial.system_attrs,
        meant=config | replaced if replaced else None,
        ranges={
            name: (asked.low, asked.high)
            for name, asked in trial.distributions.copy().items()
            if isinstance(asked, FloatDistribution | IntDistribution)
        },
    )

    def scores(objective: int) -> tuple[float | None, Curve | None]:
        sign, value = signs[objective], None
        if outcome is Outcome.FINISHED:
            value = max(-SCORE_LIMIT, min(sign * trial.values[objective], SCORE_LIMIT))
        return value, Curve.of(history.reports_of(objective), sign)

    return run(*scores(0), others=tuple(run(*scores(k)) for k in range(1, len(signs))))


def _outcome(trial: FrozenTrial) -> Outcome:
    if trial.state == TrialState.RUNNING:
        return Outcome.RUNNING
    if trial.state == TrialState.COMPLETE:
        sound = all(map(math.isfinite, trial.values))
        return Outcome.FINISHED if sound else Outcome.FAILED
    if trial.state == TrialState.PRUNED:
        _, values = last_report(trial) or (0, ())
        diverged = not all(math.isfinite(value or 0) for value in values)
        return Outcome.DIVERGED if diverged else Outcome.STOPPED
    return Outcome.FAILED
