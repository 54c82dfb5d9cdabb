"""Train or test one configuration of the user's project."""

import functools
import gc
import hashlib
import math
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from optuna.study import Study
from optuna.trial import FrozenTrial, Trial

from optuna_caboil.processes.devices import free_memory
from optuna_caboil.study import clock, keys
from optuna_caboil.study.trials import code_of, params_of
from optuna_caboil.tune.config.methods import CONFIRMING_RUN, derived_seed
from optuna_caboil.tune.config.settings import Settings, Wandb
from optuna_caboil.tune.config.task import EPOCHS
from optuna_caboil.tune.search.checkpoints import (
    checkpoint_path,
    remove_files,
    resume_path,
    trial_folder,
)
from optuna_caboil.tune.search.failures import describe
from optuna_caboil.tune.search.resuming import (
    FirstBatchTrained,
    MisfitError,
    Start,
    start_afresh,
    take_up_run,
)
from optuna_caboil.tune.storage.studies import study_folder, study_name
from optuna_caboil.tune.tasks import open_project
from optuna_caboil.tune.tasks.project import (
    SMOKE_EPOCHS,
    Checkpoints,
    Params,
    Project,
    Run,
    RunSpec,
    Scores,
    TrialOptions,
)

if TYPE_CHECKING:
    from optuna_caboil.lightning.distributed.rank_trial import RankTrial

_Answer = TypeVar("_Answer")

_TRIES_TO_RESUME = 2  # A busy device or a disk that stutters is no fault of the checkpoint.


def shortened(spec: RunSpec) -> RunSpec:
    """For ``trial_mode``."""
    epochs = min(spec.max_epochs or SMOKE_EPOCHS, SMOKE_EPOCHS)
    return replace(
        spec, max_epochs=epochs, max_steps=None, check_val_every_n_epoch=1, val_check_interval=None
    )


def _on_rank_zero(trial: "Trial | RankTrial", action: Callable[[Trial], _Answer]) -> _Answer:
    return action(trial) if isinstance(trial, Trial) else trial.ask_rank_zero(action)


@dataclass
class Training:
    """All that the processes of one command share."""

    settings: Settings
    spec: RunSpec
    accelerator: str
    local_devices: int  # Under torchrun, a trial's devices may be on several machines.
    shown_warnings: Path
    deadline: float = math.inf
    earlier: list[Study] = field(default_factory=list)  # Those of warm_start, in memory.
    confirms: str | None = None  # The search's name, if the trials are its confirming runs.
    own_folder: Path | None = None  # The search's, once its study is open.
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
        return study_name(self.settings, self.spec.fingerprint)

    @property
    def folder(self) -> Path:
        folder = self.own_folder or study_folder(self.settings, self.confirms or self.study_name)
        return folder if self.confirms is None else folder / "confirm"

    @property
    def max_steps(self) -> int | None:
        """The last step that a full run reports, where the config alone tells."""
        by_epochs = self.spec.val_check_interval is None and self.spec.max_steps is None
        return self.spec.last_validated_epoch if by_epochs else None

    @property
    def longest(self) -> int:
        """The most epochs that a sampler may choose."""
        return self.spec.last_validated_epoch or self.spec.max_epochs or 1

    @property
    def lengths(self) -> range:
        """All that it may choose, each ending on a validation."""
        stride = min(self.spec.check_val_every_n_epoch, self.longest)
        return range(stride, self.longest + 1, stride)

    @property
    def code(self) -> str:
        """One hash of the user's source files."""
        return hashlib.sha256(repr(sorted(self.spec.code.items())).encode()).hexdigest()[:16]

    def had_other_code(self, trial: FrozenTrial) -> bool:
        """False where it is not known, as for a trial of an earlier release."""
        return code_of(trial) not in (None, self.code)

    def for_confirming(self) -> "Training":
        """The same for this search's confirming runs, to which only the timeout applies."""
        settings = replace(
            self.settings,
            method=CONFIRMING_RUN,
            n_trials=None,
            budget=None,
            pause=False,
            wandb=Wandb(mode="disabled"),
        )
        training = replace(self, settings=settings, earlier=[], confirms=self.study_name)
        training.project = self.project
        return training

    def seed_of(self, trial: FrozenTrial) -> int:
        if keys.TRAINING_SEED in trial.user_attrs:
            return trial.user_attrs[keys.TRAINING_SEED]
        if note := trial.user_attrs.get(keys.CONFIRMING):
            return note["seed"]
        is_searched = bool(self.spec.searched_seeds)
        fixed = self.project.seed_at(params_of(trial)) if is_searched else self.spec.seed
        return self.nth_seed(trial.number) if fixed is None else fixed

    def nth_seed(self, index: int) -> int:
        return derived_seed(self.settings.seed, index) % self.spec.seed_limit

    def rehearse(self) -> None:
        with self._scratch_run() as run:
            self.project.rehearse(run)

    def warm_up(self) -> None:
        with self._scratch_run() as run:
            self.project.warm_up(run)
        free_memory()
        gc.freeze()  # The libraries' objects would make each trial's collection take a second.

    def fit(self, trial: Trial, options: TrialOptions) -> Scores:
        settings, task = self.settings, self.settings.task
        attrs = trial.user_attrs
        given = attrs.get(keys.OWN_VALUES, attrs.get(keys.CONFIRMING, {}).get("params"))
        params = task.space.suggest(trial) if given is None else task.space.record(trial, given)
        if settings.method.chooses_length:
            lengths = self.lengths
            params[EPOCHS] = trial.suggest_int(EPOCHS, lengths[0], lengths[-1], step=lengths.step)

        clock.note_suggestion(trial)  # Whatever the sampler, the trial pays for all that follows.
        start = _on_rank_zero(trial, lambda real: take_up_run(real, self.folder, self.seed_of))
        if start.resumes is not None:
            for _ in range(_TRIES_TO_RESUME):
                try:
                    return self._train(trial, params, options, start)
                except MisfitError as misfit:
                    cause, in_training = describe(misfit.__cause__ or misfit), misfit.in_training
                free_memory()
            if in_training:  # If a new run fails too, so does the trial, and the files stay.
                with suppress(FirstBatchTrained):
                    probe = replace(options, only_first_batch=True)
                    self._train(trial, params, probe, Start(start.seed))
            _on_rank_zero(trial, lambda real: self._drop_checkpoint(real, start, cause))
        return self._train(trial, params, options, Start(start.seed))

    def _train(self, trial: Trial, params: Params, options: TrialOptions, start: Start) -> Scores:
        settings, folder, number = self.settings, self.folder, trial.number
        run = self._run(params, start.seed, trial_folder(folder, number), settings.devices)
        checkpoints = Checkpoints(
            best=checkpoint_path(folder, number),
            latest=resume_path(folder, number),
            every=settings.checkpoint_every,
            resumes=start.resumes is not None,
        )
        return self.project.train(run, self.spec, checkpoints, trial, options)

    def _drop_checkpoint(self, trial: Trial, start: Start, cause: str) -> None:
        print(
            f"Trial {trial.number} starts afresh, as the checkpoint of trial {start.resumes} "
            f"cannot be used ({cause}).",
            file=sys.stderr,
        )
        remove_files(self.folder, [trial.number])
        start_afresh(trial, self.code)

    def test(self, params: Params, number: int, seed: int) -> dict[str, float]:
        """A trial's test metrics; none if the task has no test step or no test data."""
        free_memory()
        run = self._run(params, seed, trial_folder(self.folder, number))
        return self.project.test(run, checkpoint_path(self.folder, number))

    def _run(self, params: Params, seed: int, folder: Path, devices: int = 1) -> Run:
        local_devices, is_smoke_test = min(self.local_devices, devices), self.settings.trial_mode
        return Run(params, seed, folder, self.accelerator, devices, local_devices, is_smoke_test)

    @contextmanager
    def _scratch_run(self) -> Iterator[Run]:
        """One that is built but not trained, and leaves nothing behind."""
        with tempfile.TemporaryDirectory(prefix="caboil-", ignore_cleanup_errors=True) as scratch:
            yield self._run(self.settings.task.space.examples()[0], 0, Path(scratch, "run"))
