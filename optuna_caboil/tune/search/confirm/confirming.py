"""Train the confirming runs that are missing, and leave their verdict in the search's study."""

from collections.abc import Callable, Sequence

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study import keys
from optuna_caboil.study.trials import params_of
from optuna_caboil.study.winner import best_trial
from optuna_caboil.tune.search.admission import Admission
from optuna_caboil.tune.search.confirm.runs import ConfirmingRuns
from optuna_caboil.tune.search.limits import Limits
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.retries import enqueue
from optuna_caboil.tune.storage.studies import create_or_load, load_study, note_giving_up
from optuna_caboil.tune.tasks.project import Scores

_FIRST_FRESH = 2**31  # A search's seeds come from its trials' numbers, which are all below this.


def confirm(
    training: Training, search: optuna.Study, train: Callable[[Admission], None] | None = None
) -> ConfirmingRuns | None:
    """Without ``confirm=`` or ``train``, earlier runs count while they cover the contenders."""
    training = training.for_confirming()
    settings, database, name = training.settings, training.database, training.study_name
    seeds = settings.confirm if train else 0
    if seeds and best_trial(search) is not None:
        with database.locked("studies"):
            study = create_or_load(name, settings, database)
            study.set_user_attr(keys.CONFIRMS, search.study_name)
    elif name in optuna.get_all_study_names(database.storage) and not settings.trial_mode:
        study = load_study(name, database)
    else:
        return None
    if keys.CONFIRMS not in study.user_attrs:  # The command that made it was killed at once.
        return None

    runs = ConfirmingRuns(study, training.folder)
    if train and runs.wanted(seeds):
        if not training.spec.takes_seed:
            print("The command has no {seed}, so confirming runs are plain repeats.", flush=True)
        train(_ConfirmingAdmission(training, runs))
    is_done = seeds and not runs.wanted(seeds)
    if (verdict := runs.verdict()) is None:
        withdraw_verdict(search)
        if is_done:
            note_giving_up(study)  # So the command starts them anew once the fault is mended.
        return runs
    answers = list(runs.contenders)  # Of a front, each row is one.
    if not settings.task.has_front:
        answers = [verdict["trial"]]
        winners = {*study.user_attrs.get(keys.WINNERS, ()), *answers}
        study.set_user_attr(keys.WINNERS, sorted(winners))
    search.set_user_attr(keys.CONFIRMED, verdict | {keys.SEEDED: training.spec.takes_seed})
    if is_done:
        runs.keep_only_best_of(answers, settings.task)
    return runs


def withdraw_verdict(search: optuna.Study) -> None:
    """Optuna cannot delete an attribute."""
    if search.user_attrs.get(keys.CONFIRMED) is not None:
        search.set_user_attr(keys.CONFIRMED, None)


class _ConfirmingAdmission(Admission):
    """The next trial is the confirming run that is due. Each contender keeps one checkpoint."""

    def __init__(self, training: Training, runs: ConfirmingRuns) -> None:
        super().__init__(training, runs.study)
        self._runs, self._search_limits = runs, Limits(training, runs.search)

    def scores_to_beat(self, trial: FrozenTrial) -> list[Scores]:
        best = self._runs.best_kept(trial.user_attrs.get(keys.CONFIRMING, {}).get("trial"))
        return [] if best is None else [best.values[:1]]

    def remove_beaten_files(self) -> None:
        self._runs.keep_only_best_of(list(self._runs.contenders), self.training.settings.task)

    def _make_ready(self, trials: Sequence[FrozenTrial]) -> bool:
        settings = self.training.settings
        if any(trial.state == TrialState.WAITING for trial in trials):
            return self.limits.have_time(trials)
        if not (unstarted := self._runs.unstarted(settings.confirm)):
            return False
        number, round_ = unstarted[0]
        if not self._search_limits.have_time([contender := self._runs.contenders[number]]):
            return False
        params, seed = params_of(contender), self.training.nth_seed(_FIRST_FRESH + round_)
        note = {"trial": number, "round": round_, "seed": seed, "params": params}
        enqueue(self.study, settings.task.space.storable(params), {}, {keys.CONFIRMING: note})
        return True
