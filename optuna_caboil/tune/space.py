"""A task's search space: read from its YAML form, and asked of a trial."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import BaseTrial

from optuna_caboil.tune import values
from optuna_caboil.tune.errors import BadKeyError, hint

SECTIONS = ("module", "datamodule", "trainer")

_RANGE_KEYS = ("type", "low", "high", "log", "step", "when")
_CHOICE_KEYS = ("type", "choices", "when")
_TYPES = ("float", "uniform", "loguniform", "int", "categorical")


@dataclass(frozen=True)
class Parameter:
    """One searched argument, named by its dotted path in the task."""

    name: str
    distribution: BaseDistribution
    choices: list[Any]  # As the task wrote them; the distribution holds their labels.
    when: dict[str, list[Any]]  # Searched only if each of these parameters has one of the labels.

    def is_active(self, params: Mapping[str, Any]) -> bool:
        return all(name in params and params[name] in self.when[name] for name in self.when)

    def argument(self, param: Any) -> Any:
        """What the model is given for the value that the study stores."""
        if isinstance(self.distribution, CategoricalDistribution):
            return self.choices[self.distribution.choices.index(param)]
        return param

    def examples(self) -> list[Any]:
        if isinstance(self.distribution, FloatDistribution | IntDistribution):
            return [self.distribution.low]
        return [_label(choice) for choice in self.choices]

    def suggest(self, trial: BaseTrial) -> Any:
        known = self.distribution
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

    def suggest(self, trial: BaseTrial) -> dict[str, Any]:
        return self._fill(lambda parameter: parameter.suggest(trial))

    def arguments(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {p.name: p.argument(params[p.name]) for p in self.parameters if p.name in params}

    def examples(self) -> Iterator[dict[str, Any]]:
        """A few points that between them use every parameter and every choice."""
        yield self._point({})
        for parameter in self.parameters:
            for value in parameter.examples():
                yield self._point({**self._enabling(parameter), parameter.name: value})

    def _enabling(self, parameter: Parameter) -> dict[str, Any]:
        fixed: dict[str, Any] = {}
        for parent in self.parameters:
            if parent.name in parameter.when:
                fixed |= self._enabling(parent) | {parent.name: parameter.when[parent.name][0]}
        return fixed

    def _point(self, fixed: Mapping[str, Any]) -> dict[str, Any]:
        return self._fill(lambda parameter: fixed.get(parameter.name, parameter.examples()[0]))

    def _fill(self, choose: Callable[[Parameter], Any]) -> dict[str, Any]:
        params: dict[str, Any] = {}
        for parameter in self.parameters:
            if parameter.is_active(params):
                params[parameter.name] = choose(parameter)
        return params


def read_space(node: Any) -> SearchSpace:
    """Read a nested ``search_space`` section."""
    sections = values.mapping("search_space", node, SECTIONS)
    specs = dict(leaf for name in sections for leaf in _specs(name, sections[name]))
    parameters = {name: _read_parameter(name, spec) for name, spec in specs.items()}
    for name, spec in specs.items():
        when = _read_when(f"search_space.{name}.when", spec.get("when") or {}, parameters)
        parameters[name] = replace(parameters[name], when=when)
    try:
        order = TopologicalSorter({name: p.when for name, p in parameters.items()}).static_order()
        return SearchSpace(tuple(parameters[name] for name in order))
    except CycleError as error:
        circle = error.args[1]
        problem = f"the conditions form a circle: {' -> '.join(circle)}."
        raise BadKeyError(f"search_space.{circle[0]}.when", problem) from None


def _specs(path: str, node: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    if node is None:
        return
    if isinstance(node, list) and path not in SECTIONS:
        yield path, {"choices": node}
    elif not isinstance(node, dict) or not node:
        problem = f"expected a range such as {{type: float, low: 0, high: 1}}, got {node!r}."
        raise BadKeyError(f"search_space.{path}", problem)
    elif path not in SECTIONS and _is_spec(node):
        yield path, node
    else:
        for name, child in node.items():
            yield from _specs(f"{path}.{name}", child)


def _is_spec(node: dict[str, Any]) -> bool:
    # A model's own argument may be called "step" or "type"; then it holds a dict or a list.
    scalars = any(not isinstance(value, dict | list | None) for value in node.values())
    return scalars or isinstance(node.get("choices"), list)


def _read_parameter(name: str, spec: dict[str, Any]) -> Parameter:
    key = f"search_space.{name}"
    values.mapping(key, spec, dict.fromkeys(_RANGE_KEYS + _CHOICE_KEYS))
    if "type" not in spec and "choices" not in spec:
        raise BadKeyError(f"{key}.type", f"is missing. Choose from: {', '.join(_TYPES)}.")
    spelling = re.sub(r"[-_ ]", "", str(spec.get("type", "categorical")))
    kind = values.choice(f"{key}.type", spelling, _TYPES)
    if kind != "categorical":
        return Parameter(name, _read_range(key, kind, spec), choices=[], when={})

    choices = values.mapping(key, spec, _CHOICE_KEYS).get("choices")
    if not isinstance(choices, list) or not choices:
        raise BadKeyError(f"{key}.choices", f"expected a list such as [a, b], got {choices!r}.")
    distribution = CategoricalDistribution([_label(choice) for choice in choices])
    return Parameter(name, distribution, choices=choices, when={})


def _read_range(key: str, kind: str, spec: dict[str, Any]) -> BaseDistribution:
    values.mapping(key, spec, _RANGE_KEYS)
    for bound in ("low", "high"):
        if bound not in spec:
            raise BadKeyError(f"{key}.{bound}", "is missing.")
    read = values.integer if kind == "int" else values.number
    low, high = read(f"{key}.low", spec["low"]), read(f"{key}.high", spec["high"])
    log = values.flag(f"{key}.log", spec.get("log", kind == "loguniform"))
    step = None if spec.get("step") is None else read(f"{key}.step", spec["step"])
    if low > high:
        raise BadKeyError(key, f"low ({low:g}) is above high ({high:g}).")
    if log and low <= 0:
        raise BadKeyError(f"{key}.low", f"a log range must start above 0, got {low:g}.")
    if step is not None and step <= 0:
        raise BadKeyError(f"{key}.step", f"must be above 0, got {step:g}.")
    if log and step is not None:
        raise BadKeyError(f"{key}.step", "a log range cannot have a step. List choices instead.")
    if kind == "int":
        return IntDistribution(int(low), int(high), log=log, step=int(step or 1))
    return FloatDistribution(low, high, log=log, step=step)


def _read_when(key: str, node: Any, parameters: dict[str, Parameter]) -> dict[str, list[Any]]:
    parents = {name: parameter for name, parameter in parameters.items() if parameter.choices}
    when = {}
    for name, wanted in _conditions("", values.mapping(key, node), parents):
        if name not in parents:
            raise BadKeyError(key, f"{name!r} is not a searched choice. {hint(name, parents)}")
        parent = parents[name]
        several = isinstance(wanted, list) and wanted and wanted not in parent.choices
        when[name] = [_label(choice) for choice in (wanted if several else [wanted])]
        for label in when[name]:
            if label not in parent.examples():
                known = map(str, parent.examples())
                raise BadKeyError(key, f"{name} is never {label!r}. {hint(label, known)}")
    return when


def _conditions(
    prefix: str, node: dict[str, Any], parents: Mapping[str, Parameter]
) -> Iterator[tuple[str, Any]]:
    for name, wanted in node.items():
        if isinstance(wanted, dict) and f"{prefix}{name}" not in parents:
            yield from _conditions(f"{prefix}{name}.", wanted, parents)
        else:
            yield f"{prefix}{name}", wanted


def _label(choice: Any) -> Any:
    # Optuna stores only scalars as choices.
    return json.dumps(choice, sort_keys=True) if isinstance(choice, list | dict) else choice
