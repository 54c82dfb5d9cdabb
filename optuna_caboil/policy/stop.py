"""When a run is stopped. Every reason that the pruner gives is decided here."""

import math

from optuna_caboil.models.endings import Endings
from optuna_caboil.models.forecast import Forecast
from optuna_caboil.models.run import Run
from optuna_caboil.models.runs import RECENT, Runs
from optuna_caboil.policy.settings import Settings

_BLOW_UP = 1e3  # No run recovers from a loss this many times the usual one.
_LAST = 0.75  # With more than this share of the others ahead of it, a run is among the last.
_QUARTER = 0.25  # Of a run. So long may a first metric stay flat, or a later one undefined.


def verdict(forecast: Forecast, run: Run, settings: Settings) -> str | None:
    """Why a run should stop where it is, or None. It must have lost on every objective."""
    reasons = [reason_to_stop(endings, own, settings) for endings, own in forecast.contests(run)]
    return reasons[0] if all(reasons) else None


def reason_to_stop(endings: Endings, run: Run, settings: Settings) -> str | None:
    """Why the run has lost on one objective."""
    if run.curve is None or run.is_exempt or not can_judge(endings, settings):
        return None
    progress = endings.lengths.reached(run)
    if not settings.first_check <= progress < endings.runs.planned(run):
        return None
    if twin := endings.twin_of(run):
        return f"it repeats the curve of trial {twin.number}"

    lead, ahead = endings.lead, endings.share_ahead(run, progress)
    if lead is None:
        if is_opening(endings, settings) and progress >= _QUARTER and run.curve.is_flat:
            return "it is not improving, so others are tried first"
        # As when several workers start at once. The best run always goes on.
        return f"{ahead:.0%} of the runs so far were ahead of it" if ahead > _LAST else None
    if progress < endings.lengths.progress(lead)[0] or (gap := endings.gap(run)) <= 0:
        return None
    ranks_well = progress < settings.spared_until and ahead < settings.spared_share
    if ranks_well or gap <= endings.catch_up(run, settings.optimism) or endings.keeps_pace(run):
        return None
    return f"it is too far behind trial {lead.number} to catch up"


def is_opening(endings: Endings, settings: Settings) -> bool:
    """Whether it is better to try another point than to finish one that shows nothing."""
    return endings.lead is None and len(endings.runs.all) < settings.false_starts


def can_judge(endings: Endings, settings: Settings) -> bool:
    """Whether early scores say anything: they rank runs as the results do, and are not noise."""
    has_length = endings.lengths.most_steps is not None
    return has_length and endings.runs.curves_rank_runs and not may_learn_late(endings, settings)


def may_learn_late(endings: Endings, settings: Settings) -> bool:
    """Whether all curves so far may be noise at chance level, from which a good run takes off."""
    return endings.runs.curves_rank_runs and endings.signal < settings.clear_signal


def divergence(score: float, own_magnitude: float, usual_magnitude: float) -> str | None:
    """Why a report ends its run at once, at any step.

    Args:
        own_magnitude: The largest absolute value that the run has reported before.
        usual_magnitude: That of a typical run. If it is 0 for unknown, far more growth is allowed.
    """
    if not math.isfinite(score):
        return "the score is not finite"
    magnitude = max(own_magnitude, usual_magnitude or _BLOW_UP * own_magnitude)
    if own_magnitude and score < -_BLOW_UP * magnitude:
        return "the score has blown up"
    return None


def may_become_finite(runs: Runs, step: int) -> bool:
    """Whether a run that has had no finite score may get one, as a correlation soon does."""
    curves = [run.curve for run in runs.ended[-RECENT:] if run.curve]
    if not curves:
        return True
    usual = max(2 * curve.steps[0] for curve in curves)
    return step < max(usual, _QUARTER * max(curve.steps[-1] for curve in curves))
