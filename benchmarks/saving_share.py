"""What share of the search in ``make demo`` goes on pausing, saving and resuming.

    python -m benchmarks.saving_share [KEY=VALUE ...]

The search's time is that of its trials and of the choices between them: not the command's imports,
nor its summary. A resumed trial is charged everything up to its first batch, also its new model.
"""

import functools
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

import optuna

from optuna_caboil.tune.cli import main as tune
from optuna_caboil.tune.execution import training, worker
from optuna_caboil.tune.projects.lightning import reporter, saver

_MOST = 0.05
_SEARCH, _RESUMING = "the search", "starting and loading resumed trials"
_TIMED = [
    (optuna.Study, "optimize", _SEARCH),
    (saver.Saver, "_at_rest", "saving runs, and asking whether to"),
    (saver.RunState, "__init__", "saving runs, and asking whether to"),
    (saver.RunState, "note_epoch_start", "saving runs, and asking whether to"),
    (reporter, "write_checkpoint", "saving best epochs"),
    (training, "take_up_run", "finding and removing checkpoints"),
    (worker, "remove_unneeded", "finding and removing checkpoints"),
]


def demo_arguments() -> list[str]:
    makefile = (Path(__file__).parents[1] / "Makefile").read_text()
    arguments = makefile.partition("examples/fmnist.py")[2].splitlines()[0].split()
    return [argument for argument in arguments if not argument.startswith("results_dir=")]


def main() -> None:
    seconds: dict[str, float] = defaultdict(float)
    resumptions: list[float] = []
    resuming_since: list[float] = []

    def timed(function: Callable[..., Any], name: str) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapper(*arguments: Any, **options: Any) -> Any:
            began = time.perf_counter()
            try:
                result = function(*arguments, **options)
            finally:
                seconds[name] += time.perf_counter() - began
            if getattr(result, "resumes", None) is not None:
                resuming_since.append(time.perf_counter())
            return result

        return wrapper

    def on_train_batch_start(*_: Any) -> None:
        if resuming_since:
            resumptions.append(time.perf_counter() - resuming_since.pop())

    with ExitStack() as stack:
        for owner, attribute, name in _TIMED:
            wrapper = timed(getattr(owner, attribute), name)
            stack.enter_context(mock.patch.object(owner, attribute, wrapper))
        hook = "on_train_batch_start"
        stack.enter_context(mock.patch.object(saver.Saver, hook, on_train_batch_start))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(redirect_stdout(sys.stderr))
        tune(
            [*sys.argv[1:], f"results_dir={folder}"],
            defaults=["task=fmnist", "pause=true", *demo_arguments()],
        )

    whole, seconds[_RESUMING] = seconds.pop(_SEARCH), sum(resumptions)
    print(f"The search took {whole:.1f} s, and {len(resumptions)} trials resumed a run.")
    for name, spent in (*seconds.items(), ("together", sum(seconds.values()))):
        print(f"{spent:6.2f} s {spent / whole:6.1%}  {name}")
    sys.exit(sum(seconds.values()) > _MOST * whole)


if __name__ == "__main__":
    main()
