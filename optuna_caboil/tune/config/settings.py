"""The composed config, checked and typed: all that a search needs to know."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import Field

from optuna_caboil.tune.config.conf_files import option_names
from optuna_caboil.tune.config.enqueue import read_enqueue
from optuna_caboil.tune.config.methods import SINGLE_RUN, Method, read_method
from optuna_caboil.tune.config.schema import (
    ONE_OR_MORE,
    Count,
    Index,
    NotNegative,
    Schema,
    Seconds,
    Seed,
    Size,
    Text,
    one_of,
)
from optuna_caboil.tune.config.task import Task, TaskKeys, read_task
from optuna_caboil.tune.errors import BadKeyError, TuneError
from optuna_caboil.tune.storage.urls import set_secrets_aside, storage_url

DEFAULT_N_TRIALS = 40
_SMOKE_TRIALS = 3


class Wandb(Schema):
    mode: Annotated[str, one_of(("online", "offline", "disabled"))]
    entity: Text | None = None
    project: Text | None = None


class _Keys(Schema):
    task: dict[Any, Any]
    method: dict[str, Any]
    seed: Seed
    n_trials: Count | None = None
    budget: Seconds | None = None
    timeout: Seconds | None = None
    trial_timeout: Seconds | None = None
    tolerance: NotNegative | None = None
    workers: Count
    workers_per_gpu: Count = 1
    devices: Count
    baseline: bool | None = None
    warm_start: Annotated[list[Text], ONE_OR_MORE] = Field(default_factory=list)
    same_code: bool = False
    enqueue: Any = None
    confirm: Index = 0
    pause: bool = False
    checkpoint_every: Seconds | None = None
    checkpoint_space: Size | None = None
    results_dir: Text
    storage: Text | None = None
    heartbeat: Count
    trial_mode: bool
    wandb: dict[str, Any]


@dataclass(frozen=True)
class Settings:
    task: Task
    method: Method
    seed: int
    reseeds: bool  # Whether that seed replaces one that the task fixes, as best.yaml does.
    n_trials: int | None
    budget: float | None
    timeout: float | None
    trial_timeout: float | None
    tolerance: float | None
    workers: int
    workers_per_gpu: int  # At most.
    devices: int
    baseline: bool
    warm_start: tuple[str, ...]  # Names, paths, and URLs without their secrets.
    named_studies_in: str  # Where those names are looked up: the real storage, also in trial_mode.
    same_code: bool  # Whether edits of the code leave its scores as they were.
    enqueue: tuple[dict[str, Any], ...]
    confirm: int
    pause: bool  # Whether stopped runs are saved, and may go on.
    checkpoint_every: float | None
    checkpoint_space: float  # Bytes, for the files of stopped runs.
    results_dir: Path
    storage: str  # A URL without its secrets.
    heartbeat: int
    trial_mode: bool
    wandb: Wandb
    _config: dict[str, Any]
    given: set[str]  # The keys that the command line sets.
    runs_beside_others: bool = False  # As a job of a parallel sweep, on the same terminal.

    def for_task(self, task: dict[str, Any], **defaults: Any) -> "Settings":
        """With these keys in its task, and these values for the keys that the user left open."""
        left_open = {name: defaults[name] for name in defaults if self._config[name] is None}
        config = self._config | left_open | {"task": self._config["task"] | task}
        settings = _read(config, self.given)
        return replace(settings, runs_beside_others=self.runs_beside_others)

    def as_config(self) -> dict[str, Any]:
        """What is worth recording about the search. It holds no secret."""
        names: tuple[str, ...] = ("seed", "n_trials", "budget", "timeout", "workers", "devices")
        names += ("tolerance", "baseline", "confirm", "pause", "trial_timeout", "workers_per_gpu")
        return {
            "task": self.task.config,
            "method": {"name": self.method.name, **self.method.options},
            "warm_start": list(self.warm_start),
            **{name: getattr(self, name) for name in names},
        }


def gpus_needed(workers: int, devices: int, workers_per_gpu: int) -> int:
    return math.ceil(workers / workers_per_gpu) * devices


def read_settings(cfg: DictConfig, overrides: Sequence[str] = ()) -> Settings:
    """The command line's ``overrides`` tell a ``seed=0`` that was given from the default."""
    return _read(_plain(cfg), {override.lstrip("+").partition("=")[0] for override in overrides})


def _read(config: dict[str, Any], given: set[str]) -> Settings:
    for name in config.keys() & TaskKeys.model_fields.keys() - _Keys.model_fields.keys():
        raise BadKeyError(name, f"is one of the task's keys. Write task.{name}.")
    keys = _Keys.read("", config)
    task = read_task(keys.task)
    method = read_method(keys.method, for_front=task.has_front and bool(task.space.parameters))
    if task.has_front and keys.tolerance is not None:
        problem = "judges one metric, but the task has several. Give n_trials, budget or timeout."
        raise BadKeyError("tolerance", problem)
    has_limit = keys.budget is not None or keys.timeout is not None or task.is_one_line
    default_trials = _SMOKE_TRIALS if keys.trial_mode else None if has_limit else DEFAULT_N_TRIALS
    run_cap = None if keys.trial_mode else task.keys.run_cap
    n_trials, workers = keys.n_trials or run_cap or default_trials, keys.workers
    baseline = method.name == "caboil_pruned" if keys.baseline is None else keys.baseline
    warm_start = _warm_start(keys, method)
    if not task.space.parameters and not task.is_one_line:
        method, n_trials, baseline, warm_start = SINGLE_RUN, 1, False, ()
        workers = min(workers, max(keys.confirm, 1))

    results_dir = Path(keys.results_dir).expanduser().absolute()
    storage, wandb = keys.storage, Wandb.read("wandb", keys.wandb)
    named_studies_in = storage_url(storage if warm_start else None, results_dir)
    if keys.trial_mode:
        results_dir, storage, wandb = results_dir / "trial_mode", None, Wandb(mode="disabled")
    worked_out: dict[str, Any] = {
        "task": task,
        "method": method,
        "reseeds": not task.space.parameters and "seed" in given and "task.seed" not in given,
        "n_trials": n_trials,
        "workers": workers,
        "baseline": baseline,
        "warm_start": warm_start,
        "named_studies_in": named_studies_in,
        "enqueue": () if task.is_open else read_enqueue(keys.enqueue, task.space),
        "pause": keys.pause and method.name == "caboil_pruned",
        "checkpoint_space": math.inf if keys.checkpoint_space is None else keys.checkpoint_space,
        "results_dir": results_dir,
        "storage": storage_url(storage, results_dir),
        "wandb": wandb,
    }
    return Settings(**dict(keys) | worked_out, _config=config, given=given)


def _plain(cfg: DictConfig) -> dict[Any, Any]:
    """The config as a dict, resolved but for the task."""
    config: Any = OmegaConf.to_container(cfg)
    if not isinstance(config.get("task"), Mapping):
        raise TuneError(
            "Say what to tune: -- and your command, task=FILE.yaml, or task= one of "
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


def _warm_start(keys: _Keys, method: Method) -> tuple[str, ...]:
    if keys.warm_start and not method.is_ours:
        problem = f"method={method.name} cannot use it. Choose caboil_pruned, caboil or boil."
        raise BadKeyError("warm_start", problem)
    return tuple(map(set_secrets_aside, keys.warm_start))
