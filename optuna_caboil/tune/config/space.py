"""A task's search space: read from its YAML form, and asked of a trial."""

import json
import math
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.trial import BaseTrial, Trial

from optuna_caboil.study import storage
from optuna_caboil.tune.config.known import typical_range
from optuna_caboil.tune.config.ranges import (
    Numbers,
    Range,
    is_auto,
    is_entry,
    nearest_multiple,
    read_domain,
)
from optuna_caboil.tune.config.task_file import GROUP
from optuna_caboil.tune.errors import BadKeyError, hint

_THREE_DECADES = 1000


@dataclass(frozen=True)
class Parameter:
    """One searched argument, named by its dotted path in the task."""

    name: str
    path: tuple[str, ...]  # The keys that lead to its entry in the task's search_space.
    entry: Any
    distribution: Numbers | CategoricalDistribution
    choices: list[Any]  # As the task wrote them; the distribution holds their labels.
    log_step: float | None = None  # The step of a log range, which Optuna's cannot hold.
    # Searched only if each of these parameters has one of the labels.
    when: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def has_range(self) -> bool:
        return not is_auto(self.entry)

    def is_active(self, params: Mapping[str, Any]) -> bool:
        return all(name in params and params[name] in self.when[name] for name in self.when)

    def argument(self, param: Any) -> Any:
        """What the model is given for the value that the study stores."""
        labels = _labels(self.choices)
        return self.choices[labels.index(param)] if param in labels else param

    def label_of(self, choice: Any) -> Any:
        """What the study stores for a choice, or the choice itself if it is none of ours."""
        labels = dict(zip(map(_as_written, self.choices), _labels(self.choices), strict=True))
        return labels.get(_as_written(choice), choice)

    def can_store(self, param: Any) -> bool:
        """Whether Optuna can keep it as a trial's parameter, if only outside the range."""
        if not isinstance(known := self.distribution, Numbers):
            return param in known.choices
        if type(param) not in (int, float) or not math.isfinite(param):
            return False
        is_cut = isinstance(known, IntDistribution) and param % 1 != 0
        return (param > 0 or not known.log) and not is_cut

    def examples(self) -> list[Any]:
        return self.extremes() if self.choices else self.extremes()[:1]

    def extremes(self) -> list[Any]:
        """Both ends of a range, or every choice."""
        known = self.distribution
        return sorted({known.low, known.high}) if isinstance(known, Numbers) else [*known.choices]

    def values(self, most: int) -> list[Any] | None:
        """All that it can be, unless they are more than so many."""
        if not isinstance(known := self.distribution, Numbers) or known.single():
            return self.examples()
        step = self.log_step or known.step
        if step is None or (steps := round((known.high - known.low) / step)) >= most:
            return None
        return [round(known.low + index * step, 14) for index in range(steps + 1)]

    def suggest(self, trial: BaseTrial) -> Any:
        if not isinstance(known := self.distribution, Numbers):
            return trial.suggest_categorical(self.name, known.choices)
        if (step := self.log_step) and isinstance(trial, Trial):
            storage.round_suggestion(trial, self.name, known, lambda v: nearest_multiple(v, step))
        ask: Any = trial.suggest_int if isinstance(known, IntDistribution) else trial.suggest_float
        return ask(self.name, known.low, known.high, log=known.log, step=known.step)


@dataclass(frozen=True)
class SearchSpace:
    """The searched parameters, each after those that it depends on."""

    parameters: tuple[Parameter, ...]
    # Set if format 1's first release took the same text for other parameters.
    was_misread: bool = False

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters]

    @property
    def without_range(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if not parameter.has_range]

    def suggest(self, trial: BaseTrial) -> dict[str, Any]:
        return self.fill(lambda parameter: parameter.suggest(trial))

    def storable(self, params: Mapping[str, Any]) -> dict[str, Any]:
        given = (p for p in self.parameters if p.name in params)
        return {p.name: params[p.name] for p in given if p.can_store(params[p.name])}

    def record(self, trial: BaseTrial, params: Mapping[str, Any]) -> dict[str, Any]:
        """In place of ``suggest``, for a trial that was queued with the storable ones of these."""
        for parameter in self.parameters:
            if parameter.name in self.storable(params):
                parameter.suggest(trial)
        return dict(params)

    def arguments(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """What the task's keys are set to, a key before any that lies below it."""
        given = sorted((p for p in self.parameters if p.name in params), key=lambda p: p.name)
        return {parameter.name: parameter.argument(params[parameter.name]) for parameter in given}

    def examples(self) -> list[dict[str, Any]]:
        """A few points that between them use every parameter and every choice."""
        points = [self._point({})]
        for parameter in self.parameters:
            for value in parameter.examples():
                point = self._point({**self._enabling(parameter), parameter.name: value})
                points += [point] if point not in points else []
        return points

    def points(self, most: int) -> list[dict[str, Any]]:
        """Every point, or none if they are more than so many."""
        points: list[dict[str, Any]] = [{}]
        for parameter in self.parameters:
            if (values := parameter.values(most)) is None:
                return []
            settings = [{parameter.name: value} for value in values]
            points = [p | s for p in points for s in (settings if parameter.is_active(p) else [{}])]
            if len(points) > most:
                return []
        return points

    def advice(self) -> Iterator[str]:
        """A line for each linear range over three decades, which is likely meant otherwise."""
        for name, known in ((p.name, p.distribution) for p in self.parameters):
            if not isinstance(known, Numbers) or known.log or known.low <= 0:
                continue
            kind, step = ("int", 1) if isinstance(known, IntDistribution) else ("float", None)
            is_wide = round(known.high / known.low, 6) >= _THREE_DECADES
            if is_wide and known.step == step and not name.endswith("seed"):
                yield (
                    f"search_space.{name} is linear over three decades or more, so hardly any "
                    "trial will get a small value. To search each decade alike, write: "
                    f"{{type: {kind}, low: {known.low}, high: {known.high}, log: true}}"
                )

    def highest(self) -> dict[str, Any]:
        return self.fill(lambda parameter: parameter.extremes()[-1])

    def varied(self, point: Mapping[str, Any], parameter: Parameter) -> list[dict[str, Any]]:
        """The point with this parameter at each of its extremes."""
        return [self._point({**point, parameter.name: value}) for value in parameter.extremes()]

    def _enabling(self, parameter: Parameter) -> dict[str, Any]:
        fixed: dict[str, Any] = {}
        for parent in self.parameters:
            if parent.name in parameter.when:
                fixed |= self._enabling(parent) | {parent.name: parameter.when[parent.name][0]}
        return fixed

    def _point(self, fixed: Mapping[str, Any]) -> dict[str, Any]:
        return self.fill(lambda parameter: fixed.get(parameter.name, parameter.examples()[0]))

    def fill(self, choose: Callable[[Parameter], Any]) -> dict[str, Any]:
        """A value for each parameter that the values before it leave in the search."""
        params: dict[str, Any] = {}
        for parameter in self.parameters:
            if parameter.is_active(params):
                params[parameter.name] = choose(parameter)
        return params


def read_space(node: Mapping[str, Any], sections: tuple[str, ...] = ()) -> SearchSpace:
    """Read a nested ``search_space``. Its ``sections`` hold parameters, and cannot be one."""
    found = (p for key in node for p in _parameters(str(key), (str(key),), node[key], sections))
    parameters = {parameter.name: parameter for parameter in found}
    was_misread = False
    for name, parameter in parameters.items():
        keys = parameter.entry if isinstance(parameter.entry, dict) else {}
        when = _read_when(f"search_space.{name}.when", keys.get("when") or {}, parameters)
        parameters[name] = replace(parameter, when=when)
        was_misread |= list(keys) in (["values"], ["value"]) or _are_confused(parameter.choices)
    try:
        order = TopologicalSorter({name: p.when for name, p in parameters.items()}).static_order()
        return SearchSpace(tuple(parameters[name] for name in order), was_misread)
    except CycleError as error:
        circle = error.args[1]
        problem = f"the conditions form a circle: {' -> '.join(circle)}."
        raise BadKeyError(f"search_space.{circle[0]}.when", problem) from None


def _parameters(
    name: str, path: tuple[str, ...], node: Any, sections: tuple[str, ...]
) -> Iterator[Parameter]:
    if node is None:
        return
    inner = node["parameters"] if isinstance(node, dict) and list(node) == ["parameters"] else None
    if inner and _is_wandb_group(inner):
        node, path = inner, (*path, "parameters")
    if isinstance(node, dict) and node and (name in sections or not is_entry(node)):
        for key, child in node.items():
            yield from _parameters(f"{name}.{key}", (*path, str(key)), child, sections)
    elif name in sections:
        problem = f"expected a range for each argument, as in {name}.width: [8, 16], got {node!r}."
        raise BadKeyError(f"search_space.{name}", problem)
    else:
        yield _read_parameter(name.removesuffix(GROUP), path, node)


def _is_wandb_group(node: Any) -> bool:
    """Whether these are W&B's nested parameters, and not an argument that is called so."""
    if not isinstance(node, dict) or is_entry(node):
        return False
    ours = {"type", "choices"}
    return all(isinstance(entry, dict) and not ours & entry.keys() for entry in node.values())


def _read_parameter(name: str, path: tuple[str, ...], entry: Any) -> Parameter:
    # Until its own value is known, any range will do with which the task can be checked.
    stand_in = typical_range(name) or "interval(0, 1)" if is_auto(entry) else entry
    domain = read_domain(f"search_space.{name}", stand_in)
    if not isinstance(domain, Range):
        return Parameter(name, path, entry, CategoricalDistribution(_labels(domain)), domain)
    log_step = domain.step if domain.log and domain.step != 1 else None
    return Parameter(name, path, entry, domain.distribution, [], log_step)


def _read_when(
    key: str, node: dict[str, Any], parameters: dict[str, Parameter]
) -> dict[str, list[Any]]:
    parents = {name: parameter for name, parameter in parameters.items() if parameter.choices}
    when = {}
    for name, wanted in dotted(node, parents):
        if name not in parents:
            raise BadKeyError(key, f"{name!r} is not a searched choice. {hint(name, parents)}")
        parent = parents[name]
        several = isinstance(wanted, list) and wanted and wanted not in parent.choices
        when[name] = [parent.label_of(choice) for choice in (wanted if several else [wanted])]
        for label in when[name]:
            if label not in parent.examples():
                known = map(str, parent.examples())
                raise BadKeyError(key, f"{name} is never {label!r}. {hint(label, known)}")
    return when


def dotted(
    node: dict[Any, Any], names: Container[str], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """A nested mapping's values by their dotted keys. What one of these names has stays whole."""
    for key, value in node.items():
        if isinstance(value, dict) and f"{prefix}{key}" not in names:
            yield from dotted(value, names, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _labels(choices: list[Any]) -> list[Any]:
    """Optuna stores only scalars as choices, and tells them apart only by ``==``."""
    return list(map(_as_written if _are_confused(choices) else _scalar, choices))


def _are_confused(choices: list[Any]) -> bool:
    """Whether some differ and yet are equal, as 1, 1.0 and true are."""
    return len(set(map(_scalar, choices))) < len(set(map(_as_written, choices)))


def _scalar(choice: Any) -> Any:
    return _as_written(choice) if isinstance(choice, list | dict) else choice


def _as_written(choice: Any) -> str:
    return json.dumps(choice, sort_keys=True)
