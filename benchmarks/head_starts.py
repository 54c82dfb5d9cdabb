"""What a default or an earlier study saves, against a cold search. The same command resumes."""

import argparse
import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.pruners import NopPruner
from optuna.samplers import BaseSampler, RandomSampler, TPESampler

from benchmarks import race, standings
from benchmarks.protocol import Meter, OptunaTuner, cost_grid
from benchmarks.suites import SUITES, Folders, load_task, require_data, seed_for
from optuna_caboil import CABOILPruner, CABOILSampler

COLD = "pruned"  # As in the race, whose searches are reused.
_SUITES = ("generated", "recorded", "lcbench")
_EARLIER_RUNS = 30
_RANDOM_RUNS = 200
_EARLIER_SEEDS = 1_000_003  # Apart from those of the searches.


class Case(NamedTuple):
    suite: str
    task: str
    repeat: int
    folders: Folders

    def full_runs(self, sampler: BaseSampler, count: int) -> optuna.Study:
        meter = Meter(load_task(self.suite, self.task, self.folders), math.inf)
        return OptunaTuner(sampler, NopPruner()).search(meter, count)


@cache
def earlier_study(case: Case) -> optuna.Study:
    seed = _EARLIER_SEEDS + seed_for(case.suite, case.task, case.repeat)
    return case.full_runs(TPESampler(seed=seed), _EARLIER_RUNS)


def sibling_study(case: Case) -> optuna.Study:
    """That of the task whose parameters are most alike; of equals, the next in the suite."""
    tasks = SUITES[case.suite].tasks
    at = tasks.index(case.task)

    def names(task: str) -> set[str]:
        trials = earlier_study(case._replace(task=task, repeat=0)).trials
        return {name for trial in trials for name in trial.params}

    own = names(case.task)
    others = tasks[at + 1 :] + tasks[:at]
    sibling = max(others, key=lambda task: len(names(task) & own) / len(names(task) | own))
    return earlier_study(case._replace(task=sibling))


def upside_down(study: optuna.Study) -> optuna.Study:
    turned = optuna.create_study(direction="maximize")
    for trial in study.trials:
        trial.value = None if trial.value is None else -trial.value
        trial.intermediate_values = {s: -v for s, v in trial.intermediate_values.items()}
        turned.add_trial(trial)
    return turned


@cache
def _ranked_configs(case: Case) -> list[dict[str, Any]]:
    trials = case.full_runs(RandomSampler(_EARLIER_SEEDS), _RANDOM_RUNS).trials
    trials.sort(key=lambda trial: math.inf if trial.value is None else -trial.value)
    return [trial.params for trial in trials]


def default_from(tenth: int, case: Case) -> dict[str, Any]:
    """A random configuration from the best tenth, 0, to the worst, 9."""
    rng = np.random.default_rng(seed_for(case.suite, case.task, case.repeat))
    size = _RANDOM_RUNS // 10
    return _ranked_configs(case._replace(repeat=0))[tenth * size + int(rng.integers(size))]


class Start(NamedTuple):
    label: str
    options: Callable[[Case], dict[str, Any]]
    budget_share: float = 1.0


STARTS = {
    COLD: Start("Nothing", lambda case: {}),
    "same": Start("The same task's study", lambda case: {"warm_start": earlier_study(case)}, 0.5),
    "sibling": Start("A sibling task's study", lambda case: {"warm_start": sibling_study(case)}),
    "good": Start("A good default", lambda case: {"default_params": default_from(0, case)}),
    "upside-down": Start(
        "A study turned upside down", lambda case: {"warm_start": upside_down(earlier_study(case))}
    ),
    "bad": Start("A bad default", lambda case: {"default_params": default_from(9, case)}),
}


def run_one(job: race.Job, folders: Folders) -> dict[str, Any]:
    race.quieten()
    suite, start, name, repeat = job
    task = load_task(suite, name, folders)
    options = STARTS[start].options(Case(suite, name, repeat, folders))
    sampler = CABOILSampler(seed=seed_for(suite, name, repeat), **options)
    meter = Meter(task, STARTS[start].budget_share * SUITES[suite].budget)
    OptunaTuner(sampler, CABOILPruner(max_steps=task.steps)).search(meter)
    return race.row_of(job, meter)


def table(suite: str, rows: Sequence[dict[str, Any]]) -> str:
    results = standings.collect(suite, rows, STARTS)
    cold, budget = results[COLD], SUITES[suite].budget
    lines = [
        "| Given | Seeds | Area | Change | Share of the cost to the cold search's final regret |",
        "|---|---|---|---|---|",
    ]
    for name, result in results.items():
        seeds = min(result.regret.shape[1], cold.regret.shape[1])
        areas, cold_areas = (r.regret[:, :seeds].mean(axis=2) for r in (result, cold))
        changes, goal = areas - cold_areas, cold.regret[:, :seeds, -1].mean()
        curve = result.regret[:, :seeds].mean(axis=(0, 1))
        cost = standings.cost_to_reach(curve, cost_grid(budget), goal + 1e-12)
        cells = ["", ""]
        if STARTS[name].budget_share == 1:
            change = f"{changes.mean():+.3f} ± {standings.standard_error(changes):.3f}"
            cells = [f"{areas.mean():.3f}", f"{change} ({changes.mean() / cold_areas.mean():+.0%})"]
        share = f"{cost / budget:.2f}" if cost < math.inf else f"over {STARTS[name].budget_share:g}"
        lines.append(f"| {' | '.join([STARTS[name].label, str(seeds), *cells, share])} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curves", type=Path, help="the folder of the recorded runs")
    parser.add_argument("--yahpo", type=Path, help="a clone of slds-lmu/yahpo_data")
    parser.add_argument("--suites", nargs="+", choices=_SUITES, default=_SUITES)
    parser.add_argument("--seeds", type=int, default=5, help="for each task")
    parser.add_argument("--jobs", type=int, default=1, help="searches to run at once")
    parser.add_argument("--out", type=Path, default=Path("results/races"))
    args = parser.parse_args()
    folders = Folders(args.curves, args.yahpo)
    for suite in args.suites:
        require_data(parser, folders, suite)
    jobs = [
        (suite, start, task, seed)
        for suite in args.suites
        for start, seed, task in itertools.product(STARTS, range(args.seeds), SUITES[suite].tasks)
    ]
    rows = race.run_missing(jobs, partial(run_one, folders=folders), args.out, args.jobs)
    for suite in args.suites:
        print(f"\n## {SUITES[suite].title}\n\n{table(suite, rows)}")


if __name__ == "__main__":
    main()
