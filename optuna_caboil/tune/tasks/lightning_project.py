"""How any project that trains with Lightning is checked and started. A runner reads its code."""

import json
import os
import sys
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from optuna_caboil.processes.environment import variables_read_by
from optuna_caboil.runner.protocol import Job, Program
from optuna_caboil.tune.config.space import Parameter
from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.tasks.project import (
    Ask,
    Launch,
    Params,
    Project,
    Run,
    RunSpec,
    fingerprint_of,
)

RUNNER = [sys.executable, "-P", "-m", "optuna_caboil.runner"]
MINIMUMS = ("min_epochs", "min_steps")

Question = tuple[str, dict[str, Any]]  # A method of the kind's reader in runner/kinds.

_OVERRIDES = (
    "Trials override some settings: loggers, the progress bar and ckpt_path are off, and files go "
    "to each trial's own folder. The search sets the devices, and the seed unless you fix one."
)
_MINIMUMS_IGNORED = (
    " The Trainer's min_epochs and min_steps do not keep a poor run from being stopped. "
    "Set min_steps in the task for that."
)
_IN_SPEC = (
    *("accelerator", "max_epochs", "max_steps"),
    *("check_val_every_n_epoch", "val_check_interval"),
)


class LightningProject(Project):
    _first_questions: Sequence[Question] = ()  # Whose answers the kind will need.

    def __init__(self, task: Task, ask: Ask) -> None:
        super().__init__(task)
        self._ask = ask
        self._answers: dict[str, dict[str, Any]] = {}
        self._recipes: list[dict[str, Any]] = []  # Of the search space's examples, once checked.

    @abstractmethod
    def _recipe_question(self, params: Params) -> Question:
        """It asks for the configuration's effect, its Trainer's arguments, seed and code."""

    @abstractmethod
    def _training(self, run: Run) -> Program:
        """What trains the run."""

    @abstractmethod
    def _identity(self, **marks: bool) -> str:
        """What `identity_of` makes of the project's configs."""

    def check(self) -> RunSpec:
        task, examples = self.task, self.task.space.examples()
        tests = {p.name: self._tests_of(p) for p in task.space.parameters}
        # At one go, as the user's code is loaded anew for each lot of questions.
        varied = (point for own in tests.values() for test in own[:1] for point in test)
        first, points = [*self._first_questions, self._own_question()], [*examples, *varied]
        self._prepare([*first, *map(self._recipe_question, points)])
        self._recipes = [self._answer(self._recipe_question(params)) for params in examples]
        self._refuse_idle_keys(tests)
        read = [a["value"] for a in self._answers.values() if "effect" in a.get("value", ())]
        seeds = frozenset(recipe["seed"] for recipe in read)
        is_searched = len(seeds) > 1
        if is_searched and task.keys.seed is not None:
            raise BadKeyError("seed", "would replace the seed that the search sets. Remove it.")
        own_seed = None if is_searched else self._recipes[0]["seed"]
        identity = self._identity(seed_is_searched=is_searched)
        given = {name: self._recipes[0]["trainer"].get(name) for name in _IN_SPEC}
        return RunSpec(
            fingerprint=fingerprint_of(identity),
            seed=own_seed if task.keys.seed is None else task.keys.seed,
            searched_seeds=seeds if is_searched else frozenset(),
            overrides=self._describe([recipe["trainer"] for recipe in read]),
            variables=variables_read_by(identity),
            code={name: mark for recipe in self._recipes for name, mark in recipe["code"].items()},
            **{name: value for name, value in given.items() if value not in (None, -1)},
        )

    def own_values(self) -> dict[str, Any]:
        return self._answer(self._own_question())

    def seed_at(self, params: Params) -> int | None:
        return self._answer(self._recipe_question(params))["seed"]

    def rehearse(self, run: Run) -> None:
        try:  # A corner may be a bad one.
            self._do(self.launch(replace(run, params={})), action="fetch")
        except BadKeyError:  # The config may leave a value to the search.
            self._do(self.launch(run), action="fetch")

    def launch(self, run: Run) -> Launch:
        return self._on_runner(replace(self.job(run), program=self._training(run)))

    def test(self, run: Run, checkpoint: Path) -> dict[str, float]:
        return self._do(self.launch(run), action="test", best=str(checkpoint.absolute()))

    def _program(self) -> Program:
        """Its code is looked for beside the task file and in the working folder."""
        folders = filter(None, [self.task.keys.code_dir, os.getcwd()])
        path = list(map(os.path.abspath, folders))
        return {"kind": self.task.kind, "folder": os.getcwd(), "path": path}

    def _describe(self, trainers: list[dict[str, Any]]) -> str:
        has_minimum = any(trainer.get(name) for trainer in trainers for name in MINIMUMS)
        return _OVERRIDES + _MINIMUMS_IGNORED * has_minimum

    def _on_runner(self, job: Job) -> Launch:
        # The runner may have started before it was known which variables hold secrets.
        marks = {
            k: v for k, v in os.environ.items() if k.startswith("CABOIL_") and "CHANNEL" not in k
        }
        return Launch(RUNNER, Path.cwd(), {}, replace(job, environment=marks), stays_alive=True)

    def _do(self, launch: Launch, **changes: Any) -> Any:
        ended = self._ask(replace(launch, job=replace(launch.job, **changes)))
        if ended.state != "finished":
            problem = ended.error if ended.key else f"a run could not be set up. {ended.error}"
            raise BadKeyError(ended.key or self.task.kind, problem)
        return ended.answer

    def _own_question(self) -> Question:
        """It gives each searched key with those of its choices that are text, as a class's is."""
        parameters = self.task.space.parameters
        choices = {p.name: [c for c in p.choices if isinstance(c, str)] for p in parameters}
        return "own_values", {"choices": choices}

    def _prepare(self, questions: Sequence[Question]) -> None:
        keyed = {json.dumps(question): question for question in questions}
        if new := {key: question for key, question in keyed.items() if key not in self._answers}:
            program = self._program() | {"questions": list(new.values())}
            job = Job("read", program, predict=self.task.keys.predict)
            self._answers |= zip(new, self._do(self._on_runner(job)), strict=True)

    def _answer(self, question: Question) -> Any:
        self._prepare([question])
        if "value" not in (answer := self._answers[json.dumps(question)]):
            raise BadKeyError(answer["key"], answer["problem"])
        return answer["value"]

    def _tests_of(self, parameter: Parameter) -> list[list[dict[str, Any]]]:
        """Sets of points that differ only in it. A key may matter only beside another."""
        space = self.task.space
        points = [*space.examples(), space.highest()] if len(parameter.extremes()) > 1 else []
        return [space.varied(point, parameter) for point in points if parameter.name in point]

    def _refuse_idle_keys(self, tests: dict[str, list[list[dict[str, Any]]]]) -> None:
        """The search would crown a value of such a key for nothing but its luck."""
        for name, own in tests.items():
            if own and self._are_alike(own[0]):
                self._prepare([self._recipe_question(point) for test in own for point in test])
                if all(map(self._are_alike, own)):
                    raise BadKeyError(
                        f"search_space.{name}",
                        "changes nothing that a trial builds, so all its values would train the "
                        "same model. Search the argument of the model, the data or the optimiser "
                        "that it is meant for, or remove it.",
                    )

    def _are_alike(self, points: list[dict[str, Any]]) -> bool:
        try:
            return len({self._answer(self._recipe_question(p))["effect"] for p in points}) == 1
        except BadKeyError:  # A bad corner costs only its trials.
            return False
