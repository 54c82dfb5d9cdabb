"""The ``caboil-tune`` command. It checks its arguments, and hands each job to `search.loop`."""

import importlib.util
import itertools
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from optuna_caboil.tune.config.settings import Settings

_NEEDED = ("hydra", "cloudpickle", "filelock", "psutil", "pydantic", "rich")
_ONLY_PRINTS = re.compile(r"(-h|-c|-i|-sc)$|--(help|hydra-help|cfg|info|version|shell-completion)")
_OF_TORCHRUN = re.compile(
    r"(LOCAL_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|TORCHELASTIC_.*"
)


def main(arguments: Sequence[str] | None = None, *, defaults: Sequence[str] = ()) -> None:
    """Run the application.

    Args:
        arguments: The command line after the program's name; by default, this process's.
        defaults: Overrides such as ``"task=fmnist"``, used where the command line has no other.
    """
    if sys.platform == "win32":
        sys.exit("caboil-tune needs Linux or macOS. On Windows, run it in WSL.")
    if missing := [name for name in _NEEDED if importlib.util.find_spec(name) is None]:
        sys.exit(
            f"caboil-tune needs the 'tune' extra ({', '.join(missing)} not found):\n"
            "  pip install 'optuna-caboil[tune]'"
        )
    if "TORCHELASTIC_RUN_ID" in os.environ:
        if os.environ["WORLD_SIZE"] != os.environ["LOCAL_WORLD_SIZE"]:
            sys.exit(
                "A trial cannot span several machines. Run caboil-tune on each with devices=N and "
                "the same storage, or put your launcher into the task's command."
            )
        if os.environ["RANK"] != "0":
            return  # The first searches, and starts each trial's ranks itself.
        defaults = [*defaults, f"devices={os.environ['WORLD_SIZE']}"]
        for name in filter(_OF_TORCHRUN.fullmatch, list(os.environ)):
            del os.environ[name]
    arguments = sys.argv[1:] if arguments is None else arguments
    if not any(map(_ONLY_PRINTS.match, itertools.takewhile("--".__ne__, arguments))):
        print("Loading the libraries and checking the task.", file=sys.stderr, flush=True)

    # Each import comes as late as it can, so that --help and mistakes are answered at once.
    from optuna_caboil.tune.hydra_jobs import with_each_jobs_settings

    with_each_jobs_settings(_search, arguments, defaults)


def _search(settings: "Settings", began: float, sweep_dir: Path | None) -> None:
    from optuna_caboil.tune.search.loop import search

    search(settings, began, sweep_dir)
