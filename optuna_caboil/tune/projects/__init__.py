"""The three ways to say what is trained: by naming a module, by LightningCLI, and by Hydra."""

from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.projects.project import Project


def open_project(task: Task) -> Project:
    # Only the kind in use is imported, as each needs other libraries.
    if task.kind == "lightning_cli":
        from optuna_caboil.tune.projects.lightning.cli_project import CliProject

        return CliProject(task)
    if task.kind == "hydra_config":
        from optuna_caboil.tune.projects.lightning.hydra_project import HydraProject

        return HydraProject(task)
    from optuna_caboil.tune.projects.lightning.module_project import ModuleProject

    return ModuleProject(task)
