"""Decides what a task leaves open: its metric, its ranges and, with no file, what is searched."""

import copy
import functools
import math
import operator
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from optuna_caboil.models.kinds import KINDS, Kind, kind_of
from optuna_caboil.tune.config.known import Value, range_for, typical_range, worth_searching
from optuna_caboil.tune.config.settings import DEFAULT_N_TRIALS, Settings
from optuna_caboil.tune.config.space import Parameter, dotted
from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.config.task_file import as_node
from optuna_caboil.tune.errors import BadKeyError, TuneError, blaming, hint
from optuna_caboil.tune.output import decisions
from optuna_caboil.tune.search.start.first_run import first_run
from optuna_caboil.tune.search.training import Setup
from optuna_caboil.tune.tasks.options import Option, Options, name_of, options_of, with_options
from optuna_caboil.tune.tasks.template import SEED, Template
from optuna_caboil.tune.trial.kept import KeptRun, asked_by
from optuna_caboil.tune.trial.reading import UnclearScoreError, suggest_metric

_DEFAULT_RUNS = 10  # The limit of a search with no task file, in first runs.
# A limit that is so many times the earlier one shows that this was only a try. Under any other,
# the same parameters are searched, so that the study goes on.
_NEW_CHOICE = 4
_SEED = re.compile(r"(.*\.)?(random|manual)?_?seed(_everything)?", re.IGNORECASE)
_LOSS = re.compile(r"loss|perplexity|ppl", re.IGNORECASE)  # Label smoothing changes what these are.


def completed(setup: Setup) -> tuple[Settings, KeptRun | None]:
    """The settings of a task that is no longer open, and its first run if that was needed."""
    settings, task = setup.settings, setup.settings.task
    with blaming(task.source):
        if not task.is_command:
            own = setup.project.own_values()
            options = {name_of(name): Option.holding(name, own[name]) for name in own}
            return settings.for_task(_with_ranges(task, options)), None
        template = Template(task)
        are_typed = all(p.name in template.written for p in task.space.without_range)
        if are_typed and task.has_goal and not task.is_one_line:
            return settings.for_task(_with_ranges(task, options_of(template.words))), None
        run = first_run(setup)
        options = options_of(template.words, run.options)
        if task.is_one_line:
            return _OneLine(settings, template, run, options).settings(), run
        goal = _goal(task, run)
        return settings.for_task(goal | _with_ranges(task, options), baseline=True), run


class _OneLine:
    """The command after ``--``, as the task that its first run suggests."""

    def __init__(
        self, settings: Settings, template: Template, run: KeptRun, options: Options
    ) -> None:
        self._settings, self._task, self._template = settings, settings.task, template
        self._run, self._options = run, options
        entries = dotted(self._task.keys.search_space, self._task.space.names)
        self._left_out = {name_of(name) for name, entry in entries if entry is None}
        self._cost = run.seconds * settings.devices

    def settings(self) -> Settings:
        settings, task, options = self._settings, self._task, self._options
        self._refuse_unknown_names()
        runs, before = self._affordable(), self._run.affordable
        if before and runs < max(_NEW_CHOICE * before, _DEFAULT_RUNS):
            runs = before
        self._run.affordable = runs
        if not self._search_space(runs, metric=""):
            goal = {"metric": "val_loss", "direction": "minimize"}
            with suppress(UnclearScoreError):
                goal = _goal(task, self._run)
            raise TuneError(decisions.nothing_known(self._template.words, goal, options))
        goal = _goal(task, self._run)
        self._run.save()
        metric = str(goal["metric"])
        space = self._search_space(runs, metric)
        content = task.config | self._command(space) | goal
        content["search_space"] = space
        if "task.name" not in settings.given:  # So that another metric begins another study.
            content["name"] += "-" + "_".join(re.findall(r"\w+", metric))
        home = Path(task.keys.code_dir or ".").expanduser().resolve()
        path = decisions.write_task(content, home, settings.results_dir)

        has_limit = settings.n_trials or settings.budget or settings.timeout
        budget = None if has_limit or settings.tolerance is not None else _DEFAULT_RUNS * self._cost
        node = as_node(content | {"code_dir": str(home)}, path)
        settings = settings.for_task(node, budget=budget, baseline=True)
        with_more = [name for name in self._search_space(1000, metric) if name not in space]
        decisions.tell(settings, space, options, with_more, budget and _DEFAULT_RUNS)
        return settings

    def _refuse_unknown_names(self) -> None:
        """A program that the tap has not seen may have any option."""
        is_tapped = not all(option.is_typed for option in self._options.values())
        added = (name for name in self._template.appended if is_tapped and name[0] != "+")
        for name in sorted({*map(name_of, added), *self._left_out} - self._options.keys()):
            problem = f"is not one of the command's options. {hint(name, _values(self._options))}"
            raise BadKeyError(f"task.search_space.{name}", problem)

    def _affordable(self) -> float:
        """The full runs that the limit pays for."""
        settings = self._settings
        if settings.trial_mode:
            return _DEFAULT_RUNS  # So that it tries what a real search would.
        limits = [
            settings.n_trials,
            settings.budget and settings.budget / self._cost,
            settings.timeout and settings.timeout * settings.workers / self._run.seconds,
        ]
        usual = _DEFAULT_RUNS if settings.tolerance is None else DEFAULT_N_TRIALS
        return min(filter(None, limits), default=usual)

    def _search_space(self, runs: float, metric: str) -> dict[str, Any]:
        task, options = self._task, self._options
        named = {parameter.name: _entry(parameter, options) for parameter in task.space.parameters}
        if isinstance(task.config.get("search_space"), list):
            return named
        values = {
            name: value
            for name, value in _values(options).items()
            if name not in {*self._left_out, *map(name_of, named)}
            and _may_be_chosen(kind_of(name), options[name], metric)
        }
        typed = [name for name, option in options.items() if option.is_typed]
        found = worth_searching(values, runs, typed, options)
        ranges = {name: _as_read(entry, options[name]) for name, entry in found.items()}
        return {name: entry for name, entry in ranges.items() if entry} | named

    def _command(self, space: Mapping[str, Any]) -> dict[str, Any]:
        """With each searched option spelt out, and the user's seed as the task's.

        The search keeps that seed, and ``confirm`` can then give fresh ones.
        """
        options, template, keys = self._options, self._template, {}
        texts = {
            name_of(name): options[name_of(name)].text or f"{{{name}}}"
            for name in space
            if name_of(name) in options
        }
        seeds = [name for name in options if _SEED.fullmatch(name) and name not in texts]
        seed = options[seeds[0]].value if len(seeds) == 1 else None
        if isinstance(seed, int) and 0 <= seed < 2**32 and not template.takes_seed:
            texts[seeds[0]] = f"{{{SEED}}}"
            keys = {"seed": self._task.config.get("seed", seed)}
        words = with_options(template.words, [(options[name], texts[name]) for name in texts])
        return {"command": words, **keys}


def _may_be_chosen(kind: Kind | None, option: Option, metric: str) -> bool:
    if kind is KINDS["label_smoothing"] and _LOSS.search(metric):
        return False
    # A rate or a share that is read as an integer is a switch or an epoch of that name.
    return not (kind and option.is_whole and (kind.is_rate or kind.limits[1] <= 1))


def _goal(task: Task, run: KeptRun) -> dict[str, Any]:
    if task.has_goal and (task.has_front or task.keys.pattern):
        return {key: task.config[key] for key in ("metric", "direction")}
    try:
        metric, direction = suggest_metric(run.folder, task.metric or None, task.direction or None)
    except UnclearScoreError as error:
        run.lacks = asked_by(task) if error.is_missing else None
        run.save()
        raise
    return {"metric": metric, "direction": direction}


def _with_ranges(task: Task, options: Options) -> dict[str, Any]:
    space = copy.deepcopy(task.keys.search_space)
    for parameter in task.space.without_range:
        *groups, last = parameter.path
        entry = _entry(parameter, options)
        functools.reduce(operator.getitem, groups, space)[last] = entry
        print(f"Searching {decisions.range_text(parameter.name, entry, options)}.")
    return {"search_space": space}


def _entry(parameter: Parameter, options: Options) -> Any:
    """For a parameter that the user has named."""
    if parameter.has_range:
        return parameter.entry
    name, values = name_of(parameter.name), _values(options)
    entry = range_for(name, values, options) if name in values else None
    if (entry := _as_read(entry or typical_range(name, options), options.get(name))) is None:
        problem = "has no usual range that caboil-tune knows. Give it one, such as interval(0, 1)."
        raise BadKeyError(f"search_space.{parameter.name}", problem)
    return entry | parameter.entry if isinstance(parameter.entry, dict) else entry


def _values(options: Options) -> dict[str, Value]:
    return {name: option.value for name, option in options.items() if option.is_number}


def _as_read(entry: dict[str, Any] | None, option: Option | None) -> dict[str, Any] | None:
    """In whole numbers, if the program reads no others."""
    if entry is None or option is None or not option.is_whole:
        return entry
    low, high = math.ceil(entry["low"]), math.floor(entry["high"])
    return entry | {"type": "int", "low": low, "high": high} if low < high else None
