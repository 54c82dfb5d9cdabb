"""A project that trains with LightningCLI, which does all the reading and building."""

import copy
import functools
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import yaml
from lightning.pytorch.cli import LightningCLI

from optuna_caboil.tune.config.environment import unresolved, variables_read_by
from optuna_caboil.tune.config.space import Parameter
from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.config.yaml_files import read_yaml
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.projects.configured_project import (
    USUAL_SCRIPTS,
    ConfiguredProject,
    nearest_key,
    paths_in,
)
from optuna_caboil.tune.projects.project import Adapt, Export, Outline, Params, Parts, relative
from optuna_caboil.tune.projects.source_files import named_in
from optuna_caboil.tune.projects.targets import locate

_MAKES_CLI = re.compile(r"\w+CLI\(|\(LightningCLI\)")
_MAY_MAKE_CLI = re.compile(r"\bCLI\(|^from \S*\bcli import", re.MULTILINE)
_RUNS = re.compile(r"__main__|^[\w =]*CLI\(", re.MULTILINE)
_NO_SUCH_OPTION = re.compile(r"Option '[^']*' is not accepted")  # Amid the parser's long account.


class _Reached(BaseException):
    """Ends the project's code at the point where we take over."""


class _Call(NamedTuple):
    """The script's call of ``LightningCLI.__init__``."""

    cli: LightningCLI
    arguments: tuple[Any, ...]
    options: dict[str, Any]


class CliProject(ConfiguredProject):
    def __init__(self, task: Task) -> None:
        super().__init__(task, task.keys.lightning_cli or ())
        self._main = ModuleType("__main__")

    def check(self) -> Outline:
        files = [_with_included(path) for path in self.configs]
        examples = self.task.space.examples()
        identity = [files, self.task.keys.overrides, self.task.keys.search_space]
        with self._entered():
            configs = [self._checked(params) for params in examples]
            seed, trainer = configs[0].get("seed_everything"), configs[0].get("trainer", {})
            fixed_seed = None if isinstance(seed, bool) else seed
            given = [*self._call.arguments, *self._call.options.values()]
            classes = [*filter(callable, given), *named_in(configs, "class_path")]
            return Outline.of(self.task, identity, classes, trainer, fixed_seed)

    def own_values(self) -> dict[str, Any]:
        with self._entered():
            config = self._checked({})  # The parser fills in the constructors' defaults.
        values = {}
        for parameter in self.task.space.parameters:
            with suppress(KeyError):
                values[parameter.name] = _as_chosen(_at(config, parameter.name), parameter)
        return values

    @contextmanager
    def build(self, params: Params, seed: int, folder: Path, adapt: Adapt) -> Iterator[Parts]:
        adapt = self._kept_apart(folder, adapt)

        def prepare(cli: Any) -> None:
            trainer_class = cli.trainer_class
            cli.trainer_class = lambda **options: trainer_class(**adapt(options))
            cli.save_config_callback = None  # It would save secrets resolved.
            config = cli.config[cli.subcommand] if cli.subcommand else cli.config
            if config.get("trainer.logger"):
                config["trainer.logger"] = None  # Some begin a remote run as they are built.

        def fit(**arguments: Any) -> None:
            getattr(cli, "before_fit", lambda: None)()
            getattr(cli, "fit", cli.trainer.fit)(**arguments)

        with self._entered():
            cli = self._run([*self._overrides(params), f"--seed_everything={seed}"], prepare)
            yield Parts(cli.trainer, cli.model, cli.datamodule, fit)

    def export(self, params: Params, seed: int, folder: Path, devices: int) -> Export:
        overrides = self._overrides(params)
        with self._entered():
            cli = self._run([*overrides, f"--seed_everything={seed}"])
            config = _dump(cli)
        if "devices" in config.get("trainer", {}):
            config["trainer"]["devices"] = devices
        if cli.parser.default_env:  # Its own runs will read these from the environment again.
            prefix = re.sub(r"\W", "_", str(cli.parser.env_prefix)).upper()
            values = {value for name, value in os.environ.items() if name.startswith(f"{prefix}_")}
            config = _without(config, values)
        read = variables_read_by(json.dumps([overrides, *map(_with_included, self.configs)]))
        content = yaml.safe_dump(unresolved(config, read), sort_keys=False)
        path = folder / "best_config.yaml"
        command = [*self._subcommand(), "-c", relative(path, self.root)]
        return Export(self._task_with(overrides, folder), {path: content}, self._command(command))

    def _is_script(self, path: Path, source: str) -> bool:
        # The script is run, so one that may be for another job is not taken on a guess.
        is_likely = path.name in USUAL_SCRIPTS and _MAY_MAKE_CLI.search(source)
        return bool((_MAKES_CLI.search(source) or is_likely) and _RUNS.search(source))

    @contextmanager
    def _entered(self) -> Iterator[None]:
        # A class that the script defines is looked up there by jsonargparse and by pickle.
        ours, sys.modules["__main__"] = sys.modules["__main__"], self._main
        try:
            with super()._entered():
                yield
        finally:
            sys.modules["__main__"] = ours

    @functools.cached_property
    def _call(self) -> _Call:
        if self.script is None:
            return _Call(LightningCLI.__new__(LightningCLI), (), {})
        calls, real = [], LightningCLI.__init__

        def note(cli: LightningCLI, *arguments: Any, **options: Any) -> None:
            calls.append(_Call(cli, arguments, options))
            raise _Reached

        LightningCLI.__init__ = note  # type: ignore[assignment]
        try:
            with suppress(_Reached):
                self._run_script(self._main)
        finally:
            LightningCLI.__init__ = real  # type: ignore[method-assign]
        if not calls:
            raise BadKeyError("script", f"{self.script} ended without making a LightningCLI.")
        return calls[0]

    def _subcommand(self) -> list[str]:
        return ["fit"] if self._call.options.get("run", True) else []

    def _overrides(self, params: Params) -> list[str]:
        given = [f"--{override.removeprefix('--')}" for override in self.task.keys.overrides]
        searched = self._arguments(params).items()  # A class_path comes before its init_args.
        return given + [f"--{name}={_written(value)}" for name, value in searched]

    def _run(self, overrides: Sequence[str], prepare: Callable[[Any], None] | None = None) -> Any:
        """The project's CLI once it has parsed or, given ``prepare``, built its objects."""
        cli: Any = copy.copy(self._call.cli)
        init_parser, before, after = (
            cli.init_parser,
            cli.before_instantiate_classes,
            cli.after_instantiate_classes,
        )

        def before_building() -> None:
            if prepare is None:
                raise _Reached
            before()
            prepare(cli)

        def after_building() -> None:
            after()
            raise _Reached

        cli.init_parser = lambda **options: init_parser(**options | {"exit_on_error": False})
        cli.before_instantiate_classes = before_building
        cli.after_instantiate_classes = after_building

        subcommand = self._subcommand()
        arguments = [*subcommand]
        for path in self.configs:
            place = (
                arguments.index("fit") if subcommand and "fit" in _read(path) else len(arguments)
            )
            arguments.insert(place, f"--config={path}")
        arguments += [*overrides, *["--ckpt_path=null"] * len(subcommand)]
        options: dict[str, Any] = copy.deepcopy(self._call.options) | {"args": arguments}
        with suppress(_Reached):
            LightningCLI.__init__(cli, *self._call.arguments, **options)
        return cli

    def _checked(self, params: Params) -> dict[str, Any]:
        try:
            cli = self._run(self._overrides(params))
            _refuse_linked(cli, params)
            return _dump(cli)
        except BadKeyError:
            raise
        except Exception as error:
            problem = " ".join(str(error).split())
        files = ", ".join(relative(path, self.root) for path in self.configs)
        try:
            known = _dump(self._run(self._overrides({})))
        except Exception as error:
            known = None
            if not any(name in problem for name in params):
                problem = " ".join(str(error).split())
        blamed = [name for name in params if name.rpartition(".")[2] in problem]
        if known is not None and params:
            missing = [name for name in blamed if name not in paths_in(known)]
            name = (missing or blamed or list(params))[0]
            nearest = f" {nearest_key(name, known)}" if missing else ""
            problem = next(iter(_NO_SUCH_OPTION.findall(problem)), problem)
            raise BadKeyError(f"search_space.{name}", f"{files}: {problem.rstrip('.')}.{nearest}")
        script = "" if self.script else " If a script names the classes, give its path as script."
        raise BadKeyError("lightning_cli", f"{files}: {problem.rstrip('.')}.{script}")


def _at(node: Any, name: str) -> Any:
    """The value of a key, which may leave out ``init_args``. Raises ``KeyError``."""
    for part in name.split("."):
        if not isinstance(node, dict):
            raise KeyError(name)
        node = node[part] if part in node else node["init_args"][part]
    return node


def _as_chosen(value: Any, parameter: Parameter) -> Any:
    """A class as the search space names it: the parser takes its bare name and any path to it."""
    names = [choice for choice in parameter.choices if isinstance(choice, str)]
    if names and isinstance(value, dict) and "class_path" in value:
        value = value["class_path"]
    elif not parameter.name.endswith(".class_path"):
        return value
    alike = [name for name in names if name.rpartition(".")[2] == value.rpartition(".")[2]]
    same = (
        n for n in alike if "." not in n or locate("class_path", n) is locate("class_path", value)
    )
    return next(same, value)


def _written(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _dump(cli: Any) -> dict[str, Any]:
    config = yaml.safe_load(cli.parser.dump(cli.config, skip_none=False, format="yaml"))
    return config[cli.subcommand] if cli.subcommand else config


def _read(path: Path) -> dict[str, Any]:
    return yaml.safe_load(path.read_bytes()) or {}


def _with_included(path: Path) -> list[Any]:
    """A config as written, and those that its sections name by their paths."""
    content = read_yaml(path, "the config") or {}
    sections = content["fit"] if isinstance(content.get("fit"), dict) else content
    named = [
        path.parent / name for name in sections.values() if str(name).endswith((".yaml", ".yml"))
    ]
    return [content, *(read_yaml(file, "the config") for file in named if file.is_file())]


def _refuse_linked(cli: Any, searched: Iterable[str]) -> None:
    """The parser takes a value for a link's target and then overwrites it. A dump leaves it out."""
    parsed = (cli.config[cli.subcommand] if cli.subcommand else cli.config).as_dict()
    linked = {_short(path) for path in set(paths_in(parsed)) - set(paths_in(_dump(cli)))}
    for name in searched:
        if "." in name and _short(name) in linked:
            problem = "is set by the script's link_arguments. Search the key that it comes from."
            raise BadKeyError(f"search_space.{name}", problem)


def _short(path: str) -> str:
    return path.replace(".init_args.", ".")


def _without(node: Any, values: set[str]) -> Any:
    if not isinstance(node, dict):
        return node
    kept = (item for item in node.items() if not isinstance(item[1], str) or item[1] not in values)
    return {name: _without(child, values) for name, child in kept}
