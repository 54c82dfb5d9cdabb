"""The loop's next trial is here the confirming run that is due."""

from collections.abc import Sequence

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study import keys
from optuna_caboil.study.trials import params_of
from optuna_caboil.tune.search.admission import Admission
from optuna_caboil.tune.search.confirm.runs import ConfirmingRuns
from optuna_caboil.tune.search.limits import Limits
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.database import Database
from optuna_caboil.tune.storage.retries import enqueue
from optuna_caboil.tune.tasks.project import Scores

_FIRST_FRESH = 2**31  # A search's seeds come from its trials' numbers, which are all below this.


class ConfirmingAdmission(Admission):
    """Keeps one checkpoint for each contender, as the search has kept only its best trial's."""

    def __init__(self, training: Training, database: Database, study: optuna.Study) -> None:
        super().__init__(training, database, study)
        self._confirming = ConfirmingRuns(study, training.folder)

    def scores_to_beat(self, trial: FrozenTrial) -> list[Scores]:
        confirming = self._confirming
        contender = trial.user_attrs.get(keys.CONFIRMING, {}).get("trial")
        best = confirming.best_kept(contender) if contender in confirming.contenders else None
        return [] if best is None else [best.values[:1]]

    def remove_beaten_files(self) -> None:
        task = self._training.settings.task
        self._confirming.keep_only_best_of(list(self._confirming.contenders), task)

    def _may_start(self, trials: Sequence[FrozenTrial], running: bool) -> bool:
        settings, confirming = self._training.settings, self._confirming
        if any(trial.state == TrialState.WAITING for trial in trials):
            return self._limits.have_time(trials)
        if not (unstarted := confirming.unstarted(settings.confirm)):
            return False
        number, round_ = unstarted[0]
        if not Limits(self._training, confirming.search).have_time([confirming.contenders[number]]):
            return False
        params = params_of(confirming.contenders[number])
        seed = self._training.nth_seed(_FIRST_FRESH + round_)
        note = {"trial": number, "round": round_, "seed": seed, "params": params}
        enqueue(self._study, settings.task.space.storable(params), {}, {keys.CONFIRMING: note})
        return True
