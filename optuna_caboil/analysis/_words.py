"""What the answers of one objective and of several both say."""

import math
from collections.abc import Mapping
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study import keys


def fresh_seeds(count: int) -> str:
    return f"{count} fresh seed{'s' * (count != 1)}"


def failed_runs(confirmed: Mapping[str, Any]) -> list[str]:
    return [
        f"The confirming run of trial {run['trial']} with seed {run['seed']} failed: {run['error']}"
        for run in confirmed.get("failed") or ()
    ]


def fate(baseline: FrozenTrial) -> str:
    """Why it has no score that counts."""
    if baseline.state == TrialState.FAIL:
        error = baseline.user_attrs.get(keys.ERROR)
        return f"failed ({error})" if error else "failed"
    if baseline.state != TrialState.COMPLETE:
        return "did not finish"
    has_score = all(map(math.isfinite, baseline.values))
    return "breaks a constraint" if has_score else "has no finite score"
