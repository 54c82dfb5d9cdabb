import pytest


def slow_after_the_first(cases):
    """For a test that runs whole commands: ``make test`` takes its path with one case."""
    first, *others = cases
    values = (case if isinstance(case, tuple) else (case,) for case in others)
    return [first, *(pytest.param(*value, marks=pytest.mark.slow) for value in values)]
