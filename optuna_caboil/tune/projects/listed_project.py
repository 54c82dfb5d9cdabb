"""A task that lists its module, its DataModule and its Trainer's arguments."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningDataModule, LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import (
    Checkpoint,
    DeviceStatsMonitor,
    LearningRateMonitor,
    ProgressBar,
    ThroughputMonitor,
)
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from optuna_caboil.tune.config.task import EPOCHS, SECTIONS, blaming
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.projects.own_values import values_in
from optuna_caboil.tune.projects.project import (
    Adapt,
    Export,
    Outline,
    Params,
    Parts,
    Project,
    blaming_key,
    relative,
    require,
)
from optuna_caboil.tune.projects.source_files import named_in
from optuna_caboil.tune.projects.targets import build, check_targets, listed

_TRAINER = "lightning.pytorch.Trainer"
_OWN_TRAINER_OPTIONS = {
    "max_epochs": "write max_epochs at the top of the task instead.",
    "devices": "give devices=N on the command line instead.",
    "num_nodes": "start the command with torchrun instead.",
}
# Each is off, unless the task sets it or lists a callback that needs it.
_FEATURES: dict[str, tuple[type, ...]] = {
    "logger": (LearningRateMonitor, DeviceStatsMonitor, ThroughputMonitor),
    "enable_checkpointing": (Checkpoint,),
    "enable_progress_bar": (ProgressBar,),
    "enable_model_summary": (),
}


class ListedProject(Project):
    def check(self) -> Outline:
        task, examples = self.task, self.task.space.examples()
        self._check_sections()
        classes: list[Any] = []
        for params in examples:
            config = self.resolved_at(params)
            trainer = {**(config.get("trainer") or {}), "_target_": _TRAINER}
            nodes = {name: config.get(name) for name in SECTIONS} | {"trainer": trainer}
            check_targets(nodes, searched=params)
            classes += named_in(nodes, "_target_")
        config = self.resolved_at(examples[0])
        identity = [task.config.get(key) or None for key in (*SECTIONS, "search_space")]
        trainer = (config.get("trainer") or {}) | {"max_epochs": task.keys.max_epochs}
        outline = Outline.of(task, [*identity, task.keys.max_epochs], classes, trainer)
        if outline.max_epochs is None and outline.max_steps is None:
            raise BadKeyError("max_epochs", "is missing. Give it, or trainer.max_steps.")
        return outline

    def own_values(self) -> dict[str, Any]:
        config = self._fixed_at({})
        config["trainer"] = {**(config.get("trainer") or {}), "_target_": _TRAINER}
        return values_in(OmegaConf.create({"task": config}).task, self.task.space.names)

    @contextmanager
    def build(self, params: Params, seed: int, folder: Path, adapt: Adapt) -> Iterator[Parts]:
        config = self.resolved_at(params)
        seed_everything(seed, workers=True, verbose=False)
        module = build(config["module"])
        with blaming(self.task.source):
            require("module", module, LightningModule)
        datamodule = build(config.get("datamodule"))
        yield Parts(_trainer(config, folder, adapt), module, datamodule)

    def rehearse(self, folder: Path, adapt: Adapt) -> None:
        config = self.resolved_at(self.task.space.examples()[0])
        with blaming_key("trainer"):
            _trainer(config, folder, adapt)
        with blaming_key("datamodule"):
            if (datamodule := build(config.get("datamodule"))) is not None:
                require("datamodule", datamodule, LightningDataModule)
                datamodule.prepare_data()

    def warm_up(self, folder: Path, adapt: Adapt) -> None:
        with suppress(Exception):
            build(self.resolved_at(self.task.space.examples()[0]).get("datamodule")).setup("fit")

    def export(self, params: Params, seed: int, folder: Path, devices: int) -> Export:
        config = self._fixed_at(params)
        if (code_dir := self.task.keys.code_dir) is not None:
            config["code_dir"] = relative(code_dir, folder)
        return Export(config)

    def resolved_at(self, params: Params) -> dict[str, Any]:
        root = OmegaConf.create({"task": self._fixed_at(params)})
        try:
            resolved: Any = OmegaConf.to_container(root.task, resolve=True, throw_on_missing=True)
        except OmegaConfBaseException as error:
            key = str(error.full_key).removeprefix("task.")
            raise BadKeyError(key, str(error).splitlines()[0]) from None
        return resolved

    def _fixed_at(self, params: Params) -> dict[str, Any]:
        """The task that trains just the configuration of a trial with these parameters."""
        task = self.task
        config = OmegaConf.create({k: v for k, v in task.config.items() if k != "search_space"})
        if epochs := params.get(EPOCHS, task.keys.max_epochs):
            config.max_epochs = epochs
        for name, argument in task.space.arguments(params).items():
            try:
                OmegaConf.update(config, name, argument, merge=False)
            except (OmegaConfBaseException, ValueError, TypeError):
                raise BadKeyError(f"search_space.{name}", "is no argument's path.") from None
        fixed: Any = OmegaConf.to_container(config)
        return fixed

    def _check_sections(self) -> None:
        keys = self.task.keys
        searched = self.task.space.names
        for section, node in (("module", keys.module), ("datamodule", keys.datamodule)):
            is_used = node is not None or any(name.startswith(f"{section}.") for name in searched)
            is_named = "_target_" in (node or {}) or f"{section}._target_" in searched
            if is_used and not is_named:
                problem = "is missing. Name a class, as in model.Net."
                raise BadKeyError(f"{section}._target_", problem)
        for option, remedy in _OWN_TRAINER_OPTIONS.items():
            if option in keys.trainer or f"trainer.{option}" in searched:
                raise BadKeyError(f"trainer.{option}", remedy)


def _trainer(config: dict[str, Any], folder: Path, adapt: Adapt) -> Trainer:
    given = build(config.get("trainer")) or {}
    callbacks = listed(given.get("callbacks"))
    features = {
        feature: any(isinstance(callback, kinds) for callback in callbacks)
        for feature, kinds in _FEATURES.items()
    }
    defaults = features | {"num_sanity_val_steps": 0, "default_root_dir": folder.parent}
    return Trainer(**adapt(defaults | given | {"max_epochs": config.get("max_epochs")}))
