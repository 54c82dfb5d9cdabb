"""When a run is stopped. Every reason that the pruner gives is decided here."""

import math

from optuna_caboil.models.endings import Endings
from optuna_caboil.models.run import Run
from optuna_caboil.policy.settings import Settings

_BLOW_UP = 1e3  # No run recovers from a loss this many times the usual one.


def reason_to_stop(endings: Endings, run: Run, settings: Settings) -> str | None:
    """Why a run should stop where it is, or None if it goes on."""
    if run.curve is None or run.is_exempt or not can_judge(endings, settings):
        return None
    progress = endings.lengths.reached(run)
    if not settings.first_check <= progress < endings.runs.planned(run):
        return None

    lead = endings.lead
    if lead and endings.gap(run) <= settings.catch_up * endings.gain_left(progress):
        return None
    # Early gaps say little, and until a run has finished there is no gap to go by.
    if progress < settings.spared_until or lead is None:
        ahead, rivals = endings.rivals_ahead(run)
        if ahead < max(settings.spared_share * rivals, 1 if lead else 2):
            return None
        if lead is None:
            return f"{ahead} of the {rivals} runs that came so far were ahead of it"
    return f"it is too far behind trial {lead.number} to catch up"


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
