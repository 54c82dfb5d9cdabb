"""Race on real fine-tunings of pretrained models. The same command again resumes.

It needs the Hugging Face hub, Fashion-MNIST and Debian's `fortunes`. Tune the policy on `topics`
only: the other tasks are the published ones.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks import race
from benchmarks.protocol import Meter, best_at, cost_grid
from benchmarks.standings import cost_to_reach, markdown, standard_error
from benchmarks.suites.pretrained import Clothes, StarTrek, Topics
from benchmarks.suites.task import Task
from benchmarks.tuners import TUNERS

TASKS: dict[str, Callable[[Path], Task]] = {
    "clothes": lambda fortunes: Clothes(),
    "star-trek": StarTrek,
    "topics": Topics,
}
_BUDGETS = (2, 5, 10)


def best_losses(task: Task, tuner: str, seed: int, out: Path) -> np.ndarray:
    """At each moment of the cost grid."""
    if not (path := out / f"{tuner}-{seed}.json").exists():
        meter = Meter(task, max(_BUDGETS))
        TUNERS[tuner].build(seed, task).search(meter)
        out.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(meter.events))
    return -best_at(cost_grid(max(_BUDGETS)), json.loads(path.read_text()))


def table(losses: dict[str, np.ndarray]) -> str:
    """Of each tuner's ``(seeds, moments)`` losses. The first is ours."""
    moments, ours = cost_grid(max(_BUDGETS)), next(iter(losses.values())).mean(axis=0)
    rows = [["Tuner", *(f"Best loss, budget {b}" for b in _BUDGETS), "Our cost to its last"]]
    for name, own in losses.items():
        ends = [own[None, :, len(cost_grid(budget)) - 1] for budget in _BUDGETS]
        cells = [f"{end.mean():.3f} ± {standard_error(end):.3f}" for end in ends]
        cost = cost_to_reach(ours, moments, own.mean(axis=0)[-1])
        rows.append([TUNERS[name].label, *cells, f"{cost:.1f}"])
    return markdown(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fortunes", type=Path, default=Path("/usr/share/games/fortunes"))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=["clothes", "star-trek"])
    parser.add_argument(
        "--tuners", nargs="+", choices=TUNERS, default=["pruned", "expert-tpe-halving"]
    )
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("results/fine_tuning"))
    args = parser.parse_args()
    race.quieten()
    for name in args.tasks:
        task, out = TASKS[name](args.fortunes), args.out / name
        losses = {
            tuner: np.array([best_losses(task, tuner, seed, out) for seed in range(args.seeds)])
            for tuner in args.tuners
        }
        print(f"\n## {name}\n\n{table(losses)}")


if __name__ == "__main__":
    main()
