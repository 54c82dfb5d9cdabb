"""A Hydra project's study from when its main function was not run may hold other models."""

from contextlib import closing
from dataclasses import replace

import optuna

from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.database import Database
from optuna_caboil.tune.storage.studies import study_name


def warm_from_replaced(training: Training) -> Training:
    """The same, or with that study among those of ``warm_start``."""
    settings = training.settings
    if training.spec.replaces is None or settings.trial_mode:
        return training
    with closing(Database(settings.storage, settings.heartbeat)) as database:
        names = optuna.get_all_study_names(database.storage)
    if (old := study_name(settings, training.spec.replaces)) not in names:
        return training
    if training.study_name not in names:
        print(
            f"Trials now run the project's own main function, which those of {old} did not. "
            "It may train other models, so that study stays as it is, and a new one begins."
        )
    if not settings.method.is_ours or not settings.task.space.parameters:
        return training
    sources = (*settings.warm_start, old)
    warm = replace(settings, warm_start=sources, named_studies_in=settings.storage)
    return replace(training, settings=warm)
