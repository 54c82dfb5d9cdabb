"""A worker's part in the reruns: as in a search, but the next trial is the rerun that is due."""

from collections.abc import Sequence

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study.trials import params_of
from optuna_caboil.tune.confirm.reruns import Reruns
from optuna_caboil.tune.execution.admission import Admission
from optuna_caboil.tune.execution.limits import Limits
from optuna_caboil.tune.execution.training import Training
from optuna_caboil.tune.execution.worker import Worker
from optuna_caboil.tune.projects.project import Scores
from optuna_caboil.tune.storage.database import Database
from optuna_caboil.tune.storage.retries import RERUN, enqueue

_FIRST_FRESH = 2**31  # A search's seeds come from its trials' numbers, which are all below this.


class RerunAdmission(Admission):
    def __init__(self, training: Training, database: Database, study: optuna.Study) -> None:
        super().__init__(training, database, study)
        self._reruns = Reruns(study, training.folder)

    def _may_start(self, trials: Sequence[FrozenTrial], running: bool) -> bool:
        settings, reruns = self._training.settings, self._reruns
        if any(trial.state == TrialState.WAITING for trial in trials):
            return self._limits.have_time(trials)
        if not (unstarted := reruns.unstarted(settings.confirm)):
            return False
        number, round_ = unstarted[0]
        if not Limits(self._training, reruns.search).have_time([reruns.contenders[number]]):
            return False
        params = params_of(reruns.contenders[number])
        seed = self._training.nth_seed(_FIRST_FRESH + round_)
        rerun = {"trial": number, "round": round_, "seed": seed, "params": params}
        enqueue(self._study, settings.task.space.storable(params), {}, {RERUN: rerun})
        return True


class RerunWorker(Worker):
    """Keeps one checkpoint for each contender, as the search has kept only its best trial's."""

    admission_type = RerunAdmission

    def _open(self) -> optuna.Study:
        study = super()._open()
        self._reruns = Reruns(study, self._training.folder)
        return study

    def _scores_to_beat(self, study: optuna.Study, trial: FrozenTrial) -> list[Scores]:
        contender = trial.user_attrs.get(RERUN, {}).get("trial")
        best = self._reruns.best_kept(contender) if contender in self._reruns.contenders else None
        return [] if best is None else [best.values[:1]]

    def _remove_beaten(self, study: optuna.Study) -> None:
        if not self._settings.task.is_command:
            self._reruns.keep_only_best_of(list(self._reruns.contenders))
