"""Whether a search is worth going on with: the one rule for callback, application and report."""

import numpy as np
from optuna.study import Study

from optuna_caboil.models.endings import Endings
from optuna_caboil.policy.settled import Outlook, foresee
from optuna_caboil.study.table import read_table

__all__ = ["Outlook", "is_settled", "outlook"]


def outlook(study: Study) -> Outlook | None:
    """What spending as much again is expected to add to the study's best score.

    None if the study is too small to tell, has no best trial, or nothing in it has learnt yet.
    Of a front, nothing is foreseen.
    """
    if len(study.directions) > 1:
        return None
    with np.errstate(all="ignore"):
        return foresee(Endings(read_table(study).runs()))


def is_settled(study: Study, tolerance: float) -> bool:
    """Whether spending as much again is unlikely to gain more than the tolerance."""
    ahead = outlook(study)
    return ahead is not None and ahead.likely_most <= tolerance
