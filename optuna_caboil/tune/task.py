"""A task: what to train, how it is scored and what is searched."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from optuna_caboil.tune import values
from optuna_caboil.tune.errors import BadKeyError, TuneError
from optuna_caboil.tune.space import SECTIONS, SearchSpace, read_space
from optuna_caboil.tune.task_file import SOURCE

EPOCHS = "epochs"  # The parameter through which a sampler chooses a run's length.

_REQUIRED = ("module", "metric", "direction", "max_epochs")
_OPTIONAL = ("datamodule", "trainer", "search_space", "name", "targets", "predict", "seed")
_DIRECTIONS = {
    word: direction
    for direction in ("maximize", "minimize")
    for word in (direction, direction.replace("z", "s"), direction[:3])
}
_OWN_TRAINER_OPTIONS = {
    "max_epochs": "write max_epochs at the top of the task instead.",
    "devices": "give devices=N on the command line instead.",
    "num_nodes": "start the command with torchrun instead.",
}


@dataclass(frozen=True)
class Task:
    name: str
    source: str  # The file to name in errors.
    # As written: an interpolation such as ${oc.env:TOKEN} is resolved only to build a model.
    config: dict[str, Any]
    metric: str
    direction: str
    max_epochs: int
    space: SearchSpace
    targets: list[float]
    predict: str | None
    seed: int | None
    code_dir: str | None

    @property
    def fingerprint(self) -> str:
        """Changes whenever the trials of two tasks would not be comparable."""
        parts = [self.config.get(key) or None for key in (*SECTIONS, "search_space")]
        # Twice, as keys can be sorted only once they are all text.
        plain = json.loads(json.dumps([*parts, self.max_epochs, self.seed]))
        content = json.dumps(plain, sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:8]

    @property
    def epochs_per_validation(self) -> int:
        every = (self.config.get("trainer") or {}).get("check_val_every_n_epoch")
        return every if isinstance(every, int) and every > 0 else 1

    def fixed_at(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The task that trains just the configuration of a trial with these parameters."""
        config = OmegaConf.create({k: v for k, v in self.config.items() if k != "search_space"})
        config.max_epochs = params.get(EPOCHS, self.max_epochs)
        for name, argument in self.space.arguments(params).items():
            try:
                OmegaConf.update(config, name, argument, merge=False)
            except (OmegaConfBaseException, ValueError, TypeError):
                raise BadKeyError(f"search_space.{name}", "is no argument's path.") from None
        return dict(OmegaConf.to_container(config))  # type: ignore[arg-type]

    def resolved_at(self, params: Mapping[str, Any]) -> dict[str, Any]:
        root = OmegaConf.create({"task": self.fixed_at(params)})
        try:
            resolved = OmegaConf.to_container(root.task, resolve=True, throw_on_missing=True)
        except OmegaConfBaseException as error:
            key = str(error.full_key).removeprefix("task.")
            raise BadKeyError(key, str(error).splitlines()[0]) from None
        return dict(resolved)  # type: ignore[arg-type]


@contextmanager
def blaming(source: str) -> Iterator[None]:
    """Add the task's file to the errors about its keys."""
    try:
        yield
    except BadKeyError as error:
        raise TuneError(f"{source}: {error}") from None


def read_task(node: Mapping[str, Any]) -> Task:
    """Check all of a task that can be checked without importing the user's code."""
    config = dict(node)
    source = config.pop(SOURCE, f"task/{config.get('name')}.yaml")
    with blaming(source):
        values.mapping("", config, (*_REQUIRED, *_OPTIONAL, "code_dir"))
        for key in _REQUIRED:
            if config.get(key) is None:
                raise BadKeyError(key, "is missing.")
        space = read_space(config.get("search_space") or {})
        _check_sections(config, space)
        targets = config.get("targets") or []
        predict, seed = config.get("predict"), config.get("seed")
        return Task(
            name=values.text("name", config.get("name")),
            source=source,
            config=config,
            metric=values.text("metric", config["metric"]),
            direction=_DIRECTIONS[values.choice("direction", config["direction"], _DIRECTIONS)],
            max_epochs=values.integer("max_epochs", config["max_epochs"], minimum=1),
            space=space,
            targets=[
                values.number("targets", target)
                for target in (targets if isinstance(targets, list) else [targets])
            ],
            predict=None if predict is None else values.text("predict", predict),
            seed=None if seed is None else values.seed("seed", seed),
            code_dir=config.get("code_dir"),
        )


def _check_sections(config: Mapping[str, Any], space: SearchSpace) -> None:
    searched = {parameter.name for parameter in space.parameters}
    for section in ("module", "datamodule"):
        if config.get(section) is None and not any(n.startswith(f"{section}.") for n in searched):
            continue
        named = "_target_" in values.mapping(section, config.get(section) or {})
        if not named and f"{section}._target_" not in searched:
            raise BadKeyError(f"{section}._target_", "is missing. Name a class, as in model.Net.")
    trainer = values.mapping("trainer", config.get("trainer") or {})
    for option, remedy in _OWN_TRAINER_OPTIONS.items():
        if option in trainer or f"trainer.{option}" in searched:
            raise BadKeyError(f"trainer.{option}", remedy)
