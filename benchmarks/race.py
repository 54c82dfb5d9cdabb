"""Race our samplers against Optuna's, on simulated cost. The same command again resumes."""

import argparse
import itertools
import json
import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import optuna
import torch

from benchmarks import standings
from benchmarks.protocol import MAX_TRIALS, Meter
from benchmarks.suites import SUITES, Folders, load_task, require_data, seed_for
from benchmarks.suites.boosting import Boosting
from benchmarks.tuners import PEERS, RACES, TUNERS

Job = tuple[str, str, str, int]  # Suite, tuner, task and seed.
_KEY = ("suite", "tuner", "task", "seed")


def quieten() -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    torch.set_num_threads(1)


def run_one(job: Job, folders: Folders, budget: int | None = None) -> dict[str, Any]:
    quieten()
    suite, tuner, name, seed = job
    entry = TUNERS[tuner]
    task = load_task(suite, name, folders).with_ranges(entry.reach)
    meter = Meter(task, budget or SUITES[suite].budget)
    most_trials = round(MAX_TRIALS * max(meter.budget / 20, 1))
    entry.build(seed_for(suite, name, seed), task).search(meter, most_trials)
    # Finding that out takes several times the search's own training, so peers are spared it.
    if isinstance(task, Boosting) and tuner not in PEERS:
        return {"stopped_its_winner": meter.stopped_its_winner()} | row_of(job, meter)
    return row_of(job, meter)


def row_of(job: Job, meter: Meter) -> dict[str, Any]:
    result = {"trials": meter.trials, "regret": [float(f"{r:.4g}") for r in meter.regret()]}
    return dict(zip(_KEY, job, strict=True)) | result


def read(path: Path) -> list[dict[str, Any]]:
    """The finished searches. A line that a crash cut short is run again."""
    lines = path.read_text().splitlines() if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("]}")]


def run_missing(
    jobs: Sequence[Job], run: Callable[[Job], dict[str, Any]], folder: Path, processes: int
) -> list[dict[str, Any]]:
    """Run the searches that the folder does not hold yet, and return all that it then holds."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "searches.jsonl"
    done = {tuple(row[key] for key in _KEY) for row in read(path)}
    jobs = [job for job in jobs if job not in done]
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        for count, row in enumerate((pool.map if processes > 1 else map)(run, jobs), 1):
            with path.open("a") as file:
                file.write("\n" + json.dumps(row))
            print(f"{count}/{len(jobs)}", *(row[key] for key in _KEY), flush=True)
    return read(path)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curves", type=Path, help="the folder of the recorded runs")
    parser.add_argument("--yahpo", type=Path, help="a clone of slds-lmu/yahpo_data")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(RACES))
    parser.add_argument("--tuners", nargs="+", choices=TUNERS, metavar="NAME", help="%(choices)s")
    parser.add_argument("--seeds", type=int, help="for each task (default: the suite's own)")
    parser.add_argument(
        "--budget", type=int, choices=(5, 10, 50), help="instead of the suite's own"
    )
    parser.add_argument("--jobs", type=int, default=1, help="searches to run at once")
    parser.add_argument("--out", type=Path, default=Path("results/races"))
    args = parser.parse_args()
    args.out /= f"budget-{args.budget}" if args.budget else ""
    args.folders = Folders(args.curves, args.yahpo)
    for suite in args.suites:
        require_data(parser, args.folders, suite)
    return args


def main() -> None:
    args = parse()
    jobs = [
        (suite, tuner, task, seed)
        for suite in args.suites
        for tuner in args.tuners or RACES[suite.removesuffix("-tuning")]
        for seed, task in itertools.product(
            range(args.seeds or SUITES[suite].seeds), SUITES[suite].tasks
        )
    ]
    run = partial(run_one, folders=args.folders, budget=args.budget)
    rows = run_missing(jobs, run, args.out, args.jobs)
    for suite in args.suites:
        results = standings.collect(suite, rows)
        print(f"\n## {SUITES[suite].title}\n\n{standings.table(results)}")
        if savings := standings.table_of_savings(results):
            print(f"\nThe share of a peer's cost that reaches its regret:\n\n{savings}")
        if suite.startswith("generated") and args.budget != 5:
            print(f"\nBy kind, budget 10:\n\n{standings.table_by_kind(suite, results, 10)}")
        standings.draw(suite, results, args.out / f"{suite}.png")
        print(f"\nWrote {args.out / suite}.png")


if __name__ == "__main__":
    main()
