"""A task as Hydra carries it, from a task file, a W&B sweep file or the command after ``--``."""

import re
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from optuna_caboil.models.kinds import kind_of
from optuna_caboil.tune.config.command_line import SOURCES, without_typed_secrets, words_of
from optuna_caboil.tune.config.ranges import AUTO, is_entry
from optuna_caboil.tune.config.secret_values import hidden_value
from optuna_caboil.tune.config.yaml_files import read_yaml
from optuna_caboil.tune.errors import TuneError, blaming

GROUP = "/"  # Ends the key of a searched choice that has other searched keys below it.
SOURCE = "_file_"  # The key under which a task remembers its file while Hydra carries it.
ONE_LINE = "command line"  # The source of a task that has no file.
UNUSED = "_unused_"  # The key under which a task remembers what its sweep file had besides.

# W&B's keys that mean the same in a task, and ours that may be added to a sweep file.
_KEPT_OF_SWEEP = (
    *("program", "command", "metric", "name", "run_cap", "search_space"),
    *("direction", "pattern", "constraints", "min_steps", "targets", "seed", "code_dir"),
)
_DEFAULT_COMMAND = ("${env}", "${interpreter}", "${program}", "${args}")
# Only negative exponents: "12e4" may well be somebody's run id.
_QUOTED_SMALL_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)[eE]-\d+")


def read_task_file(path: Path) -> dict[str, Any]:
    content = read_yaml(path, "the task file")
    if not content:
        raise TuneError(f"{path}: expected a task, with keys such as command, metric, direction.")
    has_sweeps_keys = content.keys() >= {"command", "parameters"} and "search_space" not in content
    is_sweep = has_sweeps_keys or "program" in content
    return as_node(_task_of_sweep(content) if is_sweep else content, path)


def one_line_task(words: list[str]) -> dict[str, Any]:
    """For the command after ``--``. All else is left to its first run."""
    command = without_typed_secrets(words_of(words[0]) if len(words) == 1 else words)
    if not command:
        raise TuneError("Put your command after the --, as in caboil-tune -- python train.py")
    scripts = (w for before, w in pairwise(command) if before == "-m" or w.endswith(SOURCES))
    program = next(chain(scripts, (word for word in command if "=" not in word)), "")
    name = re.sub(r"\W+", "_", re.sub(r"\.\w{1,2}$", "", Path(program).name)) or "command"
    return {"command": command, "name": name, SOURCE: ONE_LINE}


def as_node(content: dict[str, Any], path: Path) -> dict[str, Any]:
    """A task file's content as Hydra carries it."""
    content = dict(content)
    if isinstance(space := listed_names(content.get("search_space")), dict):
        content["search_space"] = _nest(path, _with_auto(space))
    if "command" in content:
        with blaming(str(path)):
            content["command"] = without_typed_secrets(content["command"])
    if content.get("name") is None:
        content["name"] = path.stem
    code_dir = path.parent / Path(str(content.get("code_dir") or ".")).expanduser()
    content = _unquote_numbers(content, ("command", "value") if UNUSED in content else ("command",))
    return {**content, "code_dir": str(code_dir.resolve()), SOURCE: str(path)}


def listed_names(space: Any) -> Any:
    """A search space may be a list of parameters, none of which then has a range."""
    is_names = isinstance(space, list) and all(isinstance(name, str) for name in space)
    return dict.fromkeys(space, AUTO) if is_names else space


def _with_auto(node: dict[Any, Any], prefix: str = "") -> dict[Any, Any]:
    """A parameter of a known kind may also be named with nothing after it."""

    def entry(name: str, given: Any) -> Any:
        if isinstance(given, dict) and not is_entry(given):
            return _with_auto(given, f"{name}.")
        return AUTO if given is None and kind_of(name, map(str, node)) else given

    return {key: entry(f"{prefix}{key}", given) for key, given in node.items()}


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


def _task_of_sweep(sweep: dict[str, Any]) -> dict[str, Any]:
    task = {key: value for key, value in sweep.items() if key in _KEPT_OF_SWEEP}
    unused = [str(key) for key in sweep if key not in {*task, "parameters"}]
    if isinstance(metric := sweep.get("metric"), dict):
        task["metric"] = metric.get("name")
        task.setdefault("direction", metric.get("goal") or (task["metric"] and "minimize"))
        unused += [f"metric.{key}" for key in metric if key not in ("name", "goal")]
    if "parameters" in sweep:
        task["search_space"] = _with_plain_constants(sweep["parameters"])
    task["score"] = "last"  # W&B ranks runs by the last value.
    return task | {"command": sweep.get("command") or list(_DEFAULT_COMMAND), UNUSED: unused}


def _with_plain_constants(parameters: Any) -> Any:
    def plain(name: str, entry: dict[str, Any]) -> Any:
        if "parameters" in entry:
            return entry | {"parameters": _with_plain_constants(entry["parameters"])}
        if "value" not in entry:
            return entry
        entry = entry | {"value": hidden_value(name, entry["value"])}
        # In a task, {value: "a,b"} would be the range of an argument that is called "value".
        return entry if is_entry(entry) else {"distribution": "constant", **entry}

    if not isinstance(parameters, dict):
        return parameters
    return {k: plain(str(k), e) if isinstance(e, dict) else e for k, e in parameters.items()}
