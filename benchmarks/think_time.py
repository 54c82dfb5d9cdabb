"""Think time beside Optuna's GPSampler, as ratios from one run. Suggestions are in CPU time."""

import argparse
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import optuna
import psutil
import torch
from optuna.distributions import FloatDistribution
from optuna.pruners import BasePruner, NopPruner
from optuna.samplers import BaseSampler, GPSampler, RandomSampler
from optuna.trial import TrialState

from benchmarks._summary import summary
from optuna_caboil import CABOILPruner, CABOILSampler

_SPACE: dict[str, optuna.distributions.BaseDistribution] = {
    f"x{index}": FloatDistribution(0, 1) for index in range(7)
}
_STEPS = 100


class Timing(NamedTuple):
    suggestion: float
    should_prune: float


def curve_and_cost(params: dict[str, float]) -> tuple[np.ndarray, float]:
    x = np.array(list(params.values()))
    plateau = np.exp(-np.square(x - np.linspace(0.2, 0.8, 7)).sum()) + 0.05 * np.sin(9 * x[0])
    return plateau * (1 - np.exp(-np.arange(1, _STEPS + 1) / (3 + 20 * x[1]))), np.exp(2 * x[2])


def filled_study(
    sampler: BaseSampler, pruner: BasePruner, n_trials: int, seed: int = 0
) -> optuna.Study:
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    for row in np.random.default_rng(seed).random((n_trials, len(_SPACE))):
        params = dict(zip(_SPACE, row.tolist(), strict=True))
        curve, cost = curve_and_cost(params)
        trial = optuna.create_trial(
            params=params,
            distributions=_SPACE,
            value=curve[-1],
            intermediate_values=dict(enumerate(curve.tolist(), 1)),
            user_attrs={"cost": _STEPS * float(cost)},
        )
        study.add_trial(trial)
    return study


def timed(study: optuna.Study, n_trials: int) -> Timing:
    """Mean seconds over further trials."""
    suggestions, checks = [], []
    for _ in range(n_trials):
        began = time.process_time()
        trial = study.ask(_SPACE)
        suggestions.append(time.process_time() - began)
        curve, cost = curve_and_cost(trial.params)
        stop = False
        for step, score in enumerate(curve, 1):
            trial.set_user_attr("cost", step * float(cost))
            trial.report(score, step)
            began = time.process_time()
            stop = trial.should_prune()
            checks.append(time.process_time() - began)
            if stop:
                break
        study.tell(trial, *((None, TrialState.PRUNED) if stop else (curve[-1],)))
    return Timing(float(np.mean(suggestions)), float(np.mean(checks)))


def ours(size: int, pruned: bool = True) -> Timing:
    """Over a stretch of trials that is long enough to hold the periodic refits."""
    pruner = CABOILPruner(max_steps=_STEPS) if pruned else NopPruner()
    study = filled_study(CABOILSampler(seed=0), pruner, size - 1)
    timed(study, 1)  # Reads the stored trials, which a running search has done as they came.
    return timed(study, min(size // 4, 125))


def with_two_objectives(sampler: BaseSampler, size: int = 100) -> float:
    """The mean seconds of a suggestion, with a score against the cost of a step."""

    def values(params: dict[str, float]) -> list[float]:
        curve, cost = curve_and_cost(params)
        return [curve[-1] * cost**0.25, cost]

    study, seconds = optuna.create_study(directions=["maximize", "minimize"], sampler=sampler), []
    for trial in filled_study(RandomSampler(), NopPruner(), size - 1).trials:
        trial.values, trial.intermediate_values = values(trial.params), {}
        study.add_trial(trial)
    for _ in range(13):
        began = time.process_time()
        asked = study.ask(_SPACE)
        seconds.append(time.process_time() - began)
        asked.set_user_attr("cost", _STEPS * float(values(asked.params)[1]))
        study.tell(asked, values(asked.params))
    return float(np.mean(seconds[1:]))


def whole_search(earlier: Sequence[optuna.Study], n_trials: int = 50) -> float:
    """The seconds of all suggestions of a new search, and of reading the earlier studies."""
    began = time.process_time()
    sampler = CABOILSampler(seed=0, warm_start=earlier)
    reading = time.process_time() - began
    study = filled_study(sampler, CABOILPruner(max_steps=_STEPS), 0)
    return reading + n_trials * timed(study, n_trials).suggestion


def warm_over_cold() -> str:
    earlier = [filled_study(RandomSampler(), NopPruner(), 500, seed) for seed in range(20)]
    return ratios(lambda: whole_search(earlier), lambda: whole_search([]))


def megabytes_beyond_study(size: int) -> float:
    """How far the process's resident memory rises while a filled study is continued."""
    study = filled_study(CABOILSampler(seed=0), CABOILPruner(max_steps=_STEPS), size)
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.002):
            samples.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    timed(study, 5)
    done.set()
    watcher.join()
    return (max(samples) - samples[0]) / 1e6


def training_seconds(sampler: BaseSampler) -> float:
    """The median time of a fixed piece of torch work in each trial, under ``n_jobs=2``."""
    matrix, seconds = torch.rand(600, 600), []

    def objective(trial: optuna.Trial) -> float:
        curve, _ = curve_and_cost({name: trial.suggest_float(name, 0, 1) for name in _SPACE})
        began = time.perf_counter()
        for _ in range(40):
            matrix @ matrix
        seconds.append(time.perf_counter() - began)
        return curve[-1]

    filled_study(sampler, NopPruner(), 50).optimize(objective, n_trials=30, n_jobs=2)
    return float(np.median(seconds))


def on_one_thread() -> float:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    seconds = ours(200).suggestion
    torch.set_num_threads(threads)
    return seconds


def ratios(measure: Callable[[], float], reference: Callable[[], float]) -> str:
    """Median and range over interleaved repeats, as a machine's speed drifts."""
    return summary([measure() / reference() for _ in range(3)])


def print_table() -> None:
    print("| Trials | GPSampler, ms | Ours alone | Ours with the pruner | A should_prune() call |")
    print("|---|---|---|---|---|")
    for size in (50, 200, 500):
        study = filled_study(GPSampler(seed=0), NopPruner(), size - 1)
        timed(study, 1)
        peer, alone, pruned = timed(study, 12).suggestion, ours(size, pruned=False), ours(size)
        shares = [f"{seconds / peer:.3f}" for seconds in (alone.suggestion, *pruned)]
        print(f"| {size} | {1000 * peer:.0f} | {' | '.join(shares)} |", flush=True)
    two = with_two_objectives(CABOILSampler(seed=0)) / with_two_objectives(GPSampler(seed=0))
    print(f"Two objectives at 100 trials, over GPSampler: {two:.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table-only", action="store_true", help="the rest needs an idle machine")
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    ours(20)
    timed(filled_study(GPSampler(seed=0), NopPruner(), 20), 2)
    print_table()
    if args.table_only:
        return
    print(f"Memory beyond a study of 5,000 trials: {megabytes_beyond_study(5000):.0f} MB")
    growth = ratios(lambda: ours(5000).suggestion, lambda: ours(500).suggestion)
    print(f"5,000 trials over 500: {growth}")
    print(f"A search from 20 studies of 500 trials over a cold one: {warm_over_cold()}")
    threads = ratios(lambda: ours(200).suggestion, on_one_thread)
    print(f"{torch.get_num_threads()} torch threads over one: {threads}")
    slowdown = training_seconds(CABOILSampler(seed=0)) / training_seconds(RandomSampler(0))
    print(f"Training under n_jobs=2, beside our sampler over beside RandomSampler: {slowdown:.2f}")


if __name__ == "__main__":
    main()
