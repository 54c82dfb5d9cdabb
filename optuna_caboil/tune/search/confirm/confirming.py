"""Train the confirming runs that are missing, and leave their verdict in the search's study."""

import optuna

from optuna_caboil.study import keys
from optuna_caboil.study.winner import best_trial
from optuna_caboil.tune.search.confirm.admission import ConfirmingAdmission
from optuna_caboil.tune.search.confirm.runs import ConfirmingRuns
from optuna_caboil.tune.search.loop import Loop
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.database import Database
from optuna_caboil.tune.storage.studies import create_or_load, load_study, note_giving_up


def confirm(training: Training, database: Database, search: optuna.Study) -> ConfirmingRuns | None:
    """Without ``confirm=``, earlier runs still count for as long as they cover the contenders."""
    training = training.for_confirming()
    seeds, name = training.settings.confirm, training.study_name
    if seeds and best_trial(search) is not None:
        with database.locked("studies"):
            study = create_or_load(name, training.settings, database)
            study.set_user_attr(keys.CONFIRMS, search.study_name)
    elif name in optuna.get_all_study_names(database.storage) and not training.settings.trial_mode:
        study = load_study(name, database)
    else:
        return None
    if keys.CONFIRMS not in study.user_attrs:  # The command that made it was killed at once.
        return None

    confirming = ConfirmingRuns(study, training.folder)
    if confirming.wanted(seeds):
        if not training.spec.takes_seed:
            print("The command has no {seed}, so confirming runs are plain repeats.", flush=True)
        Loop(training, database, study, ConfirmingAdmission(training, database, study)).run()
    if (verdict := confirming.verdict()) is None:
        withdraw_verdict(search)
        if seeds and not confirming.wanted(seeds):
            note_giving_up(study)  # So the command starts them anew once the fault is mended.
        return confirming
    has_winner = not training.settings.task.has_front  # Else each row is an answer.
    if has_winner:
        confirming.note_winner(verdict["trial"])
    search.set_user_attr(keys.CONFIRMED, verdict | {keys.SEEDED: training.spec.takes_seed})
    if seeds and not confirming.wanted(seeds):
        answers = [verdict["trial"]] if has_winner else list(confirming.contenders)
        confirming.keep_only_best_of(answers, training.settings.task)
    return confirming


def withdraw_verdict(search: optuna.Study) -> None:
    """Optuna cannot delete an attribute."""
    if search.user_attrs.get(keys.CONFIRMED) is not None:
        search.set_user_attr(keys.CONFIRMED, None)
