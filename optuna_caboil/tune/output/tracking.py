"""A study's progress in Weights & Biases."""

import hashlib
import json
import logging
import math
import shlex
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from optuna.study import Study

from optuna_caboil.analysis.records import RUNNING, StudyRecord, record_study
from optuna_caboil.study import keys, storage
from optuna_caboil.study.passwords import hide_passwords
from optuna_caboil.study.trials import history_of
from optuna_caboil.tune.config.settings import Settings

_logger = logging.getLogger(__name__)

_WAIT_SECONDS = 60


class Tracker:
    """Keeps one wandb run per study. A failure of wandb is one warning, never an exception.

    Several commands on one study each enter a tracker. One at a time writes, under a lock in the
    results folder. It reads the others' trials and epochs from the storage, and when it leaves or
    dies another takes over, so the run gets each trial once.
    """

    def __init__(self, study: Study, settings: Settings) -> None:
        self._study, self._settings = study, settings
        self._folder = settings.results_dir / "wandb"
        self._enabled = settings.wandb.mode != "disabled"
        self._writer: FileLock | None = None
        self._run: Any = None
        self._ledger = Path()
        self._sent_trials: set[int] = set()
        # By run. A resumed trial's rows begin with those of the trials before it.
        self._sent_epochs: defaultdict[int, set[str]] = defaultdict(set)

    def __enter__(self) -> Self:
        self.update()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.finish(exit_code=0 if error_type is None else 1)

    def finish(self, exit_code: int = 0) -> None:
        """Send the trials that the run lacks and close it. With none, no run is opened."""
        if not self._enabled:
            return
        # Commands leave one at a time. So either the writer has yet to take its last look at the
        # study, or it has gone and this one can take over.
        with self._surviving_failure(), self._lock("leaving").acquire(2 * _WAIT_SECONDS):
            self._catch_up(only_for_news=True)
            self._close(exit_code)

    def update(self) -> None:
        """Send the trials that have ended since the last call, other commands' too."""
        if self._enabled:
            with self._surviving_failure():
                self._catch_up()

    def log_epoch(self, trial: int, row: Mapping[str, Any]) -> None:
        """Send one epoch of a running trial, if this tracker is the one that writes."""
        if self._run is not None:
            with self._surviving_failure():
                history = history_of(self._study, storage.all_trials(self._study)[trial])
                self._send_epoch(trial, history.trials[0].number, row)

    def _send_epoch(self, trial: int, run: int, row: Mapping[str, Any]) -> None:
        if (digest := _row_digest(row)) not in self._sent_epochs[run]:
            self._run.log(_prefixed("epoch/", {"trial": trial, "run": run, **row}))
            self._sent_epochs[run].add(digest)

    @contextmanager
    def _surviving_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._enabled = False
            missing = isinstance(error, ImportError)
            cause = "install 'optuna-caboil[wandb]'" if missing else hide_passwords(str(error))
            _logger.warning("wandb failed, and the search goes on without it: %s", cause)
            with suppress(Exception):
                self._close(exit_code=1)

    def _lock(self, purpose: str) -> FileLock:
        self._folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self._folder / f"caboil-{_digest(self._study.study_name)}-{purpose}.lock")

    def _catch_up(self, only_for_news: bool = False) -> None:
        if self._writer is None and not self._become_writer():
            return
        record = record_study(self._study)
        record = replace(record, trials=[t for t in record.trials if t.state != RUNNING])
        news = [i for i, t in enumerate(record.trials) if t.number not in self._sent_trials]
        if self._run is None and (news or not only_for_news):
            self._open_run()
        for index in news:
            self._send_trial(record, index)
        if self._run is not None and record.trials:
            self._run.summary.update(_summary(record, self._settings.task.keys.targets))

    def _become_writer(self) -> bool:
        lock = self._lock("writer")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return False
        self._writer = lock
        token = storage.study_attrs(self._study).get(keys.STUDY_TOKEN)
        if token is None:
            token = uuid.uuid4().hex
            storage.set_study_attr(self._study, keys.STUDY_TOKEN, token)
        # The run's id, then a line for each trial that it holds.
        self._ledger = self._folder / f"caboil-{_digest(token, dict(self._settings.wandb))}.txt"
        if not self._ledger.exists() or not self._ledger.read_text():
            self._ledger.write_text(f"{uuid.uuid4().hex[:16]}\n")
        self._sent_trials = set(map(int, self._ledger.read_text().split()[1:]))
        return True

    def _open_run(self) -> None:
        import wandb

        settings = self._settings
        online = settings.wandb.mode == "online"
        shared = wandb.setup().settings  # A login does not look at a run's own settings.
        shared.login_timeout = shared.login_timeout or _WAIT_SECONDS
        self._run = wandb.init(
            **dict(settings.wandb),
            id=self._ledger.read_text().split()[0],
            resume="allow" if online else None,
            reinit="create_new",
            name=self._study.study_name,
            group=settings.method.label,
            config=_without_passwords(settings.as_config()),
            dir=settings.results_dir,
            # The command line, the console and the git diff may all hold the storage's password.
            settings=wandb.Settings(
                x_disable_meta=True,
                console="off",
                disable_git=True,
                save_code=False,
                silent=not online,
                finish_timeout=_WAIT_SECONDS,
                finish_timeout_raises=True,
            ),
        )
        self._run.define_metric("trial/*", step_metric="trial/cumulative_cost", step_sync=False)
        where = self._run.url or f"offline, in {Path(self._run.dir).parent}"
        print(f"wandb run: {where}", flush=True)

    def _send_trial(self, study: StudyRecord, index: int) -> None:
        trial = study.trials[index]
        # Another writer may have sent the run's earlier trials.
        earlier = (row for t in study.trials[:index] if t.run == trial.run for row in t.epochs)
        self._sent_epochs[trial.run].update(map(_row_digest, earlier))
        for row in trial.epochs:
            self._send_epoch(trial.number, trial.run, row)
        outcome = {
            "number": trial.number,
            "run": trial.run,
            "state": trial.state,
            "score": trial.score,
            "cost": trial.cost,
            "run_cost": study.run_costs[index],
            "cumulative_cost": float(study.cumulative_cost[index]),
            "best_so_far": float(study.best_so_far[index]),
            "predicted_cost": trial.predicted_cost,
            "acquisition_value": trial.acquisition_value,
            "think_seconds": trial.think_seconds,
        }
        values = _prefixed("values/", dict(zip(study.metrics, trial.values, strict=True)))
        self._run.log(_prefixed("trial/", outcome) | _prefixed("params/", trial.params) | values)
        self._sent_trials.add(trial.number)
        with self._ledger.open("a") as ledger:
            ledger.write(f"{trial.number}\n")

    def _close(self, exit_code: int) -> None:
        run, writer, self._run, self._writer = self._run, self._writer, None, None
        try:
            if run is not None:
                folder = Path(run.dir).parent
                run.finish(exit_code=exit_code)
        except TimeoutError:
            command = shlex.join(["wandb", "sync", str(folder)])
            _logger.warning(
                "wandb did not finish its upload in time. To send the rest: %s", command
            )
        finally:
            if writer is not None:
                writer.release()


def _summary(study: StudyRecord, targets: Sequence[float]) -> dict[str, Any]:
    summary: dict[str, Any] = {
        "area": study.area(study.total_cost, floor=study.first_score),
        "final_best": study.final_best,
        "total_cost": study.total_cost,
    }
    for target in targets:
        cost = study.cost_to_reach(target)
        # wandb reads a dot in a key as nesting.
        name = f"{target:g}".replace(".", "_")
        summary |= {f"cost_to_{name}": cost, f"reached_{name}": math.isfinite(cost)}
    return _prefixed("", summary)


def _prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values that are known, under prefixed keys."""
    return {
        prefix + key: value
        for key, value in values.items()
        if value is not None and (not isinstance(value, float) or math.isfinite(value))
    }


def _without_passwords(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_passwords(item) for key, item in value.items()}
    if isinstance(value, str):
        return hide_passwords(value)
    return [_without_passwords(item) for item in value] if isinstance(value, Sequence) else value


def _row_digest(row: Mapping[str, Any]) -> str:
    return _digest(sorted(row.items()))


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
