"""Which of a search's trials are trained again."""

import math

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.policy.confirmation import CONTENDERS
from optuna_caboil.study import storage
from optuna_caboil.study.trials import baseline_of, params_of, read_trials, sign_of


def contenders_of(study: optuna.Study, most: int = CONTENDERS) -> list[FrozenTrial]:
    """The best finished trials that meet the constraints and differ, and the baseline.

    They are in the order of their scores, the best first.
    """
    trials, sign = storage.all_trials(study), sign_of(study)
    finished = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    scored = [read for read in read_trials(finished, sign).trials if not math.isnan(read.score)]
    ranked = [read.trial for read in sorted(scored, key=lambda read: -sign * read.score)]
    baseline = baseline_of(trials)
    own = [trial for trial in ranked if baseline is not None and trial.number == baseline.number]
    chosen = list(own)
    for trial in ranked:
        if len(chosen) < most + len(own) and params_of(trial) not in map(params_of, chosen):
            chosen.append(trial)
    return [trial for trial in ranked if trial in chosen]
