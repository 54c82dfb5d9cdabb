"""Kill a search again and again, and measure how much training each kill costs a worker.

    python -m benchmarks.lost_training

Two workers tune a stand-in model whose epochs are longer than ``checkpoint_every``. Each kill -9
hits one worker, both, the command or all three, at a random moment. A fit's loss is the time from
the first of its steps that was trained again to the end of its last step.
"""

import argparse
import itertools
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import optuna
from optuna.trial import TrialState

from benchmarks.crash_rounds import Search
from benchmarks.stand_in import last_words
from optuna_caboil.study.trials import retried
from optuna_caboil.tune.storage.retries import counted_trials

_JOURNAL = "steps.txt"
_EPOCH_SECONDS, _BATCHES, _EPOCHS = 3.0, 30, 4
_PATIENCE_SECONDS = 300


def losses(journal: Path) -> list[float]:
    """The seconds lost by each fit of which a later one trained some steps again."""
    runs: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for line in journal.read_text().splitlines():
        run, fit, step, began = line.split()
        runs[run][fit][int(step)] = float(began)
    lost = []
    for fits in runs.values():
        for earlier, later in itertools.pairwise(fits.values()):
            if repeated := [began for step, began in earlier.items() if step >= min(later)]:
                lost.append(max(repeated) - min(repeated) + _EPOCH_SECONDS / _BATCHES)
    return lost


def wait_for_training(folder: Path) -> None:
    journal, deadline = folder / _JOURNAL, time.monotonic() + _PATIENCE_SECONDS
    time.sleep(1)  # For the last steps of workers whose command was killed.
    size = journal.stat().st_size
    while journal.stat().st_size == size:
        if time.monotonic() > deadline:
            sys.exit(f"The search stalled:\n{last_words(folder)}")
        time.sleep(0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--every", type=float, default=2.0, help="checkpoint_every, in seconds")
    parser.add_argument("--method", default="caboil_pruned")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rng = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        (folder / _JOURNAL).touch()
        module = {"epoch_seconds": _EPOCH_SECONDS, "batches": _BATCHES, "journal": _JOURNAL}
        overrides = [f"task.module.{key}={value}" for key, value in module.items()]
        overrides += [f"task.max_epochs={_EPOCHS}", f"checkpoint_every={options.every}"]
        search = Search(folder, options.method, None, *overrides)
        try:
            for _ in range(options.kills):
                if search.process is None:
                    search.start(n_trials=100_000)
                wait_for_training(folder)
                time.sleep(rng.uniform(0, _EPOCH_SECONDS * _EPOCHS))
                search.suffer("kill", rng)
            search.stop()
            status = search.start(len(counted_trials(search.trials())) + 4).wait()
        finally:
            search.stop()
        trials, lost = search.trials(), losses(folder / _JOURNAL)

    killed = {trial.number for trial in trials if trial.state == TrialState.FAIL}
    given_up = killed - retried(trials)
    print(f"{options.kills} kills and a last stop ended {len(killed)} of {len(trials)} trials.")
    print(f"Runs given up: {len(given_up)}. Exit status of the last command: {status}.")
    print(
        f"{len(lost)} fits lost training: {statistics.mean(lost or [0]):.2f} s on average and "
        f"{max(lost, default=0):.2f} s at most, with checkpoint_every={options.every:g}."
    )
    sys.exit(bool(status or given_up) or max(lost, default=0) > options.every)


if __name__ == "__main__":
    main()
