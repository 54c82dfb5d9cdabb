"""A study holds the scores of one version of the user's code. An edit begins another study."""

import hashlib
import shlex
from contextlib import closing
from dataclasses import replace

import optuna

from optuna_caboil.study import keys, storage
from optuna_caboil.study.databases import local_path
from optuna_caboil.study.trials import has_score
from optuna_caboil.tune.config.hydra_grammar import written
from optuna_caboil.tune.config.settings import Settings
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.database import Database
from optuna_caboil.tune.storage.studies import load_study, study_name, version_of
from optuna_caboil.tune.tasks.project import fingerprint_of

_LARGEST_OFFERED = 3  # So that the line can still be read after a sweep.
_SAME_CODE = "If nothing that matters has changed, add same_code=true"


def of_the_present_code(training: Training) -> Training:
    """With the study that was trained with it, or a new one that starts warm from the others."""
    settings, file = training.settings, local_path(training.settings.storage)
    if settings.trial_mode or (file is not None and not file.exists()):
        return training
    with closing(Database(settings.storage, settings.heartbeat)) as database:
        names = optuna.get_all_study_names(database.storage)
        version, earlier = _choose(training, _versions(training, database, names))
    replaced = study_name(settings, training.spec.replaces or "")
    if replaced in names:
        earlier.append(replaced)
        if study_name(settings, version) not in names:
            print(
                f"Trials now run the project's own main function, which those of {replaced} did "
                "not. It may train other models, so that study stays, and a new one begins."
            )
    if earlier and settings.method.is_ours and settings.task.space.parameters:
        warm_start = (*settings.warm_start, *earlier)
        settings = replace(settings, warm_start=warm_start, named_studies_in=settings.storage)
    spec = replace(training.spec, fingerprint=version, unedited=training.spec.fingerprint)
    return replace(training, settings=settings, spec=spec)


def note_the_code(training: Training, database: Database, study: optuna.Study) -> None:
    """From now on, the study counts as trained with the code as it is."""
    spec = training.spec
    with database.locked(study.study_name):
        is_new = keys.STUDY_CODE not in storage.study_attrs(study)
        storage.set_study_attr(study, keys.STUDY_CODE, spec.code)
        storage.set_study_attr(study, keys.STUDY_FIRST_VERSION, spec.unedited or spec.fingerprint)
        training.sources.store(study)
    if is_new and not storage.all_trials(study) and not training.settings.trial_mode:
        _offer_other_versions(training, database)


def refuse_edits(training: Training) -> None:
    if edited := training.sources.stopped_by:
        raise TuneError(
            f"{', '.join(edited)} changed during the search, so no more runs were started.\n"
            f"The same command begins a new study from this one's runs. {_SAME_CODE} to go on."
        )


def _versions(training: Training, database: Database, names: list[str]) -> dict[optuna.Study, str]:
    """The searches of this very task that have scores, the newest first, with fingerprints."""
    first, versions = training.spec.fingerprint, {}
    for name in reversed(names):
        if version := version_of(training.settings.task.name, name):
            study = load_study(name, database)
            is_ours = storage.study_attrs(study).get(keys.STUDY_FIRST_VERSION, version) == first
            if is_ours and keys.CONFIRMS not in study.user_attrs and _count_scores(study):
                versions[study] = version
    return versions


def _choose(training: Training, versions: dict[optuna.Study, str]) -> tuple[str, list[str]]:
    """The fingerprint of the command's study, and the names of the studies that guide it."""
    settings, spec = training.settings, training.spec
    edits = {study: _edits(training, study) for study in versions}
    own = [s for s, version in versions.items() if s.study_name == study_name(settings, version)]
    chosen = next((study for study in own if not edits[study]), None)
    if settings.same_code and own:
        # The edit may have begun a study already, which was interrupted to add this key.
        chosen = max(own[own.index(chosen or own[0]) :][: 2 if chosen else 1], key=_count_scores)
    if chosen is not None:
        return versions[chosen], [study.study_name for study in own[own.index(chosen) + 1 :]]

    # Under another seed or method, the same code has the same fingerprint.
    taken = {versions[study] for study in own}
    fitting = [v for s, v in versions.items() if settings.same_code or not edits[s]]
    version = next((version for version in fitting if version not in taken), None)
    if version is None and versions:
        known = (
            name for s in versions for name in storage.study_attrs(s).get(keys.STUDY_SOURCES, ())
        )
        present = [*sorted(spec.code.items()), *sorted(training.sources.now(known).items())]
        version = fingerprint_of(repr([spec.fingerprint, present, sorted(taken)]))
    if own:
        print(
            f"The code has changed since {own[0].study_name} ran: {', '.join(edits[own[0]])}. "
            f"A new study begins.\n{_SAME_CODE}, and the old one goes on.",
            flush=True,
        )
    return version or spec.fingerprint, [study.study_name for study in own]


def _edits(training: Training, study: optuna.Study) -> list[str]:
    attrs, present = storage.study_attrs(study), training.spec.code
    code = attrs.get(keys.STUDY_CODE, {})
    edited = training.sources.edited(attrs.get(keys.STUDY_SOURCES, {}))
    others = (name for name in code if code[name] != present.get(name))
    edited += [name for name in others if not any(known.endswith(name) for known in edited)]
    if (
        keys.STUDY_FIRST_VERSION not in attrs and not edited
    ):  # Earlier releases went on after edits.
        mark = hashlib.sha256(repr(sorted(code.items())).encode()).hexdigest()[:16]
        scored = filter(has_score, storage.all_trials(study))
        if any(trial.system_attrs.get(keys.TRAINED_WITH, mark) != mark for trial in scored):
            return ["its first runs had older code"]
    return edited


def _offer_other_versions(training: Training, database: Database) -> None:
    settings = training.settings
    names = optuna.get_all_study_names(database.storage)
    versions = {name: version_of(settings.task.name, name) for name in names}
    del versions[training.study_name]
    if training.spec.fingerprint in versions.values() or not any(versions.values()):
        return  # Only the seed or the method is new.
    if training.spec.unedited in (None, training.spec.fingerprint):  # Else that has been said.
        name = settings.task.name
        print(f"The task {name} has changed since its last search, so a new study begins.")
    if settings.warm_start or not settings.task.space.parameters:
        return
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


def warm_overrides(settings: Settings, *names: str) -> str:
    """What to add to the command, in a shell, to build on those studies."""
    method = [] if settings.method.is_ours else ["method=caboil_pruned"]
    sources = names[0] if len(names) == 1 else list(names)
    return shlex.join([*method, f"warm_start={written(sources)}"])


def _count_scores(study: optuna.Study) -> int:
    return sum(map(has_score, storage.all_trials(study)))
