"""Tell of a changed task or changed code, and of how to build on the study from before."""

import itertools
import shlex

import optuna

from optuna_caboil.study import keys, storage
from optuna_caboil.tune.config.hydra_grammar import written
from optuna_caboil.tune.config.settings import Settings
from optuna_caboil.tune.execution.training import Training
from optuna_caboil.tune.storage.database import Database
from optuna_caboil.tune.storage.studies import load_study, version_of

_CODE = "caboil:tune:code"  # A study system attribute: each source file's hash, as last seen.


def tell_of_changes(training: Training, database: Database, study: optuna.Study) -> None:
    """Each is told once. Neither stops the command."""
    settings, code = training.settings, training.outline.code
    if settings.trial_mode:
        return
    with database.locked(study.study_name):
        known = storage.study_attrs(study).get(_CODE)
        if known != code:
            storage.set_study_attr(study, _CODE, code)
    if known is None and not storage.all_trials(study):
        _offer_last_version(training, database)
    elif known is not None and known != code and _has_scores(study):
        files = sorted(name for name in known | code if known.get(name) != code.get(name))
        _tell_of_code(settings, database, study, files)


def _offer_last_version(training: Training, database: Database) -> None:
    settings = training.settings
    if settings.warm_start or not settings.task.space.parameters:
        return
    names = optuna.get_all_study_names(database.storage)
    versions = {name: version_of(settings.task.name, name) for name in names}
    del versions[training.study_name]
    if training.outline.fingerprint in versions.values():
        return  # Only the seed or the method is new.
    for name in reversed([name for name in versions if versions[name]]):
        old = load_study(name, database)
        if keys.CONFIRMS not in old.user_attrs and _has_scores(old):
            print(
                f"To build on the old one, run the command with: {warm_overrides(settings, name)}"
            )
            return


def _tell_of_code(
    settings: Settings, database: Database, study: optuna.Study, files: list[str]
) -> None:
    taken = optuna.get_all_study_names(database.storage)
    names = (f"{settings.task.name}-v{number}" for number in itertools.count(2))
    name = next(name for name in names if not any(version_of(name, other) for other in taken))
    anew = shlex.quote(f"task.name={written(name)}")
    if settings.task.space.parameters:
        anew += f" {warm_overrides(settings, study.study_name)}"
    print(
        f"The code has changed since this study last ran: {', '.join(files)}.\n"
        "If the scores still compare, carry on: the study goes on, and this is not said again.\n"
        f"If not, start a new study by running the command with: {anew}",
        flush=True,
    )


def warm_overrides(settings: Settings, name: str) -> str:
    """What to add to the command, in a shell, to build on that study."""
    method = [] if settings.method.is_ours else ["method=caboil_pruned"]
    return shlex.join([*method, f"warm_start={written(name)}"])


def _has_scores(study: optuna.Study) -> bool:
    return any(trial.value is not None for trial in storage.all_trials(study))
