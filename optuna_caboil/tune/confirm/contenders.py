"""Which of a search's trials are trained again."""

import math
from collections.abc import Collection

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.policy.confirmation import CONTENDERS
from optuna_caboil.study import keys, storage
from optuna_caboil.study.trials import params_of, read_trials, sign_of


def contenders_of(
    search: optuna.Study, most: int = CONTENDERS, past_winners: Collection[int] = ()
) -> list[FrozenTrial]:
    """The best finished trials that meet the constraints and differ, the best first.

    The baseline is among them, and so is a past winner, which luckier trials must not crowd out.
    """
    sign = sign_of(search)
    finished = read_trials(storage.all_trials(search), sign, [TrialState.COMPLETE]).trials
    scored = [read for read in finished if not math.isnan(read.score)]
    ranked = [read.trial for read in sorted(scored, key=lambda read: -sign * read.score)]
    chosen = [trial for trial in ranked if keys.BASELINE in trial.system_attrs]
    places = most + len(chosen)
    for trial in ranked:
        has_place = len(chosen) < places or trial.number in past_winners
        if has_place and params_of(trial) not in map(params_of, chosen):
            chosen.append(trial)
    return sorted(chosen, key=ranked.index)
