"""Tables and figures of a race."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.protocol import cost_grid
from benchmarks.suites import SUITES
from benchmarks.tuners import PEERS, RACES, TUNERS

_PEER_COLOURS = {
    "random": "#999999",
    "tpe": "#e69f00",
    "tpe-median": "#8c564b",
    "tpe-halving": "#cc79a7",
    "gp": "#d55e00",
    "gp-halving": "#000000",
    "asha": "#7f3c8d",
}
_OUR_COLOURS = {
    "resuming": "#00305c",
    "pruned": "#0072b2",
    "fidelity": "#009e73",
    "alone": "#56b4e9",
}
_EARLY = 2  # Full runs.


class Result(NamedTuple):
    """One tuner's searches: ``(tasks, seeds, moments)`` regrets, and the mean number of trials."""

    regret: np.ndarray
    trials: float

    @property
    def mean_curve(self) -> np.ndarray:
        return self.regret.mean(axis=(0, 1))


def standard_error(values: np.ndarray) -> np.ndarray:
    """Of the mean over the first two axes, tasks and seeds. The tasks are fixed, not drawn."""
    tasks, seeds = values.shape[:2]
    if seeds < 2:
        return np.full(values.shape[2:], np.nan)
    return np.sqrt(values.var(axis=1, ddof=1).mean(axis=0) / (tasks * seeds))


def cost_to_reach(curve: np.ndarray, moments: np.ndarray, regret: float) -> float:
    reached = np.flatnonzero(curve <= regret)
    return float(moments[reached[0]]) if len(reached) else np.inf


def collect(
    suite: str, rows: Sequence[dict[str, Any]], tuners: Iterable[str] = TUNERS
) -> dict[str, Result]:
    """Each tuner's results, over the seeds that it has finished on every task."""
    results, tasks = {}, SUITES[suite].tasks
    for tuner in tuners:
        own = {
            (r["task"], r["seed"]): r for r in rows if (r["suite"], r["tuner"]) == (suite, tuner)
        }
        seeds = sorted({seed for _, seed in own if all((task, seed) in own for task in tasks)})
        if seeds:
            regret = np.array([[own[task, seed]["regret"] for seed in seeds] for task in tasks])
            results[tuner] = Result(regret, float(np.mean([r["trials"] for r in own.values()])))
    return results


def table(suite: str, results: dict[str, Result]) -> str:
    budget = SUITES[suite].budget
    raced = [name for name in PEERS if name in results]
    peers = sorted(raced, key=lambda name: results[name].mean_curve.mean())[:1]  # The strongest.
    heads = ["Tuner", "Seeds", "Area", f"Regret at {_EARLY}", "Final regret", "Trials"]
    rows = [heads + [f"Speed-up over {TUNERS[peer].label}" for peer in peers]]
    rows.append(["---"] * len(rows[0]))
    for name, result in results.items():
        areas, curve = result.regret.mean(axis=2), result.mean_curve
        early = result.regret[..., len(cost_grid(_EARLY)) - 1]
        costs = [cost_to_reach(curve, cost_grid(budget), results[p].mean_curve[-1]) for p in peers]
        rows.append(
            [
                TUNERS[name].label,
                str(areas.shape[1]),
                f"{areas.mean():.3f} ± {standard_error(areas):.3f}",
                f"{early.mean():.3f} ± {standard_error(early):.3f}",
                f"{curve[-1]:.3f}",
                f"{result.trials:.0f}",
                *(f"{budget / cost:.1f}" if cost < np.inf else "below 1" for cost in costs),
            ]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw(suite: str, results: dict[str, Result], path: Path) -> None:
    figure = Figure(figsize=(8.5, 4), layout="constrained")
    axes, moments = figure.subplots(), cost_grid(SUITES[suite].budget)
    for name, colour in (_OUR_COLOURS | _PEER_COLOURS).items():
        if name not in results or name not in RACES[suite]:
            continue
        mean, band = results[name].mean_curve, 1.96 * standard_error(results[name].regret)
        style = {"lw": 2.2} if name in _OUR_COLOURS else {"lw": 1.2, "ls": "--"}
        axes.plot(moments, mean, color=colour, label=TUNERS[name].label, **style)
        axes.fill_between(moments, mean - band, mean + band, color=colour, alpha=0.1, lw=0)
    axes.set(title=SUITES[suite].title, xlabel="Cost (mean full runs)", xlim=(0, moments[-1]))
    axes.set(ylabel="Mean regret, with 95% band (lower is better)", ylim=(0, 1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)
