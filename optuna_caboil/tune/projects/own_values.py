"""What a config of ``_target_`` nodes gives an argument when the search leaves it alone."""

import inspect
from collections.abc import Iterable
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from optuna_caboil.tune.projects.targets import locate

_NONE = inspect.Parameter.empty


def values_in(config: DictConfig, names: Iterable[str]) -> dict[str, Any]:
    """Each one's fixed value, or else its constructor's default. One with neither is left out."""
    values = {name: _value(config, name.lstrip("+")) for name in names}
    return {name: value for name, value in values.items() if value is not _NONE}


def _value(config: DictConfig, path: str) -> Any:
    owner, _, argument = path.rpartition(".")
    try:
        value = OmegaConf.select(config, path, default=_NONE, throw_on_missing=True)
        if OmegaConf.is_config(value):
            return OmegaConf.to_container(
                value, resolve=True, throw_on_missing=True, enum_to_str=True
            )
        target = OmegaConf.select(config, f"{owner}._target_") if owner else None
    except OmegaConfBaseException:  # It is ???, or stands for a value that only the search sets.
        return _NONE
    return _default(locate(owner, target), argument) if value is _NONE and target else value


def _default(target: Any, argument: str) -> Any:
    """A constructor that takes ``**kwargs`` is taken to pass them on to its base class."""
    for constructor in target.__mro__ if isinstance(target, type) else [target]:
        try:
            parameters = inspect.signature(constructor).parameters
        except (TypeError, ValueError):
            break
        if argument in parameters:
            return parameters[argument].default
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
            break
    return _NONE
