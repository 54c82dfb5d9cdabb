"""The Hydra config groups that ship with the package."""

from importlib import resources
from typing import Any

import yaml

PACKAGE = "optuna_caboil.conf"
_FOLDER = resources.files(PACKAGE)


def option_names(group: str) -> list[str]:
    files = _FOLDER.joinpath(group).iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))


def read_conf(name: str) -> dict[str, Any]:
    return yaml.safe_load(_FOLDER.joinpath(f"{name}.yaml").read_text("utf-8"))


KEYS = ("task", "method", *(key for key in read_conf("config") if key not in ("defaults", "hydra")))
