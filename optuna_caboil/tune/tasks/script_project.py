"""What projects with a config and a script of their own share."""

import itertools
import os
import re
import shlex
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from optuna_caboil.runner.protocol import Program
from optuna_caboil.tune.config.task import EPOCHS, Task
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.tasks.lightning_project import LightningProject
from optuna_caboil.tune.tasks.project import Ask, Params, relative

_CONFIG_FOLDERS = ("conf", "config", "configs")
_ROOT_MARKS = (".project-root", ".git", "pyproject.toml", "setup.py")
USUAL_SCRIPTS = ("main.py", "train.py")
_NOT_SOURCE = ("tests", "results", "logs", "notebooks")


class ScriptProject(LightningProject):
    """Trials run in the project's root, as its own runs do."""

    def __init__(self, task: Task, ask: Ask) -> None:
        super().__init__(task, ask)
        configs = task.keys.lightning_cli or [str(task.keys.hydra_config)]
        found = [task.find(task.kind, name) for name in configs]
        self.configs, base = [path for path, _ in found], found[0][1]
        named = task.keys.script
        self.script = task.find("script", named)[0] if named else self._find_script(base)
        folders = [base, self.configs[0].parent]
        folders = [path.parent if path.name in _CONFIG_FOLDERS else path for path in folders]
        if self.script is not None:
            folders.append(self.script.parent)
        # A config may lie far from the code, as in a shared folder.
        near = [path for path in folders if path in base.parents or path.is_relative_to(base)]
        self.root = Path(os.path.commonpath(near))
        self._package = _package_of(self.script) if self.script else []
        self._module = self._package and ".".join([*self._package, Path(str(self.script)).stem])

    @abstractmethod
    def _given(self) -> list[str]:
        """The task's own overrides, as the project's command line takes them."""

    def _program(self) -> Program:
        program = super()._program()
        home = [self.script.parents[len(self._package)]] if self.script else []
        return program | {
            "folder": str(self.root),
            "path": [*map(str, [*home, self.root]), *program["path"]],
            "configs": list(map(str, self.configs)),
            "script": str(self.script) if self.script else None,
            "module": self._module or None,
            "arguments": self._given(),
        }

    @abstractmethod
    def _is_script(self, path: Path, source: str) -> bool:
        """Whether this may be the file with which the project trains."""

    def _describe(self, trainers: list[dict[str, Any]]) -> str:
        script = f" with {relative(self.script, Path.cwd())}" if self.script else ""
        configs = ", ".join(relative(path, Path.cwd()) for path in self.configs)
        return f"Tuning {configs}{script}. {super()._describe(trainers)}"

    def _arguments(self, params: Params) -> dict[str, Any]:
        """What the project's keys are set to."""
        length = {"trainer.max_epochs": params[EPOCHS]} if EPOCHS in params else {}
        is_searched = any(parameter.name == EPOCHS for parameter in self.task.space.parameters)
        return self.task.space.arguments(params) | ({} if is_searched else length)

    def _task_with(self, overrides: list[str], folder: Path) -> dict[str, Any]:
        """The task that trains one configuration, from wherever the project is."""
        config = {key: value for key, value in self.task.config.items() if key != "search_space"}
        paths = [relative(path, self.root) for path in self.configs]
        config[self.task.kind] = paths if len(paths) > 1 else paths[0]
        if self.script is not None:
            config["script"] = relative(self.script, self.root)
        return config | {"overrides": overrides, "code_dir": relative(self.root, folder)}

    def _command(self, arguments: Sequence[str]) -> str:
        script = relative(self.script, self.root) if self.script else "main.py"
        entry = ["-m", self._module] if self._module else [script]
        command = shlex.join(["python", *entry, *arguments])
        move = shlex.join(["cd", relative(self.root, Path.cwd())])
        return command if self.root == Path.cwd().resolve() else f"{move} && {command}"

    def _find_script(self, base: Path) -> Path | None:
        places = [(base, "*.py"), (base, "*/*.py"), (base, "src/*/*.py")]
        if base.name in _CONFIG_FOLDERS or any((base.parent / m).exists() for m in _ROOT_MARKS):
            places += [(base.parent, "*.py"), (base.parent, "src/*.py")]
        for folder, pattern in places:
            scripts = [
                path
                for path in sorted(folder.glob(pattern))
                if (path.parent == folder or path.parent.name not in _NOT_SOURCE)
                and path.is_file()
                and self._is_script(path, path.read_text("utf-8", errors="replace"))
            ]
            scripts = [path for path in scripts if path.name in USUAL_SCRIPTS] or scripts
            if len(scripts) > 1:
                names = ", ".join(relative(path, base) for path in scripts)
                problem = f"is missing. Several files could be the training script: {names}."
                raise BadKeyError("script", problem)
            if scripts:
                return scripts[0]
        return None


def _package_of(script: Path) -> list[str]:
    """The names of the packages around a script that only ``python -m`` can run."""
    if not re.search(rb"^\s*from \.", script.read_bytes(), re.MULTILINE):
        return []
    outer = itertools.takewhile(lambda path: (path / "__init__.py").exists(), script.parents[1:])
    return [path.name for path in (script.parent, *outer)][::-1]
