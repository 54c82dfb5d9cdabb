"""Where Lightning is wrapped so that an unchanged program does a job, and what its Trainer gets."""

import functools
import inspect
import os
import random
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import lightning
import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelSummary, ProgressBar
from lightning.pytorch.cli import SaveConfigCallback
from lightning.pytorch.loggers.logger import DummyLogger, Logger
from lightning.pytorch.plugins import environments as clusters
from lightning.pytorch.plugins.io import TorchCheckpointIO

from optuna_caboil.lightning import internals
from optuna_caboil.runner import talk
from optuna_caboil.runner.outputs import WRITERS, redirect, redirected, stand_in
from optuna_caboil.runner.protocol import SMOKE_EPOCHS, Job, Ready
from optuna_caboil.runner.trial import LightningTrial

_OLDEST_LIGHTNING = (2, 5)
_NUMPY_UNSEEDED = 2**31  # The first word of its global generator's state.
_SMOKE_TEST = {
    **dict.fromkeys(["limit_train_batches", "limit_val_batches", "limit_test_batches"], 5),
    **dict.fromkeys(["val_check_interval", "min_epochs", "min_steps"]),
    "check_val_every_n_epoch": 1,
    "max_steps": -1,
}
_trial = LightningTrial(Job())  # Of the job that this process is doing.


def take_over(trial: LightningTrial) -> None:
    """From now on, every Trainer of this process works for that trial."""
    global _trial
    _trial = trial
    _wrap_lightning()


def let_go() -> None:
    """The job is over. Its trial would keep its model in memory while the next is built."""
    global _trial
    _trial = LightningTrial(Job())


def join_command() -> None:
    """The tap calls this in a command's process, once that has imported Lightning."""
    if tuple(map(int, lightning.__version__.split(".")[:2])) < _OLDEST_LIGHTNING:
        raise ImportError(f"Lightning {lightning.__version__} is too old to be taken over.")
    talk.send(Ready())
    if (job := talk.next_job()) is not None:
        take_over(LightningTrial(job))
        # The script may have set its seed before it imported Lightning.
        numpy_state: Any = np.random.get_state()
        if torch.initial_seed() >= 2**32 and numpy_state[1][0] == _NUMPY_UNSEEDED:
            seed_generators(job.seed)


def seed_generators(seed: int) -> None:
    """Unlike ``seed_everything``, it leaves no trace once the program has set a seed of its own."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


@functools.cache
def _wrap_lightning() -> None:
    build, fit = Trainer.__init__, Trainer.fit

    @functools.wraps(build)
    def build_for_trial(self: Trainer, **options: Any) -> None:
        build(self, **for_trial(options, _trial.job))

    @functools.wraps(fit)
    def fit_for_trial(self: Trainer, *arguments: Any, **options: Any) -> None:
        _, *given = inspect.signature(fit).bind(self, *arguments, **options).arguments.items()
        _trial.fit(self, functools.partial(fit, self), dict(given))

    Trainer.__init__, Trainer.fit = build_for_trial, fit_for_trial  # type: ignore[method-assign]
    for kind in (*WRITERS, Logger):
        kind.__new__ = staticmethod(_new_writer)  # type: ignore[assignment,method-assign]
    for owner, name in ((torch, "load"), (TorchCheckpointIO, "load_checkpoint"), internals.LOADER):
        setattr(owner, name, _reading_own_files(getattr(owner, name)))


def for_trial(options: dict[str, Any], job: Job) -> dict[str, Any]:
    """The arguments that a Trainer gets in place of those that the program gives it."""
    folder, options = Path(job.folder), dict(options)
    own, plugins = listed(options.get("callbacks")), listed(options.get("plugins"))
    # Also what was changed since it was built. Lightning looks for a file to resume from at once.
    redirect([*own, *plugins, options.get("profiler")], folder)
    # LightningCLI's callback would save secrets resolved.
    unwanted = (SaveConfigCallback, *[ProgressBar, ModelSummary] * (job.program is not None))
    kept = [callback for callback in own if not isinstance(callback, unwanted)]
    options["callbacks"] = [_RedirectLateCallbacks(folder), *kept]
    if not Path(options.get("default_root_dir") or "").absolute().is_relative_to(folder):
        options["default_root_dir"] = folder
    if job.program is not None:
        options |= {"enable_progress_bar": False, "enable_model_summary": False}
        options |= {"accelerator": job.accelerator, "devices": job.devices, "num_nodes": 1}
        options["logger"] = options.get("logger") is not False and _NoLogs(folder)
        if job.devices == 1 or options.get("strategy", "auto") in ("auto", "ddp_spawn", "ddp_fork"):
            options["strategy"] = "auto" if job.devices == 1 else "ddp"
    if job.devices == 1 if job.program is not None else _has_the_searchs_ranks(job):
        # Or Lightning would take a Slurm job's ranks for its own, and queue that job again.
        others = (each for each in plugins if not isinstance(each, clusters.ClusterEnvironment))
        options["plugins"] = [*others, clusters.LightningEnvironment()]
    if job.is_smoke_test:
        epochs = 1 if options.get("max_epochs") == 1 else SMOKE_EPOCHS
        options |= _SMOKE_TEST | {"max_epochs": epochs}
    return options


def listed(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value) if isinstance(value, Sequence) else [] if value is None else [value]


def _has_the_searchs_ranks(job: Job) -> bool:
    """Whether a command is in a Slurm job, and neither srun nor torchrun has started it."""
    is_inherited = os.environ.get("SLURM_STEP_ID") == job.slurm_step
    is_in_slurm = clusters.SLURMEnvironment.detect()
    return is_inherited and is_in_slurm and not clusters.TorchElasticEnvironment.detect()


def _reading_own_files(load: Callable[..., Any]) -> Callable[..., Any]:
    """A script may spell out the path of the checkpoint that its callback has saved."""

    @functools.wraps(load)
    def load_own(*arguments: Any, **options: Any) -> Any:
        own = [path if (path := stand_in(each)) and path.exists() else each for each in arguments]
        # Lightning 2.6 refuses many projects' own checkpoints, as it cannot know who wrote them.
        paths = (Path(each) for each in own if isinstance(each, str | Path))
        is_own = any(path.is_relative_to(_trial.job.folder) for path in paths)
        if is_own and options.get("weights_only", False) is None:
            options["weights_only"] = False
        return load(*own, **options)

    return load_own


def _new_writer(kind: Any, *_: Any, **__: Any) -> object:
    """A constructor may already write, and some loggers' begin a remote run."""
    if issubclass(kind, Logger) and kind is not _NoLogs and _trial.job.program is not None:
        return _NoLogs(Path(_trial.job.folder))  # Python runs no constructor for another class.
    owner = next(each for each in kind.__mro__ if "__init__" in vars(each))
    if issubclass(owner, (*WRITERS, Logger)) and _is_users(kind):
        _redirect_arguments_of(owner)
    return object.__new__(kind)


@functools.cache
def _redirect_arguments_of(owner: Any) -> None:
    build: Callable[..., None] = owner.__init__

    @functools.wraps(build)
    def build_redirected(*arguments: Any, **options: Any) -> None:
        call = inspect.signature(build).bind(*arguments, **options)
        call.arguments = redirected(call.arguments, Path(_trial.job.folder))
        build(*call.args, **call.kwargs)

    owner.__init__ = build_redirected


def _is_users(kind: type) -> bool:
    return not kind.__module__.startswith("optuna_caboil.")


class _RedirectLateCallbacks(Callback):
    """Those that the module, the script or a Trainer's subclass adds. It is set up before them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        redirect((c for c in internals.callbacks(trainer) if _is_users(type(c))), self._folder)


class _Anything:
    """Stands for a logger's run, as in ``logger.experiment.config.update(...)``."""

    def __call__(self, *_: Any, **__: Any) -> Self:
        return self

    def __getattr__(self, name: str) -> "_Anything":
        if name.startswith("_"):  # OmegaConf would take it for a dataclass.
            raise AttributeError(name)
        return _Anything()

    __getitem__ = __setitem__ = __call__
    __iter__ = None


class _NoLogs(DummyLogger):
    """Takes every call, so that code which needs a logger runs as it does in the project."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._experiment, self._folder = _Anything(), str(folder)  # type: ignore[assignment]

    @property
    def save_dir(self) -> str:
        return self._folder

    log_dir = save_dir
    __getattr__ = _Anything.__getattr__
