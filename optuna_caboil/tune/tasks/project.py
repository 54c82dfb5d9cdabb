"""What a search needs of the user's project: the program that trains a configuration."""

import hashlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from optuna_caboil.runner.protocol import MEASURED, Ended, Job
from optuna_caboil.tune.config.task import Task

Params = Mapping[str, Any]
Scores = Sequence[float]  # One for each of the task's objectives.


@dataclass(frozen=True)
class RunSpec:
    """What is known of a full run before any is built."""

    fingerprint: str  # Changes whenever the trials of two tasks would not be comparable.
    seed: int | None  # Of every trial, if the task or the project fixes one.
    searched_seeds: frozenset[int | None] = frozenset()  # Some, if the parameters set the seed.
    seed_limit: int = 2**32  # The seeds that we choose are below it.
    takes_seed: bool = True
    overrides: str = ""  # What trials do otherwise than the project's own runs.
    accelerator: str = "auto"
    max_epochs: int | None = None
    max_steps: int | None = None
    check_val_every_n_epoch: int = 1
    val_check_interval: Any = None
    variables: tuple[str, ...] = ()  # Those of the environment that the configs read.
    code: dict[str, str] = field(default_factory=dict)  # Its classes' source files, hashed.
    files: tuple[Path, ...] = ()  # The scripts and configs that a command names.
    replaces: str | None = None  # The fingerprint from when the project's main was not run.

    @property
    def is_repeatable(self) -> bool:
        """Whether a configuration is always trained under the same seed, as far as we set it."""
        return not self.takes_seed or None not in (self.searched_seeds or {self.seed})

    @property
    def last_validated_epoch(self) -> int | None:
        epochs = self.max_epochs or 0
        return epochs - epochs % self.check_val_every_n_epoch or None


@dataclass(frozen=True)
class Run:
    """One configuration, and where it is trained."""

    params: Params
    seed: int
    folder: Path  # The run's own, for all that the project writes.
    accelerator: str
    devices: int = 1
    is_smoke_test: bool = False


@dataclass(frozen=True)
class Launch:
    """A child process, and the job that it is given when it says that it is ready."""

    arguments: list[str]
    folder: Path
    environment: dict[str, str]
    job: Job
    stays_alive: bool = False  # Whether it is a runner, which takes one job after another.
    untapped: Sequence[str] = ()  # The arguments again, unless they are plainly Python's.


Ask = Callable[[Launch], Ended]  # Has a runner do a job that is no trial.


@dataclass(frozen=True)
class Export:
    """One configuration, in the forms in which it can be trained again."""

    task: dict[str, Any]
    files: dict[Path, str] = field(default_factory=dict)
    command: str | None = None  # The project's own.


class Project(ABC):
    def __init__(self, task: Task) -> None:
        self.task = task

    def job(self, run: Run) -> Job:
        task = self.task
        return Job(
            seed=run.seed,
            folder=str(run.folder.absolute()),
            accelerator=run.accelerator,
            devices=run.devices,
            is_smoke_test=run.is_smoke_test,
            slurm_step=os.environ.get("SLURM_STEP_ID"),
            metrics=task.printed_metrics,
            maximizes=task.direction == "maximize",
            measures=sorted(MEASURED.intersection(task.printed_metrics)),
            predict=task.keys.predict,
        )

    @abstractmethod
    def check(self) -> RunSpec:
        """Raise ``BadKeyError`` for any mistake that shows without building, under any choice."""

    @abstractmethod
    def own_values(self) -> dict[str, Any]:
        """What the searched arguments are without a search, less those that then have no value.

        Raises ``BadKeyError`` if the project cannot be read without the search's values.
        """

    @abstractmethod
    def seed_at(self, params: Params) -> int | None:
        """The seed that the project fixes for this configuration."""

    @abstractmethod
    def rehearse(self, run: Run) -> None:
        """Fetch the data, before any worker or trial exists. Raises ``BadKeyError``."""

    @abstractmethod
    def launch(self, run: Run) -> Launch:
        """What trains the run."""

    @abstractmethod
    def test(self, run: Run, checkpoint: Path) -> dict[str, float]:
        """The test metrics; none if the project has no test."""

    @abstractmethod
    def export(self, params: Params, seed: int, folder: Path, devices: int) -> Export:
        """``folder`` is where its files will be."""


def identity_of(
    task: Task,
    parts: Iterable[Any],
    *,
    interpolations_follow: bool = False,
    seed_is_searched: bool = False,
    main_runs: bool = False,
    passes_groups: bool = False,
) -> str:
    """As text, all that decides what is trained: these parts of the project's, and the task's.

    Stored studies are named after it, so its words and their order must stay. Each word marks tasks
    for which an earlier release trained other models, and keeps them apart from its studies.
    """
    words = {
        "interpolations follow": interpolations_follow,
        "seed is searched": seed_is_searched,
        "main runs": main_runs,
        "groups": passes_groups,
    }
    parts = [*parts, *filter(words.get, words), task.keys.seed, *map(str, task.constraints)]
    # Another list of objectives is another search. A lone one is checked against its study.
    parts += [task.metrics, task.directions] if task.has_front else []
    parts += ["last"] if task.keys.score == "last" and not task.is_sweep else []
    parts += ["read anew"] if task.space.was_misread else []
    # Twice, as keys can be sorted only once they are all text.
    return json.dumps(json.loads(json.dumps(parts, default=str)), sort_keys=True)


def fingerprint_of(identity: str) -> str:
    return hashlib.sha256(identity.encode()).hexdigest()[:8]


def relative(path: Path | str, start: Path) -> str:
    """So that a project can be moved with its results."""
    return os.path.relpath(path, start.resolve())
