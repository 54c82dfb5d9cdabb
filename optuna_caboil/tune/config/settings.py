"""The composed config, checked and typed: all that a search needs to know."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import InstanceOf, with_config

from optuna_caboil.tune.config import schema
from optuna_caboil.tune.config.conf_files import KEYS, option_names
from optuna_caboil.tune.config.enqueue import read_enqueue
from optuna_caboil.tune.config.methods import SINGLE_RUN, Method, read_method
from optuna_caboil.tune.config.schema import Count, Seconds, Text
from optuna_caboil.tune.config.task import Task, TaskKeys, read_task
from optuna_caboil.tune.errors import BadKeyError, TuneError
from optuna_caboil.tune.storage.urls import set_secrets_aside, storage_url

DEFAULT_N_TRIALS = 40
_SMOKE_TRIALS = 3


class Wandb(schema.Schema):
    mode: Annotated[str, schema.one_of(("online", "offline", "disabled"))]
    entity: Text | None = None
    project: Text | None = None


@with_config({"coerce_numbers_to_str": True})
@dataclass(frozen=True, kw_only=True)
class Settings:
    """The keys of ``config.yaml``. A default here is what a key means when it is null."""

    task: InstanceOf[Task]
    method: InstanceOf[Method]
    seed: schema.Seed
    n_trials: Count | None = None
    budget: Seconds | None = None
    timeout: Seconds | None = None
    trial_timeout: Seconds | None = None
    tolerance: schema.NotNegative | None = None
    workers: Count
    workers_per_gpu: Count = 1  # At most.
    devices: Count
    baseline: bool
    # Names, paths, and URLs without their secrets.
    warm_start: Annotated[tuple[Text, ...], schema.ONE_OR_MORE] = ()
    same_code: bool = False  # Whether edits of the code leave its scores as they were.
    enqueue: tuple[dict[str, Any], ...]
    confirm: schema.Index = 0
    pause: bool = False  # Whether stopped runs are saved, and may go on.
    checkpoint_every: Seconds | None = None
    checkpoint_space: schema.Size = math.inf  # Bytes, for the files of stopped runs.
    results_dir: schema.Folder
    storage: Text = ""  # A URL without its secrets.
    heartbeat: Count
    trial_mode: bool
    wandb: Wandb

    config: dict[str, Any]  # As it was composed.
    given: set[str]  # The keys that the command line sets.
    named_studies_in: str = ""  # The storage of warm_start's names, also in trial_mode.
    runs_beside_others: bool = False  # As a job of a parallel sweep, on the same terminal.

    @property
    def reseeds(self) -> bool:
        """Whether ``seed`` replaces one that the task fixes, as best.yaml does."""
        return not self.task.space.parameters and self.given & {"seed", "task.seed"} == {"seed"}

    def for_task(self, task: dict[str, Any], **defaults: Any) -> "Settings":
        """With these keys in its task, and these values for the keys that the user left open."""
        config = defaults | self.config | {"task": self.config["task"] | task}
        return replace(_read(config, self.given), runs_beside_others=self.runs_beside_others)


def gpus_needed(workers: int, devices: int, workers_per_gpu: int) -> int:
    return math.ceil(workers / workers_per_gpu) * devices


def read_settings(cfg: DictConfig, overrides: Sequence[str] = ()) -> Settings:
    """The command line's ``overrides`` tell a ``seed=0`` that was given from the default."""
    return _read(_plain(cfg), {override.lstrip("+").partition("=")[0] for override in overrides})


def _read(config: dict[str, Any], given: set[str]) -> Settings:
    for name in config.keys() & TaskKeys.model_fields.keys() - set(KEYS):
        raise BadKeyError(name, f"is one of the task's keys. Write task.{name}.")
    schema.refuse_unknown("", config, KEYS)
    config = schema.without_nulls(config)
    task = read_task(config["task"])
    is_search = bool(task.space.parameters)
    method = read_method(config.get("method"), for_front=task.has_front and is_search)
    worked_out = {
        "task": task,
        "method": method,
        "baseline": config.get("baseline", method.name == "caboil_pruned"),
        "enqueue": () if task.is_open else read_enqueue(config.get("enqueue"), task.space),
        "wandb": Wandb.read("wandb", config.get("wandb")),
        "config": config,
        "given": given,
    }
    settings = schema.validated(Settings, "", config | worked_out)
    if task.has_front and settings.tolerance is not None:
        problem = "judges one metric, but the task has several. Give n_trials, budget or timeout."
        raise BadKeyError("tolerance", problem)
    if settings.warm_start and not method.is_ours:
        problem = f"method={method.name} cannot use it. Choose caboil_pruned, caboil or boil."
        raise BadKeyError("warm_start", problem)
    return _with_storage(_with_limits(settings))


def _with_limits(settings: Settings) -> Settings:
    task = settings.task
    if not task.space.parameters and not task.is_one_line:
        single = replace(settings, method=SINGLE_RUN, baseline=False, warm_start=(), pause=False)
        return replace(single, n_trials=1, workers=min(settings.workers, settings.confirm or 1))
    has_limit = settings.budget or settings.timeout or task.is_one_line
    usual = task.keys.run_cap or (None if has_limit else DEFAULT_N_TRIALS)
    n_trials = settings.n_trials or (_SMOKE_TRIALS if settings.trial_mode else usual)
    pause = settings.pause and settings.method.name == "caboil_pruned"
    return replace(settings, n_trials=n_trials, pause=pause)


def _with_storage(settings: Settings) -> Settings:
    storage, folder = settings.storage, settings.results_dir
    named_studies_in = storage_url(storage if settings.warm_start else None, folder)
    if settings.trial_mode:
        storage, folder = "", folder / "trial_mode"
    return replace(
        settings,
        results_dir=folder,
        storage=storage_url(storage, folder),
        warm_start=tuple(map(set_secrets_aside, settings.warm_start)),
        named_studies_in=named_studies_in,
        wandb=Wandb(mode="disabled") if settings.trial_mode else settings.wandb,
    )


def _plain(cfg: DictConfig) -> dict[Any, Any]:
    """The config as a dict, resolved but for the task."""
    config: Any = OmegaConf.to_container(cfg)
    if not isinstance(config.get("task"), Mapping):
        raise TuneError(
            "There is nothing to tune. Put your command after --, or give task=FILE.yaml, or name "
            f"a built-in task ({', '.join(option_names('task'))}). --help has examples."
        )
    for key in set(map(str, cfg)) - {"task"}:
        try:
            node = cfg[key]
            is_node = OmegaConf.is_config(node)
            config[key] = OmegaConf.to_container(node, resolve=True) if is_node else node
        except OmegaConfBaseException as error:
            raise BadKeyError(key, str(error).splitlines()[0]) from None
    return config
