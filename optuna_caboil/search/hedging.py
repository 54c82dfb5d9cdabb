"""Decides when to run a space-filling point to its end, in case good runs learn late."""

import numpy as np

from optuna_caboil.search.history import History
from optuna_caboil.search.runs import Role

# Hedges may take this share of what has been spent since the last real improvement.
_SHARE = 0.15
_SHARE_FOR_LATE_LEARNERS = 0.75
_REAL_IMPROVEMENT = 0.05  # Of the distance from the median run to the best.
_CLEAR_SIGNAL = 4.0
_RECENT = 20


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
    share = _SHARE_FOR_LATE_LEARNERS if history.late_takeoff else _SHARE
    return bool(hedged + full_run <= share * costs.sum())


def _learning_was_seen(history: History) -> bool:
    """Whether scores differ, between runs or along one, by more than curves wobble."""
    curves = [run.curve for run in history.finished[-_RECENT:] if run.curve]
    wobble = np.median([(curve.best - curve.scores).max() for curve in curves])
    firsts = [run.curve.scores[0] for run in history.scored if run.curve]
    return bool(max(run.peak for run in history.scored) - min(firsts) > _CLEAR_SIGNAL * wobble)
