"""Build a task's Lightning objects, and train or test one configuration."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from lightning.pytorch import LightningDataModule, LightningModule, Trainer, seed_everything
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.model_helpers import is_overridden
from optuna.trial import Trial

from optuna_caboil.lightning import CABOILCallback, EpochLog
from optuna_caboil.tune.checkpoints import SaveIfBest, checkpoint_path
from optuna_caboil.tune.errors import BadKeyError, TuneError
from optuna_caboil.tune.methods import derived_seed
from optuna_caboil.tune.settings import Settings
from optuna_caboil.tune.studies import study_folder
from optuna_caboil.tune.task import EPOCHS, blaming
from optuna_caboil.tune.task_check import locate

_TRAINER_DEFAULTS: dict[str, Any] = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
}
_CHATTY_LOGGERS = ("lightning.pytorch", "lightning.fabric", "optuna")
_ADVICE = "does not have many workers|smaller than the logging interval|GPU available but not used"


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Silence what Lightning and Optuna would say on every trial."""
    levels = {logger: logger.level for logger in map(logging.getLogger, _CHATTY_LOGGERS)}
    for logger in levels:
        logger.setLevel(logging.ERROR if logger.name == "optuna" else logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=f".*({_ADVICE})")
            warnings.filterwarnings(
                "ignore", message=".*(LeafSpec|torch.jit.script).* is deprecated"
            )
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


@dataclass(frozen=True)
class Training:
    settings: Settings
    accelerator: str
    local_devices: int  # Under torchrun, a trial's devices may be on several machines.

    @property
    def max_steps(self) -> int | None:
        """The last step that a full run reports, where that is known beforehand."""
        task = self.settings.task
        trainer = task.config.get("trainer") or {}
        if trainer.get("val_check_interval") is not None or "max_steps" in trainer:
            return None
        return task.max_epochs - task.max_epochs % task.epochs_per_validation or None

    def seed_of(self, number: int) -> int:
        fixed = self.settings.task.seed
        return derived_seed(self.settings.seed, number) if fixed is None else fixed

    def rehearse(self) -> None:
        """Build one configuration and fetch the data, before any worker or trial exists."""
        task = self.settings.task
        with blaming(task.source):
            config = task.resolved_at(next(task.space.examples()))
            with _blaming_key("trainer"):
                self._trainer(config, [], devices=1)
            with _blaming_key("datamodule"):
                datamodule = _build(config.get("datamodule"))
                if datamodule is not None:
                    _require("datamodule", datamodule, LightningDataModule)
                    datamodule.prepare_data()

    def warm_up(self) -> None:
        """Pay now what a process pays only once, or the first trial would seem the dearest."""
        task = self.settings.task
        device = "cuda" if self.accelerator == "cuda" else "cpu"
        torch.optim.SGD([torch.zeros(1, device=device)])  # Lazy imports, and CUDA's start.
        # A DataModule that needs its Trainer fails here; a broken one fails again in the trial.
        with suppress(Exception):
            _build(task.resolved_at(next(task.space.examples())).get("datamodule")).setup("fit")

    def fit(
        self,
        trial: Trial,
        to_beat: float | None = None,
        on_row: Callable[[Any], None] | None = None,
    ) -> float:
        settings, task = self.settings, self.settings.task
        params = task.space.suggest(trial)
        if settings.method.chooses_length:
            stride = min(task.epochs_per_validation, task.max_epochs)
            longest = task.max_epochs - task.max_epochs % stride
            params[EPOCHS] = trial.suggest_int(EPOCHS, stride, longest, step=stride)
        config = task.resolved_at(params)

        seed_everything(self.seed_of(trial.number), workers=True, verbose=False)
        module, datamodule = self._model(config)
        reporter = CABOILCallback(trial, task.metric)
        predict = None if task.predict is None else locate("predict", task.predict)
        path = checkpoint_path(study_folder(settings), trial.number)
        callbacks = [
            EpochLog(trial, predict=predict, monitor=task.predict and task.metric, on_row=on_row),
            reporter,
            SaveIfBest(trial, reporter, path, to_beat),
        ]
        trainer = self._trainer(config, callbacks, settings.devices)
        try:
            trainer.fit(module, datamodule=datamodule)
        except ValueError as error:
            logged = sorted(trainer.callback_metrics)
            if task.metric in logged or repr(task.metric) not in str(error):
                raise
            raise TuneError(
                f"{task.source}: metric: the module does not log {task.metric!r}. "
                f"It logs: {', '.join(logged) or 'nothing'}."
            ) from None
        return reporter.best_score

    def test(self, params: Mapping[str, Any], checkpoint: Path) -> dict[str, float]:
        """The test metrics of a checkpoint; none if the task has no test step or test data."""
        config = self.settings.task.resolved_at(params)
        module, datamodule = self._model(config)
        sources = [source for source in (module, datamodule) if source is not None]
        has_data = any(is_overridden("test_dataloader", source) for source in sources)
        if not has_data or not is_overridden("test_step", module):
            return {}
        results = self._trainer(config, [], devices=1).test(
            module, datamodule=datamodule, ckpt_path=checkpoint, verbose=False, weights_only=False
        )
        return {name: float(value) for result in results for name, value in result.items()}

    def _model(self, config: Mapping[str, Any]) -> tuple[LightningModule, Any]:
        module = _build(config["module"])
        with blaming(self.settings.task.source):
            _require("module", module, LightningModule)
        return module, _build(config.get("datamodule"))

    def _trainer(self, config: Mapping[str, Any], callbacks: list[Any], devices: int) -> Trainer:
        options = dict(_TRAINER_DEFAULTS)
        options["default_root_dir"] = study_folder(self.settings)
        options |= _build(config.get("trainer")) or {}
        options["callbacks"] = [*_listed(options.get("callbacks")), *callbacks]
        options["accelerator"] = self.accelerator
        if devices == 1:
            # Or Lightning would take a Slurm job's or torchrun's ranks for its own.
            options["plugins"] = [*_listed(options.get("plugins")), LightningEnvironment()]
            options |= {"strategy": "auto", "devices": 1}
        else:
            options.setdefault("strategy", "ddp")
            options |= {"devices": self.local_devices, "num_nodes": devices // self.local_devices}
        return Trainer(max_epochs=config["max_epochs"], **options)


def _build(node: Any) -> Any:
    try:
        return instantiate(node, _convert_="all") if node else None
    except InstantiationException as error:
        raise error.__cause__ or error from None


def _listed(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else [] if value is None else [value]


def _require(key: str, built: object, kind: type) -> None:
    if not isinstance(built, kind):
        problem = f"{type(built).__name__} is not a lightning.pytorch.{kind.__name__}."
        raise BadKeyError(f"{key}._target_", problem)


@contextmanager
def _blaming_key(key: str) -> Iterator[None]:
    try:
        yield
    except BadKeyError:
        raise
    except Exception as error:
        raise BadKeyError(key, f"{type(error).__name__}: {error}") from None
