"""The Hydra config groups that ship with the package."""

from importlib import resources
from typing import Any

from omegaconf import OmegaConf

PACKAGE = "optuna_caboil.conf"
KEYS = (  # Those of config.yaml.
    *("task", "method", "seed", "n_trials", "budget", "timeout", "workers", "devices"),
    *("baseline", "warm_start", "confirm", "tolerance"),
    *("results_dir", "storage", "heartbeat", "trial_mode", "wandb"),
)


def option_names(group: str) -> list[str]:
    files = resources.files(PACKAGE).joinpath(group).iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))


def read_option(group: str, name: str) -> dict[str, Any]:
    source = resources.files(PACKAGE).joinpath(group).joinpath(f"{name}.yaml").read_text("utf-8")
    return dict(OmegaConf.to_container(OmegaConf.create(source)))  # type: ignore[arg-type]
