"""Until app.py drops its call: `arguments.prepare` now makes this check."""

from collections.abc import Sequence


def refuse_sweep_on_one_file(arguments: Sequence[str]) -> None:
    pass
