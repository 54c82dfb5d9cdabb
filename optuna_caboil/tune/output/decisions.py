"""What was decided for a command with no task file: in a few lines, and as such a file."""

import itertools
import re
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from optuna_caboil.analysis.text import counted, listed
from optuna_caboil.processes.environment import with_public_names
from optuna_caboil.tune.config.command_line import words_of
from optuna_caboil.tune.config.hydra_grammar import written
from optuna_caboil.tune.config.settings import Settings
from optuna_caboil.tune.output.words import path_text, table_text, time_text, value_text
from optuna_caboil.tune.storage.studies import folder_name
from optuna_caboil.tune.tasks.options import Options, name_of
from optuna_caboil.tune.tasks.project import relative

_MOST_NAMES = 12
_PLAIN = re.compile(r"[\w@%+=:,./${}-]+")  # A task's command needs no quotes around it.


def tell(
    settings: Settings,
    space: Mapping[str, Any],
    options: Options,
    with_more: Sequence[str],
    first_runs: float | None,
) -> None:
    """
    Args:
        with_more: The options that a higher limit would have paid for.
        first_runs: The budget as a multiple of the first run, if we have set it.
    """
    task = settings.task
    alone = [name for name in options if name not in {*map(name_of, space), *with_more}]
    typed = [name for name in alone if options[name].is_typed and options[name].value is not None]
    ranges = [range_text(name, entry, options) for name, entry in space.items()]
    path = shlex.quote(f"task={path_text(Path(task.source))}")
    rows = {
        "Searched": "\n".join(ranges),
        "No budget for": value_text(", ".join(with_more)),
        "Left alone": _some(typed, len(alone)),
        "Metric": ", ".join(map("{} ({})".format, map(value_text, task.metrics), task.directions)),
        "Limit": _limit(settings, first_runs),
        "Task file": f"To change any of this, edit the file and run: caboil-tune {path}",
    }
    print(table_text(rows), end="\n\n")


def range_text(name: str, entry: Any, options: Options) -> str:
    if isinstance(entry, dict) and entry.keys() >= {"low", "high"}:
        text = f"from {entry['low']} to {entry['high']}"
    else:
        text = f"over {value_text(entry if isinstance(entry, str) else written(entry))}"
    own = option.text if (option := options.get(name_of(name))) else ""
    return f"{value_text(name)} {text}" + f" (yours is {value_text(own)})" * bool(own)


def nothing_known(words: list[str], goal: Mapping[str, Any], options: Options) -> str:
    numbers = [name for name, option in options.items() if option.is_number]
    name = next((name for name in numbers if isinstance(options[name].value, float)), "NAME")
    space = {name: {"type": "float", "low": 0, "high": 1}}
    task = _as_text({"command": words, **goal, "search_space": space})
    seen = f" It has: {_some(numbers, len(options))}." if options else ""
    return (
        f"caboil-tune knows no range for any of the command's options.{seen}\n"
        f"Give one a range before the --, as in 'task.search_space.{name}=interval(0, 1)'. The "
        "first run is kept.\nOr edit this task, save it as tune.yaml, and run caboil-tune "
        f"task=tune.yaml:\n\n{textwrap.indent(task, '  ')}"
    )


def write_task(content: Mapping[str, Any], home: Path, folder: Path) -> Path:
    """Never over a file that holds something else, as the user may have edited it."""
    text = _as_text({**content, "code_dir": relative(home, folder)})
    stem = folder_name(content["name"])
    paths = (folder / f"{stem}{f'-{n}' * (n > 1)}.yaml" for n in itertools.count(1))
    path = next(path for path in paths if not path.exists() or path.read_bytes() == text.encode())
    if not path.exists():
        path.write_bytes(text.encode())
    return path


def _as_text(content: Mapping[str, Any]) -> str:
    words = with_public_names(content["command"])
    line = " ".join(word if _PLAIN.fullmatch(word) else shlex.quote(word) for word in words)
    content = {**content, "command": line if words_of(line) == words else words}
    return yaml.safe_dump(
        content, sort_keys=False, default_flow_style=None, allow_unicode=True, width=1000
    )


def _some(names: Sequence[str], total: int) -> str:
    shown = list(map(value_text, names[:_MOST_NAMES]))
    others = counted(total - len(shown), "other option" if shown else "option")
    return listed(shown + [others] * (total > len(shown)))


def _limit(settings: Settings, first_runs: float | None) -> str:
    if first_runs and settings.budget:
        return f"a budget of {time_text(settings.budget)}, {first_runs} times the first run"
    given = {"n_trials": settings.n_trials} | settings.config  # As they were typed.
    names = ("n_trials", "budget", "timeout", "tolerance")
    return ", ".join(f"{name}={given[name]}" for name in names if given.get(name) is not None)
