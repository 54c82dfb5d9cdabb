"""The ``caboil-tune`` command."""

import importlib.util
import sys
from collections.abc import Sequence

_NEEDED = ("hydra", "cloudpickle", "filelock", "psutil", "pydantic", "rich")


def main(arguments: Sequence[str] | None = None, *, defaults: Sequence[str] = ()) -> None:
    """Run the application.

    Args:
        arguments: The command line after the program's name; by default, this process's.
        defaults: Overrides such as ``"task=fmnist"``, used where the command line has no other.
    """
    if missing := [name for name in _NEEDED if importlib.util.find_spec(name) is None]:
        sys.exit(
            f"caboil-tune needs the 'tune' extra ({', '.join(missing)} not found):\n"
            "  pip install 'optuna-caboil[tune]'"
        )
    from optuna_caboil.tune.app import run

    run(sys.argv[1:] if arguments is None else arguments, defaults)
