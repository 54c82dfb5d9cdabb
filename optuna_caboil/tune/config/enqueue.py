"""The value of ``enqueue``, checked against the search space."""

from typing import Any

from optuna.distributions import IntDistribution

from optuna_caboil.processes.environment import unresolved
from optuna_caboil.tune.config.ranges import Numbers
from optuna_caboil.tune.config.space import Parameter, SearchSpace, dotted
from optuna_caboil.tune.errors import BadKeyError, hint

_KEY = "enqueue"


def read_enqueue(node: Any, space: SearchSpace) -> tuple[dict[str, Any], ...]:
    """One configuration or a list of them, as the study stores their parameters."""
    if node is None:
        return ()
    if not space.parameters:
        raise BadKeyError(_KEY, "the task has no search_space to give values for.")
    return tuple(_read(one, space) for one in (node if isinstance(node, list) else [node]))


def _read(node: Any, space: SearchSpace) -> dict[str, Any]:
    parameters = {parameter.name: parameter for parameter in space.parameters}
    given = dict(dotted(node, parameters)) if isinstance(node, dict) else {}
    for name in (name for name in given if name not in parameters):
        raise BadKeyError(f"{_KEY}.{name}", f"is not searched. {hint(name, parameters)}")
    if not given:
        first = space.parameters[0]
        example = f"'{_KEY}={{{first.name}: {first.examples()[0]}}}'"
        raise BadKeyError(_KEY, f"expected values in quotes, as in {example}, got {node!r}.")
    params: dict[str, Any] = {}
    for name, parameter in parameters.items():
        if name in given:
            if not parameter.is_active(params):
                needs = (f"{key} {' or '.join(map(str, v))}" for key, v in parameter.when.items())
                problem = f"is searched only with {' and '.join(needs)}. Give that too."
                raise BadKeyError(f"{_KEY}.{name}", problem)
            params[name] = _stored(parameter, unresolved(given[name]))
    return params


def _stored(parameter: Parameter, value: Any) -> Any:
    """A number may lie outside its range, as a baseline's may. A choice must be a listed one."""
    key, known = f"{_KEY}.{parameter.name}", parameter.distribution
    if not isinstance(known, Numbers):
        labels = parameter.examples()
        if (label := parameter.label_of(value)) not in labels:
            raise BadKeyError(key, f"{value!r} is not a choice. {hint(label, map(str, labels))}")
        return labels[labels.index(label)]
    is_whole = isinstance(known, IntDistribution)
    if not parameter.can_store(value):
        kind = f"a {'whole ' * is_whole}number{' above 0' * known.log}"
        raise BadKeyError(key, f"expected {kind}, got {value!r}.")
    return int(value) if is_whole else float(value)
