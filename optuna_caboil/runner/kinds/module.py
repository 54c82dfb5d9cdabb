"""A task that names its module, its DataModule and its Trainer's arguments has us for a script."""

import gc
from contextlib import suppress
from typing import Any

import torch
import yaml
from lightning.pytorch import LightningDataModule, LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import Checkpoint
from omegaconf import OmegaConf

from optuna_caboil.runner.kinds import reading
from optuna_caboil.runner.kinds.targets import check_targets, instantiate, named_in, values_in
from optuna_caboil.runner.mistakes import MistakeError
from optuna_caboil.runner.protocol import Job, Program
from optuna_caboil.runner.wrapping import listed

_TRAINER = {"_target_": "lightning.pytorch.Trainer"}
_KINDS = {"module": LightningModule, "datamodule": LightningDataModule}


class ModuleTask:
    _is_warm = False  # Of the process.

    def __init__(self, program: Program) -> None:
        self._task = yaml.safe_load(program["config"])

    def recipe(self, config: str, searched: list[str]) -> dict[str, Any]:
        task = yaml.safe_load(config)
        sections = {name: task.get(name) for name in _KINDS}
        nodes = sections | {"trainer": _trainer_in(task) | _TRAINER}
        check_targets(nodes, searched, is_whole=True)
        return reading.recipe(sections, _trainer_in(task), None, named_in(nodes, "_target_"))

    def own_values(self, choices: dict[str, list[str]]) -> dict[str, Any]:
        task = self._task | {"trainer": (self._task.get("trainer") or {}) | _TRAINER}
        return reading.storable(values_in(OmegaConf.create({"task": task}).task, choices))

    def fit(self, job: Job) -> None:
        seed_everything(job.seed, workers=True, verbose=False)
        # Fetching the data needs no model, which may be slow to build.
        module = LightningModule() if job.action == "fetch" else self._build("module")
        datamodule = self._build("datamodule")
        options = instantiate(_trainer_in(self._task), _convert_="all")
        saves = any(isinstance(each, Checkpoint) for each in listed(options.get("callbacks")))
        Trainer(**options | {"enable_checkpointing": saves}).fit(module, datamodule=datamodule)

    def warm_up(self, job: Job) -> None:
        """Pay now what a process pays only once, or its first trial would seem the costliest."""
        if ModuleTask._is_warm:
            return
        ModuleTask._is_warm = True
        torch.optim.SGD([torch.zeros(1, device="cuda" if job.accelerator == "cuda" else "cpu")])
        # A DataModule that needs its Trainer fails here; a broken one fails again in the trial.
        with suppress(Exception):
            self._build("datamodule").setup("fit")
        gc.collect()
        gc.freeze()

    def _build(self, section: str) -> Any:
        if not (node := self._task.get(section)):
            return None
        if not isinstance(built := instantiate(node, _convert_="all"), kind := _KINDS[section]):
            problem = f"{type(built).__name__} is not a lightning.pytorch.{kind.__name__}."
            raise MistakeError(f"{section}._target_", problem)
        return built


def _trainer_in(task: dict[str, Any]) -> dict[str, Any]:
    given = task.get("trainer") or {}
    return {"num_sanity_val_steps": 0} | given | {"max_epochs": task.get("max_epochs")}
