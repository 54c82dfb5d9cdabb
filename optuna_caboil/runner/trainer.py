"""What a trial changes in the arguments that a program gives its Trainer."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelSummary, ProgressBar
from lightning.pytorch.cli import SaveConfigCallback
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from optuna_caboil.lightning import internals
from optuna_caboil.runner.outputs import redirect
from optuna_caboil.runner.protocol import SMOKE_EPOCHS, Job

_SMOKE_TEST = {
    "limit_train_batches": 5,
    "limit_val_batches": 5,
    "limit_test_batches": 5,
    "val_check_interval": None,
    "check_val_every_n_epoch": 1,
    "min_epochs": None,
    "min_steps": None,
    "max_steps": -1,
}


def for_trial(options: dict[str, Any], job: Job) -> dict[str, Any]:
    folder = Path(job.folder)
    own, plugins = listed(options.get("callbacks")), listed(options.get("plugins"))
    # Also what was changed since it was built. Lightning looks for a file to resume from at once.
    redirect([*own, *plugins, options.get("profiler")], folder)
    # LightningCLI's callback would save secrets resolved.
    own = [callback for callback in own if not isinstance(callback, SaveConfigCallback)]
    options = options | {"callbacks": [_RedirectLateCallbacks(folder), *own]}
    if not Path(options.get("default_root_dir") or "").absolute().is_relative_to(folder):
        options["default_root_dir"] = folder
    if job.program is not None:
        options |= _silenced(options, folder) | _on_devices(options, job)
    elif _has_the_searchs_ranks(job):
        options["plugins"] = _on_its_own(plugins)
    if job.is_smoke_test:
        options |= _SMOKE_TEST | {
            "max_epochs": 1 if options.get("max_epochs") == 1 else SMOKE_EPOCHS
        }
    return options


def listed(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value) if isinstance(value, Sequence) else [] if value is None else [value]


def _silenced(options: dict[str, Any], folder: Path) -> dict[str, Any]:
    shows = ProgressBar | ModelSummary
    return {
        "callbacks": [each for each in options["callbacks"] if not isinstance(each, shows)],
        "logger": options.get("logger") is not False and NoLogs(folder),
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }


def _on_devices(options: dict[str, Any], job: Job) -> dict[str, Any]:
    ours: dict[str, Any] = {"accelerator": job.accelerator, "devices": job.devices, "num_nodes": 1}
    if job.devices == 1:
        ours |= {"strategy": "auto", "plugins": _on_its_own(listed(options.get("plugins")))}
    elif options.get("strategy", "auto") in ("auto", "ddp_spawn", "ddp_fork"):
        ours["strategy"] = "ddp"
    return ours


def _has_the_searchs_ranks(job: Job) -> bool:
    """Whether a command is in a Slurm job, and neither srun nor torchrun has started it."""
    is_inherited = os.environ.get("SLURM_STEP_ID") == job.slurm_step
    return is_inherited and SLURMEnvironment.detect() and not TorchElasticEnvironment.detect()


def _on_its_own(plugins: list[Any]) -> list[Any]:
    """Or Lightning would take a Slurm job's ranks for its own, and queue that job again."""
    return [*(p for p in plugins if not isinstance(p, ClusterEnvironment)), LightningEnvironment()]


class NoLogs(DummyLogger):
    """Takes every call, so that code which needs a logger runs as it does in the project."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = str(folder)

    @property
    def experiment(self) -> Any:
        return _Anything()

    @property
    def save_dir(self) -> str:
        return self._folder

    log_dir = save_dir

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # OmegaConf would take it for a dataclass.
            raise AttributeError(name)
        return _Anything()


class _Anything:
    """Stands for a logger's run, as in ``logger.experiment.config.update(...)``."""

    def __call__(self, *_: Any, **__: Any) -> Self:
        return self

    def __getattr__(self, name: str) -> Self:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    __getitem__ = __setitem__ = __call__
    __iter__ = None


class _RedirectLateCallbacks(Callback):
    """Those that the module, the script or a Trainer's subclass adds. It is set up before them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        redirect(filter(is_users, internals.callbacks(trainer)), self._folder)


def is_users(built: object) -> bool:
    return not type(built).__module__.startswith("optuna_caboil.")
