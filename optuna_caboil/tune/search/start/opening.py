"""Before the first trial, the task is checked and completed, and its study opened."""

import importlib
import math
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from optuna.study import Study

from optuna_caboil.processes.environment import guard
from optuna_caboil.runner.protocol import SMOKE_EPOCHS
from optuna_caboil.study import keys, storage
from optuna_caboil.tune.config.methods import RESEEDED_RUN
from optuna_caboil.tune.config.settings import Settings
from optuna_caboil.tune.errors import BadKeyError, blaming
from optuna_caboil.tune.output.quiet import quiet_libraries
from optuna_caboil.tune.search.devices import hardware_for, place
from optuna_caboil.tune.search.sources import Sources
from optuna_caboil.tune.search.start.changes import with_study_of_present_code
from optuna_caboil.tune.search.start.earlier import find_earlier
from optuna_caboil.tune.search.start.open_task import completed
from optuna_caboil.tune.search.training import Setup, Training
from optuna_caboil.tune.storage.database import Database, explaining_failures
from optuna_caboil.tune.storage.studies import claim_folder, open_study
from optuna_caboil.tune.tasks import lightning_project, open_project
from optuna_caboil.tune.tasks.project import Project, RunSpec
from optuna_caboil.tune.trial.fixed_files import FixedFiles
from optuna_caboil.tune.trial.launcher import Launcher

# Of a timeout, for processes to start and to end: this share, but no more than these seconds.
_SPARE_SHARE, _SPARE_SECONDS = 0.1, 10.0


@contextmanager
def checked_task(settings: Settings, began: float, sweep_dir: Path | None) -> Iterator[Setup]:
    """The task is complete, the machine is shared out, and it is settled which study is meant."""
    timeout = settings.timeout or math.inf
    deadline = began + timeout - min(_SPARE_SHARE * timeout, _SPARE_SECONDS)
    with (
        quiet_libraries(is_command=settings.task.is_command),
        explaining_failures(settings.storage),
        closing(Launcher()) as launcher,
    ):
        settings, project, spec = _check(settings, launcher)
        placement = place(settings, str(spec.accelerator), hardware_for(settings, sweep_dir))
        launcher.environments = placement.environments
        sources = Sources(settings, spec.files)
        files = FixedFiles(settings.results_dir, is_alone=settings.workers == 1 and not sweep_dir)
        accelerator = placement.accelerator
        setup = Setup(settings, project, spec, sources, files, launcher, accelerator, deadline)
        if settings.task.is_open:  # With a metric and ranges it is another task, of another name.
            settings, run = completed(setup)
            settings, project, spec = _check(settings, launcher)
            setup = replace(setup, settings=settings, project=project, spec=spec, first_run=run)
        yield with_study_of_present_code(setup)


@contextmanager
def opened_study(setup: Setup) -> Iterator[tuple[Training, Study]]:
    settings = setup.settings
    _rehearse(setup)
    earlier = find_earlier(settings, setup.study_name)
    with closing(Database(settings.storage, settings.heartbeat)) as database:
        study = open_study(settings, setup.fingerprint, database)
        with database.locked(study.study_name):
            folder = claim_folder(settings, study)
            # From now on, the study counts as trained with the code as it is.
            storage.set_study_attr(study, keys.STUDY_CODE, setup.spec.code)
            storage.set_study_attr(study, keys.STUDY_FIRST_VERSION, setup.spec.fingerprint)
            setup.sources.store(study)
        yield Training(**vars(setup), database=database, folder=folder, earlier=earlier), study


def _check(settings: Settings, launcher: Launcher) -> tuple[Settings, Project, RunSpec]:
    """The task, against the user's code."""
    with blaming(settings.task.source):
        project = open_project(settings.task, launcher.ask)
        if not settings.task.is_command:
            launcher.start_runner(lightning_project.RUNNER)
            if settings.method.is_ours:  # It takes seconds, as do the runner's imports.
                importlib.import_module("optuna_caboil.adapters.samplers")
        spec = project.check()
    guard(spec.variables)
    if settings.reseeds and spec.seed is not None:
        # In a study of another name, as that of seed 0 may hold a run under the task's own seed.
        settings, spec = replace(settings, method=RESEEDED_RUN), replace(spec, seed=settings.seed)
    if settings.trial_mode:
        epochs = min(spec.max_epochs or SMOKE_EPOCHS, SMOKE_EPOCHS)
        spec = replace(spec, max_epochs=epochs, max_steps=None)
        spec = replace(spec, check_val_every_n_epoch=1, val_check_interval=None)
    if settings.method.chooses_length and spec.max_epochs is None:
        problem = "chooses each run's epochs, but the task has no max_epochs. Use caboil_pruned."
        raise BadKeyError("method", f"{settings.method.name} {problem}")
    return settings, project, spec


def _rehearse(setup: Setup) -> None:
    """With a run that is built but not trained, and leaves nothing behind."""
    task = setup.settings.task
    scratch = tempfile.TemporaryDirectory(prefix="caboil-", ignore_cleanup_errors=True)
    with scratch as folder, blaming(task.source):
        run = setup.run_of(task.space.examples()[0], 0, Path(folder, "run"))
        setup.project.rehearse(replace(run, devices=1))
