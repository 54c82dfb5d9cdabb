"""Small studies whose every number a test states."""

import optuna
from optuna.distributions import FloatDistribution
from optuna.trial import TrialState, create_trial

from optuna_caboil.study import keys


def trial(score, cost=None, *, curve=(), state=TrialState.COMPLETE, system=None, **attrs):
    return create_trial(
        state=state,
        value=score,
        params={"x": 0.5},
        distributions={"x": FloatDistribution(0, 1)},
        intermediate_values=dict(enumerate(curve, start=1)),
        user_attrs=attrs if cost is None else {"cost": cost, **attrs},
        system_attrs=system,
    )


def stopped(curve, cost, **attrs):
    return trial(curve[-1], cost, curve=curve, state=TrialState.PRUNED, **attrs)


def failed(cost):
    return trial(None, cost, state=TrialState.FAIL)


def going_on(number, reports, cost, state=TrialState.COMPLETE, **attrs):
    """A trial that continues the one with this number, and has a row for each of its reports."""
    score = reports[max(reports)] if state == TrialState.COMPLETE else None
    rows = [{"epoch": step, "score": value} for step, value in reports.items()]
    made = trial(
        score, cost, state=state, system={keys.CONTINUES: number, keys.EPOCHS: rows}, **attrs
    )
    made.intermediate_values = reports
    return made


def resumed_study():
    """A run is paused in trial 0, killed past its checkpoint in trial 2, and ends in trial 3."""
    logs = {
        keys.EPOCHS: [{"epoch": 1, "score": 0.5}],
        keys.CONFUSION: {"epoch": 1, "matrix": [[1]]},
    }
    return study(
        "s",
        [
            stopped([0.5], 1, system=logs, stop_reason="paused", predicted_cost=12.0),
            stopped([0.6], 2, stop_reason="paused"),
            going_on(0, {2: 0.7, 3: 0.1}, 4, TrialState.FAIL),
            going_on(2, {3: 0.8, 4: 0.9}, 8, predicted_cost=13.5),
        ],
    )


def study(name, trials, *, direction="maximize", storage=None, **attrs):
    """``trials`` holds trials, or pairs of score and cost."""
    made = optuna.create_study(study_name=name, direction=direction, storage=storage)
    for key, value in attrs.items():
        made.set_user_attr(key, value)
    made.add_trials(trial(*each) if isinstance(each, tuple) else each for each in trials)
    return made


def runs(method, per_seed, **options):
    return [
        study(f"{method}/{seed}", trials, method=method, seed=seed, **options)
        for seed, trials in enumerate(per_seed)
    ]


def searched(objective, trials=40, sampler=None, **options):
    made = optuna.create_study(sampler=sampler or optuna.samplers.RandomSampler(seed=0), **options)
    made.optimize(objective, n_trials=trials)
    return made
