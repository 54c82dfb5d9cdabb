"""What all parts of one search share: its settings, the checked task, and the machine."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil.study import keys
from optuna_caboil.study.trials import params_of
from optuna_caboil.tune.config.methods import CONFIRMING_RUN, derived_seed
from optuna_caboil.tune.config.settings import Settings, Wandb
from optuna_caboil.tune.search.checkpoints import checkpoint_path, trial_folder
from optuna_caboil.tune.search.sources import Sources
from optuna_caboil.tune.storage.database import Database
from optuna_caboil.tune.storage.studies import study_name
from optuna_caboil.tune.tasks.project import Params, Project, Run, RunSpec
from optuna_caboil.tune.trial.fixed_files import FixedFiles
from optuna_caboil.tune.trial.kept import KeptRun
from optuna_caboil.tune.trial.launcher import Launcher


@dataclass(frozen=True)
class Setup:
    """All that a run needs. It is known before any study is open."""

    settings: Settings
    project: Project
    spec: RunSpec
    sources: Sources
    fixed_files: FixedFiles
    launcher: Launcher
    accelerator: str
    deadline: float
    first_run: KeptRun | None = None  # Which the baseline takes for its own.
    version: str | None = None  # In the study's name, if edits have made the task's own stale.

    @property
    def fingerprint(self) -> str:
        return self.version or self.spec.fingerprint

    @property
    def study_name(self) -> str:
        return study_name(self.settings, self.fingerprint)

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

    def run_of(self, params: Params, seed: int, folder: Path) -> Run:
        settings = self.settings
        return Run(params, seed, folder, self.accelerator, settings.devices, settings.trial_mode)


@dataclass(frozen=True, kw_only=True)
class Training(Setup):
    """A setup whose study is open."""

    database: Database
    folder: Path
    earlier: Sequence[Study] = ()  # Those of warm_start, in memory.
    confirms: str | None = None  # The search's name, if the trials are its confirming runs.
    command_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def study_name(self) -> str:
        return f"{self.confirms}-confirm" if self.confirms else super().study_name

    def for_confirming(self) -> "Training":
        """The same for this search's confirming runs, to which only the timeout applies."""
        settings = replace(self.settings, method=CONFIRMING_RUN, n_trials=None, budget=None)
        settings = replace(settings, pause=False, wandb=Wandb(mode="disabled"))
        folder = self.folder / "confirm"
        return replace(self, settings=settings, folder=folder, confirms=self.study_name)

    def seat(self, worker: int | None = None) -> str:
        """What a trial stores of the command that runs it, and once it has begun of its worker."""
        return f"{self.command_id}/{'' if worker is None else f'{worker}/'}"

    def test(self, params: Params, number: int, seed: int) -> dict[str, float]:
        """A trial's test metrics; none if the task has no test step or no test data."""
        run = self.run_of(params, seed, trial_folder(self.folder, number))
        return self.project.test(replace(run, devices=1), checkpoint_path(self.folder, number))
