"""What a search needs of the user's project: train this configuration, and report.

Nothing here knows what does the training.
"""

import hashlib
import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from optuna.trial import Trial

from optuna_caboil.tune.config.task import Task

Params = Mapping[str, Any]
Scores = Sequence[float]  # One for each of the task's objectives.

SMOKE_EPOCHS = 2  # The most that a run has under trial_mode.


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

    @property
    def is_repeatable(self) -> bool:
        """Whether a configuration is always trained under the same seed, as far as we set it."""
        return not self.takes_seed or None not in (self.searched_seeds or {self.seed})

    @property
    def counts_updates(self) -> bool:
        """Whether a run's length, and so its steps, are optimiser steps."""
        return self.max_epochs is None and self.max_steps is not None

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
    local_devices: int = 1  # Those of them on this machine.
    is_smoke_test: bool = False


@dataclass(frozen=True)
class Checkpoints:
    best: Path  # Of the best validation.
    latest: Path  # To go on from.
    every: float | None  # Seconds between two saves of the latest.
    resumes: bool  # Whether the run begins at the latest.


class RunFailedError(Exception):
    """A run in another program has failed, so no traceback of ours tells why."""

    def __init__(self, cause: str, details: Iterable[str] = ()) -> None:
        super().__init__(cause)
        self.details = list(details)  # Lines for the user, should the search give up.


@dataclass(frozen=True)
class TrialOptions:
    """What the study tells a trial. Ranks other than 0 have the defaults."""

    to_beat: Sequence[Scores] = ()
    deadline: float = math.inf
    proves_constraints: bool = False  # No trial has yet shown that their metrics are logged.
    # Given the step at which this run will end, returns the one at which the study's runs do.
    settle_steps: Callable[[int], int] | None = None
    on_row: Callable[[dict[str, Any]], object] | None = None
    pauses: bool = False
    keeps_stopped_run: bool = False
    only_first_batch: bool = False  # The fit is to show that a new run can train, and then end.
    on_unwritable: Callable[[Exception], None] = lambda error: None  # Of a checkpoint.


@dataclass(frozen=True)
class Export:
    """One configuration, in the forms in which it can be trained again."""

    task: dict[str, Any]
    files: dict[Path, str] = field(default_factory=dict)
    command: str | None = None  # The project's own.


class Project(ABC):
    chatty_loggers: ClassVar[tuple[str, ...]] = ()  # Their remarks would come with every trial.
    idle_warnings: ClassVar[tuple[str, ...]] = ()  # Patterns of those that a search cannot heed.

    def __init__(self, task: Task) -> None:
        self.task = task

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
    def warm_up(self, run: Run) -> None:
        """Pay now what a process pays only once, or the first trial would seem the costliest."""

    @abstractmethod
    def train(
        self,
        run: Run,
        spec: RunSpec,
        checkpoints: Checkpoints,
        trial: Trial,
        options: TrialOptions,
    ) -> Scores:
        """Report each step to the trial, and return those of the best or raise ``TrialPruned``."""

    @abstractmethod
    def test(self, run: Run, checkpoint: Path) -> dict[str, float]:
        """The test metrics; none if the project has no test."""

    @abstractmethod
    def export(self, params: Params, seed: int, folder: Path, devices: int) -> Export:
        """``folder`` is where its files will be."""


def identity_of(task: Task, parts: Iterable[Any]) -> str:
    """As text, all that decides what is trained: these parts of the project's, and the task's."""
    parts = [*parts, task.keys.seed, *map(str, task.constraints)]
    # Another list of objectives is another search. A lone one is checked against its study.
    parts += [task.metrics, task.directions] if task.has_front else []
    parts += ["read anew"] if task.space.was_misread else []
    # Twice, as keys can be sorted only once they are all text.
    return json.dumps(json.loads(json.dumps(parts, default=str)), sort_keys=True)


def fingerprint_of(identity: str) -> str:
    return hashlib.sha256(identity.encode()).hexdigest()[:8]


def relative(path: Path | str, start: Path) -> str:
    """So that a project can be moved with its results."""
    with suppress(ValueError):  # On another drive of Windows's.
        path = os.path.relpath(path, start.resolve())
    return Path(path).as_posix()
