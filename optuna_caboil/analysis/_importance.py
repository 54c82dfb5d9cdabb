"""How much each parameter matters: the geometric mean of two estimates, which err differently.

A search seldom tries poor values of the parameter that matters most, so a model underrates it.
That the best runs crowd into a part of its range gives it away, but runs also crowd by chance.
"""

import inspect
import math
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import optuna
from optuna.importance import PedAnovaImportanceEvaluator
from optuna.trial import FrozenTrial, create_trial

_BEST_SHARE = 0.4
_LEAST_CROWDING = 1e-3  # So that the model decides where nothing crowds.


def importances(
    variances: Mapping[str, float], scored: Sequence[tuple[FrozenTrial, float]]
) -> dict[str, float]:
    """Shares that sum to 1, from a model's variances and the trials' scores at full length."""
    crowding = _crowding(scored)
    means = {
        name: math.sqrt(variance * max(crowding.get(name, 0), _LEAST_CROWDING))
        for name, variance in variances.items()
    }
    total = sum(means.values())
    return {name: mean / total if total else 1 / len(means) for name, mean in means.items()}


def _crowding(scored: Sequence[tuple[FrozenTrial, float]]) -> dict[str, float]:
    """Optuna's PED-ANOVA. It reads finished trials only, so it gets a copy in which all are."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # Or it announces the copy.
    try:
        copy = optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler())
    finally:
        optuna.logging.set_verbosity(verbosity)
    for trial, score in scored:
        with suppress(ValueError):  # An enqueued trial may lie outside its distributions.
            params, distributions = trial.params, trial.distributions
            copy.add_trial(create_trial(params=params, distributions=distributions, value=score))
    if not copy.trials:
        return {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about the copy, which the user never made.
        known = inspect.signature(PedAnovaImportanceEvaluator).parameters
        name = "target_quantile" if "target_quantile" in known else "baseline_quantile"  # Optuna 4.
        options: dict[str, Any] = {name: _BEST_SHARE, "evaluate_on_local": False}
        evaluator = PedAnovaImportanceEvaluator(**options)
        found = evaluator.evaluate(copy)
        # Optuna 4 leaves out a parameter that only some trials ask for, unless it is named.
        asked = Counter(name for trial in copy.trials for name in trial.params)
        for name in sorted(asked.keys() - found.keys()):
            found[name] = evaluator.evaluate(copy, [name])[name] * asked[name] / len(copy.trials)
    total = sum(found.values())
    return {name: each / total if total else 1 / len(found) for name, each in found.items()}
