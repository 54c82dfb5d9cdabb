"""Kill a search's processes at random moments, and check that nothing is lost or counted twice.

    python -m benchmarks.crash_rounds

Two workers tune the modular-addition task. In each round, once another trial has finished and a
further random time has passed, a worker, both workers, the parent or all of them get SIGKILL. Needs
Linux.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.analysis._databases import load_studies
from optuna_caboil.study import costs, keys
from optuna_caboil.tune.storage.retries import counted_trials

_VICTIMS = ("one worker", "one worker", "both workers", "the parent", "all processes")
_PATIENCE_SECONDS = 600


class Search:
    def __init__(self, folder: Path, method: str) -> None:
        self._folder = folder
        self._command = [sys.executable, "-m", "optuna_caboil.tune", "task=modular"]
        self._command += ["task.max_epochs=10", f"method={method}", "workers=2", "heartbeat=2"]
        self.process: subprocess.Popen[bytes] | None = None

    def start(self, n_trials: int) -> subprocess.Popen[bytes]:
        with (self._folder / "log.txt").open("ab") as log:
            self.process = subprocess.Popen(
                [*self._command, f"n_trials={n_trials}", f"results_dir={self._folder}"],
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self.process

    def trials(self) -> list[FrozenTrial]:
        with suppress(ValueError):  # The database does not exist yet.
            return [trial for study in load_studies(self._folder) for trial in study.trials]
        return []

    def wait_for_results(self, count: int) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while sum(trial.value is not None for trial in self.trials()) < count:
            if time.monotonic() > deadline or (self.process and self.process.poll() is not None):
                sys.exit(f"The search stalled:\n{(self._folder / 'log.txt').read_text()[-2000:]}")
            time.sleep(1)

    def kill(self, victim: str, rng: random.Random) -> None:
        assert self.process is not None
        parent = self.process.pid
        children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
        workers = list(map(int, children))
        pids = {
            "one worker": rng.sample(workers, min(1, len(workers))),
            "both workers": workers,
            "the parent": [parent],
            "all processes": [parent, *workers],
        }[victim]
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        if parent in pids:
            self.process.wait()
            self.process = None

    def stop(self) -> None:
        if self.process is not None:
            self.process.terminate()
            self.process.wait()


def counted_twice(trial: FrozenTrial) -> bool:
    """Whether a trial is charged for more seconds than it existed, as by an inherited cost."""
    lifetime = 0.0 if trial.duration is None else trial.duration.total_seconds()
    return trial.user_attrs.get(keys.COST, 0.0) > lifetime


def run_rounds(search: Search, rounds: int, rng: random.Random) -> bool:
    finished: dict[int, FrozenTrial] = {}
    for number in range(1, rounds + 1):
        if search.process is None:
            search.start(n_trials=100_000)
        search.wait_for_results(2 + sum(trial.value is not None for trial in search.trials()))
        time.sleep(rng.uniform(0, 2))
        seen = {trial.number: trial for trial in search.trials() if trial.state.is_finished()}
        finished = seen | finished
        victim = rng.choice(_VICTIMS)
        search.kill(victim, rng)
        print(f"Round {number}: killed {victim} after {len(finished)} trials", flush=True)

    search.stop()
    n_trials = len(counted_trials(search.trials())) + 10
    status = search.start(n_trials).wait()
    trials = search.trials()
    retries = [trial for trial in trials if "failed_trial" in trial.system_attrs]
    faults = {
        "exit status of the last run": status,
        "finished trials lost or changed": sum(trial not in trials for trial in finished.values()),
        "costs counted twice": sum(map(counted_twice, trials)),
        "trials left running": sum(trial.state == TrialState.RUNNING for trial in trials),
        "trials short of or beyond n_trials": abs(len(counted_trials(trials)) - n_trials),
    }
    print(f"{len(trials)} trials, {len(retries)} retries, cost {costs.total_cost(trials):.1f} s")
    for name, count in faults.items():
        print(f"{name}: {count}")
    return not any(faults.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--method", default="caboil_pruned")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        search = Search(Path(folder), options.method)
        try:
            passed = run_rounds(search, options.rounds, random.Random(options.seed))
        finally:
            search.stop()
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
