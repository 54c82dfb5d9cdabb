"""A project that trains with LightningCLI, which does all the reading and building."""

import copy
import functools
import inspect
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
from lightning.pytorch import Callback
from lightning.pytorch.cli import LightningCLI

from optuna_caboil.lightning import internals
from optuna_caboil.processes.environment import unresolved, variables_read_by
from optuna_caboil.runner.outputs import redirect
from optuna_caboil.runner.targets import locate, named_in
from optuna_caboil.runner.trainer import make_trainer, prepare_config
from optuna_caboil.tune.config.space import Parameter
from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.tasks.cli_files import followers, short, with_included
from optuna_caboil.tune.tasks.lightning_project import Parts, Recipe
from optuna_caboil.tune.tasks.project import Export, Params, Run, relative
from optuna_caboil.tune.tasks.script_project import (
    USUAL_SCRIPTS,
    ScriptProject,
    first_at_fault,
    nearest_key,
    paths_in,
)

_MAKES_CLI = re.compile(r"\w+CLI\(|\(LightningCLI\)")
_MAY_MAKE_CLI = re.compile(r"\bCLI\(|^from \S*\bcli import", re.MULTILINE)
_RUNS = re.compile(r"__main__|^[\w =]*CLI\(", re.MULTILINE)


class _Reached(BaseException):
    """Ends the project's code at the point where we take over."""


class _Call(NamedTuple):
    """The script's call of ``LightningCLI.__init__``."""

    cli: LightningCLI
    arguments: tuple[Any, ...]
    options: dict[str, Any]


class CliProject(ScriptProject):
    def __init__(self, task: Task) -> None:
        super().__init__(task, task.keys.lightning_cli or ())
        self._main = ModuleType("__main__")
        self._parsers: list[Any] = []  # Of the latest run: the main one and the subcommands'.

    def _recipe(self, params: Params) -> Recipe:
        with self._entered():
            cli = self._checked(params)
            config = _dump(cli, with_linked=True)
            given = [*self._call.arguments, *self._call.options.values()]
            classes = [*filter(callable, given), *named_in(config, "class_path")]
        trainer, seed = config.pop("trainer", {}), config.pop("seed_everything", None)
        groups = {name.partition(".")[0] for parser in self._parsers for name in parser.groups}
        read_by_hooks = _words_in_hooks(type(cli))
        sections = {
            key: node
            for key, node in config.items()
            if key in groups | read_by_hooks or "class_path" in json.dumps(node, default=str)
        }
        return Recipe(sections, trainer, None if isinstance(seed, bool) else seed, classes)

    def _identity(self) -> list[Any]:
        space, keys = self.task.space, self.task.keys
        with self._entered():
            points = [*space.examples(), space.highest()]
            follows = any(self._followers(params) for params in points)
        files = list(map(with_included, self.configs))
        # Studies in which they did not follow trained other models.
        return [files, keys.overrides, keys.search_space, *["interpolations follow"] * follows]

    def own_values(self) -> dict[str, Any]:
        with self._entered():
            config = _dump(self._checked({}))  # The parser fills in the constructors' defaults.
        values = {}
        for parameter in self.task.space.parameters:
            with suppress(KeyError):
                values[parameter.name] = _as_chosen(_at(config, parameter.name), parameter)
        return values

    @contextmanager
    def _built(self, run: Run, callbacks: Sequence[Callback] = ()) -> Iterator[Parts]:
        def prepare(cli: Any) -> None:
            internals.require(internals.CLI_NAMES, cli)
            kind = cli.trainer_class
            cli.trainer_class = lambda **options: make_trainer(kind, options, run, callbacks)
            cli.save_config_callback = None  # It would save secrets resolved.
            config = cli.config[cli.subcommand] if cli.subcommand else cli.config
            prepare_config(config.get("trainer") or {}, run)
            own_keys = {key for parser in self._parsers for key in parser.callback_keys}
            redirect([config.get(key) for key in own_keys], run.folder)

        def fit(**arguments: Any) -> None:
            getattr(cli, "before_fit", lambda: None)()
            getattr(cli, "fit", cli.trainer.fit)(**arguments)

        with self._entered():
            overrides = [*self._overrides(run.params), f"--seed_everything={run.seed}"]
            cli = self._run(overrides, prepare)
            yield Parts(cli.trainer, cli.model, cli.datamodule, fit)

    def export(self, params: Params, seed: int, folder: Path, devices: int) -> Export:
        with self._entered():
            overrides = self._overrides(params)
            cli = self._run([*overrides, f"--seed_everything={seed}"])
            config = _dump(cli)
        if "devices" in config.get("trainer", {}):
            config["trainer"]["devices"] = devices
        if cli.parser.default_env:  # Its own runs will read these from the environment again.
            prefix = re.sub(r"\W", "_", str(cli.parser.env_prefix)).upper()
            values = {value for name, value in os.environ.items() if name.startswith(f"{prefix}_")}
            config = _without(config, values)
        read = variables_read_by(json.dumps([overrides, *map(with_included, self.configs)]))
        content = yaml.safe_dump(unresolved(config, read), sort_keys=False)
        path = folder / "best_config.yaml"
        command = [*self._subcommand(), "-c", relative(path, self.root)]
        task = self._task_with(unresolved(overrides), folder)
        return Export(task, {path: content}, self._command(command))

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
        calls = []

        def note(cli: LightningCLI, *arguments: Any, **options: Any) -> None:
            calls.append(_Call(cli, arguments, options))
            raise _Reached

        with internals.replacing_constructor(LightningCLI, note), suppress(_Reached):
            self._run_script(self._main)
        if not calls:
            raise BadKeyError("script", f"{self.script} ended without making a LightningCLI.")
        return calls[0]

    def _subcommand(self) -> list[str]:
        return ["fit"] if self._call.options.get("run", True) else []

    def _overrides(self, params: Params) -> list[str]:
        given = [f"--{override.removeprefix('--')}" for override in self.task.keys.overrides]
        # A class_path comes before its init_args.
        searched = self._arguments(params) | self._followers(params)
        return given + [f"--{name}={_written(value)}" for name, value in searched.items()]

    def _followers(self, params: Params) -> dict[str, Any]:
        # Only this mode resolves each file as it is read, before the command line is.
        options = self._call.options.get("parser_kwargs") or {}
        if (options | options.get("fit", {})).get("parser_mode") != "omegaconf":
            return {}
        given = [text.removeprefix("--").partition("=")[0] for text in self.task.keys.overrides]
        return followers(self.configs, self._arguments(params), given)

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

        def make_parser(**options: Any) -> Any:
            self._parsers.append(init_parser(**options | {"exit_on_error": False}))
            return self._parsers[-1]

        self._parsers = []
        cli.init_parser = make_parser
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

    def _checked(self, params: Params) -> Any:
        """The CLI once it has parsed. A failure is blamed on a searched key, or else the files."""
        try:
            cli = self._run(self._overrides(params))
            _refuse_linked(cli, params)
            return cli
        except BadKeyError:
            raise
        except Exception as error:
            problem = " ".join(str(error).split()).rstrip(".") + "."
        files = ", ".join(relative(path, self.root) for path in self.configs)
        fault = first_at_fault(params, lambda fewer: self._run(self._overrides(fewer)))
        if fault is None:
            hint = "" if self.script else " If a script names the classes, give its path as script."
            raise BadKeyError("lightning_cli", f"{files}: {problem}{hint}")
        name, cli = fault
        _refuse_linked(cli, [name])
        if short(name) not in map(short, paths_in(config := _dump(cli))):
            problem = f"has no such key. {nearest_key(name, config)}"
        raise BadKeyError(f"search_space.{name}", f"{files}: {problem}")


def _words_in_hooks(kind: type) -> set[str]:
    """A subclass's methods may read any key that they name."""
    words = set()
    for subclass in kind.__mro__[: kind.__mro__.index(LightningCLI)]:
        for name, method in vars(subclass).items():
            if name != "add_arguments_to_parser":
                with suppress(TypeError, OSError):  # It is no function, or has no source.
                    words |= set(re.findall(r"\w+", inspect.getsource(method)))
    return words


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


def _dump(cli: Any, *, with_linked: bool = False) -> dict[str, Any]:
    options = {"skip_none": False, "skip_link_targets": not with_linked, "format": "yaml"}
    config = yaml.safe_load(cli.parser.dump(cli.config, **options))
    return config[cli.subcommand] if cli.subcommand else config


def _read(path: Path) -> dict[str, Any]:
    return yaml.safe_load(path.read_bytes()) or {}


def _refuse_linked(cli: Any, searched: Iterable[str]) -> None:
    """The parser takes a value for a link's target and then overwrites it. A dump leaves it out."""
    parsed = (cli.config[cli.subcommand] if cli.subcommand else cli.config).as_dict()
    linked = {short(path) for path in set(paths_in(parsed)) - set(paths_in(_dump(cli)))}
    for name in searched:
        if "." in name and short(name) in linked:
            problem = "is set by the script's link_arguments. Search the key that it comes from."
            raise BadKeyError(f"search_space.{name}", problem)


def _without(node: Any, values: set[str]) -> Any:
    if not isinstance(node, dict):
        return node
    kept = (item for item in node.items() if not isinstance(item[1], str) or item[1] not in values)
    return {name: _without(child, values) for name, child in kept}
