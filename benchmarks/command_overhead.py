"""What a trial through ``command:`` costs beyond the command by hand, and how soon a stop acts.

    python -m benchmarks.command_overhead

Run it on an otherwise idle machine. The script sleeps through its steps, and notes when it starts
and when it prints. A run's time is from one start to the next, so it holds the sampler, the storage
and the launch. A stop's is from the line that is judged until the trial is stored as stopped, by
when its processes are gone.
"""

import argparse
import itertools
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from optuna.trial import FrozenTrial, TrialState

from benchmarks._summary import summary
from optuna_caboil.study import keys
from optuna_caboil.study.databases import load_studies

SCRIPT = """\
import math, sys, time
lr = float(sys.argv[1].removeprefix("--lr="))
with open("times", "a") as times:
    times.write(f"\\n{time.time()}")
    for step in range(1, 21):
        time.sleep(0.1)
        print(f" {time.time()}", end="", file=times, flush=True)
        print("val_loss:", (math.log10(lr) + 2) ** 2 + 1 / step)
"""
COMMAND = [sys.executable, "train.py"]
TASK = {
    "command": shlex.join(COMMAND),
    "metric": "val_loss",
    "direction": "minimize",
    "search_space": {"lr": {"type": "loguniform", "low": 1e-5, "high": 1.0}},
}


def measure(method: str | None, runs: int) -> tuple[list[list[float]], list[FrozenTrial]]:
    """Each run's start and then its steps' times, and its trial. With no method, by hand."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "train.py").write_text(SCRIPT)
        (folder / "task.yaml").write_text(yaml.safe_dump(TASK))
        search = [sys.executable, "-m", "optuna_caboil.tune", "task=task.yaml", "baseline=false"]
        search += [f"method={method}", f"n_trials={runs}"]
        for command in [search] if method else [[*COMMAND, "--lr=0.01"]] * runs:
            subprocess.run(command, cwd=folder, capture_output=True, check=True)
        lines = (folder / "times").read_text().strip().splitlines()
        trials = load_studies(str(folder / "results"))[0].trials if method else []
    return [list(map(float, line.split())) for line in lines], trials


def run_seconds(times: list[list[float]]) -> list[float]:
    return [later[0] - earlier[0] for earlier, later in itertools.pairwise(times)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=20, help="by hand, and of each search")
    runs = parser.parse_args().runs

    by_hand = run_seconds(measure(None, runs)[0])
    usual = statistics.median(by_hand)
    print(f"Seconds of a run by hand: {summary(by_hand)}", flush=True)
    extra = [seconds - usual for seconds in run_seconds(measure("random", runs)[0])]
    print(f"Seconds more as a trial, with method=random: {summary(extra)}", flush=True)

    times, trials = measure("caboil_pruned", runs)
    stops = [
        trial.datetime_complete.timestamp() - own[trial.last_step]
        for trial, own in zip(trials, times, strict=True)
        if trial.state == TrialState.PRUNED and trial.datetime_complete and trial.last_step
    ]
    thinking = [trial.user_attrs[keys.THINK_SECONDS] for trial in trials]
    print(f"Seconds until a stop has taken effect, of {len(stops)}: {summary(stops)}")
    print(f"Seconds that our sampler and pruner think for a trial: {summary(thinking)}")


if __name__ == "__main__":
    main()
