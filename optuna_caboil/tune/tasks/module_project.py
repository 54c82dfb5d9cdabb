"""A task that names its module, its DataModule and its Trainer's arguments."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from optuna_caboil.runner.protocol import OUTPUT, Program
from optuna_caboil.tune.config.task import EPOCHS, SECTIONS
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.tasks.lightning_project import MINIMUMS, LightningProject, Question
from optuna_caboil.tune.tasks.project import Export, Params, Run, RunSpec, identity_of, relative

_AFFECTED = (*OUTPUT, *MINIMUMS, "callbacks", "profiler", "plugins", "strategy")
_OWN_TRAINER_OPTIONS = {
    "max_epochs": "write max_epochs at the top of the task instead.",
    "devices": "give devices=N on the command line instead.",
    "num_nodes": "must be 1. For several machines, give a command with its own launcher.",
}


class ModuleProject(LightningProject):
    def check(self) -> RunSpec:
        self._check_sections()
        spec = super().check()
        if spec.max_epochs is None and spec.max_steps is None:
            raise BadKeyError("max_epochs", "is missing. Give it, or trainer.max_steps.")
        # Its checkpoints keep what is not named like a secret, so that they load as they are.
        return replace(spec, variables=())

    def _recipe_question(self, params: Params) -> Question:
        return "recipe", {"config": _as_yaml(self.resolved_at(params)), "searched": list(params)}

    def _program(self) -> Program:
        return super()._program() | {"config": _as_yaml(self._fixed_at({}))}

    def _training(self, run: Run) -> Program:
        return self._program() | {"config": _as_yaml(self.resolved_at(run.params))}

    def _identity(self, **marks: bool) -> str:
        sections = [self.task.config.get(key) or None for key in (*SECTIONS, "search_space")]
        return identity_of(self.task, [*sections, self.task.keys.max_epochs], **marks)

    def _describe(self, trainers: list[dict[str, Any]]) -> str:
        is_affected = any(trainer.get(name) for trainer in trainers for name in _AFFECTED)
        return super()._describe(trainers) if is_affected else ""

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


def _as_yaml(config: dict[str, Any]) -> str:
    """JSON would turn keys that are numbers into text."""
    return yaml.safe_dump(config, sort_keys=False)
