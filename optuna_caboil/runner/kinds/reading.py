"""What the kinds' readers share: the form of their answers, and loading the project's script."""

import contextlib
import hashlib
import json
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from optuna_caboil.runner.mistakes import MistakeError, hint
from optuna_caboil.runner.protocol import HARDWARE, OUTPUT, Program
from optuna_caboil.runner.user_code import hash_sources


def recipe(
    sections: dict[str, Any], trainer: dict[str, Any], seed: Any, classes: Iterable[Any]
) -> dict[str, Any]:
    """What one configuration is built from.

    Args:
        sections: All of its config that has an effect, but the Trainer's.
        classes: The classes and functions that it names.
    """
    kept = {name: value for name, value in trainer.items() if name not in (*HARDWARE, *OUTPUT)}
    effect = repr([sections, kept, seed])  # As text, since 1, 1.0 and true are equal.
    return {
        "effect": hashlib.sha256(effect.encode()).hexdigest(),
        "trainer": plain(trainer),
        "seed": seed,
        "code": hash_sources(classes),
    }


def plain(node: Any) -> Any:
    return json.loads(json.dumps(node, default=str))


def storable(values: dict[str, Any]) -> dict[str, Any]:
    """The baseline's, which the study keeps as JSON."""
    for name, value in values.items():
        try:
            json.dumps(value)
        except (TypeError, ValueError):
            problem = f"its value is a {type(value).__name__}, which no config can hold."
            raise MistakeError(name, problem) from None
    return values


def load_script(program: Program, name: str) -> None:
    """Run the script's top level as a module of that name."""
    script, module = str(program["script"]), ModuleType(name)
    module.__file__ = script
    module.__package__ = (program["module"] or "").rpartition(".")[0] or None
    sys.modules[name] = module  # Where its classes are looked up.
    try:
        exec(compile(Path(script).read_bytes(), script, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        problem = f"running {script} failed: {type(error).__name__}: {error}"
        raise MistakeError("script", problem) from None


def keys_in(config: Any, start: str = "") -> dict[str, Any]:
    """Every key's dotted path, with its value."""
    keys: dict[str, Any] = {}
    for name, child in config.items() if isinstance(config, dict) else ():
        keys |= {f"{start}{name}": child} | keys_in(child, f"{start}{name}.")
    return keys


def short(key: str) -> str:
    """LightningCLI takes a key with or without ``init_args``."""
    return key.replace(".init_args.", ".")


def first_at_fault(
    searched: Mapping[str, str], read: Callable[[list[str]], Any]
) -> tuple[str, Any] | None:
    """The searched key with which a config can no longer be read, and the config without it.

    Args:
        searched: The override that sets each key, in the order in which they are applied.
    """
    for count, name in reversed(list(enumerate(searched))):
        with contextlib.suppress(Exception):
            return name, read(list(searched.values())[:count])
    return None


def nearest_key(name: str, config: dict[str, Any]) -> str:
    """A hint for a key that the config lacks."""
    in_section = [path for path in keys_in(config) if path.startswith(name.partition(".")[0])]
    return hint(name, in_section or list(config))
