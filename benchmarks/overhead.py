"""What ``caboil-tune`` costs beyond the training, beside another installation in the same run.

    python -m benchmarks.overhead [--against OTHER/bin/python]

Run it on an otherwise idle machine. The stand-ins sleep in place of training. No run is stopped,
so both installations do the same work.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks._application import (
    EPOCHS,
    SCRIPT,
    command_task,
    last_words,
    module_task,
    start_search,
)
from benchmarks.stand_in_script import STEPS
from optuna_caboil.study.databases import load_studies

_WORKERS = 8
_SHORT_SECONDS, _MODULE_SECONDS, _BATCHES = 0.1, 2.0, 25


class Search(NamedTuple):
    folder: Path
    seconds: float
    first_line: float  # Seconds until it was printed.
    megabytes: float  # The most that its own processes held together.


@contextmanager
def searched(python: str, task: dict[str, Any], *overrides: str) -> Iterator[Search]:
    with tempfile.TemporaryDirectory() as name, ExitStack() as ending:
        folder, began, megabytes = Path(name), time.monotonic(), 0.0
        process = start_search(folder, task, *overrides, python=python)
        ending.callback(process.kill)  # Ctrl-C does not reach its process group.
        while process.poll() is None and not (folder / "log.txt").stat().st_size:
            time.sleep(0.01)
        first_line = time.monotonic() - began
        while process.poll() is None:
            megabytes = max(megabytes, _own_megabytes(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
        if process.returncode:
            sys.exit(f"The search failed:\n{last_words(folder)}")
        yield Search(folder, time.monotonic() - began, first_line, megabytes)


def _own_megabytes(pid: int) -> float:
    """Resident, so a library that several have loaded counts for each."""
    search, total = psutil.Process(pid), 0
    for process in [search, *search.children(recursive=True)]:
        with suppress(psutil.Error):
            words = process.cmdline()
            # For a moment, a child that is being started shows its parent's memory.
            is_starting = process is not search and words == search.cmdline()
            if not is_starting and words[1:2] != [str(SCRIPT)]:
                total += process.memory_info().rss
    return total / 1e6


def _spans(folder: Path) -> list[tuple[float, float]]:
    """When each run of the script began and ended."""
    lines = map(str.split, (folder / "times.txt").read_text().splitlines())
    return sorted((float(began), float(ended)) for began, ended in lines)


def _usual_period(folder: Path) -> float:
    return statistics.median(b[0] - a[0] for a, b in itertools.pairwise(_spans(folder)))


def of_a_module(python: str, trials: int) -> dict[str, float]:
    task = module_task(_MODULE_SECONDS, _BATCHES) | {"min_steps": EPOCHS}
    with searched(python, task, f"n_trials={trials}") as search:
        (study,) = load_studies(str(search.folder / "results"))
        first, *_, last = (
            t.datetime_complete.timestamp() for t in study.trials if t.datetime_complete
        )
    return {
        "`module:` trials a minute, after the first": 60 * (trials - 1) / (last - first),
        f"`module:` trials a minute, in a whole command of {trials}": 60 * trials / search.seconds,
        "`module:` seconds to the first line": search.first_line,
    }


def of_a_command(python: str, trials: int) -> dict[str, float]:
    task = command_task(_SHORT_SECONDS)
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(trials):
            subprocess.run(
                [*task["command"][:-1], "0.1"], cwd=folder, capture_output=True, check=True
            )
        by_hand = _usual_period(Path(folder))
    with searched(python, task, "method=random", f"n_trials={trials}") as search:
        return {
            "`command:` seconds a trial beyond by hand": _usual_period(search.folder) - by_hand,
            "`command:` seconds to the first line": search.first_line,
        }


def of_workers(python: str, trials: int) -> dict[str, float]:
    task = command_task(1) | {"min_steps": STEPS}
    with searched(python, task, f"workers={_WORKERS}", f"n_trials={trials}") as search:
        spans = _spans(search.folder)
    # From when all have had time to start, until no trial is left to begin.
    start, end = spans[2 * _WORKERS][0], spans[-1][0]
    trained = sum(max(min(ended, end) - max(began, start), 0) for began, ended in spans)
    return {
        f"{_WORKERS} workers, share of the time in 1 s trials": trained / _WORKERS / (end - start),
        f"{_WORKERS} workers, MB of our own processes": search.megabytes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--against", help="the interpreter of another installation")
    parser.add_argument("--scale", type=float, default=1, help="times the usual numbers of trials")
    options = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    pythons = [sys.executable, *map(os.path.abspath, filter(None, [options.against]))]
    print(
        "| | This | Other | Ratio |\n|---|---|---|---|" if options.against else "| | |\n|---|---|"
    )
    for measure, trials in ((of_a_module, 10), (of_a_command, 30), (of_workers, 100)):
        columns = [measure(python, round(trials * options.scale)) for python in pythons]
        for name in columns[0]:
            values = [column[name] for column in columns]
            values += [values[0] / other for other in values[1:]]
            cells = (f"{value:.0f}" if value >= 100 else f"{value:.3g}" for value in values)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
