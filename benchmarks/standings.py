"""Tables and figures of a race."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.protocol import cost_grid
from benchmarks.suites import SUITES
from benchmarks.suites.generated import Generated
from benchmarks.tuners import PEERS, TUNERS, Entry

_COLOURS = {
    "pruned": "#0072b2",
    "command": "#0072b2",
    "no-ranges": "#56b4e9",
    "alone": "#56b4e9",
    "expert-gp-halving": "#000000",
    "expert-tpe-halving": "#009e73",
    "gp-halving": "#8c564b",
    "tpe-halving": "#cc79a7",
    "default": "#e69f00",
    "random": "#999999",
}
# No tuner is told its budget, so a search also shows every shorter one.
_SHORT_BUDGETS, _LONG_BUDGETS = (5, 10, 15, 20), (20, 50, 100, 200)


class Result(NamedTuple):
    """One tuner's searches: ``(tasks, seeds, moments)`` regrets, and the mean number of trials."""

    regret: np.ndarray
    trials: float
    stopped_its_winner: float | None  # The share of the searches, where that was asked.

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
    suite: str,
    rows: Sequence[dict[str, Any]],
    tuners: Iterable[str] = TUNERS,
    tasks: Sequence[str] = (),
) -> dict[str, Result]:
    """Each tuner's results, over the seeds that it has finished on every task."""
    results, tasks = {}, tasks or SUITES[suite].tasks
    for tuner in tuners:
        own = {
            (r["task"], r["seed"]): r for r in rows if (r["suite"], r["tuner"]) == (suite, tuner)
        }
        seeds = sorted({seed for _, seed in own if all((task, seed) in own for task in tasks)})
        if seeds:
            regret = np.array([[own[task, seed]["regret"] for seed in seeds] for task in tasks])
            trials = float(np.mean([r["trials"] for r in own.values()]))
            lost = [r["stopped_its_winner"] for r in own.values() if "stopped_its_winner" in r]
            results[tuner] = Result(regret, trials, float(np.mean(lost)) if lost else None)
    return results


def table(results: dict[str, Result], entries: Mapping[str, Entry] = TUNERS) -> str:
    """Short searches are judged by their area, and long ones by their regret."""
    budgets = _budgets(results)
    areas, ends = ([], budgets) if budgets[-1] > _SHORT_BUDGETS[-1] else (budgets, budgets[-1:])
    head = [*(f"Area, budget {b}" for b in areas), *(f"Regret at {b}" for b in ends)]
    rows = [["Tuner", "Seeds", *head, "Trials"]]
    for name, (regret, trials, lost) in results.items():
        cells = [*(_area(regret, b) for b in areas), *(_regret(regret, b) for b in ends)]
        count = f"{trials:.0f}" + (f"; {lost:.0%} stop their winner" if lost else "")
        rows.append([entries[name].label, str(regret.shape[1]), *cells, count])
    return markdown(rows)


def table_of_savings(results: dict[str, Result]) -> str:
    """For each peer and budget: what share of that budget takes us to the peer's mean regret."""
    ours = results.get("pruned") or results.get("command")
    if ours is None or not (peers := [name for name in results if name in PEERS]):
        return ""
    budgets, moments = _budgets(results), _moments(results)
    rows = [["Peer", *(f"Budget {budget}" for budget in budgets)]]
    for name in peers:
        goals = {b: results[name].mean_curve[len(cost_grid(b)) - 1] for b in budgets}
        shares = [cost_to_reach(ours.mean_curve, moments, goal) / b for b, goal in goals.items()]
        cells = [f"{share:.2f}" if share < np.inf else "not reached" for share in shares]
        rows.append([TUNERS[name].label, *cells])
    return markdown(rows)


def table_by_kind(suite: str, results: dict[str, Result], budget: int) -> str:
    """Of generated tasks."""
    kinds = [Generated(int(task)).kinds for task in SUITES[suite].tasks]
    rows = [["Kind", "Tasks", *(TUNERS[name].label for name in results)]]
    for kind in sorted({kind for own in kinds for kind in own}):
        chosen = [kind in own for own in kinds]
        areas = [_area(result.regret[chosen], budget) for result in results.values()]
        rows.append([kind, str(sum(chosen)), *areas])
    return markdown(rows)


def _moments(results: dict[str, Result]) -> np.ndarray:
    shortest = min(len(result.mean_curve) for result in results.values())
    return cost_grid(_LONG_BUDGETS[-1])[:shortest]


def _budgets(results: dict[str, Result]) -> list[int]:
    most = round(_moments(results)[-1])
    budgets = _LONG_BUDGETS if most > _SHORT_BUDGETS[-1] else _SHORT_BUDGETS
    return [budget for budget in budgets if budget <= most]


def _area(regret: np.ndarray, budget: int) -> str:
    areas = regret[..., : len(cost_grid(budget))].mean(axis=2)
    return f"{areas.mean():.3f} ± {standard_error(areas):.3f}"


def _regret(regret: np.ndarray, budget: int) -> str:
    ends = regret[..., len(cost_grid(budget)) - 1]
    return f"{ends.mean():.3g} ± {standard_error(ends):.2g}"


def markdown(rows: list[list[str]]) -> str:
    head, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def draw(suite: str, results: dict[str, Result], path: Path) -> None:
    figure = Figure(figsize=(8.5, 4), layout="constrained")
    axes, moments = figure.subplots(), _moments(results)
    for name, colour in _COLOURS.items():
        if name not in results:
            continue
        mean, band = results[name].mean_curve, 1.96 * standard_error(results[name].regret)
        style = {"lw": 1.2, "ls": "--"} if name in PEERS else {"lw": 2.2}
        axes.plot(moments, mean, color=colour, label=TUNERS[name].label, **style)
        axes.fill_between(moments, mean - band, mean + band, color=colour, alpha=0.1, lw=0)
    axes.set(title=SUITES[suite].title, xlabel="Cost (mean full runs)", xlim=(0, moments[-1]))
    axes.set(ylabel="Mean regret, with 95% band (lower is better)", ylim=(0, 1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)
