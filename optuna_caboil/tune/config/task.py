"""A task: what to train, how it is scored and what is searched."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from optuna_caboil.models.front import MOST_OBJECTIVES
from optuna_caboil.tune.config.constraints import Constraint, read_constraints
from optuna_caboil.tune.config.schema import (
    ONE_OR_MORE,
    Count,
    Index,
    Number,
    Schema,
    Seed,
    Text,
    one_of,
    refuse_unknown,
)
from optuna_caboil.tune.config.space import SearchSpace, read_space
from optuna_caboil.tune.config.task_file import ONE_LINE, SOURCE, UNUSED, listed_names
from optuna_caboil.tune.errors import BadKeyError, blaming

EPOCHS = "epochs"  # The parameter through which a sampler chooses a run's length.
SECTIONS = ("module", "datamodule", "trainer")

_DIRECTIONS = {
    word: direction
    for direction in ("maximize", "minimize")
    for word in (direction, direction.replace("z", "s"), direction[:3])
}
_Direction = Annotated[str, one_of(_DIRECTIONS)]
# The key that gives a task its kind, and the keys that only that kind has.
_KINDS = {
    "command": ("command", "program", "run_cap", "pattern"),
    "lightning_cli": ("lightning_cli", "script", "overrides", "predict"),
    "hydra_config": ("hydra_config", "script", "overrides", "predict"),
    "module": (*SECTIONS, "max_epochs", "predict"),
}


def _filled(what: str, other_kind: type) -> BeforeValidator:
    def check(value: Any) -> Any:
        if not isinstance(value, str | other_kind) or not value:
            raise ValueError(f"expected {what}, got {value!r}.")
        return value

    return BeforeValidator(check)


_Command = Annotated[str | list[Any], _filled("a command such as python train.py", list)]
_Pattern = Annotated[str | dict[str, str], _filled("a regular expression in quotes", dict)]
_Space = Annotated[dict[Any, Any], BeforeValidator(listed_names)]


class TaskKeys(Schema):
    command: _Command | None = None
    program: Text | None = None
    run_cap: Count | None = None
    pattern: _Pattern | None = None
    module: dict[Any, Any] | None = None
    datamodule: dict[Any, Any] | None = None
    trainer: dict[Any, Any] = Field(default_factory=dict)
    max_epochs: Count | None = None
    lightning_cli: Annotated[list[Text], Field(min_length=1), ONE_OR_MORE] | None = None
    hydra_config: Text | None = None
    script: Text | None = None
    overrides: Annotated[list[Text], ONE_OR_MORE] = Field(default_factory=list)
    metric: Annotated[list[Text], ONE_OR_MORE] = Field(default_factory=list)
    direction: Annotated[list[_Direction], ONE_OR_MORE] = Field(default_factory=list)
    search_space: _Space = Field(default_factory=dict)
    constraints: dict[Any, Any] = Field(default_factory=dict)
    score: Annotated[str, one_of(("best", "last"))] = "best"
    min_steps: Index = 0
    name: Text
    targets: Annotated[list[Number], ONE_OR_MORE] = Field(default_factory=list)
    predict: Text | None = None
    seed: Seed | None = None
    code_dir: Text | None = None


@dataclass(frozen=True)
class Task:
    source: str  # The file to name in errors.
    # As written: an interpolation such as ${oc.env:TOKEN} is resolved only to build a model.
    config: dict[str, Any]
    keys: TaskKeys
    kind: str
    space: SearchSpace
    constraints: list[Constraint]
    folders: list[Path]  # Where its relative paths are looked for, in this order.
    is_sweep: bool = False  # Whether its file is W&B's.
    unused_keys: tuple[str, ...] = ()  # Of such a file.

    @property
    def name(self) -> str:
        return self.keys.name

    @property
    def metrics(self) -> list[str]:
        """The objectives."""
        return self.keys.metric

    @property
    def directions(self) -> list[str]:
        return self.keys.direction

    @property
    def signs(self) -> list[float]:
        return [1.0 if direction == "maximize" else -1.0 for direction in self.directions]

    @property
    def has_front(self) -> bool:
        return len(self.metrics) > 1

    @property
    def metric(self) -> str:
        """The first objective. It makes a run's steps, and picks the best of them."""
        return next(iter(self.metrics), "")

    @property
    def direction(self) -> str:
        return next(iter(self.directions), "")

    @property
    def printed_metrics(self) -> list[str]:
        """All that a run has to give."""
        return list(dict.fromkeys([*self.metrics, *(c.metric for c in self.constraints)]))

    @property
    def prefers_later_steps(self) -> bool:
        """Of equal ones. The first metric may be a size, beside which the others are learnt."""
        return len(self.printed_metrics) > 1

    @property
    def is_command(self) -> bool:
        """Whether a run is another program's, which we can start, read and stop but not save."""
        return self.kind == "command"

    @property
    def is_one_line(self) -> bool:
        """Whether it is the command after ``--``, and we are yet to choose its parameters."""
        return self.source == ONE_LINE

    @property
    def has_goal(self) -> bool:
        """A command's metric and direction may be empty until its first run has shown them."""
        return bool(self.metrics and self.directions)

    @property
    def is_open(self) -> bool:
        """Whether it leaves something for us to decide before its study can be opened."""
        return self.is_one_line or not self.has_goal or bool(self.space.without_range)

    def find(self, key: str, name: str) -> tuple[Path, Path]:
        """A file that the task names, and the folder from which it was found."""
        for folder in self.folders:
            if (path := folder / Path(name).expanduser()).is_file():
                return path.resolve(), folder
        raise BadKeyError(key, f"there is no file {name} in {self.folders[0]}.")


def read_task(node: Mapping[str, Any]) -> Task:
    """Check all of a task that can be checked without the user's code and configs."""
    config = dict(node)
    is_sweep = UNUSED in config
    file, unused = config.pop(SOURCE, None), tuple(config.pop(UNUSED, ()))
    source = file or f"task/{config.get('name')}.yaml"
    with blaming(source):
        refuse_unknown("", config, TaskKeys.model_fields)
        kind = _kind_of(config)
        keys = TaskKeys.read("", config)
        _check_objectives(keys.metric, keys.direction, kind)
        if not keys.metric and (keys.pattern or keys.constraints):
            raise BadKeyError("metric", "is missing. A pattern or a constraint needs it.")
        if kind == "module":
            refuse_unknown("search_space", keys.search_space, SECTIONS)
        space = read_space(keys.search_space, SECTIONS if kind == "module" else ())
        places = [file and Path(file).parent, keys.code_dir, "."]
        folders = [Path(place).resolve() for place in places if place]
        constraints = read_constraints(keys.constraints)
        return Task(source, config, keys, kind, space, constraints, folders, is_sweep, unused)


def _check_objectives(metrics: list[str], directions: list[str], kind: str) -> None:
    if kind == "command" and max(len(metrics), len(directions)) <= 1:
        return  # Its first run can show what is missing.
    if not metrics or not directions:
        raise BadKeyError("direction" if metrics else "metric", "is missing.")
    if len(metrics) > MOST_OBJECTIVES:
        problem = (
            f"names {len(metrics)} metrics, but {MOST_OBJECTIVES} is the most: with more, nearly "
            "every run is on the front. Make some of them constraints."
        )
        raise BadKeyError("metric", problem)
    if twice := [name for name in metrics if metrics.count(name) > 1]:
        raise BadKeyError("metric", f"names {twice[0]!r} twice.")
    if len(directions) != len(metrics):
        problem = (
            f"needs one entry for each metric, but has {len(directions)} for {len(metrics)}. "
            "Write both as lists, as in metric: [val_acc, parameters] and "
            "direction: [maximize, minimize]."
        )
        raise BadKeyError("direction", problem)


def _kind_of(config: Mapping[str, Any]) -> str:
    given = [key for key, value in config.items() if value is not None]
    kind = next((kind for kind in _KINDS if kind in given), None)
    if kind is None:
        problem = "is missing. A task needs a command, or a module, lightning_cli or hydra_config."
        raise BadKeyError("command", problem)
    for key in given:
        if key not in _KINDS[kind] and any(key in keys for keys in _KINDS.values()):
            has_config = kind not in ("module", "command")
            remedy = " Set it in the project's config, or with overrides." * has_config
            raise BadKeyError(key, f"does not go with {kind}.{remedy}")
    return kind
