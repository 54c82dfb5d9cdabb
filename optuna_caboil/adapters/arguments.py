"""Checks on constructor arguments."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, cast

from optuna.study import Study


def optional_count(name: str, value: int | None, minimum: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < minimum:
        raise ValueError(f"{name} must be None or an integer of at least {minimum}, not {value!r}.")
    return int(value)


def optional_params(name: str, params: Mapping[str, Any] | None) -> dict[str, Any]:
    if params is None:
        return {}
    if not isinstance(params, Mapping) or not all(isinstance(key, str) for key in params):
        raise TypeError(f"{name} must map parameters' names to values, but is {params!r}.")
    return dict(params)


def optional_studies(name: str, given: Study | Sequence[Study] | None) -> list[Study]:
    studies = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if wrong := [study for study in studies if not isinstance(study, Study)]:
        # Only its type is shown, as it may be a URL with a password.
        raise TypeError(
            f"{name} must be a study or a list of studies, not a {type(wrong[0]).__name__}. "
            "Open one with optuna.load_study()."
        )
    return cast(list[Study], studies)
