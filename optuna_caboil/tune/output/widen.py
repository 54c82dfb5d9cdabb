"""What to add to the command to widen the ranges that look too narrow, and build on the study."""

import shlex

import optuna

from optuna_caboil.analysis.answer import Answer
from optuna_caboil.study import keys, storage
from optuna_caboil.tune.config.hydra_grammar import written
from optuna_caboil.tune.config.task import EPOCHS
from optuna_caboil.tune.config.widening import widening_override
from optuna_caboil.tune.search.start.changes import warm_overrides
from optuna_caboil.tune.search.training import Training


def offer_widening(study: optuna.Study, training: Training, found: Answer) -> None:
    """Store the overrides in the study, where the answer and the report find them."""
    settings, sides, winner = training.settings, found.widen, found.params
    overrides = [
        override
        for parameter in settings.task.space.parameters
        if (side := sides.get(parameter.name))
        and (override := widening_override(parameter, side, winner.get(parameter.name)))
    ]
    if settings.method.chooses_length and sides.get(EPOCHS) == "high":
        overrides.append(_twice_the_epochs(training))
    if overrides and not settings.trial_mode:  # warm_start does not look among smoke runs.
        offer = f"{shlex.join(overrides)} {warm_overrides(settings, study.study_name)}"
        storage.set_study_attr(study, keys.STUDY_WIDEN, offer)
    else:
        withdraw_widening(study)


def withdraw_widening(study: optuna.Study) -> None:
    if storage.study_attrs(study).get(keys.STUDY_WIDEN):
        storage.set_study_attr(study, keys.STUDY_WIDEN, None)


def _twice_the_epochs(training: Training) -> str:
    task, epochs = training.settings.task, 2 * training.longest
    if task.kind == "module":
        return f"task.max_epochs={epochs}"
    return f"task.overrides={written([*task.keys.overrides, f'trainer.max_epochs={epochs}'])}"
