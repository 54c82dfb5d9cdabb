"""A task's search space: read from its YAML form, and asked of a trial."""

import json
import math
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import BaseTrial, Trial

from optuna_caboil.study import storage
from optuna_caboil.tune.config.known import typical_range
from optuna_caboil.tune.config.ranges import (
    is_auto,
    is_entry,
    log_form,
    log_step,
    nearest_multiple,
    read_domain,
)
from optuna_caboil.tune.config.task_file import GROUP
from optuna_caboil.tune.errors import BadKeyError, hint


@dataclass(frozen=True)
class Parameter:
    """One searched argument, named by its dotted path in the task."""

    name: str
    distribution: BaseDistribution
    choices: list[Any]  # As the task wrote them; the distribution holds their labels.
    when: dict[str, list[Any]]  # Searched only if each of these parameters has one of the labels.
    path: tuple[str, ...]  # The keys that lead to its entry in the task's search_space.
    entry: Any

    @property
    def has_range(self) -> bool:
        return not is_auto(self.entry)

    def is_active(self, params: Mapping[str, Any]) -> bool:
        return all(name in params and params[name] in self.when[name] for name in self.when)

    def argument(self, param: Any) -> Any:
        """What the model is given for the value that the study stores."""
        if isinstance(self.distribution, CategoricalDistribution) and self.can_store(param):
            return self.choices[self.distribution.choices.index(param)]
        return param

    def can_store(self, param: Any) -> bool:
        """Whether Optuna can keep it as a trial's parameter, if only outside the range."""
        known = self.distribution
        if not isinstance(known, FloatDistribution | IntDistribution):
            return param in self.examples()
        if type(param) not in (int, float) or not math.isfinite(param):
            return False
        return (param > 0 or not known.log) and (
            isinstance(known, FloatDistribution) or param % 1 == 0
        )

    def examples(self) -> list[Any]:
        if isinstance(self.distribution, FloatDistribution | IntDistribution):
            return [self.distribution.low]
        return _labels(self.choices)

    def extremes(self) -> list[Any]:
        """Both ends of a range, or every choice."""
        if isinstance(self.distribution, FloatDistribution | IntDistribution):
            return sorted({self.distribution.low, self.distribution.high})
        return self.examples()

    def values(self, most: int) -> list[Any] | None:
        """All that it can be, unless they are more than so many."""
        known = self.distribution
        if not isinstance(known, FloatDistribution | IntDistribution) or known.single():
            return self.examples()
        step = log_step(self.entry) or known.step
        if step is None or (steps := round((known.high - known.low) / step)) >= most:
            return None
        return [round(known.low + index * step, 14) for index in range(steps + 1)]

    def label_of(self, choice: Any) -> Any:
        """What the study stores for a choice, or the choice itself if it is none of ours."""
        labels = dict(zip(map(_as_written, self.choices), self.examples(), strict=True))
        return labels.get(_as_written(choice), choice)

    def suggest(self, trial: BaseTrial) -> Any:
        known = self.distribution
        if (q := log_step(self.entry)) and isinstance(trial, Trial):
            storage.round_suggestion(trial, self.name, known, lambda v: nearest_multiple(v, q))
        if isinstance(known, FloatDistribution):
            return trial.suggest_float(
                self.name, known.low, known.high, log=known.log, step=known.step
            )
        if isinstance(known, IntDistribution):
            return trial.suggest_int(
                self.name, known.low, known.high, log=known.log, step=known.step
            )
        return trial.suggest_categorical(self.name, self.examples())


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
        storable = self.storable(params)
        for parameter in self.parameters:
            if parameter.name in storable:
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

    def advice(self) -> list[str]:
        """A line for each range that is likely meant otherwise."""
        return [
            f"search_space.{p.name} is linear over three decades or more, so hardly any trial will "
            f"be in its lowest ones. To search each decade alike, write: {form}"
            for p in self.parameters
            if not p.name.endswith("seed") and (form := log_form(p.entry, p.distribution))
        ]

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
    if isinstance(domain, list):
        return Parameter(name, CategoricalDistribution(_labels(domain)), domain, {}, path, entry)
    return Parameter(name, domain, [], {}, path, entry)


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
