"""What each run would have returned at full length, so that short and long runs can be ranked."""

import math
from collections import defaultdict

import numpy as np

from optuna_caboil.policy.history import MAX_MODELLED, History, representative
from optuna_caboil.policy.runs import Curve, Run


def final_scores(history: History) -> list[tuple[Run, float]]:
    """A finished run keeps its value. A shorter one gains what longer runs did from its step.

    That gain also bridges a curve that turns down, or that is on another scale than the value.
    """
    runs = representative(history.informative, MAX_MODELLED)
    scores = {run: run.value for run in runs if run.value is not None}
    by_halvings: defaultdict[int, list[tuple[Run, Curve]]] = defaultdict(list)
    for run in runs:
        if run.value is None and run.curve:
            halvings = math.ceil(-math.log2(history.reached(run)) - 1e-9)
            by_halvings[halvings].append((run, run.curve))
    for _, group in sorted(by_halvings.items()):
        step = sorted(curve.length for _, curve in group)[len(group) // 2]
        gains = [score - run.curve.best_at(step) for run, score in scores.items() if run.curve]
        gain = float(np.median(gains)) if gains else 0.0
        scores |= {run: curve.peak + gain for run, curve in group}
    poor = np.quantile(list(scores.values()), 0.25, method="lower")
    unscored = history.stopped_without_score(history.curves_rank_runs)
    return [*scores.items(), *((run, float(poor)) for run in unscored)]
