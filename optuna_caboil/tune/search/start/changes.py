"""Tell of a changed task or changed code, and of how to build on the study from before."""

import itertools
import shlex

import optuna

from optuna_caboil.study import keys, storage
from optuna_caboil.study.trials import has_score
from optuna_caboil.tune.config.hydra_grammar import written
from optuna_caboil.tune.config.settings import Settings
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.database import Database
from optuna_caboil.tune.storage.studies import load_study, version_of

_LARGEST_OFFERED = 3  # So that the line can still be read after a sweep.


def tell_of_changes(training: Training, database: Database, study: optuna.Study) -> None:
    """Each is told once. Neither stops the command."""
    settings, code = training.settings, training.spec.code
    if settings.trial_mode:
        return
    with database.locked(study.study_name):
        known = storage.study_attrs(study).get(keys.STUDY_CODE)
        if known != code:
            storage.set_study_attr(study, keys.STUDY_CODE, code)
    if known is None and not storage.all_trials(study):
        _offer_other_versions(training, database)
    elif known is not None and known != code and _count_scores(study):
        files = sorted(name for name in known | code if known.get(name) != code.get(name))
        _tell_of_code(settings, database, study, files)


def _offer_other_versions(training: Training, database: Database) -> None:
    settings = training.settings
    if settings.warm_start or not settings.task.space.parameters:
        return
    names = optuna.get_all_study_names(database.storage)
    versions = {name: version_of(settings.task.name, name) for name in names}
    del versions[training.study_name]
    if training.spec.fingerprint in versions.values():
        return  # Only the seed or the method is new.
    olds = (load_study(name, database) for name in reversed(versions) if versions[name])
    sizes = {
        old.study_name: size
        for old in olds
        if keys.CONFIRMS not in old.user_attrs and (size := _count_scores(old))
    }
    if sizes:
        # A sampler attends most to the first. The newest is likely the nearest to the task.
        largest = sorted(sizes, key=lambda name: -sizes[name])[:_LARGEST_OFFERED]
        offered = dict.fromkeys([*largest, next(iter(sizes))])
        old = "the old one" if len(offered) == 1 else "the old ones"
        print(f"To build on {old}, run the command with: {warm_overrides(settings, *offered)}")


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


def warm_overrides(settings: Settings, *names: str) -> str:
    """What to add to the command, in a shell, to build on those studies."""
    method = [] if settings.method.is_ours else ["method=caboil_pruned"]
    sources = names[0] if len(names) == 1 else list(names)
    return shlex.join([*method, f"warm_start={written(sources)}"])


def _count_scores(study: optuna.Study) -> int:
    return sum(map(has_score, storage.all_trials(study)))
