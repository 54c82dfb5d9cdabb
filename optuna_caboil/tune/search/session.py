"""One search, from checked settings to the printed summary.

A trial's way: `app` reads the command line, this opens the study, `search.loop` asks for the trial,
its kind in `tasks` makes a program of its parameters, `trial.run` takes that from its start to its
result, and the loop tells the study.
"""

import importlib
import math
from contextlib import closing
from dataclasses import replace

import optuna

from optuna_caboil.analysis.dashboard import publish_figures
from optuna_caboil.processes.environment import guard
from optuna_caboil.study import storage
from optuna_caboil.tune.config.methods import RESEEDED_RUN
from optuna_caboil.tune.config.settings import Settings
from optuna_caboil.tune.config.task import blaming
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.interrupts import is_interrupted
from optuna_caboil.tune.output.outcome import conclude
from optuna_caboil.tune.output.progress import introduce
from optuna_caboil.tune.output.quiet import quiet_libraries
from optuna_caboil.tune.output.tracking import Tracker
from optuna_caboil.tune.output.widen import withdraw_widening
from optuna_caboil.tune.search.admission import Admission
from optuna_caboil.tune.search.confirm.confirming import confirm, withdraw_verdict
from optuna_caboil.tune.search.devices import Hardware, place
from optuna_caboil.tune.search.grid import Grid
from optuna_caboil.tune.search.limits import Limits
from optuna_caboil.tune.search.loop import Loop
from optuna_caboil.tune.search.sources import Sources
from optuna_caboil.tune.search.start.baseline import queue_baseline
from optuna_caboil.tune.search.start.changes import note_the_code, of_the_present_code, refuse_edits
from optuna_caboil.tune.search.start.earlier import find_earlier
from optuna_caboil.tune.search.start.enqueued import hand_to_running_search, queue_users_own
from optuna_caboil.tune.search.start.open_task import completed
from optuna_caboil.tune.search.start.rescored import apart_from_other_readings
from optuna_caboil.tune.search.training import Training, shortened
from optuna_caboil.tune.storage.database import Database, explaining_failures
from optuna_caboil.tune.storage.studies import claim_folder, marked_as_running, open_study
from optuna_caboil.tune.tasks import lightning_project, open_project
from optuna_caboil.tune.trial.launcher import Launcher

# Of a timeout, for processes to start and to end: this share, but no more than these seconds.
_SPARE_SHARE, _SPARE_SECONDS = 0.1, 10.0
_NO_ROOM = (
    "This study has reached its n_trials or budget, or a run would not fit the timeout. "
    "Raise that to go on."
)
_ON_TO_CONFIRMING = "The search is over. Next come any confirming runs that are missing."


def search(settings: Settings, began: float) -> None:
    with (
        quiet_libraries(is_command=settings.task.is_command),
        explaining_failures(settings.storage),
        closing(Launcher()) as launcher,
    ):
        training = _with_its_study(settings, launcher, began)
        settings = training.settings
        introduce(training)
        # trial_mode begins its study anew.
        if settings.enqueue and not settings.trial_mode and hand_to_running_search(training):
            return
        with blaming(settings.task.source):
            training.rehearse()
        training.earlier = find_earlier(training.settings, training.study_name)
        with closing(Database(settings.storage, settings.heartbeat)) as database:
            study = open_study(settings, training.spec.fingerprint, database)
            with database.locked(study.study_name):
                training.own_folder = claim_folder(settings, study)
            note_the_code(training, database, study)
            queue_baseline(training, database, study)
            queue_users_own(training, database, study)
            with database.locked(study.study_name):
                Grid(training).queue_failed(study)
            try:
                with marked_as_running(study, settings.heartbeat):
                    _run_trials(training, database, study)
                    refuse_edits(training)
                    confirming = confirm(training, database, study)
                    refuse_edits(training)
                print(f"\n{conclude(study, training, confirming)}", flush=True)
            except BaseException:  # The libraries turn an interruption into any kind.
                if is_interrupted():
                    _answer_so_far(training, database, study)
                raise
            publish_figures(study)


def _with_its_study(settings: Settings, launcher: Launcher, began: float) -> Training:
    """The task is checked and complete, and it is settled which study it means."""
    given = training = _prepare(settings, launcher, began)
    first_run = None
    if settings.task.is_open:
        settings, first_run = completed(given)
        training = _prepare(settings, launcher, began)
    training = of_the_present_code(apart_from_other_readings(training))
    training.fixed_files = given.fixed_files  # It knows what the first run has left behind.
    training.first_run = None if settings.trial_mode else first_run
    return training


def _answer_so_far(training: Training, database: Database, study: optuna.Study) -> None:
    idle = replace(training, settings=replace(training.settings, confirm=0))
    confirming = confirm(idle, database, study)  # It goes by the runs that there are.
    print(f"\n{conclude(study, training, confirming)}", flush=True)


def _run_trials(training: Training, database: Database, study: optuna.Study) -> None:
    settings = training.settings
    if not settings.task.space.parameters:
        print(f"{settings.task.source} has no search_space, so it is trained once.")
    admission = Admission(training, database, study)
    if is_over := admission.is_over():
        Tracker(study, settings).finish()
    else:
        if training.spec.overrides:
            print(training.spec.overrides, flush=True)
        for line in settings.task.space.advice():
            print(line, flush=True)
        # A report that is made meanwhile, or after a crash, must not take these for current.
        withdraw_verdict(study)
        withdraw_widening(study)
        Loop(training, database, study, admission).run()
    limits, trials = Limits(training, study), storage.all_trials(study)
    if limits.grid.is_used_up(trials):
        print(f"The search space is used up: all {len(limits.grid.points)} points have been tried.")
    elif limits.is_settled(trials):
        advice = "" if settings.confirm else " Lower it to go on."
        print(f"The search has settled within tolerance={settings.tolerance:g}.{advice}")
    elif is_over and settings.task.space.parameters:
        print(_ON_TO_CONFIRMING if settings.confirm else _NO_ROOM)


def _prepare(settings: Settings, launcher: Launcher, began: float) -> Training:
    """Check the task against the user's code, and share out the machine."""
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
        settings = replace(settings, method=RESEEDED_RUN)
        spec = replace(spec, seed=settings.seed)
    spec = shortened(spec) if settings.trial_mode else spec
    if settings.method.chooses_length and spec.max_epochs is None:
        problem = "chooses each run's epochs, but the task has no max_epochs. Use caboil_pruned."
        raise BadKeyError("method", problem)
    hardware = Hardware.detect(for_own_torch=not settings.task.is_command)
    placement = place(settings, str(spec.accelerator), hardware)
    deadline = math.inf
    if (timeout := settings.timeout) is not None:
        deadline = began + timeout - min(_SPARE_SHARE * timeout, _SPARE_SECONDS)
    launcher.environments = placement.environments
    sources = Sources(settings, spec.files)
    return Training(settings, project, spec, sources, launcher, placement.accelerator, deadline)
