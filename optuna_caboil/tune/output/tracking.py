"""A study's progress in Weights & Biases."""

import hashlib
import json
import math
import shlex
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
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
from optuna_caboil.tune.output.quiet import say_once

_WAIT_SECONDS = 60
_OF_TRIAL = ("number", "run", "state", "score", "cost")
_OF_SAMPLER = ("predicted_cost", "acquisition_value", "think_seconds")
_OF_SEARCH = ("seed", "baseline", "warm_start", "confirm", "pause", "tolerance", "n_trials")
_OF_RESOURCES = ("budget", "timeout", "trial_timeout", "workers", "workers_per_gpu", "devices")


class Tracker:
    """Keeps one wandb run per study. A failure of wandb is one warning, never an exception.

    Of several commands on one study, one at a time writes, under a lock in the results folder. It
    reads the others' trials from the storage, and when it leaves or dies another takes over.
    """

    def __init__(self, study: Study, settings: Settings) -> None:
        self._study, self._settings = study, settings
        self._is_on = settings.wandb.mode != "disabled"
        self._held = ExitStack()
        self._ledger: Path | None = None  # The run's id, then a line for each trial that it holds.
        self._run: Any = None
        self._sent_epochs: set[str] = set()  # A resumed trial's rows begin with the earlier ones.

    def __enter__(self) -> Self:
        self.update()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.finish(exit_code=0 if error_type is None else 1)

    def finish(self, exit_code: int = 0) -> None:
        """Send the trials that the run lacks and close it. With none, no run is opened."""
        self.update(only_for_news=True)
        with self._surviving_failure():
            self._close(exit_code)

    def update(self, only_for_news: bool = False) -> None:
        """Send the trials that have ended since the last call, other commands' too."""
        with self._surviving_failure():
            if self._is_on and (ledger := self._ledger or self._become_writer()):
                self._catch_up(ledger, only_for_news)

    def log_epoch(self, trial: int, row: Mapping[str, Any]) -> None:
        """Send one epoch of a running trial, if this tracker is the one that writes."""
        if self._run is not None:
            with self._surviving_failure():
                history = history_of(self._study, storage.all_trials(self._study)[trial])
                self._send_epoch(trial, history.trials[0].number, row)

    @contextmanager
    def _surviving_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._is_on = False
            cause = "install 'optuna-caboil[wandb]'" if isinstance(error, ImportError) else error
            say_once(f"wandb failed, and the search goes on without it: {cause}")
            with suppress(Exception):
                self._close(exit_code=1)

    def _become_writer(self) -> Path | None:
        folder = self._settings.results_dir / "wandb"
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / f"caboil-{_digest(self._study.study_name)}-writer.lock", timeout=0)
        try:
            self._held.enter_context(lock)
        except Timeout:
            return None
        token = storage.study_attrs(self._study).get(keys.STUDY_TOKEN) or uuid.uuid4().hex
        storage.set_study_attr(self._study, keys.STUDY_TOKEN, token)
        self._ledger = folder / f"caboil-{_digest(token, dict(self._settings.wandb))}.txt"
        if not self._ledger.exists() or not self._ledger.read_text():
            self._ledger.write_text(f"{uuid.uuid4().hex[:16]}\n")
        return self._ledger

    def _catch_up(self, ledger: Path, only_for_news: bool) -> None:
        run_id, *sent = ledger.read_text().split()
        record = record_study(self._study)
        record = replace(record, trials=[t for t in record.trials if t.state != RUNNING])
        news = [i for i, trial in enumerate(record.trials) if str(trial.number) not in sent]
        if self._run is None:
            if only_for_news and not news:
                return
            self._open_run(run_id)
            earlier = (trial for trial in record.trials if str(trial.number) in sent)
            self._sent_epochs = {_epoch_id(t.run, row) for t in earlier for row in t.epochs}
        for index in news:
            self._send_trial(record, index)
            with ledger.open("a") as file:
                file.write(f"{record.trials[index].number}\n")
        if record.trials:
            self._run.summary.update(_summary(record, self._settings.task.keys.targets))

    def _open_run(self, run_id: str) -> None:
        import wandb

        settings = self._settings
        online = settings.wandb.mode == "online"
        shared = wandb.setup().settings  # A login does not look at a run's own settings.
        shared.login_timeout = shared.login_timeout or _WAIT_SECONDS
        config = {name: getattr(settings, name) for name in _OF_SEARCH + _OF_RESOURCES}
        config["method"] = {"name": settings.method.name, **settings.method.options}
        self._run = wandb.init(
            **dict(settings.wandb),
            id=run_id,
            resume="allow" if online else None,
            reinit="create_new",
            name=self._study.study_name,
            group=settings.method.label,
            config=_without_passwords(config | {"task": settings.task.config}),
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
        for row in trial.epochs:
            self._send_epoch(trial.number, trial.run, row)
        outcome = {name: getattr(trial, name) for name in _OF_TRIAL + _OF_SAMPLER} | {
            "run_cost": study.run_costs[index],
            "cumulative_cost": float(study.cumulative_cost[index]),
            "best_so_far": float(study.best_so_far[index]),
        }
        values = _prefixed("values/", dict(zip(study.metrics, trial.values, strict=True)))
        self._run.log(_prefixed("trial/", outcome) | _prefixed("params/", trial.params) | values)

    def _send_epoch(self, trial: int, run: int, row: Mapping[str, Any]) -> None:
        if (epoch := _epoch_id(run, row)) not in self._sent_epochs:
            self._run.log(_prefixed("epoch/", {"trial": trial, "run": run, **row}))
            self._sent_epochs.add(epoch)

    def _close(self, exit_code: int) -> None:
        run, self._run, self._ledger = self._run, None, None
        with self._held:
            if run is not None:
                command = shlex.join(["wandb", "sync", str(Path(run.dir).parent)])
                try:
                    run.finish(exit_code=exit_code)
                except TimeoutError:
                    say_once(f"wandb's upload timed out. To send the rest: {command}")


def _summary(study: StudyRecord, targets: list[float]) -> dict[str, Any]:
    summary: dict[str, Any] = {"final_best": study.final_best, "total_cost": study.total_cost}
    summary["area"] = study.area(study.total_cost, floor=study.first_score)
    for target in targets:
        name = f"{target:g}".replace(".", "_")  # wandb reads a dot in a key as nesting.
        cost = study.cost_to_reach(target)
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
    if isinstance(value, dict):
        return {key: _without_passwords(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_passwords, value))
    return hide_passwords(value) if isinstance(value, str) else value


def _epoch_id(run: int, row: Mapping[str, Any]) -> str:
    return _digest(run, sorted(row.items()))


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
