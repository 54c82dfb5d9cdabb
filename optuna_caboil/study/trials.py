"""The one reading of a stored trial: its run, cost and score, and which trial is the best.

The samplers, the pruner, the application and the report all go by it. It loads no torch.
"""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from optuna.distributions import BaseDistribution
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.policy.agreement import Agreement, agreement, best_of
from optuna_caboil.policy.runs import SCORE_LIMIT, Curve, Outcome, Role, Run
from optuna_caboil.study import costs, keys, storage
from optuna_caboil.study.spans import Span, continued

_BEGUN = frozenset(TrialState) - {TrialState.WAITING}


class Reading(NamedTuple):
    """A trial, and its run up to that trial's end."""

    trial: FrozenTrial
    run: Run
    cost: float | None  # What this trial paid.
    cost_is_estimate: bool
    score: float  # In the objective's own unit and direction. NaN if it does not count.
    span: Span
    run_cost: float | None  # What the span's trials paid.
    continued_by: int | None


class StudyReading(NamedTuple):
    trials: list[Reading]  # In the order in which they ended.
    agreement: Agreement


def sign_of(study: Study) -> float:
    """A score times this is better when it is higher."""
    return 1.0 if study.direction == StudyDirection.MAXIMIZE else -1.0


def numbered(trials: Iterable[FrozenTrial]) -> dict[int, FrozenTrial]:
    return {trial.number: trial for trial in trials}


def span_in(study: Study, trial: FrozenTrial) -> Span:
    is_resumed = continued(trial) is not None
    return Span.of(trial, numbered(storage.all_trials(study) if is_resumed else ()))


def read_trials(
    trials: Sequence[FrozenTrial], sign: float, states: Container[TrialState] = _BEGUN
) -> StudyReading:
    """Read those of a study's trials that have begun, or that are in one of these states."""
    begun = [trial for trial in trials if trial.state in _BEGUN]
    begun.sort(key=lambda trial: (trial.datetime_complete or datetime.max, trial.number))
    by_number, tally = numbered(begun), costs.tally_trials(begun)
    paid = dict(zip(by_number, tally.costs, strict=True))
    estimates = dict(zip(by_number, tally.estimated, strict=True))
    spans = {number: Span.of(trial, by_number) for number, trial in by_number.items()}
    successors = {span.trials[-2].number: n for n, span in spans.items() if len(span.trials) > 1}
    runs = {n: to_run(spans[n], sign) for n, trial in by_number.items() if trial.state in states}
    found = agreement(list(runs.values()))
    readings = [
        Reading(
            by_number[number],
            run,
            paid[number],
            estimates[number] is not None,
            sign * found.score(run),
            spans[number],
            costs.summed([paid[trial.number] for trial in spans[number].trials]),
            successors.get(number),
        )
        for number, run in runs.items()
    ]
    return StudyReading(readings, found)


def best_trial(
    study: Study,
    trials: Sequence[FrozenTrial] | None = None,
    state: TrialState = TrialState.COMPLETE,
) -> FrozenTrial | None:
    """The best of the study's finished trials, or of the runs that stand in another state."""
    trials = storage.all_trials(study) if trials is None else trials
    gone_on = {continued(trial) for trial in trials if trial.state != TrialState.FAIL}
    # The finished trials tell how any other is scored.
    readings = read_trials(trials, sign_of(study), (state, TrialState.COMPLETE)).trials
    standing = (r for r in readings if r.trial.state == state and r.trial.number not in gone_on)
    best = best_of(standing, sign_of(study))
    return None if best is None else best.trial


def confirmed_trial(study: Study, trials: Sequence[FrozenTrial]) -> FrozenTrial | None:
    """The one that won under fresh seeds, if any did. It counts before the best trial."""
    # The attribute's name is an ordinary word, which a user's own study may use too.
    noted = study.user_attrs.get(keys.CONFIRMED)
    number = noted.get("trial") if isinstance(noted, dict) and "mean" in noted else None
    return next((trial for trial in trials if trial.number == number), None)


def baseline_of(trials: Sequence[FrozenTrial]) -> FrozenTrial | None:
    """The trial of the user's own values, in whatever state: of several attempts, the last."""
    return next((trial for trial in reversed(trials) if keys.BASELINE in trial.system_attrs), None)


def params_of(trial: FrozenTrial) -> dict[str, Any]:
    """What it trained. A baseline may have a value that its distribution cannot hold."""
    return trial.params | trial.system_attrs.get(keys.BASELINE, {})


def was_lost(trial: FrozenTrial) -> bool:
    """Whether it failed only because its worker ended, which says nothing of its parameters."""
    if trial.state != TrialState.FAIL:
        return False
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
    if keys.BASELINE in trial.system_attrs:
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


def to_run(span: Span, sign: float) -> Run:
    trial = span.trials[-1]
    config = to_config(trial.params, trial.distributions)
    plan = trial.system_attrs.get(keys.PLAN, {})
    if trial.state == TrialState.RUNNING:
        # It may not have asked for all of its parameters yet.
        config = {**plan.get("config", {}), **config}
    outcome = _outcome(trial)
    value = None
    if outcome is Outcome.FINISHED:
        assert trial.value is not None
        value = max(-SCORE_LIMIT, min(sign * trial.value, SCORE_LIMIT))
    curve = Curve.of(span.reports, sign)
    role = role_of(trial) or Role.SEARCH
    replaced = {
        name: planned
        for name, planned in plan.get("config", {}).items()
        if name in trial.params and not math.isclose(planned, config.get(name, planned))
    }
    return Run(
        trial.number,
        config,
        outcome,
        role,
        value,
        curve,
        storage.constraints_of(trial),
        plan.get("repeats"),
        is_challenger=plan.get("challenger", False),
        is_paused=outcome is Outcome.STOPPED and keys.PAUSED in trial.system_attrs,
        planned=config | replaced if replaced else None,
        forced=frozenset(name for name in replaced if trial.distributions[name].single()),
    )


def _outcome(trial: FrozenTrial) -> Outcome:
    if trial.state == TrialState.RUNNING:
        return Outcome.RUNNING
    if trial.state == TrialState.COMPLETE:
        sound = trial.value is not None and math.isfinite(trial.value)
        return Outcome.FINISHED if sound else Outcome.FAILED
    if trial.state == TrialState.PRUNED:
        last = trial.last_step
        diverged = last is not None and not math.isfinite(trial.intermediate_values[last])
        return Outcome.DIVERGED if diverged else Outcome.STOPPED
    return Outcome.FAILED
