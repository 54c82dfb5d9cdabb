"""What a search needs of the user's project, whatever its kind."""

import hashlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from lightning.pytorch import LightningDataModule, LightningModule, Trainer

from optuna_caboil.tune.config.environment import variables_read_by
from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.projects.source_files import hash_sources
from optuna_caboil.tune.projects.targets import make_importable

Params = Mapping[str, Any]
# Turns the project's arguments of Trainer into those of one trial.
Adapt = Callable[[dict[str, Any]], dict[str, Any]]

_OUTLINED = (
    *("accelerator", "max_epochs", "max_steps"),
    *("check_val_every_n_epoch", "val_check_interval"),
)


@dataclass(frozen=True)
class Outline:
    """What is known of a full run before any is built."""

    fingerprint: str  # Changes whenever the trials of two tasks would not be comparable.
    seed: int | None  # Of every trial, if the task or the project fixes one.
    accelerator: str = "auto"
    max_epochs: int | None = None
    max_steps: int | None = None
    check_val_every_n_epoch: int = 1
    val_check_interval: Any = None
    variables: tuple[str, ...] = ()  # Those of the environment that the configs read.
    code: dict[str, str] = field(default_factory=dict)  # Its classes' source files, hashed.

    @classmethod
    def of(
        cls,
        task: Task,
        identity: list[Any],
        classes: Iterable[Any],
        trainer: Mapping[str, Any],
        seed: int | None = None,
    ) -> "Outline":
        """``identity`` is all that decides what is trained, and ``trainer`` its arguments."""
        parts = [*identity, task.keys.seed, *map(str, task.constraints)]
        parts += ["read anew"] if task.space.was_misread else []
        # Twice, as keys can be sorted only once they are all text.
        content = json.dumps(json.loads(json.dumps(parts, default=str)), sort_keys=True)
        given = {name: trainer.get(name) for name in _OUTLINED}
        return cls(
            hashlib.sha256(content.encode()).hexdigest()[:8],
            seed if task.keys.seed is None else task.keys.seed,
            # A listed task has always saved its other variables, and checkpoints load by them.
            variables=() if task.kind == "module" else variables_read_by(content),
            code=hash_sources(classes),
            **{name: value for name, value in given.items() if value not in (None, -1)},
        )

    @property
    def counts_updates(self) -> bool:
        """Whether a run's length, and so its steps, are optimiser steps."""
        return self.max_epochs is None and self.max_steps is not None

    @property
    def last_validated_epoch(self) -> int | None:
        epochs = self.max_epochs or 0
        return epochs - epochs % self.check_val_every_n_epoch or None


class Parts(NamedTuple):
    trainer: Trainer
    module: LightningModule
    datamodule: LightningDataModule | None
    # Given the module and the DataModule by Trainer.fit's names, if the project wraps that.
    fit: Callable[..., object] | None = None


@dataclass(frozen=True)
class Export:
    """One configuration, in the forms in which it can be trained again."""

    task: dict[str, Any]
    files: dict[Path, str] = field(default_factory=dict)
    command: str | None = None  # The project's own.


class Project(ABC):
    def __init__(self, task: Task) -> None:
        self.task = task
        make_importable(task.keys.code_dir)

    @abstractmethod
    def check(self) -> Outline:
        """Raise ``BadKeyError`` for any mistake that shows without building, under any choice."""

    @abstractmethod
    def own_values(self) -> dict[str, Any]:
        """What the searched arguments are without a search, less those that then have no value.

        Raises ``BadKeyError`` if the project cannot be read without the search's values.
        """

    @abstractmethod
    def build(
        self, params: Params, seed: int, folder: Path, adapt: Adapt
    ) -> AbstractContextManager[Parts]:
        """One trial's objects, to be used within the context. ``folder`` is the trial's own."""

    @abstractmethod
    def export(self, params: Params, seed: int, folder: Path, devices: int) -> Export:
        """``folder`` is where its files will be."""

    def describe(self) -> str | None:
        """What trials do otherwise than the project's own runs."""
        return None

    def rehearse(self, folder: Path, adapt: Adapt) -> None:
        """Build one configuration and fetch the data, before any worker or trial exists."""
        with blaming_key(self.task.kind):
            try:
                self._prepare_data({}, folder, adapt)  # A corner of the space may be a bad one.
            except Exception:  # The config may leave a value to the search.
                self._prepare_data(self.task.space.examples()[0], folder, adapt)

    def _prepare_data(self, params: Params, folder: Path, adapt: Adapt) -> None:
        with self.build(params, 0, folder, adapt) as parts:
            if parts.datamodule is not None:
                parts.datamodule.prepare_data()

    def warm_up(self, folder: Path, adapt: Adapt) -> None:
        """Let the DataModule fill the caches that it keeps for a process."""
        # One that needs its Trainer fails here; a broken one fails again in the trial.
        with suppress(Exception), self.build(self.task.space.examples()[0], 0, folder, adapt) as p:
            if p.datamodule is not None:
                p.datamodule.setup("fit")


def relative(path: Path | str, start: Path) -> str:
    """So that a project can be moved with its results."""
    with suppress(ValueError):  # On another drive of Windows's.
        path = os.path.relpath(path, start.resolve())
    return Path(path).as_posix()


def require(key: str, built: object, kind: type) -> None:
    if not isinstance(built, kind):
        problem = f"{type(built).__name__} is not a lightning.pytorch.{kind.__name__}."
        raise BadKeyError(f"{key}._target_", problem)


@contextmanager
def blaming_key(key: str) -> Iterator[None]:
    try:
        yield
    except BadKeyError:
        raise
    except Exception as error:
        raise BadKeyError(key, f"{type(error).__name__}: {error}") from None
