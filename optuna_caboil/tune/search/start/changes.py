"""A study holds the scores of one version of the user's code. An edit begins another study."""

import hashlib
import shlex
from contextlib import closing
from dataclasses import replace

import optuna
from optuna.study import Study

from optuna_caboil.study import keys, storage
from optuna_caboil.study.databases import local_path
from optuna_caboil.study.trials import has_score
from optuna_caboil.tune.config.hydra_grammar import written
from optuna_caboil.tune.config.settings import Settings
from optuna_caboil.tune.search.sources import SAME_CODE
from optuna_caboil.tune.search.start.rescored import how_read_otherwise
from optuna_caboil.tune.search.training import Setup
from optuna_caboil.tune.storage.database import Database
from optuna_caboil.tune.storage.studies import load_study, study_name, version_of
from optuna_caboil.tune.tasks.project import fingerprint_of

_LARGEST_OFFERED = 3  # So that the line can still be read after a sweep.


def with_study_of_present_code(setup: Setup) -> Setup:
    """The study that was trained with it, or a new one that starts warm from the others."""
    settings, file = setup.settings, local_path(setup.settings.storage)
    if settings.trial_mode or (file is not None and not file.exists()):
        return setup
    with closing(Database(settings.storage, settings.heartbeat)) as database:
        names = reversed(optuna.get_all_study_names(database.storage))  # The newest first.
        versions = {name: v for name in names if (v := version_of(settings.task.name, name))}
        studies = (load_study(name, database) for name in versions)
        scored = [s for s in studies if keys.CONFIRMS not in s.user_attrs and _count_scores(s)]
        version, guides = _choose(setup, {study: versions[study.study_name] for study in scored})
        is_new = bool(versions) and version not in versions.values()
        if (replaced := study_name(settings, setup.spec.replaces or "")) in versions:
            guides.append(replaced)
            if is_new:
                print(
                    f"Trials now run the project's own main function, and those of {replaced} "
                    "did not. That may train other models, so a new study begins."
                )
        elif is_new and version == setup.spec.fingerprint:
            name = settings.task.name
            print(f"The task {name} has changed since its last search, so a new study begins.")
        if guides and settings.method.is_ours and settings.task.space.parameters:
            warm_start = (*settings.warm_start, *guides)
            settings = replace(settings, warm_start=warm_start, named_studies_in=settings.storage)
        if is_new and scored and not settings.warm_start and settings.task.space.parameters:
            _offer(settings, scored)
    return replace(setup, settings=settings, version=version)


def warm_overrides(settings: Settings, *names: str) -> str:
    """What to add to the command, in a shell, to build on those studies."""
    method = [] if settings.method.is_ours else ["method=caboil_pruned"]
    sources = names[0] if len(names) == 1 else list(names)
    return shlex.join([*method, f"warm_start={written(sources)}"])


def _choose(setup: Setup, versions: dict[Study, str]) -> tuple[str, list[str]]:
    """The version of the command's study, and the names of the studies that guide it."""
    settings, first = setup.settings, setup.spec.fingerprint
    attrs = {study: storage.study_attrs(study) for study in versions}
    versions = {
        s: v for s, v in versions.items() if attrs[s].get(keys.STUDY_FIRST_VERSION, v) == first
    }
    edits = {study: _edits(setup, study) for study in versions}
    named = [s for s, version in versions.items() if s.study_name == study_name(settings, version)]
    misread = {study: how for study in named if (how := how_read_otherwise(setup, study))}
    own = [study for study in named if study not in misread]
    chosen = next((study for study in own if not edits[study]), None)
    if settings.same_code and own:
        # The edit may have begun a study already, which was interrupted to add this key.
        chosen = max(own[own.index(chosen) :][:2], key=_count_scores) if chosen else own[0]
    if chosen is not None:
        return versions[chosen], [study.study_name for study in own[own.index(chosen) + 1 :]]

    if own:
        print(
            f"The code has changed since {own[0].study_name} ran: {', '.join(edits[own[0]])}. "
            f"A new study begins.\n{SAME_CODE}, and the old one goes on."
        )
    elif named:
        print(
            f"The scores of {named[0].study_name} would now be read differently: "
            f"{misread[named[0]]}. It stays as it is, and a new study begins."
        )
    known = (name for study in versions for name in attrs[study].get(keys.STUDY_SOURCES, ()))
    present = [*sorted(setup.spec.code.items()), *sorted(setup.sources.now(known).items())]
    taken = sorted(versions[study] for study in named)
    anew = fingerprint_of(repr([first, present, taken])) if versions else first
    # Under another seed or method, the same code has the same version.
    fitting = (v for s, v in versions.items() if settings.same_code or not edits[s])
    return next((v for v in fitting if v not in taken), anew), [study.study_name for study in own]


def _edits(setup: Setup, study: Study) -> list[str]:
    attrs = storage.study_attrs(study)
    code = attrs.get(keys.STUDY_CODE, {})
    edited = setup.sources.edited(attrs.get(keys.STUDY_SOURCES, {}))
    others = (name for name in code if code[name] != setup.spec.code.get(name))
    edited += [name for name in others if not any(known.endswith(name) for known in edited)]
    if edited or keys.STUDY_FIRST_VERSION in attrs:
        return edited
    # Earlier releases went on after edits, and marked each trial with its code.
    mark = hashlib.sha256(repr(sorted(code.items())).encode()).hexdigest()[:16]
    scored = filter(has_score, storage.all_trials(study))
    is_mixed = any(trial.system_attrs.get(keys.TRAINED_WITH, mark) != mark for trial in scored)
    return ["its first runs had older code"] if is_mixed else []


def _offer(settings: Settings, studies: list[Study]) -> None:
    """A sampler attends most to the first. The newest is likely the nearest to the task."""
    largest = sorted(studies, key=_count_scores, reverse=True)[:_LARGEST_OFFERED]
    names = dict.fromkeys(study.study_name for study in [*largest, studies[0]])
    old = "the old one" if len(names) == 1 else "the old ones"
    print(f"To build on {old}, run the command with: {warm_overrides(settings, *names)}")


def _count_scores(study: Study) -> int:
    return sum(map(has_score, storage.all_trials(study)))
