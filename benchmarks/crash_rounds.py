"""Put searches through faults at random moments, and check that nothing is lost or counted twice.

    python -m benchmarks.crash_rounds [--postgres]

Three workers tune a command, and then two ranks a Lightning module. In each round, once another
trial has finished and a further random time has passed, there is one fault. The right score of any
configuration is known, so a run that was cut short or went on wrongly shows too.
"""

import argparse
import math
import os
import random
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import optuna
import psutil
from optuna.trial import FrozenTrial, TrialState

from benchmarks import postgres_server, stand_in_script
from benchmarks._application import (
    EPOCHS,
    SCRIPT,
    command_task,
    last_words,
    module_task,
    start_search,
)
from optuna_caboil.study import keys
from optuna_caboil.study.databases import load_studies
from optuna_caboil.study.trials import earlier_attempts, retried
from optuna_caboil.tune.storage.retries import counted_trials

_HEARTBEAT = 1
_OUTAGE_SECONDS = (0.5, 5 * _HEARTBEAT)  # Past three heartbeats, a trial looks dead.
_PATIENCE_SECONDS = 300
_BATCHES = 5


class Part(NamedTuple):
    task: dict[str, Any]
    overrides: list[str]
    score: Callable[[float], float]  # Of a full run at this rate.
    faults: dict[str, int]  # Out of 200.


_PARTS = {
    "command": Part(
        command_task(seconds=1),
        ["workers=3"],
        lambda lr: stand_in_script.loss(lr, stand_in_script.STEPS),
        {"kill child": 70, "kill keeper": 20, "kill search": 40, "kill all": 10}
        | {"SIGTERM": 10, "Ctrl-C": 10, "outage": 10},
    ),
    "module": Part(
        module_task(seconds=1, batches=_BATCHES),
        ["devices=2", "checkpoint_every=0.3"],
        lambda lr: (1 - lr) ** (EPOCHS * _BATCHES),
        {"kill rank": 20, "device fault": 3, "kill search": 5, "SIGTERM": 2},
    ),
}


class Search:
    def __init__(
        self, folder: Path, name: str, method: str, server: postgres_server.Server | None
    ) -> None:
        self.part, self._name, self._folder, self._server = _PARTS[name], name, folder, server
        self._file = folder / "studies.db"
        self._url = f"sqlite:///{self._file}"
        if server is not None:
            self._url = f"postgresql+psycopg://tuner@{server.address}"
        self._overrides = [f"method={method}", f"storage={self._url}", f"heartbeat={_HEARTBEAT}"]
        self._study: optuna.Study | None = None
        self.process: subprocess.Popen[bytes] | None = None

    def start(self, n_trials: int) -> subprocess.Popen[bytes]:
        overrides = [*self._overrides, *self.part.overrides, f"n_trials={n_trials}"]
        self.process = start_search(self._folder, self.part.task | {"name": self._name}, *overrides)
        return self.process

    def trials(self) -> list[FrozenTrial]:
        """Past Optuna's cache, which would hide a change to a finished trial."""
        if self._study is None:
            with suppress(ValueError):  # The database does not exist yet.
                own = (s for s in load_studies(self._url) if s.study_name.startswith(self._name))
                self._study = next(own, None)
        if self._study is None:
            return []
        storage = getattr(self._study._storage, "_backend", self._study._storage)
        return storage.get_all_trials(self._study._study_id, deepcopy=False)

    def wait_for_a_result(self) -> None:
        def count() -> int:
            return (self._folder / "log.txt").read_text().count(" finished: ")

        deadline, before = time.monotonic() + _PATIENCE_SECONDS, count()
        while count() == before:
            if time.monotonic() > deadline or (self.process and self.process.poll() is not None):
                sys.exit(f"The search stalled:\n{last_words(self._folder)}")
            time.sleep(0.1)

    def suffer(self, fault: str, rng: random.Random) -> None:
        assert self.process is not None
        if fault == "device fault":
            (self._folder / "fault").touch()
        elif fault == "outage":
            self._take_database_away(rng.uniform(*_OUTAGE_SECONDS))
        elif fault in ("kill child", "kill keeper", "kill rank"):
            while not self._kill_one(fault, rng):  # None is there between two trials.
                time.sleep(0.05)
        else:
            below = psutil.Process(self.process.pid).children(recursive=True)
            gentle = {"SIGTERM": signal.SIGTERM, "Ctrl-C": signal.SIGINT}
            self.process.send_signal(gentle.get(fault, signal.SIGKILL))
            for process in below if fault == "kill all" else ():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()
            self.process = None

    def stop(self) -> None:
        if self.process is not None:
            self.process.terminate()
            self.process.wait()

    def survivors(self) -> int:
        working = psutil.process_iter(["cwd"])
        return sum(process.info["cwd"] == str(self._folder) for process in working)

    def _kill_one(self, fault: str, rng: random.Random) -> bool:
        assert self.process is not None
        with suppress(psutil.NoSuchProcess, IndexError, ValueError):
            below = psutil.Process(self.process.pid).children(recursive=fault != "kill keeper")
            if fault == "kill rank":
                rank = int((self._folder / f"rank-{rng.randrange(2)}").read_text())
                below = [process for process in below if process.pid == rank]
            elif fault == "kill child":
                below = [process for process in below if process.cmdline()[1:2] == [str(SCRIPT)]]
            rng.choice(below).kill()
            return True
        return False

    def _take_database_away(self, seconds: float) -> None:
        if self._server is None:  # A file has no outage, but another program can hold it.
            with closing(sqlite3.connect(self._file, timeout=60)) as connection:
                connection.execute("BEGIN EXCLUSIVE")
                time.sleep(seconds)
        else:
            self._server.crash()
            time.sleep(seconds)
            self._server.start()
            self._study = None


def counted_twice(trial: FrozenTrial, devices: int) -> bool:
    """Whether a trial is charged for more seconds than it existed, as by an inherited cost."""
    lifetime = 0.0 if trial.duration is None else trial.duration.total_seconds()
    return trial.user_attrs.get(keys.COST, 0.0) > devices * lifetime


def run_rounds(search: Search, share: float, rng: random.Random) -> bool:
    finished: dict[int, FrozenTrial] = {}
    faults = [f for f, count in search.part.faults.items() for _ in range(round(count * share))]
    rng.shuffle(faults)
    for number, fault in enumerate(faults, 1):
        if search.process is None:
            search.start(n_trials=100_000)
        search.wait_for_a_result()
        finished = {t.number: t for t in search.trials() if t.state.is_finished()} | finished
        time.sleep(rng.uniform(0, 1))
        search.suffer(fault, rng)
        print(f"Round {number}: {fault} after {len(finished)} trials", flush=True)

    search.stop()
    n_trials = len(counted_trials(search.trials())) + 10
    status = search.start(n_trials).wait()
    trials, devices = search.trials(), 2 if "devices=2" in search.part.overrides else 1
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    right = [search.part.score(*trial.params.values()) for trial in complete]
    run_again = retried(trials)
    ended = [t for t in trials if t.state == TrialState.FAIL and t.number not in run_again]
    ended = [t for t in ended if t.params and "CUDA" not in t.user_attrs.get(keys.ERROR, "")]
    given_up = sum(bool(trial.system_attrs.get(keys.HAS_DIED)) for trial in ended)
    findings = {
        "exit status of the last command": status,
        "finished trials lost or changed": sum(trials[n] != t for n, t in finished.items()),
        "wrong scores": sum(
            not math.isclose(trial.values[0], score, rel_tol=1e-4)
            for trial, score in zip(complete, right, strict=True)
        ),
        "runs that one kill ended for good": len(ended) - given_up,
        "costs counted twice": sum(counted_twice(trial, devices) for trial in trials),
        "trials left running": sum(trial.state == TrialState.RUNNING for trial in trials),
        "trials short of or beyond n_trials": abs(len(counted_trials(trials)) - n_trials),
        "processes left": search.survivors(),
    }
    retries = sum(bool(earlier_attempts(trial)) for trial in trials)
    print(f"Faults: {dict(Counter(faults))}")
    print(
        f"{len(complete)} finished trials, {retries} retries, {given_up} given up after two kills"
    )
    for name, count in findings.items():
        print(f"{name}: {count}", flush=True)
    return not any(findings.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--faults", type=int, default=200, help="in both parts together")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=list(_PARTS))
    parser.add_argument("--method", default="random", help="ours take seconds to start again")
    parser.add_argument("--postgres", action="store_true", help="on a server of its own")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", help="an empty one, in which the results and the logs stay")
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    rng, passed = random.Random(options.seed), True
    with ExitStack() as stack:
        root = options.folder or stack.enter_context(tempfile.TemporaryDirectory())
        server = None
        if options.postgres:
            password = os.environ["PGPASSWORD"] = os.urandom(8).hex()
            server = stack.enter_context(postgres_server.running(password))
        for name in options.parts:
            (folder := Path(root, name).resolve()).mkdir(parents=True)
            search = Search(folder, name, options.method, server)
            stack.callback(search.stop)
            passed &= run_rounds(search, options.faults / 200, rng)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
