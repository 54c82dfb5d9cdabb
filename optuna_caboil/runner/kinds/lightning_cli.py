"""Reading a LightningCLI project's config, with the parser that its own script makes."""

import copy
import inspect
import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import yaml
from lightning.pytorch.cli import LightningCLI

from optuna_caboil.runner.kinds import reading
from optuna_caboil.runner.kinds.reading import keys_in, short
from optuna_caboil.runner.kinds.targets import locate, named_in, refuse_unread
from optuna_caboil.runner.mistakes import MistakeError
from optuna_caboil.runner.protocol import Job, Program


class _Reached(BaseException):
    """Ends the project's code before it builds anything."""


class _Call(NamedTuple):
    """The script's call of ``LightningCLI.__init__``."""

    cli: LightningCLI
    arguments: tuple[Any, ...]
    options: dict[str, Any]


class CliConfigs:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._parsers: list[Any] = []  # Of the latest parse: the main one and the subcommands'.
        self._call = _call_in(program)
        self._subcommand = ["fit"] if self._call.options.get("run", True) else []
        options = self._call.options.get("parser_kwargs") or {}
        # Only this mode resolves each file as it is read, before the command line is.
        self._resolves_files = (options | options.get("fit", {})).get("parser_mode") == "omegaconf"

    def command_line(self) -> dict[str, Any]:
        """What stands before and after the overrides."""
        before = [*self._subcommand]
        for path in self._program["configs"]:
            has_fit = self._subcommand and "fit" in (yaml.safe_load(Path(path).read_bytes()) or {})
            before.insert(before.index("fit") if has_fit else len(before), f"--config={path}")
        return {
            "subcommand": self._subcommand,
            "before": before,
            "after": ["--ckpt_path=null"] * len(self._subcommand),
            "resolves_files": self._resolves_files,
        }

    def recipe(self, searched: dict[str, str], followers: list[str]) -> dict[str, Any]:
        cli = self._checked(searched, followers * self._resolves_files)
        config = _dump(cli, with_linked=True)
        for name in searched:
            owner, is_unchecked, argument = name.rpartition(".dict_kwargs.")
            with suppress(KeyError):
                if is_unchecked:
                    target = locate(name, _at(config, f"{owner}.class_path"))
                    refuse_unread(f"search_space.{name}", target, argument)
        given = [*self._call.arguments, *self._call.options.values()]
        classes = [*filter(callable, given), *named_in(config, "class_path")]
        trainer, seed = config.pop("trainer", {}), config.pop("seed_everything", None)
        groups = {name.partition(".")[0] for parser in self._parsers for name in parser.groups}
        read = groups | _words_in_hooks(type(cli))
        sections = {
            key: node
            for key, node in config.items()
            if key in read or "class_path" in json.dumps(node, default=str)
        }
        return reading.recipe(sections, trainer, None if isinstance(seed, bool) else seed, classes)

    def own_values(self, choices: dict[str, list[str]]) -> dict[str, Any]:
        config = _dump(self._checked({}))  # The parser fills in the constructors' defaults.
        values = {}
        for name in choices:
            with suppress(KeyError):
                values[name] = _as_chosen(_at(config, name), name, choices[name])
        return reading.storable(values)

    def whole_config(self, overrides: list[str]) -> str:
        cli = self._parse(overrides)
        config = _dump(cli)
        if cli.parser.default_env:  # Its own runs will read these from the environment again.
            prefix = re.sub(r"\W", "_", str(cli.parser.env_prefix)).upper()
            values = {value for name, value in os.environ.items() if name.startswith(f"{prefix}_")}
            config = _without(config, values)
        return yaml.safe_dump(config, sort_keys=False)

    def fit(self, job: Job) -> None:
        """For configs that name all their classes, and so need no script."""
        LightningCLI()

    def _parse(self, overrides: Sequence[str]) -> Any:
        """The project's CLI, once it has parsed."""
        cli: Any = copy.copy(self._call.cli)
        init_parser = cli.init_parser

        def make_parser(**options: Any) -> Any:
            self._parsers.append(init_parser(**options | {"exit_on_error": False}))
            return self._parsers[-1]

        self._parsers = []
        cli.init_parser, cli.before_instantiate_classes = make_parser, _reach
        line = self.command_line()
        arguments = [*line["before"], *self._program["arguments"], *overrides, *line["after"]]
        options: dict[str, Any] = copy.deepcopy(self._call.options) | {"args": arguments}
        with suppress(_Reached), mock.patch("sys.argv", [self._program["script"] or "main.py"]):
            LightningCLI.__init__(cli, *self._call.arguments, **options)
        return cli

    def _checked(self, searched: dict[str, str], more: Sequence[str] = ()) -> Any:
        """A failure is blamed on a searched key, or else on the files."""
        try:
            cli = self._parse([*searched.values(), *more])
        except Exception as error:
            problem = " ".join(str(error).split()).rstrip(".") + "."
        else:
            _refuse_linked(cli, searched)
            return cli
        files = ", ".join(map(os.path.relpath, self._program["configs"]))
        if (fault := reading.first_at_fault(searched, self._parse)) is None:
            has_script = self._program["script"]
            hint = "" if has_script else " If a script names the classes, give its path as script."
            raise MistakeError("lightning_cli", f"{files}: {problem}{hint}")
        name, cli = fault
        _refuse_linked(cli, [name])
        if short(name) not in map(short, keys_in(config := _dump(cli))):
            problem = f"has no such key. {reading.nearest_key(name, config)}"
        raise MistakeError(f"search_space.{name}", f"{files}: {problem}")


def _call_in(program: Program) -> _Call:
    """None of LightningCLI's hooks tells the classes and options that a script gives it."""
    if not (script := program["script"]):
        return _Call(LightningCLI.__new__(LightningCLI), (), {})
    calls = []

    def note(cli: LightningCLI, *arguments: Any, **options: Any) -> None:
        calls.append(_Call(cli, arguments, options))
        raise _Reached

    with (
        suppress(_Reached),
        mock.patch.object(LightningCLI, "__init__", note),
        mock.patch("sys.argv", [script]),
    ):
        reading.load_script(program, "__main__")
    if not calls:
        raise MistakeError("script", f"{script} ended without making a LightningCLI.")
    if calls[0].options.get("args"):
        problem = "gives LightningCLI its own args, so it would ignore the searched values."
        raise MistakeError("script", f"{script} {problem} Move them to the task's overrides.")
    return calls[0]


def _reach() -> None:
    raise _Reached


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


def _as_chosen(value: Any, key: str, names: list[str]) -> Any:
    """A class as the search space names it: the parser takes its bare name and any path to it."""
    if names and isinstance(value, dict) and "class_path" in value:
        value = value["class_path"]
    elif not key.endswith(".class_path"):
        return value
    alike = [name for name in names if name.rpartition(".")[2] == value.rpartition(".")[2]]
    same = (
        n for n in alike if "." not in n or locate("class_path", n) is locate("class_path", value)
    )
    return next(same, value)


def _dump(cli: Any, *, with_linked: bool = False) -> dict[str, Any]:
    options = {"skip_none": False, "skip_link_targets": not with_linked, "format": "yaml"}
    config = yaml.safe_load(cli.parser.dump(cli.config, **options))
    return config[cli.subcommand] if cli.subcommand else config


def _refuse_linked(cli: Any, searched: Iterable[str]) -> None:
    """The parser takes a value for a link's target and then overwrites it. A dump leaves it out."""
    parsed = (cli.config[cli.subcommand] if cli.subcommand else cli.config).as_dict()
    linked = set(map(short, keys_in(parsed).keys() - keys_in(_dump(cli))))
    for name in searched:
        if "." in name and short(name) in linked:
            problem = "is set by the script's link_arguments. Search the key that it comes from."
            raise MistakeError(f"search_space.{name}", problem)


def _without(node: Any, values: set[str]) -> Any:
    if not isinstance(node, dict):
        return node
    kept = (item for item in node.items() if not isinstance(item[1], str) or item[1] not in values)
    return {name: _without(child, values) for name, child in kept}
