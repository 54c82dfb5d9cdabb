"""Keep a worker going: after a fault, store what became of its trial and start another."""

from contextlib import closing

from optuna.exceptions import UpdateFinishedTrialError

from optuna_caboil.processes.devices import breaks_device
from optuna_caboil.study import keys
from optuna_caboil.study.trials import was_lost
from optuna_caboil.tune import interrupts
from optuna_caboil.tune.config.settings import torchrun_rank
from optuna_caboil.tune.errors import GOES_ON, DeviceFaultError, TuneError
from optuna_caboil.tune.search.failures import CrashWatch, describe, report_failure
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.search.worker import StudyOverError, TrialTakenAway, Worker
from optuna_caboil.tune.storage.database import Database, storage_failure
from optuna_caboil.tune.storage.retries import last_of, requeue_last_of
from optuna_caboil.tune.storage.studies import load_study


def work(training: Training, index: int, kind: type[Worker] = Worker) -> None:
    """A group of ranks that breaks is started again. A broken device raises DeviceFaultError."""
    crashes = CrashWatch()
    while True:
        worker = kind(training, index)
        try:
            worker.run()
            return
        except StudyOverError:
            return
        except (TrialTakenAway, UpdateFinishedTrialError) as error:
            if torchrun_rank() is not None:
                raise TuneError(f"Another worker took this one for dead.\n{GOES_ON}") from error
        except BaseException as error:
            is_final = isinstance(error, TuneError) and not interrupts.is_interrupted()
            if is_final or torchrun_rank():  # Ranks other than 0 leave the study alone.
                raise
            _recover(training, worker, error, crashes)


def _recover(training: Training, worker: Worker, error: BaseException, crashes: CrashWatch) -> None:
    """Store what became of the worker's trial. Return only if another worker can begin here."""
    settings = training.settings
    is_fault = isinstance(error, Exception) and not interrupts.is_interrupted()
    if is_fault and storage_failure(error, settings.storage):
        raise error
    with closing(Database(settings.storage, settings.heartbeat, is_known=True)) as database:
        study = load_study(training.study_name, database)
        last = last_of(study, worker.name)
        was_taken_for_dead = last is not None and was_lost(last) and isinstance(error, ValueError)
        with database.locked(study.study_name):
            requeue_last_of(study, worker.name, died=is_fault)
        if not is_fault:
            raise error
        is_stored = last is not None and keys.ERROR in last.user_attrs
        if is_stored and (settings.starts_ranks or breaks_device(error)):
            assert last is not None
            report_failure(settings, study, last, error, worker.seat)
        elif settings.starts_ranks or was_taken_for_dead:  # Optuna's tell raises the ValueError.
            crashes.note(study, describe(error))
        elif not breaks_device(error):
            raise error
        else:  # Before any trial, so no configuration is to blame.
            raise TuneError(f"The device cannot be used. {describe(error)}\n{GOES_ON}")
    if torchrun_rank() is not None:
        raise TuneError(f"The ranks cannot go on together. {describe(error)}\n{GOES_ON}")
    if not settings.starts_ranks and breaks_device(error):
        raise DeviceFaultError from None
