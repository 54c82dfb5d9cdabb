"""How much sooner several workers reach one worker's result on LCBench, on a simulated clock."""

import argparse
import heapq
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import optuna
from optuna.trial import TrialState

from benchmarks.protocol import MAX_TRIALS, regret_at
from benchmarks.standings import cost_to_reach
from benchmarks.suites import SUITES, Folders, load_task, require_data, seed_for
from benchmarks.suites.task import Task
from optuna_caboil import CABOILPruner, CABOILSampler

_BUDGET = SUITES["lcbench"].budget
_MOMENTS = np.arange(1, 100 * _BUDGET + 1) / 100


def worker(study: optuna.Study, task: Task, scores_seen: list[float]) -> Iterator[float]:
    """Run trial after trial, yielding how long each step takes before it is reported."""
    while len(study.get_trials(deepcopy=False)) < MAX_TRIALS:
        trial = study.ask()
        best, paid = -np.inf, 0.0
        for step, (score, cost, is_last) in enumerate(task.train(trial), 1):
            yield (cost - paid) / task.unit
            scores_seen.append(score)
            best, paid = max(best, score), cost
            trial.set_user_attr("cost", cost)
            trial.report(score, step)
            if not is_last and trial.should_prune():
                study.tell(trial, state=TrialState.PRUNED)
                break
        else:
            study.tell(trial, best)


def simulate(task: Task, n_workers: int, seed: int, horizon: float, pruned: bool) -> np.ndarray:
    """Regret at each of ``_MOMENTS``, with no progress after ``horizon``."""
    pruner = CABOILPruner(max_steps=task.steps) if pruned else optuna.pruners.NopPruner()
    study = optuna.create_study(
        direction="maximize", sampler=CABOILSampler(seed=seed), pruner=pruner
    )
    scores: list[float] = []
    workers = [worker(study, task, scores) for _ in range(n_workers)]
    due = sorted((next(steps), index) for index, steps in enumerate(workers))
    events = []
    while due and due[0][0] <= horizon:
        now, index = heapq.heappop(due)
        duration = next(workers[index], None)
        events.append((now, scores[-1]))
        if duration is not None:
            heapq.heappush(due, (now + duration, index))
    return regret_at(task, _MOMENTS, events)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--yahpo", type=Path, help="a clone of slds-lmu/yahpo_data")
    parser.add_argument("--workers", type=int, nargs="+", default=[8, 32])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--pruner", action="store_true", help="use CABOILPruner too")
    parser.add_argument("--out", type=Path, default=Path("results/parallel"), help="to resume from")
    args = parser.parse_args()
    folders = Folders(yahpo=args.yahpo)
    require_data(parser, folders, "lcbench")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    args.out.mkdir(parents=True, exist_ok=True)

    def regret(n_workers: int, name: str, seed: int) -> list[float]:
        path = args.out / f"{'pruned' if args.pruner else 'alone'}-{n_workers}-{name}-{seed}.json"
        if not path.exists():
            # Each worker gets time enough to show a speed-up of a third of the ideal.
            horizon = _BUDGET * min(1, 3 / n_workers)
            task = load_task("lcbench", name, folders)
            found = simulate(task, n_workers, seed_for("lcbench", name, seed), horizon, args.pruner)
            path.with_suffix(".part").write_text(json.dumps(found.tolist()))
            path.with_suffix(".part").replace(path)
        return json.loads(path.read_text())

    def mean_regret(n_workers: int) -> np.ndarray:
        tasks = SUITES["lcbench"].tasks
        return np.mean([regret(n_workers, t, s) for s in range(args.seeds) for t in tasks], axis=0)

    target = mean_regret(1)[-1]
    print(f"One worker's regret after {_BUDGET} mean full runs: {target:.3f}", flush=True)
    for n_workers in args.workers:
        curve = mean_regret(n_workers)
        time = cost_to_reach(curve, _MOMENTS, target)
        outcome = f"at {time:.2f}, {_BUDGET / time:.1f} times sooner" if time < np.inf else "never"
        print(f"{n_workers} workers reach it {outcome}; they end at {curve[-1]:.3f}", flush=True)


if __name__ == "__main__":
    main()
