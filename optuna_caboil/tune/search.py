"""One search, from checked settings to the printed summary."""

from contextlib import closing

from optuna_caboil.analysis.dashboard import publish_figures
from optuna_caboil.tune.database import Database, explaining_failures
from optuna_caboil.tune.devices import Hardware, place
from optuna_caboil.tune.gate import Gate
from optuna_caboil.tune.outcome import conclude
from optuna_caboil.tune.pool import run_pool
from optuna_caboil.tune.settings import Settings, torchrun_rank
from optuna_caboil.tune.studies import open_study
from optuna_caboil.tune.tracking import Tracker
from optuna_caboil.tune.training import Training, quiet_libraries
from optuna_caboil.tune.worker import work


def search(settings: Settings) -> None:
    with quiet_libraries(), explaining_failures(settings.storage):
        placement = place(settings, Hardware.detect())
        training = Training(settings, placement.accelerator, placement.local_devices)
        if torchrun_rank():  # Rank 0 owns the study.
            work(training, 0)
            return
        training.rehearse()
        with closing(Database(settings.storage, settings.heartbeat)) as database:
            study = open_study(settings, database)
            if not settings.task.space.parameters:
                print(f"{settings.task.source} has no search_space, so it is trained once.")
            # torchrun's other ranks are waiting for rank 0, even if nothing is left to do.
            if torchrun_rank() is None and Gate(settings, database, study).is_over():
                print("This study has reached its n_trials or budget. Raise that to go on.")
                Tracker.of(study, settings).finish()
            elif settings.workers == 1:
                work(training, 0)
            else:
                run_pool(training, placement.environments, study)
            print(conclude(study, training), flush=True)
            publish_figures(study)
