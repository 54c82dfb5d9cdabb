"""A project that trains with LightningCLI. Each trial runs its script, with the trial's values."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from optuna_caboil.processes.environment import unresolved, variables_read_by
from optuna_caboil.runner.protocol import Program
from optuna_caboil.tune.tasks.cli_files import followers, with_included
from optuna_caboil.tune.tasks.lightning_project import Question
from optuna_caboil.tune.tasks.project import Export, Params, Run, identity_of, relative
from optuna_caboil.tune.tasks.script_project import USUAL_SCRIPTS, ScriptProject

_MAKES_CLI = re.compile(r"\w+CLI\(|\(LightningCLI\)")
_MAY_MAKE_CLI = re.compile(r"\bCLI\(|^from \S*\bcli import", re.MULTILINE)
_RUNS = re.compile(r"__main__|^[\w =]*CLI\(", re.MULTILINE)
_COMMAND_LINE: Question = "command_line", {}


class CliProject(ScriptProject):
    _first_questions = (_COMMAND_LINE,)

    def seed_at(self, params: Params) -> int | None:
        seed = self._arguments(params).get("seed_everything")
        return seed if type(seed) is int else super().seed_at(params)

    def export(self, params: Params, seed: int, folder: Path, devices: int) -> Export:
        searched = self._searched(params)
        question = "whole_config", {"overrides": [*searched, f"--seed_everything={seed}"]}
        config, overrides = yaml.safe_load(self._answer(question)), [*self._given(), *searched]
        if "devices" in config.get("trainer", {}):
            config["trainer"]["devices"] = devices
        read = variables_read_by(json.dumps([overrides, *map(with_included, self.configs)]))
        content = yaml.safe_dump(unresolved(config, read), sort_keys=False)
        path = folder / "best_config.yaml"
        command = [*self._answer(_COMMAND_LINE)["subcommand"], "-c", relative(path, self.root)]
        task = self._task_with(unresolved(overrides), folder)
        return Export(task, {path: content}, self._command(command))

    def _recipe_question(self, params: Params) -> Question:
        following = list(_options(self._followers(params)).values())
        return "recipe", {"searched": _options(self._arguments(params)), "followers": following}

    def _training(self, run: Run) -> Program:
        line = self._answer(_COMMAND_LINE)
        overrides = [*self._given(), *self._searched(run.params), f"--seed_everything={run.seed}"]
        return self._program() | {"arguments": [*line["before"], *overrides, *line["after"]]}

    def _identity(self, **marks: bool) -> str:
        space, keys = self.task.space, self.task.keys
        points = [*space.examples(), space.highest()]
        follows = self._resolves_files and any(map(self._followers, points))
        parts = [list(map(with_included, self.configs)), keys.overrides, keys.search_space]
        return identity_of(self.task, parts, interpolations_follow=follows, **marks)

    def _is_script(self, path: Path, source: str) -> bool:
        # The script is run, so one that may be for another job is not taken on a guess.
        is_likely = path.name in USUAL_SCRIPTS and _MAY_MAKE_CLI.search(source)
        return bool((_MAKES_CLI.search(source) or is_likely) and _RUNS.search(source))

    def _given(self) -> list[str]:
        return [f"--{override.removeprefix('--')}" for override in self.task.keys.overrides]

    def _searched(self, params: Params) -> list[str]:
        """A class_path comes before its init_args."""
        following = self._followers(params) if self._resolves_files else {}
        return list(_options(self._arguments(params) | following).values())

    @property
    def _resolves_files(self) -> bool:
        """Whether the parser resolves ``${...}`` before it reads the command line."""
        return self._answer(_COMMAND_LINE)["resolves_files"]

    def _followers(self, params: Params) -> dict[str, Any]:
        given = [text.removeprefix("--").partition("=")[0] for text in self.task.keys.overrides]
        return followers(self.configs, self._arguments(params), given)


def _options(values: Mapping[str, Any]) -> dict[str, str]:
    texts = {name: v if isinstance(v, str) else json.dumps(v) for name, v in values.items()}
    return {name: f"--{name}={text}" for name, text in texts.items()}
