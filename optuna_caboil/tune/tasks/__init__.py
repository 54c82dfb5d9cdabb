"""The kinds of task. Each turns parameters into a program, and knows its baseline and identity."""

import importlib.util

from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.tasks.project import Ask, Project


def open_project(task: Task, ask: Ask) -> Project:
    # Only the kind in use is imported, as each needs other libraries.
    if task.is_command:
        from optuna_caboil.tune.tasks.command import CommandProject

        return CommandProject(task)
    for needed in ("lightning", *["jsonargparse"] * (task.kind == "lightning_cli")):
        if importlib.util.find_spec(needed) is None:
            problem = f"needs {needed}: pip install 'optuna-caboil[tune,lightning]'"
            raise BadKeyError(task.kind, problem)
    if task.kind == "lightning_cli":
        from optuna_caboil.tune.tasks.cli_project import CliProject

        return CliProject(task, ask)
    if task.kind == "hydra_config":
        from optuna_caboil.tune.tasks.hydra_project import HydraProject

        return HydraProject(task, ask)
    from optuna_caboil.tune.tasks.module_project import ModuleProject

    return ModuleProject(task, ask)
