"""Put a search through faults at random moments, and check that nothing is lost or counted twice.

    python -m benchmarks.crash_rounds [--postgres]

Two workers tune a stand-in model. In each round, once another trial has finished and a further
random time has passed, there is a kill, a signal, a device fault or an outage of the database.
"""

import argparse
import os
import random
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import optuna
import psutil
from optuna.trial import FrozenTrial, TrialState

from benchmarks import postgres_server
from benchmarks.stand_in import FAULT, last_words, start_search
from optuna_caboil.study import keys
from optuna_caboil.study.databases import load_studies
from optuna_caboil.study.table import Reader
from optuna_caboil.study.trials import earlier_attempts
from optuna_caboil.tune.storage.retries import counted_trials

_FAULTS = ("kill", "signal", "device fault", "outage")
_VICTIMS = ("worker", "worker", "worker", "workers", "parent", "all")
_HEARTBEAT = 2
_OUTAGE_SECONDS = (1, 5 * _HEARTBEAT)  # Past three heartbeats, a trial looks dead.
_PATIENCE_SECONDS = 600


class Search:
    def __init__(
        self, folder: Path, method: str, server: postgres_server.Server | None, *overrides: str
    ) -> None:
        self._folder, self._server = folder, server
        self._url = f"sqlite:///{folder}/studies.db"
        if server is not None:
            self._url = f"postgresql+psycopg://tuner@{server.address}"
        self._overrides = [f"method={method}", f"storage={self._url}", f"heartbeat={_HEARTBEAT}"]
        self._overrides += [
            "workers=2",
            "task.module.epoch_seconds=0.5",
            "checkpoint_every=1",
            *overrides,
        ]
        self._study: optuna.Study | None = None
        self.process: subprocess.Popen[bytes] | None = None

    def start(self, n_trials: int) -> subprocess.Popen[bytes]:
        self.process = start_search(self._folder, *self._overrides, f"n_trials={n_trials}")
        return self.process

    def trials(self) -> list[FrozenTrial]:
        """Past Optuna's cache, which would hide a change to a finished trial."""
        if self._study is None:
            with suppress(ValueError):  # The study does not exist yet.
                (self._study,) = load_studies(self._url)
        if self._study is None:
            return []
        storage = getattr(self._study._storage, "_backend", self._study._storage)
        return storage.get_all_trials(self._study._study_id, deepcopy=False)

    def wait_for_a_result(self) -> None:
        def count() -> int:
            return sum(trial.value is not None for trial in self.trials())

        deadline, before = time.monotonic() + _PATIENCE_SECONDS, count()
        while count() == before:
            if time.monotonic() > deadline or (self.process and self.process.poll() is not None):
                sys.exit(f"The search stalled:\n{last_words(self._folder)}")
            time.sleep(2)

    def suffer(self, fault: str, rng: random.Random) -> None:
        if fault == "device fault":
            (self._folder / FAULT).touch()
        elif fault == "outage":
            self._take_database_away(rng.uniform(*_OUTAGE_SECONDS))
        else:
            gentle = rng.choice([signal.SIGTERM, signal.SIGINT])
            self._send(signal.SIGKILL if fault == "kill" else gentle, rng)

    def stop(self) -> None:
        if self.process is not None:
            self.process.terminate()
            self.process.wait()

    def _send(self, number: int, rng: random.Random) -> None:
        assert self.process is not None
        parent = psutil.Process(self.process.pid)
        workers = parent.children()
        victims = {
            "worker": rng.sample(workers, min(1, len(workers))),
            "workers": workers,
            "parent": [parent],
            "all": [parent, *workers],
        }["all" if number == signal.SIGINT else rng.choice(_VICTIMS)]  # As a terminal sends it.
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.send_signal(number)
        if parent in victims:
            self.process.wait()
            self.process = None

    def _take_database_away(self, seconds: float) -> None:
        if self._server is None:  # A file has no outage, but another program can hold it.
            with closing(sqlite3.connect(self._folder / "studies.db", timeout=60)) as connection:
                connection.execute("BEGIN EXCLUSIVE")
                time.sleep(seconds)
        else:
            self._server.crash()
            time.sleep(seconds)
            self._server.start()
            self._study = None


def counted_twice(trial: FrozenTrial) -> bool:
    """Whether a trial is charged for more seconds than it existed, as by an inherited cost."""
    lifetime = 0.0 if trial.duration is None else trial.duration.total_seconds()
    return trial.user_attrs.get(keys.COST, 0.0) > lifetime


def run_rounds(search: Search, rounds: int, rng: random.Random) -> bool:
    finished: dict[int, FrozenTrial] = {}
    faults = rng.choices(_FAULTS, k=rounds)
    for number, fault in enumerate(faults, 1):
        if search.process is None:
            search.start(n_trials=100_000)
        search.wait_for_a_result()
        time.sleep(rng.uniform(0, 2))
        seen = {trial.number: trial for trial in search.trials() if trial.state.is_finished()}
        finished = seen | finished
        search.suffer(fault, rng)
        print(f"Round {number}: {fault} after {len(finished)} trials", flush=True)

    search.stop()
    n_trials = len(counted_trials(search.trials())) + 10
    status = search.start(n_trials).wait()
    trials = search.trials()
    errors = sum(keys.ERROR in trial.user_attrs for trial in trials)
    findings = {
        "exit status of the last run": status,
        "finished trials lost or changed": sum(trial not in trials for trial in finished.values()),
        "costs counted twice": sum(map(counted_twice, trials)),
        "trials blamed beyond one a device fault": max(errors - faults.count("device fault"), 0),
        "trials left running": sum(trial.state == TrialState.RUNNING for trial in trials),
        "trials short of or beyond n_trials": abs(len(counted_trials(trials)) - n_trials),
    }
    retries = sum(bool(earlier_attempts(trial)) for trial in trials)
    print(f"Faults: {dict(Counter(faults))}")
    cost = Reader(1).read(trials).tally.total
    print(f"{len(trials)} trials, {retries} retries, cost {cost:.1f} s")
    for name, count in findings.items():
        print(f"{name}: {count}")
    return not any(findings.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--method", default="caboil_pruned")
    parser.add_argument("--postgres", action="store_true", help="on a server of its own")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", help="an empty one, in which the results and the log stay")
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with ExitStack() as stack:
        folder = options.folder or stack.enter_context(tempfile.TemporaryDirectory())
        server = None
        if options.postgres:
            password = os.environ["PGPASSWORD"] = os.urandom(8).hex()
            server = stack.enter_context(postgres_server.running(password))
        search = Search(Path(folder).resolve(), options.method, server)
        stack.callback(search.stop)
        passed = run_rounds(search, options.rounds, random.Random(options.seed))
    sys.exit(not passed)


if __name__ == "__main__":
    main()
