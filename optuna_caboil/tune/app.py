"""Hydra's side of the command: compose each job's config, and end in a message, not a traceback."""

import math
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import env_override
from hydra.errors import CompactHydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from optuna_caboil.processes.environment import unresolved
from optuna_caboil.study.passwords import hide_passwords
from optuna_caboil.tune.config import conf_files
from optuna_caboil.tune.config.arguments import prepare
from optuna_caboil.tune.errors import GOES_ON, TuneError, hint
from optuna_caboil.tune.interrupts import Interrupted, run_interruptibly
from optuna_caboil.tune.storage.one_machine import refuse_sweep_on_one_file


class _SweepJobError(Exception):
    """A job of a sweep has failed, and has said why."""


def run(arguments: Sequence[str], defaults: Sequence[str]) -> None:
    OmegaConf.register_new_resolver("caboil.product", lambda *n: math.prod(n), replace=True)
    OmegaConf.register_new_resolver("caboil.gpus", _gpus_needed, replace=True)
    OmegaConf.register_new_resolver("caboil.jobs_that_fit", _jobs_that_fit, replace=True)
    command = sys.argv
    try:
        sys.argv = [command[0], *prepare(arguments, defaults)]
        refuse_sweep_on_one_file(sys.argv[1:])
        # Hydra then leaves the errors to us.
        with env_override({"HYDRA_FULL_ERROR": "1"}):
            hydra.main(f"pkg://{conf_files.PACKAGE}", "config", version_base="1.3")(_job)()
    except MissingConfigException as error:
        _fail(_missing_option(error))
    except (TuneError, CompactHydraException, OSError) as error:
        _fail(error)
    except _SweepJobError:
        _fail("A job of the sweep failed. The same command runs what is left.")
    except (Interrupted, KeyboardInterrupt) as error:
        print(f"\nInterrupted. {GOES_ON}", file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, Interrupted) else 130)
    except RuntimeError as error:
        if not type(error).__module__.startswith("submitit"):
            raise
        cause = str(error).partition("\n")[0]
        _fail(f"A job was cancelled, or ran out of time for good. {cause}\n{GOES_ON}")
    finally:
        sys.argv = command


def _job(cfg: DictConfig) -> None:
    began = _first_start()
    try:
        run_interruptibly(lambda: _check_and_search(cfg, began))
    except (TuneError, OSError) as error:
        if HydraConfig.get().mode != RunMode.MULTIRUN:
            _fail(error)
        _tell(error)  # Now: the other jobs may take hours.
        raise _SweepJobError from None


def _first_start() -> float:
    """When this job began. Slurm may have queued it again since, and a timeout spans that."""
    config = HydraConfig.get()
    if config.mode != RunMode.MULTIRUN or "SLURM_JOB_ID" not in os.environ:
        return time.time()
    mark = Path(config.runtime.output_dir, f".began-{os.environ['SLURM_JOB_ID']}-{config.job.num}")
    if not mark.exists():
        mark.write_text(str(time.time()))
    return float(mark.read_text())


def _check_and_search(cfg: DictConfig, began: float) -> None:
    # Each import comes as late as it can, so that --help and mistakes are answered at once.
    from optuna_caboil.tune.config.settings import read_settings

    settings = read_settings(cfg, list(HydraConfig.get().overrides.task))
    if (sweep_dir := _parallel_sweep_dir()) is not None:
        from optuna_caboil.tune.search.devices import claim_gpus

        count = _gpus_needed(settings.workers, settings.devices, settings.workers_per_gpu)
        claim_gpus(sweep_dir, count)
        settings = replace(settings, runs_beside_others=True)

    from optuna_caboil.tune.search.session import search

    search(settings, began)


def _parallel_sweep_dir() -> Path | None:
    """The folder that this job shares with others on this machine, if joblib runs them."""
    config = HydraConfig.get()
    if config.mode == RunMode.MULTIRUN and "joblib" in config.launcher._target_:
        return Path(config.runtime.output_dir)
    return None


def _gpus_needed(workers: int, devices: int, workers_per_gpu: int) -> int:
    from optuna_caboil.tune.config.settings import gpus_needed

    return gpus_needed(workers, devices, workers_per_gpu)


def _jobs_that_fit(workers: int, devices: int, workers_per_gpu: int) -> int:
    from optuna_caboil.tune.search.devices import jobs_that_fit

    return jobs_that_fit(workers * devices, _gpus_needed(workers, devices, workers_per_gpu))


def _missing_option(error: MissingConfigException) -> str:
    group, _, option = str(error.missing_cfg_file).rpartition("/")
    if not group or not error.options:
        return str(error)
    other = " Or give the path of your own task file." if group == "task" else ""
    return f"{group}: {option!r} is not known. {hint(option, error.options)}{other}"


def _fail(cause: object) -> NoReturn:
    _tell(cause)
    sys.exit(1)


def _tell(cause: object) -> None:
    print(hide_passwords(unresolved(f"Error: {cause}")), file=sys.stderr)
