"""Small generated problems, and shorthands for running them."""

import math

import optuna
from optuna.trial import TrialState

from optuna_caboil import CABOILSampler


def create(sampler=None, pruner=None, direction="maximize", **kwargs):
    return optuna.create_study(
        direction=direction,
        sampler=sampler or CABOILSampler(seed=0),
        pruner=pruner or optuna.pruners.NopPruner(),
        **kwargs,
    )


def run(objective, n_trials, sampler=None, pruner=None, direction="maximize", catch=(), **kwargs):
    study = create(sampler, pruner, direction, **kwargs)
    study.optimize(objective, n_trials=n_trials, catch=catch)
    return study


def hill(trial):
    """Highest, at 0, where x = 0.3 and y = 0.7."""
    x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
    trial.set_user_attr("cost", 1.0)
    return -((x - 0.3) ** 2) - (y - 0.7) ** 2


def saturating(trial):
    """A curve by step that tends to at most 1, where x = 0.3 and y = 0.7."""
    x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
    plateau = math.exp(-3 * (x - 0.3) ** 2 - 3 * (y - 0.7) ** 2)
    return lambda step: plateau * (1 - 0.6 * math.exp(-step / 3))


def train(trial, curve, steps, step_cost=1.0, label=lambda step: step, best=max):
    scores = []
    for step in range(1, steps + 1):
        scores.append(curve(step))
        trial.set_user_attr("cost", step * step_cost)
        trial.report(scores[-1], label(step))
        if step < steps and trial.should_prune():
            raise optuna.TrialPruned
    return best(scores)


def learning(trial, steps=20):
    return train(trial, saturating(trial), steps)


def follow(study, scores, x=None, label=lambda step: step):
    """Run one trial that reports these scores, and return it."""
    if x is not None:
        study.enqueue_trial({"x": x})

    def objective(trial):
        trial.suggest_float("x", 0, 1)
        return train(trial, lambda step: scores[step - 1], len(scores), label=label)

    study.optimize(objective, n_trials=1)
    return study.trials[-1]


def add_stopped(study, curves, system_attrs=None):
    """A stopped run for each value of x, with these reports."""
    for x, reports in curves.items():
        trial = optuna.create_trial(
            state=TrialState.PRUNED,
            params={"x": x},
            distributions={"x": optuna.distributions.FloatDistribution(0, 1)},
            intermediate_values=reports,
            user_attrs={"cost": len(reports)},
            system_attrs=system_attrs,
        )
        study.add_trial(trial)


def set_constraint(trial, name, value):
    if hasattr(trial, "set_constraint"):
        trial.set_constraint(name, value)
    else:  # Optuna 4.
        trial.storage.set_trial_system_attr(trial._trial_id, f"constraints:{name}", value)


def params(study, name):
    return [trial.params[name] for trial in study.trials if name in trial.params]


def in_state(trials, state):
    return [trial for trial in trials if trial.state == TrialState[state]]


def role(trial):
    return trial.system_attrs["caboil:plan"]["role"]
