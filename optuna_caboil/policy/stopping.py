"""When a run is stopped. Every reason that the pruner gives is decided here.

A run is judged at rungs: 1/16, 1/8, 1/4 and 1/2 of a full run. It is compared with other runs at
the same step, by the best score so far, so a score's scale and a curve's shape do not matter.

Where runs can be resumed a stop is a pause, and the same rules say when a paused run goes on.
"""

import math
from collections.abc import Sequence

import numpy as np

from optuna_caboil.policy.history import History
from optuna_caboil.policy.runs import Curve, Outcome, Role, Run
from optuna_caboil.policy.settings import Settings
from optuna_caboil.policy.sources import Source

_BLOW_UP = 1e3  # No run recovers from a loss this many times the usual one.
_RIVALS = 200  # The latest runs; older ones would only slow the check.
_LEAST_REPORTS = 3  # Fewer show no trend.
OPENING_RUNS = 4  # The next trial is never stopped, so that there is a best trial.
_EARLY = 1 / 8  # Of a full run. An ordinary curve has begun to rise by then.


def rungs(full_steps: float, min_steps: int, settings: Settings) -> list[int]:
    halvings = range(round(-math.log2(settings.first_rung)), 0, -1)
    steps = {max(math.ceil(full_steps / 2**count), min_steps) for count in halvings}
    return sorted(step for step in steps if step < full_steps)


def reason_to_stop(
    history: History, run: Run, rung: int, settings: Settings, sources: Sequence[Source]
) -> str | None:
    """Why a run that has just passed a rung should stop or stay paused. None if it goes on."""
    curve, full_steps = run.curve, history.full_steps
    if curve is None or full_steps is None or run.is_exempt or not history.curves_rank_runs:
        return None
    step, score = curve.length, curve.peak
    if step >= min(full_steps, history.planned(run) * full_steps):
        return None

    rivals = _scores_at(history, run, rung, step)
    # An earlier best that repeats its curve is on the same task, and must reach the same end.
    if run.role is Role.PROBE:
        if any(source.foretold(curve, _EARLY * full_steps) for source in sources):
            return None
        rises_as_then = curve.rises and any(source.best_rose for source in sources)
        if step >= _EARLY * full_steps and not len(rivals) and not rises_as_then:
            return "unpromising: it learns otherwise than in its study, so another is tried first"
    elif _is_opening_round(history, settings):
        if (rivals >= score).any():
            return "unpromising: it is behind the leader of the first runs"
        if step >= settings.opening_rung * full_steps and history.n_earlier + 1 < OPENING_RUNS:
            return "waiting: it leads the first runs, and goes on unless another overtakes it"

    # The first runs have no finished one to beat, so a run must at least be learning.
    shows_trend = step >= _EARLY * full_steps and len(curve.steps) >= _LEAST_REPORTS
    if not history.finished and shows_trend and not curve.rises:
        return "unpromising: it is not improving, so others are tried first"

    best = history.best_curve
    leads = best is not None and score > best.peak and not run.violates
    if leads or (best is not None and _took_off_later(history, best, step, settings)):
        return None

    place, share = _standing(score, rivals)
    if place > 1 and share > _kept_share(history, rivals, step, settings):
        return f"unpromising: it is in place {place} of the {len(rivals) + 1} runs that came so far"

    if best is None or score > best.best_at(step):
        return None
    if run.is_challenger:
        return "unpromising: it was chosen to beat the best run, and is behind it"
    if _hope(curve, full_steps, settings) < best.peak:
        return "unpromising: it is behind the best run, and gains too slowly to catch it"
    return None


def due_to_go_on(history: History, settings: Settings) -> Run | None:
    """A paused run that now ranks well and would not be stopped, the furthest first."""
    if not (history.finished and history.full_steps and pauses_are_cheap(history, settings)):
        return None
    resumed_share = settings.paused_share * (1 - _dearness(history, settings))
    paused = [r for r in history.rivals[-_RIVALS:] if r.is_paused and not r.is_challenger]
    for rung in reversed(rungs(history.full_steps, 0, settings)):
        here = [run for run in paused if run.curve and rung <= run.curve.length < 2 * rung]
        best = max(here, key=lambda run: run.peak, default=None)
        ranks_well = best and _share_where_stopped(history, best) <= resumed_share
        if best and ranks_well and reason_to_stop(history, best, rung, settings, ()) is None:
            return best
    return None


def by_promise(history: History) -> list[Run]:
    """The stopped runs, those first that are likeliest to go on."""
    best = history.best_runs(1)

    def remoteness(run: Run) -> tuple[bool, bool, float]:
        is_ruled_out = run.violates or run.is_challenger
        return run not in best, is_ruled_out, _share_where_stopped(history, run)

    return sorted((r for r in history.informative if r.outcome is Outcome.STOPPED), key=remoteness)


def _share_where_stopped(history: History, run: Run) -> float:
    assert run.curve is not None
    step = run.curve.length
    return _standing(run.curve.peak, _scores_at(history, run, int(step), step))[1]


def pauses_are_cheap(history: History, settings: Settings) -> bool:
    return _dearness(history, settings) < 1


def _dearness(history: History, settings: Settings) -> float:
    """From 0 for a pause that is free, to 1 for one that is too dear or cannot be made."""
    if not history.learning_was_seen:
        return 1.0  # Pausing goes by early ranks, which may be noise.
    return min(history.resume_cost / settings.dearest_pause, 1.0)


def _is_opening_round(history: History, settings: Settings) -> bool:
    """Whether a few short runs are compared to choose the first that is trained in full."""
    is_chosen = history.finished or any(run.is_exempt for run in history.pending)
    return pauses_are_cheap(history, settings) and not is_chosen


def divergence(score: float, own_magnitude: float, usual_magnitude: float) -> str | None:
    """Why a report ends its run at once, at any step.

    Args:
        own_magnitude: The largest absolute value that the run has reported before.
        usual_magnitude: That of a typical run, or 0. A curve may begin close to zero by chance.
    """
    if not math.isfinite(score):
        return "diverged: the score is not finite"
    magnitude = max(own_magnitude, usual_magnitude or _BLOW_UP * own_magnitude)
    if own_magnitude and score < -_BLOW_UP * magnitude:
        return "diverged: the score has blown up"
    return None


def _standing(score: float, rivals: np.ndarray) -> tuple[int, float]:
    """A run's place, and that as a share. A run that only equals an earlier one adds nothing."""
    place = 1 + int((rivals >= score).sum())
    return place, (place - 0.5) / (len(rivals) + 1)


def _kept_share(history: History, rivals: np.ndarray, step: float, settings: Settings) -> float:
    """The worse the best run stood at this step, the less a rank here says, so the more go on."""
    shares = settings.paused_share, settings.kept_share
    usual = float(np.interp(_dearness(history, settings), (0, 1), shares))
    if history.best_curve is None or history.n_long_runs < settings.proven_among:
        return usual
    ahead_of_best = np.mean(rivals > history.best_curve.best_at(step))
    return max(usual, 2 * float(ahead_of_best))


def _hope(curve: Curve, full_steps: float, settings: Settings) -> float:
    """The most that a run is thought to reach, from its gain since half of its steps."""
    quarter, half = curve.best_at(curve.length / 4), curve.best_at(curve.length / 2)
    latest_gain = curve.peak - half
    if len(curve.steps) < _LEAST_REPORTS or latest_gain > settings.taking_off * (half - quarter):
        return math.inf
    return curve.peak + settings.optimism * latest_gain * math.log2(full_steps / curve.length)


def _took_off_later(history: History, best: Curve, step: float, settings: Settings) -> bool:
    """Whether the best run was a late learner that could not yet be told from the rest."""
    assert history.full_steps is not None
    start = history.typical_first_score
    lead = best.best_at(max(step, _EARLY * history.full_steps)) - start
    return start < best.peak and lead < settings.head_start * (best.peak - start)


def _scores_at(history: History, own: Run, rung: int, step: float) -> np.ndarray:
    """The best scores up to a step of the other runs that reached its rung."""
    return np.array(
        [
            run.curve.best_at(step)
            for run in history.rivals[-_RIVALS:]
            if run is not own and run.curve and (run.curve.length >= rung or run.value is not None)
        ]
    )
