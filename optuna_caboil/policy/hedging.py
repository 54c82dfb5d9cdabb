"""Decides when to run a space-filling point to its end, in case good runs learn late."""

from collections.abc import Sequence
from itertools import dropwhile

import numpy as np

from optuna_caboil.policy.history import History
from optuna_caboil.policy.runs import Curve, Role, Run

# Hedges may take this share of what has been spent since the last real improvement.
_SHARE = 0.15
_SHARE_FOR_LATE_LEARNERS = 0.75
_SHARE_WHILE_NOTHING_LEARNS = 0.9
_REAL_IMPROVEMENT = 0.05  # Of the distance from the median run to the best.
_CLEAR_SIGNAL = 4.0
_RECENT = 20


def hedge_is_due(history: History, blind_share: float = _SHARE_WHILE_NOTHING_LEARNS) -> bool:
    """Whether the next run is a hedge. They take ``blind_share`` until a run is seen to learn."""
    curves = [run.curve for run in history.finished[-_RECENT:] if run.curve]
    if not curves or not history.trusts_curves or history.leader is None:
        return False
    full_run = float(np.median(history.weights(history.finished)))
    # What a study spent before our pruner joined it leaves no debt of hedges.
    account = list(
        dropwhile(lambda run: not (run.cut_short or run.role is Role.HEDGE), history.runs)
    )
    if not _learning_was_seen(history, curves):
        hedged, spent = _spending(history, account, full_run)
        return blind_share == 1 or hedged <= blind_share * spent
    runs = history.contenders
    peaks = np.array([run.peak for run in runs])
    near_best = peaks >= peaks.max() - _REAL_IMPROVEMENT * (peaks.max() - np.median(peaks))
    improved_at = runs[int(near_best.argmax())].number
    since = [run for run in account if run.number > improved_at]
    hedged, spent = _spending(history, since, full_run)
    share = _SHARE_FOR_LATE_LEARNERS if history.late_takeoff else _SHARE
    return hedged + full_run <= share * spent


def _spending(history: History, runs: Sequence[Run], full_run: float) -> tuple[float, float]:
    """What the hedges among the runs cost, or will, and what all of the runs cost."""
    costs = history.weights(runs)
    hedged = sum(
        full_run if run in history.pending else cost
        for run, cost in zip(runs, costs.tolist(), strict=True)
        if run.role is Role.HEDGE
    )
    return float(hedged), float(costs.sum())


def _learning_was_seen(history: History, curves: Sequence[Curve]) -> bool:
    """Whether scores differ by more than curves fall back, or most curves climb before they do."""
    fallback = np.median([(curve.best - curve.scores).max() for curve in curves])
    lowest_first = min(run.curve.first for run in history.scored if run.curve)
    if max(run.peak for run in history.scored) - lowest_first > _CLEAR_SIGNAL * fallback:
        return True
    return bool(np.mean([_climbs(curve) for curve in curves]) > 0.5)


def _climbs(curve: Curve) -> bool:
    """Whether it rises to its peak by clearly more than it jitters, overfitting or not."""
    peak = int(curve.scores.argmax())
    if peak < 2:
        return False
    jitter = np.median(np.abs(np.diff(curve.scores[: peak + 3], n=2)))
    return bool(curve.scores[peak] - curve.scores[0] > _CLEAR_SIGNAL * jitter)
