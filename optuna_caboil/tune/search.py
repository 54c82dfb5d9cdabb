"""One search, from checked settings to the printed summary."""

import math
import tempfile
from contextlib import closing
from pathlib import Path

from optuna_caboil.analysis.dashboard import publish_figures
from optuna_caboil.tune.config.environment import guard
from optuna_caboil.tune.config.settings import Settings, torchrun_rank
from optuna_caboil.tune.config.task import blaming
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.execution.devices import Hardware, place
from optuna_caboil.tune.execution.gate import Gate
from optuna_caboil.tune.execution.pool import run_workers
from optuna_caboil.tune.execution.training import Training, shortened
from optuna_caboil.tune.execution.worker import work
from optuna_caboil.tune.output.outcome import conclude
from optuna_caboil.tune.output.quiet import quiet_libraries
from optuna_caboil.tune.output.tracking import Tracker
from optuna_caboil.tune.projects import open_project
from optuna_caboil.tune.projects.targets import locate
from optuna_caboil.tune.start.baseline import queue_baseline
from optuna_caboil.tune.start.changes import tell_of_changes
from optuna_caboil.tune.start.earlier import read_earlier
from optuna_caboil.tune.storage.database import Database, explaining_failures
from optuna_caboil.tune.storage.studies import open_study

# Of a timeout, for processes to start and to end: this share, but no more than these seconds.
_SPARE_SHARE, _SPARE_SECONDS = 0.1, 10.0
_NO_ROOM = (
    "This study has reached its n_trials or budget, or a run would not fit the timeout. "
    "Raise that to go on."
)


def search(settings: Settings, began: float) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="caboil-") as shown_warnings,
        quiet_libraries(Path(shown_warnings)),
        explaining_failures(settings.storage),
    ):
        training, environments = _prepare(settings, began, Path(shown_warnings))
        if torchrun_rank():  # Rank 0 owns the study.
            work(training, 0)
            return
        training.earlier = read_earlier(settings, training.study_name)
        with blaming(settings.task.source):
            training.rehearse()
        with closing(Database(settings.storage, settings.heartbeat)) as database:
            study = open_study(settings, training.outline.fingerprint, database)
            tell_of_changes(training, database, study)
            queue_baseline(training, database, study)
            if not settings.task.space.parameters:
                print(f"{settings.task.source} has no search_space, so it is trained once.")
            # torchrun's other ranks are waiting for rank 0, even if nothing is left to do.
            if torchrun_rank() is None and Gate(training, database, study).is_over():
                print(_NO_ROOM)
                Tracker.of(study, settings).finish()
            else:
                if description := training.project.describe():
                    print(description, flush=True)
                run_workers(training, environments, study)
            print(conclude(study, training), flush=True)
            publish_figures(study)


def _prepare(
    settings: Settings, began: float, shown_warnings: Path
) -> tuple[Training, list[dict[str, str]]]:
    """Check the task against the user's code, and share out the machine."""
    with blaming(settings.task.source):
        project = open_project(settings.task)
        if predict := settings.task.keys.predict:
            locate("predict", predict)
        outline = project.check()
    guard(outline.variables)
    outline = shortened(outline) if settings.trial_mode else outline
    if settings.method.chooses_length and outline.max_epochs is None:
        problem = "chooses each run's epochs, but the task has no max_epochs. Use caboil_pruned."
        raise BadKeyError("method", problem)
    placement = place(settings, str(outline.accelerator), Hardware.detect())
    deadline = math.inf
    if (timeout := settings.timeout) is not None:
        deadline = began + timeout - min(_SPARE_SHARE * timeout, _SPARE_SECONDS)
    training = Training(
        settings, outline, placement.accelerator, placement.local_devices, shown_warnings, deadline
    )
    training.project = project
    return training, placement.environments
