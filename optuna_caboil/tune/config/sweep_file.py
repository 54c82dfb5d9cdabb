"""A W&B sweep file, as the task that it stands for."""

from typing import Any

UNUSED = "_unused_"  # The key under which a task remembers what its sweep file had besides.

# W&B's keys that mean the same in a task, and ours that may be added to a sweep file.
_KEPT = (
    *("program", "command", "metric", "name", "search_space"),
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
        task.setdefault("direction", metric.get("goal", "minimize"))
        unused += [f"metric.{key}" for key in metric if key not in ("name", "goal")]
    if "parameters" in sweep:
        task["search_space"] = sweep["parameters"]
    return task | {"command": sweep.get("command") or list(_DEFAULT_COMMAND), UNUSED: unused}
