"""Hydra's side of the command: compose each job's config, and end in a message, not a traceback."""

import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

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

# Given the settings, the time at which the job began, and the folder of a parallel sweep.
Search = Callable[..., None]


def with_each_jobs_settings(
    search: Search, arguments: Sequence[str], defaults: Sequence[str]
) -> None:
    """Call ``search`` once, or under ``-m`` for each job of the sweep."""
    OmegaConf.register_new_resolver("caboil.product", lambda *n: math.prod(n), replace=True)
    OmegaConf.register_new_resolver("caboil.gpus", _gpus_needed, replace=True)
    OmegaConf.register_new_resolver("caboil.jobs_that_fit", _jobs_that_fit, replace=True)
    command = sys.argv
    try:
        sys.argv = [command[0], *prepare(arguments, defaults)]
        with env_override({"HYDRA_FULL_ERROR": "1"}):  # Hydra then leaves the errors to us.
            as_main = hydra.main(f"pkg://{conf_files.PACKAGE}", "config", version_base="1.3")
            return as_main(lambda cfg: _job(search, cfg))()
    except MissingConfigException as error:
        _tell(_missing_option(error))
    except (TuneError, CompactHydraException, OSError) as error:
        _tell(error)
    except (Interrupted, KeyboardInterrupt) as error:
        print(f"\nInterrupted. {GOES_ON}", file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, Interrupted) else 130)
    except RuntimeError as error:
        if not type(error).__module__.startswith("submitit"):
            raise
        cause = str(error).partition("\n")[0]
        _tell(f"A job was cancelled, or timed out too often to be queued again. {cause}\n{GOES_ON}")
    finally:
        sys.argv = command
    sys.exit(1)


def _job(search: Search, cfg: DictConfig) -> None:
    config, began = HydraConfig.get(), time.time()
    is_sweep, folder = config.mode == RunMode.MULTIRUN, Path(config.runtime.output_dir)
    is_parallel = is_sweep and "joblib" in config.launcher._target_
    if is_sweep and "SLURM_JOB_ID" in os.environ:
        # Slurm may have queued the job again, and a timeout counts from its first start.
        if not (mark := folder / f".began-{os.environ['SLURM_JOB_ID']}-{config.job.num}").exists():
            mark.write_text(str(began))
        began = float(mark.read_text())

    def check_and_search() -> None:
        from optuna_caboil.tune.config.settings import read_settings

        settings = read_settings(cfg, list(config.overrides.task))
        settings = replace(settings, runs_beside_others=is_parallel)
        search(settings, began, folder if is_parallel else None)

    try:
        run_interruptibly(check_and_search)
    except (TuneError, OSError) as error:
        _tell(error)  # Now, as a sweep's other jobs may take hours.
        if not is_sweep:
            sys.exit(1)
        advice = "Run the same command again for the jobs that are left."
        raise TuneError(f"A job of the sweep failed. {advice}") from None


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


def _tell(cause: object) -> None:
    print(hide_passwords(unresolved(f"Error: {cause}")), file=sys.stderr)
