"""A W&B sweep file, as the task that it stands for."""

from typing import Any

from optuna_caboil.tune.config.ranges import is_entry
from optuna_caboil.tune.config.typed_secrets import hidden_value

UNUSED = "_unused_"  # The key under which a task remembers what its sweep file had besides.

# W&B's keys that mean the same in a task, and ours that may be added to a sweep file.
_KEPT = (
    *("program", "command", "metric", "name", "run_cap", "search_space"),
    *("direction", "pattern", "constraints", "min_steps", "targets", "seed", "code_dir"),
)
_DEFAULT_COMMAND = ("${env}", "${interpreter}", "${program}", "${args}")


def is_sweep(content: dict[str, Any]) -> bool:
    has_its_keys = "parameters" in content and "search_space" not in content
    return "program" in content or (has_its_keys and "command" in content)


def as_task(sweep: dict[str, Any]) -> dict[str, Any]:
    task = {key: value for key, value in sweep.items() if key in _KEPT}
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
    if not isinstance(parameters, dict):
        return parameters
    return {name: _entry(str(name), entry) for name, entry in parameters.items()}


def _entry(name: str, entry: Any) -> Any:
    if not isinstance(entry, dict):
        return entry
    if "parameters" in entry:
        return entry | {"parameters": _with_plain_constants(entry["parameters"])}
    if "value" not in entry:
        return entry
    entry = entry | {"value": hidden_value(name, entry["value"])}
    # In a task, {value: "a,b"} would be the range of an argument that is called "value".
    return entry if is_entry(entry) else {"distribution": "constant", **entry}
