"""Train or test one configuration of the user's project."""

import functools
import gc
import hashlib
import math
import sys
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from lightning.pytorch import Callback
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment
from lightning.pytorch.utilities.model_helpers import is_overridden
from optuna.study import Study
from optuna.trial import FrozenTrial, Trial
from tqdm import tqdm

from optuna_caboil.lightning import EpochLog
from optuna_caboil.lightning.devices import free_memory
from optuna_caboil.lightning.distributed.rank_trial import RankTrial
from optuna_caboil.study import clock
from optuna_caboil.tune.config.methods import RERUN_METHOD, derived_seed
from optuna_caboil.tune.config.settings import Settings, Wandb
from optuna_caboil.tune.config.task import EPOCHS
from optuna_caboil.tune.execution.checkpoints import (
    checkpoint_path,
    remove_files,
    resume_path,
    trial_folder,
)
from optuna_caboil.tune.execution.failures import describe
from optuna_caboil.tune.execution.reporter import Briefing, Reporter
from optuna_caboil.tune.execution.resuming import Start, start_afresh, take_up_run
from optuna_caboil.tune.execution.saver import MisfitError, Saver
from optuna_caboil.tune.execution.writing import SaveNoSecrets
from optuna_caboil.tune.projects import open_project
from optuna_caboil.tune.projects.project import Adapt, Outline, Params, Project
from optuna_caboil.tune.projects.targets import listed, locate
from optuna_caboil.tune.storage.retries import OWN_VALUES, RERUN, TRAINED_WITH, TRAINING_SEED
from optuna_caboil.tune.storage.studies import study_folder, study_name

_Answer = TypeVar("_Answer")

_TRIES_TO_RESUME = 2  # A busy device or a disk that stutters is no fault of the checkpoint.
_SMOKE_EPOCHS = 2
_SMOKE_TRAINER = {
    "limit_train_batches": 5,
    "limit_val_batches": 5,
    "limit_test_batches": 5,
    "val_check_interval": None,
    "check_val_every_n_epoch": 1,
    "min_epochs": None,
    "min_steps": None,
    "max_steps": -1,
}


def shortened(outline: Outline) -> Outline:
    """For ``trial_mode``."""
    epochs = min(outline.max_epochs or _SMOKE_EPOCHS, _SMOKE_EPOCHS)
    return Outline(outline.fingerprint, outline.seed, outline.accelerator, epochs)


def _on_rank_zero(trial: Trial | RankTrial, action: Callable[[Trial], _Answer]) -> _Answer:
    return trial.ask_rank_zero(action) if isinstance(trial, RankTrial) else action(trial)


@dataclass
class Training:
    """All that the processes of one command share."""

    settings: Settings
    outline: Outline
    accelerator: str
    local_devices: int  # Under torchrun, a trial's devices may be on several machines.
    shown_warnings: Path
    deadline: float = math.inf
    earlier: list[Study] = field(default_factory=list)  # Those of warm_start, in memory.
    confirms: str | None = None  # The search's name, if the trials are its confirming runs.
    command_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __getstate__(self) -> dict[str, Any]:
        # Each process loads the user's code for itself.
        return {name: value for name, value in vars(self).items() if name != "project"}

    @functools.cached_property
    def project(self) -> Project:
        return open_project(self.settings.task)

    @property
    def study_name(self) -> str:
        if self.confirms is not None:
            return f"{self.confirms}-confirm"
        return study_name(self.settings, self.outline.fingerprint)

    @property
    def folder(self) -> Path:
        if self.confirms is not None:
            return study_folder(self.settings, self.confirms) / "confirm"
        return study_folder(self.settings, self.study_name)

    @property
    def max_steps(self) -> int | None:
        """The last step that a full run reports, where the config alone tells."""
        by_epochs = self.outline.val_check_interval is None and self.outline.max_steps is None
        return self.outline.last_validated_epoch if by_epochs else None

    @property
    def longest(self) -> int:
        """The most epochs that a sampler may choose."""
        return self.outline.last_validated_epoch or self.outline.max_epochs or 1

    @property
    def code(self) -> str:
        """One hash of the user's source files."""
        return hashlib.sha256(repr(sorted(self.outline.code.items())).encode()).hexdigest()[:16]

    def had_other_code(self, trial: FrozenTrial) -> bool:
        """False where it is not known, as for a trial of an earlier release."""
        return trial.system_attrs.get(TRAINED_WITH, self.code) != self.code

    def for_reruns(self) -> "Training":
        """The same for this search's confirming runs, to which only the timeout applies."""
        settings = replace(
            self.settings,
            method=RERUN_METHOD,
            n_trials=None,
            budget=None,
            pause=False,
            wandb=Wandb(mode="disabled"),
        )
        training = replace(self, settings=settings, earlier=[], confirms=self.study_name)
        training.project = self.project
        return training

    def seed_of(self, trial: FrozenTrial) -> int:
        if TRAINING_SEED in trial.user_attrs:
            return trial.user_attrs[TRAINING_SEED]
        if rerun := trial.user_attrs.get(RERUN):
            return rerun["seed"]
        fixed = self.outline.seed
        return derived_seed(self.settings.seed, trial.number) if fixed is None else fixed

    def rehearse(self) -> None:
        self.project.rehearse(self.folder / "rehearsal", self._adapter([], devices=1))

    def warm_up(self) -> None:
        """Pay now what a process pays only once, or the first trial would seem the costliest."""
        device = "cuda" if self.accelerator == "cuda" else "cpu"
        torch.optim.SGD([torch.zeros(1, device=device)])  # Lazy imports, and CUDA's start.
        self.project.warm_up(self.folder / "rehearsal", self._adapter([], devices=1))
        free_memory()
        gc.freeze()  # The libraries' objects would make each trial's collection take a second.

    def fit(self, trial: Trial, briefing: Briefing) -> float:
        settings, task = self.settings, self.settings.task
        given = trial.user_attrs.get(OWN_VALUES) or trial.user_attrs.get(RERUN, {}).get("params")
        params = task.space.record(trial, given) if given else task.space.suggest(trial)
        if settings.method.chooses_length:
            stride = min(self.outline.check_val_every_n_epoch, self.longest)
            params[EPOCHS] = trial.suggest_int(EPOCHS, stride, self.longest, step=stride)

        clock.note_suggestion(trial)  # Whatever the sampler, the trial pays for all that follows.
        start = _on_rank_zero(trial, lambda real: take_up_run(real, self.folder, self.seed_of))
        if start.resumes is not None:
            for _ in range(_TRIES_TO_RESUME):
                try:
                    return self._train(trial, params, briefing, start)
                except MisfitError as misfit:
                    cause = describe(misfit.__cause__ or misfit)
                free_memory()
            _on_rank_zero(trial, lambda real: self._drop_checkpoint(real, start, cause))
        return self._train(trial, params, briefing, Start(start.seed))

    def _train(self, trial: Trial, params: Params, briefing: Briefing, start: Start) -> float:
        settings, task = self.settings, self.settings.task
        checkpoint = checkpoint_path(self.folder, trial.number)
        reporter = Reporter(
            trial, task, briefing, checkpoint, counts_updates=self.outline.counts_updates
        )
        predict = locate("predict", task.keys.predict) if task.keys.predict else None
        log = EpochLog(
            trial, predict=predict, monitor=predict and task.metric, on_row=briefing.on_row
        )
        folder, path = (
            trial_folder(self.folder, trial.number),
            resume_path(self.folder, trial.number),
        )
        resumes, every = start.resumes is not None, settings.checkpoint_every
        saver = Saver(reporter, briefing, path, folder, every, seed=start.seed, resumes=resumes)
        adapt = self._adapter([reporter, log, SaveNoSecrets(), saver], settings.devices)
        options = {"ckpt_path": path, "weights_only": False} if resumes else {}
        with (
            self.project.build(params, start.seed, folder, adapt) as parts,
            saver.guarding(parts.trainer),
        ):
            fit: Callable[..., object] = parts.fit or parts.trainer.fit
            fit(model=parts.module, datamodule=parts.datamodule, **options)
        return reporter.best_score

    def _drop_checkpoint(self, trial: Trial, start: Start, cause: str) -> None:
        tqdm.write(
            f"Trial {trial.number} starts afresh, as the checkpoint of trial {start.resumes} is "
            f"damaged or no longer fits the code ({cause}).",
            file=sys.stderr,
        )
        remove_files(self.folder, [trial.number])
        start_afresh(trial, self.code)

    def test(self, params: Params, number: int, seed: int) -> dict[str, float]:
        """A trial's test metrics; none if the task has no test step or no test data."""
        free_memory()
        folder, adapt = trial_folder(self.folder, number), self._adapter([], devices=1)
        with self.project.build(params, seed, folder, adapt) as parts:
            sources = [source for source in (parts.module, parts.datamodule) if source is not None]
            has_data = any(is_overridden("test_dataloader", source) for source in sources)
            if not has_data or not is_overridden("test_step", parts.module):
                return {}
            results = parts.trainer.test(
                parts.module,
                datamodule=parts.datamodule,
                ckpt_path=checkpoint_path(self.folder, number),
                verbose=False,
                weights_only=False,
            )
        return {name: float(value) for result in results for name, value in result.items()}

    def _adapter(self, callbacks: Sequence[Callback], devices: int) -> Adapt:
        def adapt(options: dict[str, Any]) -> dict[str, Any]:
            ours: dict[str, Any] = {
                "callbacks": [*listed(options.get("callbacks")), *callbacks],
                "accelerator": self.accelerator,
                "devices": min(self.local_devices, devices),
                "num_nodes": max(devices // self.local_devices, 1),
            }
            if devices == 1:
                # Or Lightning would take a Slurm job's or torchrun's ranks for its own.
                plugins = listed(options.get("plugins"))
                plugins = [p for p in plugins if not isinstance(p, ClusterEnvironment)]
                ours |= {"strategy": "auto", "plugins": [*plugins, LightningEnvironment()]}
            elif options.get("strategy", "auto") in ("auto", "ddp_spawn", "ddp_fork"):
                ours["strategy"] = "ddp"
            if self.settings.trial_mode:
                epochs = options.get("max_epochs") or -1
                ours |= _SMOKE_TRAINER | {"max_epochs": 1 if epochs == 1 else _SMOKE_EPOCHS}
            return options | ours

        return adapt
