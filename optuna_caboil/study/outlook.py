"""Whether a search is worth going on with: the one rule for callback, application and report."""

import numpy as np
from optuna.study import Study

from optuna_caboil.models.endings import Endings
from optuna_caboil.policy.settled import foresee
from optuna_caboil.study.table import read_table


def outlook(study: Study) -> float | None:
    """A gain in the best score that spending as much again is unlikely to pass.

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
    return ahead is not None and ahead <= tolerance
