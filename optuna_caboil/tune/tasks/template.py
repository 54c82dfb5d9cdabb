"""A task's command, and the arguments that it has for one configuration."""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from optuna_caboil.processes.environment import with_public_names
from optuna_caboil.tune.config.command_line import words_of
from optuna_caboil.tune.config.space import Parameter
from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.errors import BadKeyError, hint
from optuna_caboil.tune.tasks.options import assignments, name_of, number_in

SEED, FOLDER = "seed", "folder"

_NAME = r"[^\W\d][\w./@+-]*|[+~][\w./@+-]+"
# In double braces it is text. After a "$" it is a macro, or an interpolation of the command's own.
_PLACEHOLDER = re.compile(rf"\{{(\{{(?:{_NAME})\}})\}}|(?<!\$)\{{({_NAME})\}}")
_VARIABLE = re.compile(r"\$\{oc\.env:\s*(\w+)(?:,\s*([^{}]*))?\}")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_SETTING = re.compile(r"[-+~\w./@]+=")

# W&B's macros that stand for some arguments for each parameter.
_FOR_EACH: dict[str, Callable[[str, Any], list[str]]] = {
    "${args}": lambda name, value: [f"--{name}={value}"],
    "${args_no_equals}": lambda name, value: [f"--{name}", str(value)],
    "${args_no_hyphens}": lambda name, value: [f"{name}={value}"],
    "${args_append_hydra}": lambda name, value: [f"+{name}={value}"],
    "${args_override_hydra}": lambda name, value: [f"++{name}={value}"],
    "${args_no_boolean_flags}": lambda name, value: (
        [f"--{name}"] * value if isinstance(value, bool) else [f"--{name}={value}"]
    ),
}
_JSON, JSON_FILE = "${args_json}", "${args_json_file}"
_MACROS = (*_FOR_EACH, _JSON, JSON_FILE)


class Template:
    """It is filled in two goes, as ``best.yaml`` fixes the parameters but not the seed or folder.

    Attributes:
        words: The command as it is written. A variable is still ``${oc.env:NAME}``.
        written: The values that it gives to searched arguments, as in ``--lr 0.1``.
    """

    def __init__(self, task: Task) -> None:
        assert task.keys.command is not None
        space, self._space, self._is_sweep = task.space, task.space, task.is_sweep
        self.words = list(_with_program(_split(task.keys.command), task.keys.program))
        if task.is_one_line:  # The user typed it for the program, so other braces are text.
            self.words = [escaped(word, but={*space.names, SEED, FOLDER}) for word in self.words]
        # W&B appends nothing: without a macro, the script reads wandb.config.
        self._appends = not task.is_sweep and set(_MACROS).isdisjoint(self.words)
        self._named = {name for word in self.words for name in _placeholders(word)}
        for name in sorted(self._named - {*space.names, SEED, FOLDER}):
            near = hint(name, [*space.names, SEED, FOLDER])
            as_text = f"To pass it on as text, write {{{{{name}}}}}."
            raise BadKeyError("command", f"{{{name}}} is not searched. {near} {as_text}")
        for word in self.words:
            if word.startswith("${args") and word not in _MACROS:
                raise BadKeyError("command", f"{word} is not known. {hint(word, _MACROS)}")
        self._places: dict[int, tuple[str, str]] = {}  # A written value's name, and its prefix.
        self.written: dict[str, Any] = {}
        for parameter in space.parameters:
            if parameter.name not in self._named:
                self._find_written(parameter)

    @property
    def takes_seed(self) -> bool:
        return SEED in self._named or SEED in self._space.names

    @property
    def appended(self) -> list[str]:
        """The parameters that it does not mention, and that get an argument at its end."""
        mentioned = {*self._named, *self.written}
        return [name for name in self._space.names if self._appends and name not in mentioned]

    @property
    def passes_groups(self) -> bool:
        """Whether a sweep's nested parameters are arguments, each group as one dictionary."""
        is_nested = any("parameters" in p.path[1:-1] for p in self._space.parameters)
        return self._is_sweep and is_nested and not _FOR_EACH.keys().isdisjoint(self.words)

    def with_values(self, values: Mapping[str, Any], json_file: str) -> list[str]:
        """An argument whose parameter has no value is left out, with its option."""
        words: list[str] = []
        for index, word in enumerate(self.words):
            name, prefix = self._places.get(index, ("", ""))
            missing = {name, *_placeholders(word)} & set(self._space.names) - {*values, SEED}
            if missing:
                self._leave_out(index, min(missing), words)
            elif word in _MACROS:
                words += map(escaped, self._expanded(word, values, json_file))
            elif name in values and repr(values[name]) != repr(self.written[name]):
                words.append(prefix + escaped(_spelt(values[name])))
            else:
                words.append(_PLACEHOLDER.sub(lambda match: _filled(match, values), word))
        rest = (name for name in values if name in self.appended)
        return words + [escaped(f"--{name}={_spelt(values[name])}") for name in rest]

    def nested(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """As a run's config in W&B, where only a group with its own ``parameters`` is a mapping."""
        config: dict[str, Any] = {}
        for parameter in (p for p in self._space.parameters if p.name in values):
            *groups, _ = parts = ".".join(parameter.path).split(".parameters.")
            node = config
            for group in groups:
                node = node.setdefault(group, {})
            node[parts[-1] if groups else parameter.name] = values[parameter.name]
        return config

    def _expanded(self, macro: str, values: Mapping[str, Any], json_file: str) -> list[str]:
        config = self.nested(values) if self._is_sweep or macro == _JSON else values
        if macro in _FOR_EACH:
            return [word for entry in sorted(config.items()) for word in _FOR_EACH[macro](*entry)]
        return [json.dumps(config) if macro == _JSON else json_file]

    def _leave_out(self, index: int, name: str, words: list[str]) -> None:
        word = self.words[index]
        if _SETTING.match(word):
            return
        if not index or not re.fullmatch(r"--?\w[\w.-]*", self.words[index - 1]) or " " in word:
            cause = f"{shlex.quote(word)} is no option that could be left out"
            raise BadKeyError("command", f"cannot run without a value for {name}, as {cause}.")
        words.pop()

    def _find_written(self, parameter: Parameter) -> None:
        for spelling, _, index, text in assignments(self.words):
            word = self.words[index]
            is_open = word in _MACROS or _placeholders(word)
            is_short = re.fullmatch(r"-\w", spelling)  # It may be the interpreter's, as -m is.
            if name_of(spelling) == name_of(parameter.name) and not (is_open or is_short):
                self._places[index] = parameter.name, word.removesuffix(text)
                self.written[parameter.name] = _read(text, parameter)


def for_run(words: list[str], seed: int, folder: str) -> list[str]:
    known = {SEED: str(seed), FOLDER: folder}
    filled = [_PLACEHOLDER.sub(lambda match: match[1] or known[match[2]], word) for word in words]
    return ["env", *filled] if _ASSIGNMENT.match(words[0]) else filled


def takes_folder(words: list[str]) -> bool:
    return any(FOLDER in _placeholders(word) for word in words)


def executable_in(words: list[str]) -> str | None:
    """None if only a run can tell."""
    word = next((word for word in words if not _ASSIGNMENT.match(word)), None)
    if word is None or word.startswith("-"):
        raise BadKeyError("command", "must begin with a program, as in python train.py.")
    is_open = _placeholders(word) or any(other.startswith("PATH=") for other in words)
    return None if is_open else resolved(word)


def resolved(node: Any) -> Any:
    """An argument, or a mapping of values, with what its variables hold."""

    def read(variable: re.Match[str]) -> str:
        if (value := os.environ.get(variable[1], variable[2])) is None:
            raise BadKeyError("command", f"the environment variable {variable[1]} is not set.")
        return value

    if isinstance(node, dict):
        return {name: resolved(item) for name, item in node.items()}
    return _VARIABLE.sub(read, node) if isinstance(node, str) else node


def for_shell(words: list[str]) -> str:
    """Text to paste. The shell reads the variables, so no secret is shown."""

    def pieces(word: str) -> Iterator[str]:
        end = 0
        for variable in _VARIABLE.finditer(word):
            before, end = word[end : variable.start()], variable.end()
            name, default = variable.groups()
            yield shlex.quote(before) if before else ""
            public = with_public_names(name)
            yield f'"${public}"' if name in os.environ else shlex.quote(default or "")
        yield shlex.quote(word[end:]) if word[end:] or not end else ""

    return " ".join("".join(pieces(word)) for word in words)


def _split(command: str | list[Any]) -> list[str]:
    if isinstance(command, list):
        if odd := [word for word in command if isinstance(word, dict | list | None)]:
            raise BadKeyError("command", f"expected text, got {odd[0]!r}. Put it in quotes.")
        return list(map(str, command))
    return words_of(command)


def _with_program(words: list[str], program: str | None) -> Iterator[str]:
    """W&B's macros that are the same for every run."""
    for word in words:
        if word == "${interpreter}":
            yield "python" if shutil.which("python") else sys.executable
        elif word == "${program}":
            if program is None:
                raise BadKeyError("program", "is missing, and the command has ${program}.")
            yield program
        elif word != "${env}":
            yield word.replace("${envvar:", "${oc.env:")


def _placeholders(word: str) -> list[str]:
    return [match[2] for match in _PLACEHOLDER.finditer(word) if match[2]]


def _filled(placeholder: re.Match[str], values: Mapping[str, Any]) -> str:
    name = placeholder[2]
    return escaped(_spelt(values[name])) if name in values else placeholder[0]


def escaped(text: str, but: Collection[str] = ()) -> str:
    braces = rf"(?<!\$)\{{({_NAME})\}}"
    return re.sub(braces, lambda match: match[0] if match[1] in but else f"{{{match[0]}}}", text)


def _spelt(value: Any) -> str:
    is_json = isinstance(value, list | dict | None)
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False) if is_json else str(value)


def _read(text: str, parameter: Parameter) -> Any:
    for choice in parameter.choices:
        if _spelt(choice) == text or (isinstance(choice, bool) and text == str(choice).lower()):
            return choice
    return text if (number := number_in(text)) is None else number
