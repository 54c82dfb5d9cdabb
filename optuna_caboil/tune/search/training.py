"""What all parts of one search share: its settings, the checked task, and the machine."""

import functools
import math
import tempfile
import uuid
from dataclasses import dataclass, field, replace
from pathlib import Path

from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil.runner.protocol import SMOKE_EPOCHS
from optuna_caboil.study import keys
from optuna_caboil.study.trials import params_of
from optuna_caboil.tune.config.methods import CONFIRMING_RUN, derived_seed
from optuna_caboil.tune.config.settings import Settings, Wandb
from optuna_caboil.tune.search.checkpoints import checkpoint_path, trial_folder
from optuna_caboil.tune.search.sources import Sources
from optuna_caboil.tune.storage.studies import study_folder, study_name
from optuna_caboil.tune.tasks.project import Params, Project, Run, RunSpec
from optuna_caboil.tune.trial.fixed_files import FixedFiles
from optuna_caboil.tune.trial.kept import FirstRun
from optuna_caboil.tune.trial.launcher import Launcher


def shortened(spec: RunSpec) -> RunSpec:
    """For ``trial_mode``."""
    epochs = min(spec.max_epochs or SMOKE_EPOCHS, SMOKE_EPOCHS)
    return replace(
        spec, max_epochs=epochs, max_steps=None, check_val_every_n_epoch=1, val_check_interval=None
    )


@dataclass
class Training:
    settings: Settings
    project: Project
    spec: RunSpec
    sources: Sources
    launcher: Launcher
    accelerator: str
    deadline: float = math.inf
    earlier: list[Study] = field(default_factory=list)  # Those of warm_start, in memory.
    first_run: FirstRun | None = None  # Which the baseline takes for its own.
    confirms: str | None = None  # The search's name, if the trials are its confirming runs.
    own_folder: Path | None = None  # The search's, once its study is open.
    command_id: str = field(default_factory=lambda: uuid.uuid4().hex)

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

    @functools.cached_property
    def fixed_files(self) -> FixedFiles:
        is_alone = self.settings.workers == 1 and not self.settings.runs_beside_others
        return FixedFiles(self.settings.results_dir, is_alone=is_alone)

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
        return replace(self, settings=settings, earlier=[], confirms=self.study_name)

    def seat(self, worker: int | None = None) -> str:
        """What a trial stores of the command that runs it, and once it has begun of its worker."""
        return f"{self.command_id}/{'' if worker is None else f'{worker}/'}"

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

    def run(self, params: Params, seed: int, number: int) -> Run:
        settings, folder = self.settings, trial_folder(self.folder, number)
        return Run(params, seed, folder, self.accelerator, settings.devices, settings.trial_mode)

    def rehearse(self) -> None:
        """With a run that is built but not trained, and leaves nothing behind."""
        run = self.run(self.settings.task.space.examples()[0], 0, 0)
        with tempfile.TemporaryDirectory(prefix="caboil-", ignore_cleanup_errors=True) as scratch:
            self.project.rehearse(replace(run, folder=Path(scratch, "run"), devices=1))

    def test(self, params: Params, number: int, seed: int) -> dict[str, float]:
        """A trial's test metrics; none if the task has no test step or no test data."""
        run = replace(self.run(params, seed, number), devices=1)
        return self.project.test(run, checkpoint_path(self.folder, number))
