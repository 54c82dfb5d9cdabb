"""Small studies whose every number a test states."""

import optuna
from optuna.distributions import FloatDistribution
from optuna.trial import TrialState, create_trial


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
