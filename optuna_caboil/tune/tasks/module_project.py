"""A task that names its module, its DataModule and its Trainer's arguments."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningDataModule, LightningModule, seed_everything
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from optuna_caboil.runner.targets import (
    check_targets,
    instantiate,
    named_in,
    values_in,
)
from optuna_caboil.runner.trainer import AFFECTED, TRAINER, instantiate_trainer
from optuna_caboil.tune.config.task import EPOCHS, SECTIONS, blaming
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.tasks.lightning_project import (
    LightningProject,
    Parts,
    Recipe,
    blaming_key,
    require,
)
from optuna_caboil.tune.tasks.project import Export, Params, Run, RunSpec, relative

_OWN_TRAINER_OPTIONS = {
    "max_epochs": "write max_epochs at the top of the task instead.",
    "devices": "give devices=N on the command line instead.",
    "num_nodes": "start the command with torchrun instead.",
}


class ModuleProject(LightningProject):
    def check(self) -> RunSpec:
        self._check_sections()
        spec = super().check()
        if spec.max_epochs is None and spec.max_steps is None:
            raise BadKeyError("max_epochs", "is missing. Give it, or trainer.max_steps.")
        # Its checkpoints keep what is not named like a secret, so that they load as they are.
        return replace(spec, variables=())

    def _recipe(self, params: Params) -> Recipe:
        config = self.resolved_at(params)
        sections = {name: config.get(name) for name in ("module", "datamodule")}
        nodes = sections | {"trainer": _trainer_in(config)}
        check_targets(nodes, searched=params)
        return Recipe(sections, _trainer_in(config), None, list(named_in(nodes, "_target_")))

    def _identity(self) -> list[Any]:
        sections = [self.task.config.get(key) or None for key in (*SECTIONS, "search_space")]
        return [*sections, self.task.keys.max_epochs]

    def _describe(self, trainers: list[dict[str, Any]]) -> str:
        is_affected = any(trainer.get(name) for trainer in trainers for name in AFFECTED)
        return super()._describe(trainers) if is_affected else ""

    def own_values(self) -> dict[str, Any]:
        config = self._fixed_at({})
        config["trainer"] = {**(config.get("trainer") or {}), "_target_": TRAINER}
        return values_in(OmegaConf.create({"task": config}).task, self.task.space.names)

    @contextmanager
    def _built(self, run: Run, callbacks: Sequence[Callback] = ()) -> Iterator[Parts]:
        config = self.resolved_at(run.params)
        seed_everything(run.seed, workers=True, verbose=False)
        module = instantiate(config["module"], _convert_="all")
        with blaming(self.task.source):
            require("module", module, LightningModule)
        datamodule = _datamodule(config)
        yield Parts(instantiate_trainer(_trainer_in(config), run, callbacks), module, datamodule)

    def rehearse(self, run: Run) -> None:
        # Without the model, which may be slow to build.
        config = self.resolved_at(run.params)
        with blaming_key("trainer"):
            instantiate_trainer(_trainer_in(config), run)
        with blaming_key("datamodule"):
            if (datamodule := _datamodule(config)) is not None:
                require("datamodule", datamodule, LightningDataModule)
                datamodule.prepare_data()

    def _set_up_data(self, run: Run) -> None:
        if (datamodule := _datamodule(self.resolved_at(run.params))) is not None:
            datamodule.setup("fit")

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


def _trainer_in(config: dict[str, Any]) -> dict[str, Any]:
    given = config.get("trainer") or {}
    ours = {"_target_": TRAINER, "max_epochs": config.get("max_epochs")}
    return {"num_sanity_val_steps": 0} | given | ours


def _datamodule(config: dict[str, Any]) -> Any:
    return instantiate(node, _convert_="all") if (node := config.get("datamodule")) else None
