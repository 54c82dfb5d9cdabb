"""The few places at which Lightning is wrapped, so that an unchanged program does a job."""

import functools
import inspect
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.io import TorchCheckpointIO

from optuna_caboil.lightning import internals
from optuna_caboil.runner import talk
from optuna_caboil.runner.fits import Fits
from optuna_caboil.runner.outputs import WRITERS, redirected, stand_in
from optuna_caboil.runner.protocol import Job, Ready
from optuna_caboil.runner.trainer import NoLogs, for_trial, is_users

_NUMPY_UNSEEDED = 2**31  # The first word of its global generator's state.
_fits: Fits  # Of the job that this process is doing.


def take_over(fits: Fits) -> None:
    """From now on, every Trainer of this process works for that job."""
    global _fits
    _fits = fits
    _wrap_lightning()


def let_go() -> None:
    """The job is over. Its callbacks would keep its model in memory while the next is built."""
    global _fits
    _fits = Fits(Job())


def join_command() -> None:
    """The tap calls this in a command's process, once that has imported Lightning."""
    internals.require(internals.COMMAND_NAMES)
    talk.send(Ready())
    if (job := talk.next_job()) is not None:
        take_over(Fits(job))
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
        build(self, **for_trial(options, _fits.job))

    @functools.wraps(fit)
    def fit_for_trial(self: Trainer, *arguments: Any, **options: Any) -> None:
        _, *given = inspect.signature(fit).bind(self, *arguments, **options).arguments.items()
        _fits.fit(self, functools.partial(fit, self), dict(given))

    Trainer.__init__, Trainer.fit = build_for_trial, fit_for_trial  # type: ignore[method-assign]
    for kind in (*WRITERS, Logger):
        kind.__new__ = staticmethod(_new_writer)  # type: ignore[assignment,method-assign]
    for owner, name in ((torch, "load"), (TorchCheckpointIO, "load_checkpoint"), internals.LOADER):
        setattr(owner, name, _reading_own_files(getattr(owner, name)))


def _reading_own_files(load: Callable[..., Any]) -> Callable[..., Any]:
    """A script may spell out the path of the checkpoint that its callback has saved."""

    @functools.wraps(load)
    def load_own(*arguments: Any, **options: Any) -> Any:
        own = [path if (path := stand_in(each)) and path.exists() else each for each in arguments]
        # Lightning 2.6 refuses many projects' own checkpoints, as it cannot know who wrote them.
        paths = (Path(each) for each in own if isinstance(each, str | Path))
        is_own = any(path.is_relative_to(_fits.job.folder) for path in paths)
        if is_own and options.get("weights_only", False) is None:
            options["weights_only"] = False
        return load(*own, **options)

    return load_own


def _new_writer(kind: Any, *_: Any, **__: Any) -> object:
    """A constructor may already write, and some loggers' begin a remote run."""
    if issubclass(kind, Logger) and kind is not NoLogs and _fits.job.program is not None:
        return NoLogs(Path(_fits.job.folder))  # Python runs no constructor for another class.
    built: object = object.__new__(kind)
    owner = next(each for each in kind.__mro__ if "__init__" in vars(each))
    is_writer = issubclass(owner, (*WRITERS, Logger))
    if is_writer and is_users(built):
        _redirect_arguments_of(owner)
    return built


@functools.cache
def _redirect_arguments_of(owner: Any) -> None:
    build: Callable[..., None] = owner.__init__

    @functools.wraps(build)
    def build_redirected(*arguments: Any, **options: Any) -> None:
        call = inspect.signature(build).bind(*arguments, **options)
        call.arguments = redirected(call.arguments, Path(_fits.job.folder))
        build(*call.args, **call.kwargs)

    owner.__init__ = build_redirected
