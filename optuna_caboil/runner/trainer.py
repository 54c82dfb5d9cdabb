"""The one way from a project's configuration to a run's Trainer, whatever the kind of project."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelSummary, ProgressBar
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment

from optuna_caboil.runner.outputs import redirect
from optuna_caboil.runner.targets import instantiate, listed, locate
from optuna_caboil.tune.tasks.project import SMOKE_EPOCHS, Run

TRAINER = "lightning.pytorch.Trainer"
# Trainer's arguments that never reach it as the project gives them.
REPLACED = (
    *("accelerator", "devices", "num_nodes", "logger", "default_root_dir"),
    *("enable_checkpointing", "enable_progress_bar", "enable_model_summary"),
)
_WRITERS = ("callbacks", "profiler", "plugins")
_MINIMUMS = ("min_epochs", "min_steps")  # The pruner ends a fit whatever they say.
AFFECTED = (*REPLACED[3:], *_WRITERS, *_MINIMUMS, "strategy")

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


def describe_overrides(trainers: Sequence[dict[str, Any]]) -> str:
    given = [name for name in _MINIMUMS if any(trainer.get(name) for trainer in trainers)]
    minimums = " and ".join(f"trainer.{name}" for name in given)
    return (
        "Trials override the project's loggers and progress bar (off), ckpt_path (none), output "
        "and checkpoint folders (one for each trial), devices, "
        + f"{minimums} (a poor run may be stopped from the task's min_steps on), " * bool(given)
        + "and its seed unless it fixes one."
    )


def prepare_config(config: Any, run: Run) -> None:
    """Before anything in a Trainer's config is built, as a constructor may already write."""
    if config.get("logger"):
        config["logger"] = None  # Some begin a remote run as they are built.
    redirect([config.get(name) for name in _WRITERS], run.folder)


def instantiate_trainer(
    node: dict[str, Any], run: Run, ours: Sequence[Callback] = (), callbacks: Sequence[Any] = ()
) -> Trainer:
    """From a node with ``_target_`` keys, and more nodes of callbacks."""
    prepare_config(node, run)
    redirect(callbacks, run.folder)
    kind = locate("trainer._target_", node.pop("_target_", TRAINER))
    more = [instantiate(callback) for callback in callbacks]
    options = instantiate(node, _convert_="all") if node else {}
    options["callbacks"] = [*listed(options.get("callbacks")), *more]
    return make_trainer(kind, options, run, ours)


def make_trainer(
    kind: Callable[..., Trainer], options: dict[str, Any], run: Run, ours: Sequence[Callback]
) -> Trainer:
    """From the project's arguments, once they are built, and our callbacks."""
    # Also what the project's code made. Lightning looks for a file to resume from before any hook.
    redirect([options.get(name) for name in _WRITERS], run.folder)
    own = listed(options.get("callbacks"))
    own = [callback for callback in own if not isinstance(callback, ProgressBar | ModelSummary)]
    options = options | {
        "callbacks": [_RedirectLateCallbacks(run.folder), *own, *ours],
        "logger": options.get("logger") is not False and _NoLogs(run.folder),
        "default_root_dir": run.folder,
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in own),
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    options |= _devices(options, run)
    if run.is_smoke_test:
        options |= _SMOKE_TEST | {
            "max_epochs": 1 if options.get("max_epochs") == 1 else SMOKE_EPOCHS
        }
    return kind(**options)


def _devices(options: dict[str, Any], run: Run) -> dict[str, Any]:
    ours: dict[str, Any] = {
        "accelerator": run.accelerator,
        "devices": run.local_devices,
        "num_nodes": run.devices // run.local_devices,
    }
    if run.devices == 1:
        # Or Lightning would take a Slurm job's or torchrun's ranks for its own.
        plugins = [
            p for p in listed(options.get("plugins")) if not isinstance(p, ClusterEnvironment)
        ]
        ours |= {"strategy": "auto", "plugins": [*plugins, LightningEnvironment()]}
    elif options.get("strategy", "auto") in ("auto", "ddp_spawn", "ddp_fork"):
        ours["strategy"] = "ddp"
    return ours


class _NoLogs(DummyLogger):
    """Takes every call, so that code which needs a logger runs as it does in the project."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = str(folder)

    @property
    def save_dir(self) -> str:
        return self._folder

    log_dir = save_dir


class _RedirectLateCallbacks(Callback):
    """Those that the module, the script or a Trainer's subclass adds. It is set up before them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        for callback in cast(Any, trainer).callbacks:
            if not type(callback).__module__.startswith("optuna_caboil."):
                redirect(callback, self._folder)
