"""Race for the front of two objectives, on simulated cost. The same command again resumes.

Regret is the share of the best known hypervolume that the finished runs miss.
"""

import argparse
import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import optuna

import optuna_caboil
from benchmarks import race, standings
from benchmarks.protocol import MAX_TRIALS, Meter, Run, cost_grid
from benchmarks.suites.drawn import PUBLISHED_SEEDS, TUNING_SEEDS
from benchmarks.suites.generated import Generated
from benchmarks.suites.trade_offs import CORPORA, TradeOff, translation, widths
from benchmarks.tuners import TUNERS

BUDGET = 20
SUITES = {
    "widths": [str(seed) for seed in PUBLISHED_SEEDS if not Generated(seed).fine_tunes],
    "tuning": [str(seed) for seed in TUNING_SEEDS if not Generated(seed).fine_tunes],
    "translation": list(CORPORA),
}
RACERS = {
    "pruned": TUNERS["pruned"],
    "alone": TUNERS["alone"],
    "tpe-halving": TUNERS["tpe-halving"],
    "tpe": replace(TUNERS["tpe-halving"], label="Careful TPE"),
    "gp": replace(TUNERS["gp-halving"], label="Careful GPSampler"),
    "random": TUNERS["random"],
}
_RUNGS = (3 / 40, 9 / 40, 27 / 40)  # Of a full run.
_DOMINATED_BY = 1 / 6

Rule = Callable[[optuna.Trial, Run, float, float], bool]  # With the step's score and the size.


def our_rule(trial: optuna.Trial, run: Run, score: float, size: float) -> bool:
    optuna_caboil.report(trial, [score, size], run.steps)
    return not run.has_ended and optuna_caboil.should_prune(trial)


def halving_by_hand(steps: int) -> Rule:
    """At each rung, a run stops if more than a sixth of those that came so far dominate it."""
    rungs = {max(1, round(share * steps)) for share in _RUNGS}
    seen = defaultdict[int, list[tuple[float, float]]](list)

    def rule(trial: optuna.Trial, run: Run, score: float, size: float) -> bool:
        if run.has_ended or run.steps not in rungs:
            return False
        ahead = sum(best > run.best and theirs <= size for best, theirs in seen[run.steps])
        seen[run.steps].append((run.best, size))
        return ahead > _DOMINATED_BY * len(seen[run.steps])

    return rule


class FrontMeter(Meter):
    def __init__(self, trade: TradeOff) -> None:
        super().__init__(trade.task, BUDGET)
        self.trade, self.finished = trade, np.empty((0, 3))  # Moment, score and size.

    def regret(self) -> np.ndarray:
        moments, points = self.finished[:, 0], self.finished[:, 1:]
        volumes = [self.trade.volume(points[moments <= at + 1e-9]) for at in cost_grid(BUDGET)]
        return (1 - np.array(volumes) / self.trade.best_volume).clip(0, 1)

    def objective(self, rule: Rule | None, trial: optuna.Trial) -> tuple[float, float]:
        run, size = Run(self.task.train(trial)), self.trade.size(trial)
        self.start_trial()
        while not run.has_ended:
            score = run.take_step(self)
            trial.set_user_attr("cost", self.task.start_up + run.paid)
            if self.is_spent:
                trial.study.stop()
            if self.is_spent or (rule and rule(trial, run, score, size)):
                raise optuna.TrialPruned
        best = max(run.best, self.task.no_score)
        self.finished = np.vstack([self.finished, [self.spent, best, size]])
        return best, size


def run_one(job: race.Job, tables: Path) -> dict[str, Any]:
    race.quieten()
    suite, racer, name, repeat = job
    meter = FrontMeter(translation(tables, name) if suite == "translation" else widths(int(name)))
    task = meter.task
    tuner = RACERS[racer].build(10_000 * repeat + SUITES[suite].index(name), task)
    rule = halving_by_hand(task.steps) if racer == "tpe-halving" else None
    if isinstance(tuner.sampler, optuna_caboil.CABOILSampler) and task.steps > 1:
        rule = our_rule
    study = optuna.create_study(
        directions=["maximize", "minimize"], sampler=tuner.sampler, pruner=tuner.pruner
    )
    if tuner.first:
        study.enqueue_trial(tuner.first)
    study.optimize(partial(meter.objective, rule), n_trials=MAX_TRIALS)
    return race.row_of(job, meter)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, help="a folder that holds translation.csv")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=["widths", "translation"])
    parser.add_argument("--tuners", nargs="+", choices=RACERS, default=list(RACERS))
    parser.add_argument("--seeds", type=int, default=3, help="for each task")
    parser.add_argument("--jobs", type=int, default=1, help="searches to run at once")
    parser.add_argument("--out", type=Path, default=Path("results/fronts"))
    args = parser.parse_args()
    has_table = args.tables and (args.tables / "translation.csv").is_file()
    if "translation" in args.suites and not has_table:
        parser.error("the translation suite needs --tables, a folder that holds translation.csv")
    jobs = [
        (suite, racer, task, seed)
        for suite, racer in itertools.product(args.suites, args.tuners)
        for seed, task in itertools.product(range(args.seeds), SUITES[suite])
    ]
    rows = race.run_missing(jobs, partial(run_one, tables=args.tables), args.out, args.jobs)
    for suite in args.suites:
        results = standings.collect(suite, rows, RACERS, SUITES[suite])
        print(f"\n## {suite}\n\n{standings.table(results, RACERS)}")


if __name__ == "__main__":
    main()
