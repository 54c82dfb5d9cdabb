"""A project that Hydra configures. Each trial runs its script, with the trial's overrides."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from optuna_caboil.runner.protocol import Program
from optuna_caboil.runner.user_code import hash_source
from optuna_caboil.tune.config.hydra_grammar import written
from optuna_caboil.tune.tasks.lightning_project import Question
from optuna_caboil.tune.tasks.project import (
    Export,
    Params,
    Run,
    RunSpec,
    fingerprint_of,
    identity_of,
    relative,
)
from optuna_caboil.tune.tasks.script_project import USUAL_SCRIPTS, ScriptProject

_CONFIG_NAME = re.compile(r"""config_name\s*=\s*["']([\w.-]+)["']""")
_CONFIG_PATH = re.compile(r"""config_path\s*=\s*["']([^"']+)["']""")


class HydraProject(ScriptProject):
    def check(self) -> RunSpec:
        spec = super().check()
        if self.script is None:
            return spec
        before = self._identity(main_runs=False, seed_is_searched=bool(spec.searched_seeds))
        code = spec.code | {self.script.name: hash_source(self.script)}
        return replace(spec, code=code, replaces=fingerprint_of(before))

    def seed_at(self, params: Params) -> int | None:
        arguments = self._arguments(params)
        seed = arguments.get("seed", arguments.get("+seed"))
        return super().seed_at(params) if seed is None else seed

    def export(self, params: Params, seed: int, folder: Path, devices: int) -> Export:
        overrides = [*self._given(), *self._searched(params).values()]
        is_set = f"seed={seed}" in overrides or all(own == seed for own in self._set("seed"))
        own = [] if is_set else [f"seed={seed}"]
        own += ["ckpt_path=null"] if any(self._set("ckpt_path")) else []
        if any(recipe["trainer"].get("devices", devices) != devices for recipe in self._recipes):
            own.append(f"trainer.devices={devices}")
        command = self._command([*self._flags(), *overrides, *own])
        return Export(self._task_with(overrides, folder), command=command)

    def _recipe_question(self, params: Params) -> Question:
        return "recipe", {"searched": self._searched(params)}

    def _training(self, run: Run) -> Program:
        ours = {"seed": run.seed, "ckpt_path": None}
        arguments = [
            *self._flags() * bool(self.script),
            *self._given(),
            *self._searched(run.params).values(),
            *(f"++{key}={written(value)}" for key, value in ours.items() if self._set(key)),
            f"hydra.run.dir={written(str(run.folder.absolute()))}",
        ]
        return self._program() | {"arguments": arguments}

    def _identity(self, **marks: bool) -> str:
        # Loggers are left out of trials, and so are the variables that they read.
        configs = [{k: v for k, v in r["config"].items() if k != "logger"} for r in self._recipes]
        marks = {"main_runs": self.script is not None} | marks
        return identity_of(self.task, [configs, self.task.keys.search_space], **marks)

    def _is_script(self, path: Path, source: str) -> bool:
        # Without the guard, loading it would train.
        is_entry = "hydra.main" in source and "__main__" in source
        names_it = self.configs[0].stem in _config_names(source)
        return is_entry and (names_it or path.name in USUAL_SCRIPTS)

    def _given(self) -> list[str]:
        return self.task.keys.overrides

    def _searched(self, params: Params) -> dict[str, str]:
        return {name: f"{name}={written(value)}" for name, value in self._arguments(params).items()}

    def _set(self, key: str) -> list[Any]:
        """Its values in those of the examples' configs that have this key."""
        return [recipe["config"][key] for recipe in self._recipes if key in recipe["config"]]

    def _flags(self) -> list[str]:
        """What leads the script to the task's config, if that is not its own."""
        source = self.script.read_text("utf-8", errors="replace") if self.script else ""
        name = self.configs[0].stem
        flags = [] if name in _config_names(source) else [f"--config-name={name}"]
        if self.script is not None:
            home, folder = self.script.parent, self.configs[0].parent
            if folder not in [(home / path).resolve() for path in _CONFIG_PATH.findall(source)]:
                flags.append(f"--config-path={folder if self._module else relative(folder, home)}")
        return flags


def _config_names(source: str) -> list[str]:
    return [Path(name).stem for name in _CONFIG_NAME.findall(source)]
