"""The kinds of task. Each turns parameters into a program, and knows its baseline and identity."""

import importlib.util

from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.tasks.cli_project import CliProject
from optuna_caboil.tune.tasks.command import CommandProject
from optuna_caboil.tune.tasks.hydra_project import HydraProject
from optuna_caboil.tune.tasks.module_project import ModuleProject
from optuna_caboil.tune.tasks.project import Ask, Project


def open_project(task: Task, ask: Ask) -> Project:
    if task.is_command:
        return CommandProject(task)
    for needed in ("lightning", *["jsonargparse"] * (task.kind == "lightning_cli")):
        if importlib.util.find_spec(needed) is None:
            problem = f"needs {needed}: pip install 'optuna-caboil[tune,lightning]'"
            raise BadKeyError(task.kind, problem)
    kinds = {"lightning_cli": CliProject, "hydra_config": HydraProject}
    return kinds.get(task.kind, ModuleProject)(task, ask)
