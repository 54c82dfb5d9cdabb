"""Checks on constructor arguments."""

import numbers


def optional_count(name: str, value: int | None, minimum: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < minimum:
        raise ValueError(f"{name} must be None or an integer of at least {minimum}, not {value!r}.")
    return int(value)
