"""Tells the search which options a program has, and the value that each holds in this run.

An option is a list of the ways to spell it on the command line, and what is known of its value.
Texts may be secrets, so they go in a message of their own, which the search never stores.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

from .channel import tell
from .patching import before


def tap_argparse(module: ModuleType) -> None:
    def options(parsed: Any, parser: Any, args: Any = None, *_: Any, **__: Any) -> Iterator[Any]:
        _tell_texts(vars(parsed[0]).items())
        if not _are_the_commands(args):
            return
        # A subcommand takes all that follows it, so its parent's options must come first.
        leads = any(a.nargs in (module.PARSER, module.REMAINDER) for a in parser._actions)
        for action in parser._actions:
            takes_one = type(action) is module._StoreAction and action.nargs in (None, "?")
            value = getattr(parsed[0], action.dest, None) if takes_one else ""
            if action.option_strings and action.dest != "help":
                known: dict[str, Any] = {"leads": leads, "has_choices": bool(action.choices)}
                if action.choices and isinstance(value, str) and value:
                    known["value"] = value
                yield {**_option(action.option_strings, value, action.type), **known}

    _tell_after(module.ArgumentParser, "parse_known_args", options)


def tap_tyro(module: ModuleType) -> None:
    def options(parsed: Any, *_: Any, args: Any = None, **__: Any) -> Iterator[Any]:
        _tell_texts(_leaves(parsed))
        for name, value in _leaves(parsed) if _are_the_commands(args) else ():
            yield _option(["--" + name.replace("_", "-")], value)

    _tell_after(module, "cli", options)


def tap_hydra(module: ModuleType) -> None:
    def run_job(*_: Any, config: Any, **__: Any) -> None:
        # Unresolved, as a key that follows another is not to be searched.
        config = module.OmegaConf.to_container(config)
        config.pop("hydra", None)
        _tell_texts(_leaves(config))
        _tell(_option([name], value) for name, value in _leaves(config))

    before(module, "run_job", run_job)


def tap_lightning_cli(module: ModuleType) -> None:
    def options(_: None, cli: Any, parser: Any, args: Any) -> Iterator[Any]:
        config, subcommand = cli.config, cli.config.get("subcommand")
        if subcommand:
            config, parser = config[subcommand], cli._parser(subcommand)
        _tell_texts(_leaves(config.as_dict()))
        linked = {a.target[0] for a in parser._actions if type(a).__name__ == "ActionLink"}
        for name, value in _leaves(config.as_dict()) if args is None else ():
            yield _option(["--" + name], "" if name in linked else value)

    _tell_after(module.LightningCLI, "parse_arguments", options)


def _tell_after(owner: Any, name: str, options: Callable[..., Iterable[Any]]) -> None:
    """``options`` is given the function's result, and then its arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def watched(*arguments: Any, **keywords: Any) -> Any:
        result = original(*arguments, **keywords)
        with suppress(Exception):
            _tell(options(result, *arguments, **keywords))
        return result

    setattr(owner, name, watched)


def _tell(options: Iterable[dict[str, Any]]) -> None:
    found = list(options)
    if any("value" in option for option in found):
        tell({"kind": "options", "program": sys.argv[0], "options": found})


def _tell_texts(values: Iterable[tuple[str, Any]]) -> None:
    if texts := {name: value for name, value in values if isinstance(value, str)}:
        tell({"kind": "texts", "values": texts})


def _are_the_commands(arguments: Iterable[str] | None) -> bool:
    """A library may parse arguments of its own making."""
    return arguments is None or set(arguments) <= set(sys.argv)


def _option(spellings: list[str], value: Any, read_as: Any = None) -> dict[str, Any]:
    is_number = type(value) in (int, float) or (value is None and read_as in (int, float))
    known = {"value": value, "is_whole": read_as is int} if is_number else {}
    return {"spellings": list(spellings), **known}


def _leaves(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if fields := getattr(node, "__dataclass_fields__", None):
        node = {name: getattr(node, name) for name, field in fields.items() if field.init}
    if isinstance(node, Mapping):
        for name, item in node.items():
            yield from _leaves(item, f"{prefix}{name}.")
    elif prefix:
        yield prefix[:-1], node
