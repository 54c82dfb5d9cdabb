"""A task that names its module, its DataModule and its Trainer's arguments has us for a script."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
import yaml
from lightning.pytorch import LightningDataModule, LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import Checkpoint
from omegaconf import OmegaConf

from optuna_caboil.runner.kinds import reading
from optuna_caboil.runner.kinds.targets import check_targets, instantiate, named_in, values_in
from optuna_caboil.runner.mistakes import MistakeError
from optuna_caboil.runner.protocol import Job
from optuna_caboil.runner.trainer import listed

_TRAINER = {"_target_": "lightning.pytorch.Trainer"}
_is_warm = False


def recipe(config: str, searched: list[str]) -> dict[str, Any]:
    task = yaml.safe_load(config)
    sections = {name: task.get(name) for name in ("module", "datamodule")}
    nodes = sections | {"trainer": _trainer_in(task) | _TRAINER}
    check_targets(nodes, searched, is_whole=True)
    return reading.recipe(sections, _trainer_in(task), None, named_in(nodes, "_target_"))


def own_values(config: str, names: list[str]) -> dict[str, Any]:
    task = yaml.safe_load(config)
    task["trainer"] = (task.get("trainer") or {}) | _TRAINER
    return reading.storable(values_in(OmegaConf.create({"task": task}).task, names))


def fit(job: Job) -> None:
    task = _task_of(job)
    seed_everything(job.seed, workers=True, verbose=False)
    module = _required("module", instantiate(task["module"], _convert_="all"), LightningModule)
    datamodule = _datamodule(task)
    _trainer(task).fit(module, datamodule=datamodule)


def fetch(job: Job) -> None:
    """Without the model, which may be slow to build."""
    task = _task_of(job)
    with _blaming("trainer"):
        _trainer(task)
    with _blaming("datamodule"):
        if (datamodule := _datamodule(task)) is not None:
            _required("datamodule", datamodule, LightningDataModule).prepare_data()


def warm_up(job: Job) -> None:
    """Pay now what a process pays only once, or its first trial would seem the costliest."""
    global _is_warm
    if _is_warm:
        return
    _is_warm = True
    torch.optim.SGD([torch.zeros(1, device="cuda" if job.accelerator == "cuda" else "cpu")])
    # A DataModule that needs its Trainer fails here; a broken one fails again in the trial.
    with suppress(Exception):
        _datamodule(_task_of(job)).setup("fit")
    gc.collect()
    gc.freeze()


def _task_of(job: Job) -> dict[str, Any]:
    assert job.program is not None
    return yaml.safe_load(job.program["config"])


def _trainer_in(task: dict[str, Any]) -> dict[str, Any]:
    given = task.get("trainer") or {}
    return {"num_sanity_val_steps": 0} | given | {"max_epochs": task.get("max_epochs")}


def _trainer(task: dict[str, Any]) -> Trainer:
    options = instantiate(_trainer_in(task), _convert_="all")
    saves = any(isinstance(each, Checkpoint) for each in listed(options.get("callbacks")))
    return Trainer(**options | {"enable_checkpointing": saves})


def _datamodule(task: dict[str, Any]) -> Any:
    return instantiate(node, _convert_="all") if (node := task.get("datamodule")) else None


def _required(key: str, built: Any, kind: type) -> Any:
    if not isinstance(built, kind):
        problem = f"{type(built).__name__} is not a lightning.pytorch.{kind.__name__}."
        raise MistakeError(f"{key}._target_", problem)
    return built


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except MistakeError:
        raise
    except Exception as error:
        raise MistakeError(key, f"{type(error).__name__}: {error}") from None
