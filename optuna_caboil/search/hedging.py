"""Decides when to run a space-filling point to its end, in case good runs learn late."""

import numpy as np

from optuna_caboil.search.history import History
from optuna_caboil.search.runs import Curve, Role

# Hedges may take this share of what has been spent since the last real improvement.
SHARE = 0.3
_REAL_IMPROVEMENT = 0.05  # Of the distance from the median run to the best.
_CLEAR_RISE = 3.0


def hedge_is_due(history: History) -> bool:
    if not any(run.curve for run in history.finished) or history.leader is None:
        return False
    if not _learning_was_seen(history):
        return True
    runs = history.contenders
    peaks = np.array([run.peak for run in runs])
    near_best = peaks >= peaks.max() - _REAL_IMPROVEMENT * (peaks.max() - np.median(peaks))
    improved_at = runs[int(near_best.argmax())].number
    since = [run for run in history.runs if run.number > improved_at]
    full_run = np.median(history.weights(history.finished))
    costs = history.weights(since)
    hedged = sum(
        full_run if run in history.pending else cost
        for run, cost in zip(since, costs, strict=True)
        if run.role is Role.HEDGE
    )
    return bool(hedged + full_run <= SHARE * costs.sum())


def _learning_was_seen(history: History) -> bool:
    return any(run.curve and _rises(run.curve) for run in history.finished)


def _rises(curve: Curve) -> bool:
    if len(curve.scores) < 4:
        return True
    jitter = np.median(np.abs(np.diff(curve.scores)))
    return bool(curve.scores[-3:].mean() - curve.scores[0] > _CLEAR_RISE * jitter)
