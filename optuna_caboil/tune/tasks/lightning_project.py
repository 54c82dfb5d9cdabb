"""How any project that trains with Lightning is checked, trained and tested."""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden
from optuna.trial import Trial

from optuna_caboil.lightning import EpochLog, internals
from optuna_caboil.processes.environment import variables_read_by
from optuna_caboil.runner.measures import MEASURED
from optuna_caboil.runner.reporter import Reporter
from optuna_caboil.runner.saver import Saver
from optuna_caboil.runner.targets import locate
from optuna_caboil.runner.trainer import REPLACED, describe_overrides
from optuna_caboil.runner.user_code import (
    alias_pytorch_lightning,
    hash_sources,
    make_importable,
)
from optuna_caboil.runner.writing import SaveNoSecrets
from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.errors import BadKeyError, TuneError
from optuna_caboil.tune.tasks.project import (
    Checkpoints,
    Params,
    Project,
    Run,
    RunSpec,
    Scores,
    TrialOptions,
    fingerprint_of,
    identity_of,
)

_IN_SPEC = (
    *("accelerator", "max_epochs", "max_steps"),
    *("check_val_every_n_epoch", "val_check_interval"),
)


class Recipe(NamedTuple):
    """What one configuration is built from, as plain values."""

    sections: dict[str, Any]  # All that is built but the Trainer.
    trainer: dict[str, Any]
    seed: int | None
    classes: list[Any]  # The classes and functions that it names.

    @property
    def effect(self) -> tuple[Any, ...]:
        trainer = {name: value for name, value in self.trainer.items() if name not in REPLACED}
        return self.sections, trainer, self.seed


class Parts(NamedTuple):
    trainer: Trainer
    module: LightningModule
    datamodule: LightningDataModule | None
    # Given the module and the DataModule by Trainer.fit's names, if the project wraps that.
    fit: Callable[..., object] | None = None


class LightningProject(Project):
    chatty_loggers = ("lightning.pytorch", "lightning.fabric")
    idle_warnings = (
        "does not have many workers",
        "smaller than the logging interval",
        "GPU available but not used",
        "`srun` command is available",
        "Checkpoint directory .*trial-.* exists and is not empty",  # A resumed run's.
        "(LeafSpec|torch.jit.script).* is deprecated",
    )

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        make_importable(task.keys.code_dir)
        alias_pytorch_lightning()
        self._recipes: dict[str, Recipe] = {}

    @abstractmethod
    def _recipe(self, params: Params) -> Recipe:
        """Raises ``BadKeyError`` for a mistake in the configuration."""

    @abstractmethod
    def _identity(self) -> list[Any]:
        """All of the project's configs that decides what is trained."""

    @abstractmethod
    def _built(self, run: Run, callbacks: Sequence[Callback] = ()) -> AbstractContextManager[Parts]:
        """The run's objects, to be used within the context."""

    def check(self) -> RunSpec:
        try:
            internals.require(internals.COMMAND_NAMES)
        except internals.UnsupportedLightningError as error:
            raise TuneError(str(error)) from None
        task = self.task
        if task.keys.predict:
            locate("predict", task.keys.predict)
        recipes = [self._known_recipe(params) for params in task.space.examples()]
        self._refuse_idle_keys()
        seeds = frozenset(recipe.seed for recipe in self._recipes.values())
        is_searched = len(seeds) > 1
        if is_searched and task.keys.seed is not None:
            raise BadKeyError("seed", "would replace the seed that the search sets. Remove it.")
        own_seed = None if is_searched else recipes[0].seed
        # Studies in which a searched seed was not used trained other models.
        identity = identity_of(task, [*self._identity(), *["seed is searched"] * is_searched])
        given = {name: recipes[0].trainer.get(name) for name in _IN_SPEC}
        return RunSpec(
            fingerprint=fingerprint_of(identity),
            seed=own_seed if task.keys.seed is None else task.keys.seed,
            searched_seeds=seeds if is_searched else frozenset(),
            overrides=self._describe([recipe.trainer for recipe in self._recipes.values()]),
            variables=variables_read_by(identity),
            code=hash_sources(named for recipe in recipes for named in recipe.classes),
            **{name: value for name, value in given.items() if value not in (None, -1)},
        )

    def seed_at(self, params: Params) -> int | None:
        return self._recipe(params).seed

    def rehearse(self, run: Run) -> None:
        with blaming_key(self.task.kind):
            try:
                self._prepare_data(replace(run, params={}))  # A corner may be a bad one.
            except Exception:  # The config may leave a value to the search.
                self._prepare_data(run)

    def warm_up(self, run: Run) -> None:
        device = "cuda" if run.accelerator == "cuda" else "cpu"
        torch.optim.SGD([torch.zeros(1, device=device)])  # Lazy imports, and CUDA's start.
        # A DataModule that needs its Trainer fails here; a broken one fails again in the trial.
        with suppress(Exception):
            self._set_up_data(run)

    def train(
        self, run: Run, spec: RunSpec, checkpoints: Checkpoints, trial: Trial, options: TrialOptions
    ) -> Scores:
        task = self.task
        reporter = Reporter(
            trial, task, options, checkpoints.best, counts_updates=spec.counts_updates
        )
        predict = locate("predict", task.keys.predict) if task.keys.predict else None
        monitor = next((name for name in task.printed_metrics if name not in MEASURED), task.metric)
        log = EpochLog(trial, predict=predict, monitor=predict and monitor, on_row=options.on_row)
        path, every, resumes = checkpoints.latest, checkpoints.every, checkpoints.resumes
        saver = Saver(reporter, options, path, run.folder, every, seed=run.seed, resumes=resumes)
        with (
            self._built(run, [reporter, log, SaveNoSecrets(), saver]) as parts,
            saver.guarding(parts.trainer),
        ):
            fit: Callable[..., object] = parts.fit or parts.trainer.fit
            fit(model=parts.module, datamodule=parts.datamodule)
        return reporter.best_score

    def test(self, run: Run, checkpoint: Path) -> dict[str, float]:
        with self._built(run) as parts:
            sources = [source for source in (parts.module, parts.datamodule) if source is not None]
            has_data = any(is_overridden("test_dataloader", source) for source in sources)
            if not has_data or not is_overridden("test_step", parts.module):
                return {}
            results = parts.trainer.test(
                parts.module,
                datamodule=parts.datamodule,
                ckpt_path=checkpoint,
                verbose=False,
                **internals.TRUSTED,
            )
        return {name: float(value) for result in results for name, value in result.items()}

    def _describe(self, trainers: list[dict[str, Any]]) -> str:
        return describe_overrides(trainers)

    def _prepare_data(self, run: Run) -> None:
        with self._built(run) as parts:
            if parts.datamodule is not None:
                parts.datamodule.prepare_data()

    def _set_up_data(self, run: Run) -> None:
        """Let the DataModule fill the caches that it keeps for a process."""
        with self._built(run) as parts:
            if parts.datamodule is not None:
                parts.datamodule.setup("fit")

    def _known_recipe(self, params: Params) -> Recipe:
        if (key := json.dumps(params, sort_keys=True)) not in self._recipes:
            self._recipes[key] = self._recipe(params)
        return self._recipes[key]

    def _refuse_idle_keys(self) -> None:
        """The search would crown a value of such a key for nothing but its luck."""
        space = self.task.space
        points = [*space.examples(), space.highest()]  # A key may matter only beside another.
        for parameter in space.parameters:
            tests = [space.varied(point, parameter) for point in points if parameter.name in point]
            if len(parameter.extremes()) > 1 and tests and all(map(self._are_alike, tests)):
                raise BadKeyError(
                    f"search_space.{parameter.name}",
                    "changes nothing that a trial builds, so all its values would train the same "
                    "model. Search the argument of the model, the data or the optimiser that it "
                    "is meant for, or remove it.",
                )

    def _are_alike(self, points: list[dict[str, Any]]) -> bool:
        try:
            # As text, since 1, 1.0 and true are equal.
            return len({repr(self._known_recipe(point).effect) for point in points}) == 1
        except BadKeyError:  # A bad corner costs only its trials.
            return False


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
