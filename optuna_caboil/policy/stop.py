"""When a run is stopped. Every reason that the pruner gives is decided here."""

import math

from optuna_caboil.models.endings import Endings
from optuna_caboil.models.forecast import Forecast
from optuna_caboil.models.run import Run
from optuna_caboil.policy.settings import Settings

_BLOW_UP = 1e3  # No run recovers from a loss this many times the usual one.


def verdict(forecast: Forecast, run: Run, settings: Settings) -> str | None:
    """Why a run should stop where it is, or None if it goes on. One objective has one contest."""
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

    if endings.lead is None:
        return _without_a_lead(endings, run, settings)

    gap, ahead = endings.gap(run), endings.share_ahead(run, progress)
    is_early = progress < settings.spared_until
    if gap <= 0 or (is_early and ahead < settings.spared_share):
        return None
    if gap > settings.catch_up * endings.gain_left(progress):
        return f"it is too far behind trial {endings.lead.number} to catch up"
    # Ranks count where the lead's own foretold its end, which after a long warm-up it does not.
    ranks_tell = endings.share_ahead(endings.lead, progress) < settings.spared_share
    if ranks_tell and ahead > settings.stopped_share:
        return f"{ahead:.0%} of the runs that came so far were ahead of it"
    return None


def _without_a_lead(endings: Endings, run: Run, settings: Settings) -> str | None:
    """Until a run has finished. The best of those that rise, or else the third, always does."""
    assert run.curve is not None
    shows_trend = (
        endings.lengths.reached(run) >= 2 * settings.first_check and len(run.curve.steps) > 2
    )
    if shows_trend and not run.curve.rises and len(endings.runs.all) + 1 < settings.start_runs:
        return "it is not improving, so others are tried first"
    if (ahead := endings.share_ahead(run, endings.lengths.reached(run))) > settings.stopped_share:
        return f"{ahead:.0%} of the runs that came so far were ahead of it"
    return None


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
        usual_magnitude: That of a typical run, or 0. A curve may begin close to zero by chance.
    """
    if not math.isfinite(score):
        return "the score is not finite"
    magnitude = max(own_magnitude, usual_magnitude or _BLOW_UP * own_magnitude)
    if own_magnitude and score < -_BLOW_UP * magnitude:
        return "the score has blown up"
    return None
