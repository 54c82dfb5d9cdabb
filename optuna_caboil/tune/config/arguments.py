"""Turn the command line as people type it into one that Hydra takes, with no password in it."""

import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import ChoiceSweep, Glob, Sweep
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from optuna_caboil.study.passwords import SECRET_NAME, holds_secret, without_secrets
from optuna_caboil.tune.config.command_line import SOURCES, without_typed_secrets
from optuna_caboil.tune.config.conf_files import KEYS, option_names
from optuna_caboil.tune.config.hydra_grammar import parse, quoted, unquoted, written
from optuna_caboil.tune.config.secret_values import blank_variables, in_variables, is_secret
from optuna_caboil.tune.errors import BadKeyError, TuneError
from optuna_caboil.tune.storage.urls import SHARING_REMEDY, set_secrets_aside

_OVERRIDE = re.compile(r"([+~]*)([\w./@][\w./@-]*)=(.*)", re.DOTALL)
# A range for a searched key, which Hydra would take for a sweep of the whole command.
_SEARCHED_RANGE = re.compile(
    r"task\.search_space\..*(?<!\.low)(?<!\.high)(?<!\.step)(?<!\.min)(?<!\.max)(?<!\.log)"
    r"(?<!\.type)=(choice|range|interval|int|float|tag)\([^\[{]*"
)
_QUOTED = r"""'(?:\\.|[^'])*'|"(?:\\.|[^"])*\""""
# A password may hold commas. So a URL reaches to its last "@" and, after a secret in its query, to
# the next source that is plainly one: a URL, or one in quotes.
_MORE = rf"(?:(?!,\s*(?:[\w+]+://|(?:{_QUOTED})\s*(?:,|$))).)*"
_URL = rf"(?:{_MORE}[?&;\s]{SECRET_NAME}={_MORE}|{_MORE}@[^,]*)"
_SOURCE = re.compile(
    rf"\s*({_QUOTED}|(?=[^,]*(?::|//|{SECRET_NAME}=)){_URL}|[^,]+)", re.IGNORECASE | re.DOTALL
)
_YAML_SUFFIXES = (".yaml", ".yml")
_ONE_LINE = "_one_line_"  # The option of Hydra's ``task`` group for the command after "--".


def prepare(arguments: Sequence[str], defaults: Sequence[str] = ()) -> list[str]:
    """Hydra's arguments for ``arguments``, plus those of ``defaults`` that they do not set."""
    arguments = _with_command_as_task(list(arguments))
    given = [match for argument in arguments if (match := _OVERRIDE.fullmatch(argument))]
    keys = {match[2] for match in given}
    given += [m for d in defaults if (m := _OVERRIDE.fullmatch(d)) and m[2] not in keys]
    flags = [without_secrets(a) for a in arguments if not _OVERRIDE.fullmatch(a)]
    for flag in flags:
        if flag.endswith(_YAML_SUFFIXES) and not {"-cn", "--config-name"} & set(flags):
            raise TuneError(f"To tune a task file, write task={flag}")
    overrides = [_override(*match.groups()) for match in given]
    _refuse_sweep_on_one_file(overrides)
    if "--resolve" in flags:  # Hydra then prints the config's values, and trains nothing.
        blank_variables()
    return overrides + flags  # Hydra wants its overrides in one unbroken run.


def _with_command_as_task(arguments: list[str]) -> list[str]:
    end = arguments.index("--") if "--" in arguments else len(arguments)
    ours = arguments[:end]
    first = next((word for word in ours if not _OVERRIDE.fullmatch(word)), "-")
    if first.endswith(SOURCES) or shutil.which(first):
        raise TuneError("Put -- before your command, as in caboil-tune -- python train.py")
    if end == len(arguments):
        return ours
    if any(word.startswith("task=") for word in ours):
        raise TuneError("Give either task=FILE or a command after --, but not both.")
    # Late, as --help needs no Optuna.
    from optuna_caboil.tune.config.task_file import one_line_task

    try:
        ConfigStore.instance().store(_ONE_LINE, one_line_task(arguments[end + 1 :]), group="task")
    except OmegaConfBaseException:
        problem = "has a ${ that only a shell can read. Put the line in a script, and run that."
        raise BadKeyError("command", problem) from None
    return [f"task={_ONE_LINE}", *ours]


def _refuse_sweep_on_one_file(overrides: Sequence[str]) -> None:
    """Before Slurm queues jobs that would find the default file taken, perhaps hours later."""
    given = {key.lstrip("+"): value for key, _, value in (o.partition("=") for o in overrides)}
    if given.get("hydra/launcher") not in ("slurm", "submitit_slurm"):
        return
    swept = {key for key, value in given.items() if isinstance(parse(value), Sweep | Glob)}
    has_storage = given.get("storage", "null") != "null"
    has_own_folders = swept == {"results_dir"} or "${" in given.get("results_dir", "")
    is_one_node = re.fullmatch(r"[\w.-]+", given.get("hydra.launcher.nodelist", ""))
    if swept and not (has_storage or has_own_folders or is_one_node):
        raise TuneError(
            "Slurm may run this sweep's jobs on several machines, which cannot share one SQLite "
            f"file. {SHARING_REMEDY} Or keep them on one with +hydra.launcher.nodelist=NODE."
        )


def _override(prefix: str, key: str, value: str) -> str:
    if key == "task":
        if holds_secret(value):
            raise BadKeyError(key, "expected a task's name or file. A database goes in storage=.")
        return f"{prefix}task={','.join(map(_task_option, _split_tasks(value)))}"
    if key == "warm_start":
        value = _sources(value)
    elif key == "storage":
        value = _source(key, value)
    elif key == "task.command":
        value = _command(value)
    elif is_secret(key, value):
        value = _without_secret(key, value)
    if not _parses(value) or _SEARCHED_RANGE.fullmatch(f"{key}={value}"):
        value = quoted(value)
    if not prefix and key not in KEYS and not key.startswith("hydra") and "/" not in key:
        prefix = "++"  # Optional keys need no "+", and our own checks see the misspelt ones.
    return f"{prefix}{key}={value}"


def _command(value: str) -> str:
    given = parse(value) if _parses(value) else value
    commands = unquoted(given.list if isinstance(given, ChoiceSweep) else [given])
    hidden = list(map(without_typed_secrets, commands))
    return value if hidden == commands else ",".join(map(written, hidden))


def _without_secret(key: str, value: str) -> str:
    """Hydra saves and prints what it is given, also under a key that turns out to be misspelt."""

    def read_from_variable(text: str) -> str:
        return quoted(in_variables(key, _unquote(text)))

    is_several = value.startswith(("[", "{")) or re.search(r",\s*['\"]?[\w+]+://", value)
    if re.fullmatch(_QUOTED, value) or not is_several:
        return read_from_variable(value)
    value = re.sub(_QUOTED, lambda match: read_from_variable(match[0]), value)
    if is_secret(key, value) or not _parses(value):
        raise BadKeyError(key, "one of its values holds a password. Put that value in quotes.")
    return value


def _sources(value: str) -> str:
    """Each in quotes, as a study's name may hold a "=". Outside brackets, commas make a sweep."""
    is_one = os.path.exists(value) or bool(re.fullmatch(r"[\w+]+://(?:(?!://).)*", value))
    is_list = not is_one and value.startswith("[") and value.endswith("]")
    items = [value] if is_one else _SOURCE.findall(value[1:-1] if is_list else value)
    text = ",".join(_source("warm_start", item.strip()) for item in items)
    return f"[{text}]" if is_list else text or "null"


def _source(key: str, item: str) -> str:
    """A database or a study's name, in quotes and with its secrets set aside."""
    if item == "null":
        return item
    item = _unquote(item)
    try:
        item = str(OmegaConf.create({key: item})[key]) if "${oc.env:" in item else item
    except OmegaConfBaseException:
        raise BadKeyError(key, "names an environment variable that is not set.") from None
    return quoted(set_secrets_aside(item))


def _split_tasks(value: str) -> list[str]:
    whole = _unquote(value)
    return [whole] if Path(whole).is_file() else [_unquote(v.strip()) for v in value.split(",")]


def _task_option(value: str) -> str:
    """The option of Hydra's ``task`` group for a built-in task's name or a file's path."""
    if value in option_names("task"):
        return value
    paths = [Path(value + suffix).expanduser() for suffix in ("", *_YAML_SUFFIXES)]
    path = next((path for path in paths if path.is_file()), paths[0])
    if not path.is_file() and path.suffix not in _YAML_SUFFIXES and re.fullmatch(r"\w*", value):
        return value  # Hydra looks in --config-dir, or lists the options.
    from optuna_caboil.tune.config.task_file import read_task_file

    digest = hashlib.sha256(bytes(path)).hexdigest()[:6]
    option = f"{re.sub(r'[^A-Za-z0-9]+', '_', path.stem)}_{digest}"
    task = in_variables("task", read_task_file(path))
    ConfigStore.instance().store(group="task", name=option, node=task)
    return option


def _parses(value: str) -> bool:
    try:
        parse(value)
    except HydraException:
        return False
    return True


def _unquote(value: str) -> str:
    return unquoted(parse(value)) if re.fullmatch(_QUOTED, value) and _parses(value) else value
