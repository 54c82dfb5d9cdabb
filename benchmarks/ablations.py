"""What each number of the policy earns. The same command again resumes.

Each search changes a random fifth of the settings at once, and a regression tells their effects
apart. That needs far fewer searches than changing one at a time.
"""

import argparse
import itertools
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import race
from benchmarks.protocol import Meter
from benchmarks.suites import SUITES, Folders, load_task, require_data, seed_for
from benchmarks.tuners import TUNERS
from optuna_caboil.policy.settings import Settings

CHANGES = {
    "first_check": 1 / 2,
    "optimism": 0,
    "spared_share": 0,
    "spared_until": 1,
    "clear_signal": 0,
    "false_starts": 0,
    "hedge_after": 10_000,
    "opening_runs": 0,
    "rate_step": 0.1,
    "candidates": 4,
    "reach": 1,
    "trusted_skill": 1,
    "margin": 0,
    "bold_for": 10_000,
    "refining_share": 0,
    "rate_importance": 0,
    "coupling": 0,
    "bowl": 0,
}
_CHANGED_SHARE = 0.2


def changes_of(task: str, seed: int) -> np.ndarray:
    rng = np.random.default_rng([zlib.crc32(task.encode()), seed])
    return rng.random(len(CHANGES)) < _CHANGED_SHARE


def settings_with(changes: dict[str, Any]) -> Settings:
    usual = Settings()
    of_prior = {name: value for name, value in changes.items() if hasattr(usual.prior, name)}
    others = {name: value for name, value in changes.items() if name not in of_prior}
    return replace(usual, prior=replace(usual.prior, **of_prior), **others)


def run_one(job: race.Job, folders: Folders, budget: int | None) -> dict[str, Any]:
    race.quieten()
    suite, tuner, name, seed = job
    changes = dict(itertools.compress(CHANGES.items(), changes_of(name, seed)))
    entry = replace(TUNERS[tuner], settings=settings_with(changes))
    task = load_task(suite, name, folders).with_ranges(entry.reach)
    meter = Meter(task, budget or SUITES[suite].budget)
    entry.build(seed_for(suite, name, seed), task).search(meter)
    return race.row_of(job, meter)


def table(rows: list[dict[str, Any]]) -> str:
    """The rise in area that each change brings, with its standard error."""
    tasks = np.array([row["task"] for row in rows])
    changed = np.array([changes_of(row["task"], row["seed"]) for row in rows])
    x = np.column_stack([changed, tasks[:, None] == np.unique(tasks)]).astype(float)
    areas = np.array([np.mean(row["regret"]) for row in rows])
    inverse = np.linalg.pinv(x.T @ x)
    effects = inverse @ x.T @ areas
    variance = np.square(areas - x @ effects).sum() / max(len(x) - x.shape[1], 1)
    errors = np.sqrt(variance * inverse.diagonal())
    lines = [
        f"| `{name}={value:g}` | {effect:+.3f} ± {error:.3f} |"
        for (name, value), effect, error in zip(CHANGES.items(), effects, errors, strict=False)
    ]
    return "\n".join([f"| Change | Area, from {len(rows)} searches |", "|---|---|", *lines])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curves", type=Path, help="the folder of the recorded runs")
    parser.add_argument("--yahpo", type=Path, help="a clone of slds-lmu/yahpo_data")
    parser.add_argument("--suite", choices=SUITES, default="generated-tuning")
    parser.add_argument("--tuner", choices=("pruned", "command", "alone"), default="pruned")
    parser.add_argument("--seeds", type=int, default=16, help="for each task")
    parser.add_argument("--budget", type=int, help="instead of the suite's own")
    parser.add_argument("--jobs", type=int, default=1, help="searches to run at once")
    parser.add_argument("--out", type=Path, default=Path("results/ablations"))
    args = parser.parse_args()
    require_data(parser, folders := Folders(args.curves, args.yahpo), args.suite)
    pairs = itertools.product(range(args.seeds), SUITES[args.suite].tasks)
    jobs = [(args.suite, args.tuner, task, seed) for seed, task in pairs]
    run = partial(run_one, folders=folders, budget=args.budget)
    out = args.out / f"{args.suite}-{args.tuner}-{args.budget or SUITES[args.suite].budget}"
    print(table(race.run_missing(jobs, run, out, args.jobs)))


if __name__ == "__main__":
    main()
