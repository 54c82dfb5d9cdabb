"""Read a user's task file, however their editor saved it."""

import re
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from optuna_caboil.tune.config.command_line import without_typed_secrets
from optuna_caboil.tune.config.sweep_file import UNUSED, as_task, is_sweep
from optuna_caboil.tune.config.yaml_files import read_yaml
from optuna_caboil.tune.errors import TuneError, blaming

GROUP = "/"  # Ends the key of a searched choice that has other searched keys below it.
SOURCE = "_file_"  # The key under which a task remembers its file while Hydra carries it.

# Only negative exponents: "12e4" may well be somebody's run id.
_QUOTED_SMALL_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)[eE]-\d+")


def read_task_file(path: Path) -> dict[str, Any]:
    content = read_yaml(path, "the task file")
    if not content:
        raise TuneError(f"{path}: expected a task, with keys such as command, metric, direction.")
    content = as_task(content) if is_sweep(content) else content
    if isinstance(content.get("search_space"), dict):
        content["search_space"] = _nest(path, content["search_space"])
    if "command" in content:
        with blaming(str(path)):
            content["command"] = without_typed_secrets(content["command"])
    content.setdefault("name", path.stem)
    code_dir = path.parent / Path(str(content.get("code_dir") or ".")).expanduser()
    content = _unquote_numbers(content, ("command", "value") if UNUSED in content else ("command",))
    return {**content, "code_dir": str(code_dir.resolve()), SOURCE: str(path)}


def _nest(path: Path, node: dict[Any, Any]) -> dict[str, Any]:
    """Expand dotted keys, so that an override on the command line finds the same entry."""
    nested = OmegaConf.create()
    for key, value in node.items():
        has_keys_below = any(str(other).startswith(f"{key}.") for other in node)
        is_choice = not isinstance(value, dict) or value.keys() & {"choices", "values"}
        try:
            OmegaConf.update(
                nested, f"{key}{GROUP}" if has_keys_below and is_choice else str(key), value
            )
        except (OmegaConfBaseException, ValueError, TypeError):
            raise TuneError(f"{path}: search_space.{key}: clashes with another entry.") from None
    return dict(OmegaConf.to_container(nested))  # type: ignore[arg-type]


def _unquote_numbers(node: Any, but: tuple[str, ...]) -> Any:
    if isinstance(node, dict):
        return {k: item if k in but else _unquote_numbers(item, but) for k, item in node.items()}
    if isinstance(node, list):
        return [_unquote_numbers(item, but) for item in node]
    if isinstance(node, str) and _QUOTED_SMALL_NUMBER.fullmatch(node):
        return float(node)
    return node
