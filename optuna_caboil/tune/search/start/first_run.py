"""A command's first run. It is made before its study exists, and then becomes the baseline."""

import re
import sys
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from optuna_caboil.processes.children import fate
from optuna_caboil.tune.config.conf_files import KEYS
from optuna_caboil.tune.config.secret_values import in_study_name
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.output.words import path_text
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.search.workers import Workers
from optuna_caboil.tune.storage.studies import folder_name
from optuna_caboil.tune.tasks.project import Run, fingerprint_of, relative
from optuna_caboil.tune.tasks.template import Template
from optuna_caboil.tune.trial.attempt import Attempt, Gone, SourceRead
from optuna_caboil.tune.trial.fixed_files import FileWatch
from optuna_caboil.tune.trial.kept import FirstRun
from optuna_caboil.tune.trial.reading import (
    Reading,
    UnclearScoreError,
    Wanted,
    names,
    suggest_metric,
)

_OUR_KEY = re.compile(rf"({'|'.join(KEYS)})[=.]")
_POLL_SECONDS = 0.2
_SMOKE_SECONDS = 2.0  # Between two looks at whether a smoke run has shown its score.


def first_run(training: Training) -> FirstRun:
    """The one that is kept, or else a new one. Another command waits for it."""
    params, seed = training.project.own_values(), training.spec.seed
    seed = training.nth_seed(0) if seed is None else seed
    home = _home(training, [params, seed if training.spec.takes_seed else None])
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".lock"):
        kept = FirstRun.latest_in(home)
        settings, sources = training.settings, training.sources
        is_current = kept and (settings.same_code or not sources.edited(kept.sources))
        if kept and is_current and kept.folder.is_dir() and kept.lacks != settings.task.metric:
            return kept
        numbers = (re.match(r"run-(\d+)", path.name) for path in home.iterdir())
        folder = home / f"run-{max((int(n[1]) + 1 for n in numbers if n), default=0)}"
        run = Run(params, seed, folder, training.accelerator, settings.devices, settings.trial_mode)
        seconds, options = _make(training, run)
        affordable = kept.affordable if kept else None
        made = FirstRun(home, folder.name, sources.hashes, seconds, options, affordable)
        made.save()
        return made


def _home(training: Training, parts: list[Any]) -> Path:
    settings, task = training.settings, training.settings.task
    words = list(map(in_study_name, Template(task).words))
    parts = [*parts, words, relative(task.folders[0], settings.results_dir), settings.devices]
    name = f"{Path(task.source).stem}-" * (not task.is_one_line)
    return settings.results_dir / "first-runs" / folder_name(name + fingerprint_of(repr(parts)))


def _make(training: Training, run: Run) -> tuple[float, list[dict[str, Any]]]:
    launch = training.project.launch(run)
    launch = replace(launch, job=replace(launch.job, metrics=[], measures=[]))
    files = FileWatch(training.fixed_files, launch.folder, run.folder, launch.untapped)
    attempt = Attempt(launch, Reading(Wanted(), None, run.folder), None, files)
    shown = path_text(run.folder)
    print(f"First, your command runs once as it is. It writes to {shown}.log", file=sys.stderr)
    with closing(Workers(training.launcher)) as workers:
        try:
            workers.start(0, attempt)
            gone = _follow(training, workers, run.folder)
        finally:
            attempt.stop()
    if files.error is not None:
        raise TuneError(str(files.error))
    if gone is not None and gone.status:
        lines = "".join(f"\n  {line}" for line in attempt.reading.last_lines)
        is_ours = training.settings.task.is_one_line and any(map(_OUR_KEY.match, launch.arguments))
        slip = "\nKeys that are meant for caboil-tune go before the --." * is_ours
        raise TuneError(
            f"Your command {fate(gone.status)} as it is, so there is nothing to improve on."
            f"{lines}\nAll its output is in {shown}/output.log{slip}"
        )
    return gone.seconds if gone else 0.0, attempt.options


def _follow(training: Training, workers: Workers, folder: Path) -> Gone | None:
    """None for a smoke run that has shown its score."""
    settings, began = training.settings, time.time()
    next_look = began + _SMOKE_SECONDS
    while True:
        for _, news in workers.news(_POLL_SECONDS):
            if isinstance(news, Exception):
                raise news
            if isinstance(news, Gone):
                return news
            if isinstance(news, SourceRead):
                training.sources.add(*news, None)
        now, limit = time.time(), settings.trial_timeout
        if now > training.deadline or (limit is not None and now > began + limit):
            key = "timeout" if now > training.deadline else "trial_timeout"
            raise TuneError(f"{key}: it ran out before your command's first run had ended.")
        if settings.trial_mode and now > next_look:
            next_look = now + _SMOKE_SECONDS
            with suppress(UnclearScoreError):
                metric, _ = suggest_metric(folder, settings.task.metric or None, "minimize")
                # Until its first validation, any score of training looks like the one.
                if settings.task.metric or names.role_in(names.tokens(metric)) == names.VALIDATION:
                    return None
