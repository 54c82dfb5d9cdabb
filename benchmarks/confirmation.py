"""Whether ``confirm=N`` finds a better configuration than the best trial, and how sure it is.

After each search, its contenders are scored under many other seeds. A confirmation draws N of
those, and the truth is the mean of the seeds that it did not draw. The same command again resumes.
"""

import argparse
import itertools
import pickle
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from optuna.trial import TrialState

from benchmarks._searches import Searches, keep, parse
from benchmarks.suites import SUITES, Folders, load_task
from benchmarks.suites.generated import Generated
from benchmarks.suites.tables import RECORDED, Table
from optuna_caboil.analysis import confirmation
from optuna_caboil.study.table import Reader

_TASKS = {"generated": SUITES["generated"].tasks, "recorded": RECORDED["rl"]}
_TRAINING_SEEDS = 25
_KEPT = 6  # Contenders that are scored, for the ablations.
_DRAWS = 40  # Confirmations of each search.
_VARIANTS: dict[str, dict[str, Any]] = {
    "confirm=2": {"seeds": 2},
    "confirm=3": {"seeds": 3},
    "confirm=5": {"seeds": 5},
    "confirm=5, 2 contenders": {"seeds": 5, "most": 2},
    "confirm=5, 6 contenders": {"seeds": 5, "most": 6},
    "confirm=5, none dropped": {"seeds": 5, "wrong_drop": 0},
}


class Measures(NamedTuple):
    single: float  # The regret of the search's best trial.
    confirmed: float
    holds: float
    runs: float


def rescored(searches: Searches, suite: str, name: str, repeat: int) -> np.ndarray:
    """``(contenders, seeds)`` scores, with the task's best at 0 and its median at -1."""
    path = searches.out / f"contenders-{name}-{repeat}.pickle"
    if path.exists():
        return pickle.loads(path.read_bytes())
    task, trials = load_task(suite, name, searches.folders), searches.trials(suite, name, repeat)
    spent = np.cumsum(np.array(Reader(1).read(trials).tally.costs)) / task.unit
    in_budget = itertools.compress(trials, spent <= SUITES[suite].budget)
    finished = [trial for trial in in_budget if trial.state == TrialState.COMPLETE]
    ranked = sorted(finished, key=lambda trial: trial.values, reverse=True)
    if isinstance(task, Generated):
        configs = [*{repr(trial.params): trial.params for trial in ranked}.values()][:_KEPT]
        scores = np.array([[task.score_of(c, s) for s in range(_TRAINING_SEEDS)] for c in configs])
    else:
        assert isinstance(task, Table)
        assert searches.folders.curves is not None
        # In a table, the trials that share a row are one configuration.
        rows = dict.fromkeys(map(task.row_of, ranked))
        with np.load(searches.folders.curves / f"{name}.npz") as arrays:
            scores = arrays["seeds"][1:, list(rows)[:_KEPT]].max(axis=2).T  # The search saw seed 0.
    scores = (scores - task.best) / (task.best - task.median)
    keep(path, scores)
    return scores


def confirmations(
    scores: np.ndarray, rng: np.random.Generator, seeds: int, **options: float
) -> Iterator[Measures]:
    for _ in range(_DRAWS):
        drawn, others = np.split(rng.permutation(scores.shape[1]), [seeds])
        seen: dict[int, dict[int, float]] = {contender: {} for contender in range(len(scores))}
        for index, seed in enumerate(drawn):
            for contender in confirmation.standings(seen, None, **options).remaining:
                seen[contender][index] = float(scores[contender, seed])
        found = confirmation.verdict(seen, None, **options)
        assert found is not None
        assert found.score.interval is not None
        low, high = found.score.interval
        truth = scores[:, others].mean(axis=1)
        holds = low <= truth[found.winner] <= high
        yield Measures(-truth[0], -truth[found.winner], holds, sum(map(len, seen.values())))


def table_row(
    searches: Sequence[np.ndarray], most: int = confirmation.CONTENDERS, **options: Any
) -> str:
    rng = np.random.default_rng(0)
    each = np.array([np.mean([*confirmations(s[:most], rng, **options)], 0) for s in searches])
    mean, gains = Measures(*each.mean(0)), each[:, 0] - each[:, 1]
    error = gains.std(ddof=1) / np.sqrt(len(gains))
    return (
        f"{mean.single:.3f} | {mean.confirmed:.3f} | {gains.mean():.3f} ± {error:.3f} | "
        f"{mean.holds:.0%} | {mean.runs:.1f}"
    )


def main() -> None:
    args = parse(argparse.ArgumentParser(description=__doc__), list(_TASKS))
    searches = Searches(args.out, Folders(args.curves))
    print("| Suite | Setting | Best trial | Winner | Gain | Interval holds | Runs |")
    print("|---|---|---|---|---|---|---|")
    for suite in args.suites:
        jobs = itertools.product(_TASKS[suite], range(args.seeds))
        scores = [rescored(searches, suite, name, repeat) for name, repeat in jobs]
        for label, options in _VARIANTS.items():
            print(f"| {suite} | {label} | {table_row(scores, **options)} |", flush=True)


if __name__ == "__main__":
    main()
