"""Epochs a minute of two real workers against one, each with a single thread.

    python -m benchmarks.worker_throughput

Run it on an otherwise idle machine with two cores or more. Both searches train the Fashion-MNIST
MLP at one width, so that every epoch is the same work. Time runs from the first trial's start to
the last one's end: it holds the sampler and the storage, but not the imports.
"""

import argparse
import os
import subprocess
import sys
import tempfile

from benchmarks._summary import summary
from optuna_caboil.study.databases import load_studies


def epochs_per_minute(workers: int, trials_each: int, epochs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        overrides = [
            *("task=fmnist", "method=caboil", "method.fidelity=null", f"task.max_epochs={epochs}"),
            *("task.search_space.module.hidden_units=null", "task.trainer.accelerator=cpu"),
            # Above this rate, runs collapse and their epochs take another time.
            "task.search_space.module.learning_rate.high=1e-3",
            *(f"workers={workers}", f"n_trials={workers * trials_each}", f"results_dir={folder}"),
        ]
        subprocess.run(
            [sys.executable, "-m", "optuna_caboil.tune", *overrides],
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        (study,) = load_studies(folder)
        trials = study.trials
    start = min(trial.datetime_start for trial in trials if trial.datetime_start)
    end = max(trial.datetime_complete for trial in trials if trial.datetime_complete)
    return 60 * sum(len(t.intermediate_values) for t in trials) / (end - start).total_seconds()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=8, help="for each worker")
    parser.add_argument("--epochs", type=int, default=3, help="of each trial")
    parser.add_argument("--repeats", type=int, default=3, help="interleaved, as speed drifts")
    options = parser.parse_args()
    ratios = []
    for _ in range(options.repeats):
        one, two = (epochs_per_minute(count, options.trials, options.epochs) for count in (1, 2))
        ratios.append(two / one)
        print(f"Epochs a minute: {one:.1f} with 1 worker, {two:.1f} with 2", flush=True)
    print(f"Two workers over one: {summary(ratios)}")


if __name__ == "__main__":
    main()
