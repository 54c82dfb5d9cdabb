"""What the answers of one objective and of several both say."""

import math
from collections.abc import Mapping
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.analysis.text import counted, printable, show
from optuna_caboil.study import keys


def reruns(confirmed: Mapping[str, Any]) -> str:
    """How a contender was trained again. A command without ``{seed}`` is only repeated."""
    count = confirmed.get("seeds") or len(confirmed.get("values") or ())
    return counted(count, "fresh seed" if confirmed.get(keys.SEEDED, True) else "plain repeat")


def mean_of(confirmed: Mapping[str, Any]) -> str:
    return f"as the mean of {reruns(confirmed)}"


def confirmation(
    result: str, confirmed: Mapping[str, Any], cost_unit: str, is_identical: bool
) -> list[str]:
    said = [f"{result} Confirming cost {show(confirmed.get('cost'))} {cost_unit}."]
    is_seeded = confirmed.get(keys.SEEDED, True)
    if is_identical:
        remedy = "Check that your code uses the seed." if is_seeded else "Give the command {seed}."
        said.append(f"Those runs all scored the same, so they say nothing about luck. {remedy}")
    for run in confirmed.get("failed") or ():
        seed = f" with seed {run['seed']}" if is_seeded else ""
        said.append(f"The confirming run of trial {run['trial']}{seed} failed: {run['error']}")
    return list(map(printable, said))


def how_to_confirm(winner: FrozenTrial) -> str:
    if keys.TRAINING_SEED in winner.user_attrs:  # Only the command stores it.
        return "To see how much is luck, run the same command again with confirm=3."
    return f"To see how much is luck, train trial {winner.number}'s parameters a few more times."


def fate(baseline: FrozenTrial) -> str:
    """Why it has no score that counts."""
    if baseline.state == TrialState.FAIL:
        error = baseline.user_attrs.get(keys.ERROR)
        return f"failed ({error})" if error else "failed"
    if baseline.state != TrialState.COMPLETE:
        return "did not finish"
    has_score = all(map(math.isfinite, baseline.values))
    return "breaks a constraint" if has_score else "has no finite score"
