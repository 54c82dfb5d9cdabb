"""Which of a search's trials are trained again."""

import math
from collections.abc import Collection

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.analysis.confirmation import CONTENDERS
from optuna_caboil.analysis.front import Front
from optuna_caboil.study.table import read_table
from optuna_caboil.study.trials import is_baseline, params_of, signs_of


def contenders_of(
    search: optuna.Study, most: int = CONTENDERS, past_winners: Collection[int] = ()
) -> list[FrozenTrial]:
    """The best finished trials that meet the constraints and differ, the best first.

    The baseline is among them, and so is a past winner, which luckier trials must not crowd out.
    Of a front, they are the baseline and the rows that are shown.
    """
    signs = signs_of(search)
    finished = [row for row in read_table(search).rows if row.trial.state == TrialState.COMPLETE]
    scored = [row for row in finished if not math.isnan(row.score)]
    ranked = [row.trial for row in sorted(scored, key=lambda row: -signs[0] * row.score)]
    chosen = list(filter(is_baseline, ranked))
    if len(signs) > 1:
        return [row.trial for row in Front(search, confirmed=False).rows]
    places = most + len(chosen)
    for trial in ranked:
        has_place = len(chosen) < places or trial.number in past_winners
        if has_place and params_of(trial) not in map(params_of, chosen):
            chosen.append(trial)
    return sorted(chosen, key=ranked.index)
