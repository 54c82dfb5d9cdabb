"""The composed config, checked and typed: all that a worker needs to know."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from optuna_caboil.tune import values
from optuna_caboil.tune.conf_files import KEYS, option_names
from optuna_caboil.tune.database import storage_url
from optuna_caboil.tune.errors import BadKeyError, TuneError
from optuna_caboil.tune.methods import SINGLE_RUN, Method, read_method
from optuna_caboil.tune.task import Task, read_task

DEFAULT_N_TRIALS = 40

_SMOKE_TRIALS = 3
_SMOKE_EPOCHS = 2
_SMOKE_TRAINER = {
    "limit_train_batches": 5,
    "limit_val_batches": 5,
    "limit_test_batches": 5,
    "val_check_interval": None,
    "check_val_every_n_epoch": 1,
    "min_epochs": None,
}


@dataclass(frozen=True)
class Wandb:
    mode: str
    entity: str | None
    project: str | None


@dataclass(frozen=True)
class Settings:
    task: Task
    method: Method
    seed: int
    n_trials: int | None
    budget: float | None
    workers: int
    devices: int
    results_dir: Path
    storage: str  # A URL without a password.
    heartbeat: int
    trial_mode: bool
    wandb: Wandb

    def as_config(self) -> dict[str, Any]:
        """What is worth recording about the search. It holds no secret."""
        return {
            "task": self.task.config,
            "method": {"name": self.method.name, **self.method.options},
            **{k: getattr(self, k) for k in ("seed", "n_trials", "budget", "workers", "devices")},
        }


def torchrun_rank() -> int | None:
    """This process's rank, if torchrun started it."""
    return int(os.environ["RANK"]) if "TORCHELASTIC_RUN_ID" in os.environ else None


def read_settings(cfg: DictConfig) -> Settings:
    config = _plain(cfg)
    trial_mode = values.flag("trial_mode", config["trial_mode"])
    task = read_task(config["task"])
    if trial_mode:
        task = _shortened(task)
    method = read_method(config["method"])
    budget = None if config["budget"] is None else values.seconds("budget", config["budget"])
    n_trials: int | None
    if config["n_trials"] is not None:
        n_trials = values.integer("n_trials", config["n_trials"], minimum=1)
    elif trial_mode:
        n_trials = _SMOKE_TRIALS
    else:
        n_trials = DEFAULT_N_TRIALS if budget is None else None
    workers = values.integer("workers", config["workers"], minimum=1)
    devices = _read_devices(config["devices"], workers)
    if not task.space.parameters:
        method, n_trials, workers = SINGLE_RUN, 1, 1

    results_dir = Path(values.text("results_dir", config["results_dir"])).expanduser().absolute()
    if trial_mode:
        results_dir /= "trial_mode"
    return Settings(
        task=task,
        method=method,
        seed=values.seed("seed", config["seed"]),
        n_trials=n_trials,
        budget=budget,
        workers=workers,
        devices=devices,
        results_dir=results_dir,
        storage=storage_url(None if trial_mode else config["storage"], results_dir),
        heartbeat=values.integer("heartbeat", config["heartbeat"], minimum=1),
        trial_mode=trial_mode,
        wandb=_read_wandb(config["wandb"], trial_mode),
    )


def _plain(cfg: DictConfig) -> dict[str, Any]:
    """The config as a dict, resolved but for the task."""
    config = dict.fromkeys(KEYS) | values.mapping("", OmegaConf.to_container(cfg), KEYS)
    if not isinstance(config["task"], Mapping):
        raise TuneError(
            "Say what to tune: task=FILE.yaml for your own model, or one of "
            f"{', '.join(option_names('task'))}. --help has examples."
        )
    for key in set(map(str, cfg)) - {"task"}:
        try:
            node = cfg[key]
            is_node = OmegaConf.is_config(node)
            config[key] = OmegaConf.to_container(node, resolve=True) if is_node else node
        except OmegaConfBaseException as error:
            raise BadKeyError(key, str(error).splitlines()[0]) from None
    return config


def _shortened(task: Task) -> Task:
    trainer = (task.config.get("trainer") or {}) | _SMOKE_TRAINER
    epochs = min(task.max_epochs, _SMOKE_EPOCHS)
    config = task.config | {"trainer": trainer, "max_epochs": epochs}
    return replace(task, config=config, max_epochs=epochs)


def _read_devices(value: Any, workers: int) -> int:
    devices = values.integer("devices", value, minimum=1)
    if torchrun_rank() is None:
        return devices
    ranks = int(os.environ["WORLD_SIZE"])
    if devices not in (1, ranks):
        raise BadKeyError("devices", f"is {devices}, but torchrun started {ranks} processes.")
    if workers > 1:
        raise BadKeyError("workers", "must be 1 under torchrun: its processes form one worker.")
    return ranks


def _read_wandb(node: Any, trial_mode: bool) -> Wandb:
    config = values.mapping("wandb", node, ("mode", "entity", "project"))
    mode = values.choice("wandb.mode", config.get("mode"), ("online", "offline", "disabled"))
    entity, project = (
        None if config.get(key) is None else values.text(f"wandb.{key}", config[key])
        for key in ("entity", "project")
    )
    return Wandb("disabled" if trial_mode else mode, entity, project)
