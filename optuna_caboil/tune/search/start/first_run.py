"""A command's first run. It is made before its study exists, and then becomes the baseline."""

import math
import re
import sys
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from optuna_caboil.processes.children import fate
from optuna_caboil.tune import interrupts
from optuna_caboil.tune.config.conf_files import KEYS
from optuna_caboil.tune.config.secret_values import in_study_name
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.output.words import path_text
from optuna_caboil.tune.search.training import Setup
from optuna_caboil.tune.tasks.project import Run, relative
from optuna_caboil.tune.tasks.template import Template
from optuna_caboil.tune.trial.attempt import Attempt, Gone
from optuna_caboil.tune.trial.kept import KeptRun, KeptRuns
from optuna_caboil.tune.trial.reading import (
    Reading,
    UnclearScoreError,
    Wanted,
    names,
    suggest_metric,
)

_OUR_KEY = re.compile(rf"({'|'.join(KEYS)})[=.]")
_SMOKE_SECONDS = 2.0  # Between two looks at whether a smoke run has shown its score.


def first_run(setup: Setup) -> KeptRun:
    """The one that is kept, or else a new one. Another command waits for it."""
    settings, task, params = setup.settings, setup.settings.task, setup.project.own_values()
    seed = setup.nth_seed(0) if setup.spec.seed is None else setup.spec.seed
    words = list(map(in_study_name, Template(task).words))
    place = relative(task.folders[0], settings.results_dir)
    identity = [words, params, setup.spec.takes_seed and seed, place, settings.devices]
    runs = KeptRuns(settings, setup.sources, identity)
    runs.home.mkdir(parents=True, exist_ok=True)
    with FileLock(runs.home / ".lock"):
        if (kept := runs.current()) is None:
            run = setup.run_of(params, seed, runs.new_folder())
            kept = runs.add(run.folder, *_make(setup, run))
        return kept


def _make(setup: Setup, run: Run) -> tuple[float, list[dict[str, Any]]]:
    """Returns its seconds, and the tap's messages about its options."""
    settings, launch = setup.settings, setup.project.launch(run)
    launch = replace(launch, job=replace(launch.job, metrics=[], measures=[]))
    attempt = Attempt(setup, launch, Reading(Wanted(), None, run.folder))
    shown, began = path_text(run.folder), time.time()
    print(f"First, your command runs as it is. Its output goes to {shown}.log", file=sys.stderr)
    end = min(setup.deadline, began + (settings.trial_timeout or math.inf))
    next_look = began + _SMOKE_SECONDS if settings.trial_mode else math.inf
    with interrupts.deferred(), closing(attempt.follow(0)) as all_news:
        while not isinstance(gone := next(all_news), Gone):
            interrupts.raise_if_interrupted()
            if time.time() > end:
                key = "timeout" if end == setup.deadline else "trial_timeout"
                raise TuneError(f"{key}: it ran out before your command's first run had ended.")
            if time.time() > next_look:
                next_look = time.time() + _SMOKE_SECONDS
                if _has_shown_its_score(run.folder, settings.task.metric):
                    attempt.stop()
    interrupts.raise_if_interrupted()  # The same signal may have made the command exit with 0.
    if attempt.files.error is not None:
        raise TuneError(str(attempt.files.error))
    if gone.status and not attempt.is_stopped:
        lines = "".join(f"\n  {line}" for line in attempt.reading.last_lines)
        is_ours = settings.task.is_one_line and any(map(_OUR_KEY.match, launch.arguments))
        slip = "\nKeys that are meant for caboil-tune go before the --." * is_ours
        raise TuneError(
            f"Your command {fate(gone.status)} before anything was changed, so no search starts."
            f"{lines}\nAll its output is in {shown}/output.log{slip}"
        )
    return gone.seconds, attempt.options


def _has_shown_its_score(folder: Path, metric: str) -> bool:
    with suppress(UnclearScoreError):
        found, _ = suggest_metric(folder, metric or None, "minimize")
        # Until its first validation, any score of training looks like the one.
        return bool(metric) or names.role_in(names.tokens(found)) == names.VALIDATION
    return False
