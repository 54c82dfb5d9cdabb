"""Check `analysis.parameter_table` against a dense sample of each task. The same command resumes.

    python -m benchmarks.parameter_claims --curves FOLDER

Searches and samples are kept in ``--out``, so a second run repeats only the analysis.
"""

import argparse
import itertools
import pickle
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import optuna
import torch
from optuna.trial import BaseTrial, FrozenTrial
from scipy.stats import qmc, rankdata

from benchmarks.protocol import Meter
from benchmarks.suites import SUITES, Folders, load_task, require_data, seed_for
from benchmarks.suites.tables import RECORDED, recorded_table
from benchmarks.suites.task import Task, Training
from benchmarks.tuners import TUNERS
from optuna_caboil import analysis
from optuna_caboil.models.space import Axis

# A column of the table: its title, its suite and its tasks.
GROUPS = {
    "generated": ("Generated tasks", "generated", SUITES["generated"].tasks),
    "seeds": ("Recorded, several seeds", "recorded", RECORDED["rl"]),
    "single": (
        "Recorded, one seed",
        "recorded",
        tuple(name for name in SUITES["recorded"].tasks if name not in RECORDED["rl"]),
    ),
}
_SAMPLE = {"generated": 512, "recorded": 2048}
_MOST_PARAMETERS = 12
_BINS = 8
_ELITE = 0.04  # The share of a sample whose median is the optimum.
_REFINEMENTS, _REFINED = 3, 80
# These three are shares of a range, on the scale on which it is searched.
_SHORT_BY = 0.1
_LEAST_LEFT = 0.15
_WELL_INSIDE = 0.2

_T = TypeVar("_T")


class _Point:
    """Stands in for a trial: answers with a point of the unit cube, and notes what was asked."""

    def __init__(self, units: np.ndarray, axes: dict[str, Axis]) -> None:
        self._units, self._axes = units, axes
        self.asked = np.full(len(units), np.nan)

    def _value(self, name: str, axis: Axis) -> float:
        self._axes.setdefault(name, axis)
        column = list(self._axes).index(name)
        self.asked[column] = self._units[column]
        return float(axis.from_unit(self._units[column]))

    def suggest_float(self, name: str, low: float, high: float, *, log: bool) -> float:
        return self._value(name, Axis(low, high, log))

    def suggest_int(self, name: str, low: int, high: int, *, log: bool) -> int:
        return round(self._value(name, Axis(low, high, log, step=1)))

    def suggest_categorical(self, name: str, choices: list[Any]) -> Any:
        return choices[round(self._value(name, Axis(0, len(choices) - 1, False, 1, True)))]


class Truth(NamedTuple):
    axes: dict[str, Axis]
    importance: dict[str, float]  # The variance of the scores' ranks that each explains alone.
    optimum: dict[str, float]  # In the unit interval, for the numeric parameters.

    @property
    def ranking(self) -> list[str]:
        return sorted(self.importance, key=lambda name: -self.importance[name])

    @property
    def well_inside(self) -> list[str]:
        return [name for name, at in self.optimum.items() if abs(at - 0.5) <= 0.5 - _WELL_INSIDE]


def find_truth(task: Task, size: int, refinements: int) -> Truth:
    """From full runs at ``size`` even points, and then at more around the best of them."""
    axes: dict[str, Axis] = {}

    def run(units: np.ndarray) -> list[float]:
        point = _Point(units, axes)
        scores = [step.score for step in task.train(cast(BaseTrial, point))]
        return [*point.asked, np.nanmax([task.no_score, *scores])]

    rows = np.array([run(units) for units in qmc.Sobol(_MOST_PARAMETERS, rng=0).random(size)])
    ranks = rankdata(rows[:, -1]) / size
    importance = {name: _explained(rows[:, i], ranks) for i, name in enumerate(axes)}

    def elite() -> np.ndarray:
        return np.ma.masked_invalid(rows[np.argsort(-rows[:, -1])[: round(_ELITE * size)], :-1])

    random = np.random.default_rng(0)
    for _ in range(refinements):
        centre, spread = (np.ma.filled(part, 0.5) for part in (elite().mean(0), elite().std(0)))
        around = random.normal(centre, 1.2 * spread, (_REFINED, _MOST_PARAMETERS)).clip(0, 1)
        rows = np.vstack([rows, [run(units) for units in around]])
    medians = np.ma.filled(np.ma.median(elite(), axis=0), np.nan)
    optimum = {name: float(medians[i]) for i, name in enumerate(axes) if not axes[name].categorical}
    return Truth(axes, importance, optimum)


def _explained(units: np.ndarray, scores: np.ndarray) -> float:
    bins = np.minimum(np.floor(units * _BINS), _BINS - 1)
    asked = ~np.isnan(bins)
    groups = [scores[bins == each] for each in np.unique(bins[asked])]
    between = sum(len(group) * (group.mean() - scores[asked].mean()) ** 2 for group in groups)
    return float(between / len(scores) / scores.var())


class Cut(NamedTuple):
    """A range whose ``side`` ends short of the optimum."""

    name: str
    side: str
    low: float
    high: float


def cuts(truth: Truth, name: str) -> Iterator[Cut]:
    at = truth.optimum[name]
    for side, ends in {"high": (0, at - _SHORT_BY), "low": (at + _SHORT_BY, 1)}.items():
        if ends[1] - ends[0] >= _LEAST_LEFT:
            yield Cut(name, side, *truth.axes[name].from_unit(np.array(ends)).tolist())


@dataclass
class _CutTrial:
    trial: BaseTrial
    cut: Cut

    def suggest_float(self, name: str, low: float, high: float, *, log: bool) -> float:
        low, high = (self.cut.low, self.cut.high) if name == self.cut.name else (low, high)
        return self.trial.suggest_float(name, low, high, log=log)

    def suggest_int(self, name: str, low: int, high: int, *, log: bool) -> int:
        ends = (self.cut.low, self.cut.high) if name == self.cut.name else (low, high)
        return self.trial.suggest_int(name, round(ends[0]), round(ends[1]), log=log)

    def suggest_categorical(self, name: str, choices: list[Any]) -> Any:
        return self.trial.suggest_categorical(name, choices)


class CutTask(Task):
    def __init__(self, task: Task, cut: Cut) -> None:
        self._task, self._cut = task, cut
        self.unit, self.steps = task.unit, task.steps
        self.start_up, self.no_score = task.start_up, task.no_score

    def train(self, trial: BaseTrial) -> Training:
        return self._task.train(cast(BaseTrial, _CutTrial(trial, self._cut)))


def search(task: Task, tuner: str, seed: int, budget: float) -> list[FrozenTrial]:
    study = TUNERS[tuner].build(seed, task).search(Meter(task, budget))
    return cast(optuna.Study, study).trials


def kept(path: Path, make: Callable[[], _T]) -> _T:
    if not path.exists():
        draft = path.with_suffix(".draft")
        draft.write_bytes(pickle.dumps(make()))
        draft.replace(path)
    return pickle.loads(path.read_bytes())


class Case(NamedTuple):
    group: str
    task: str
    truth: Truth
    cut: Cut | None
    trials: list[FrozenTrial]


def cases(args: argparse.Namespace) -> Iterator[Case]:
    """Searches of each whole space, and with the range of the top parameter cut on either side."""
    for group in args.groups:
        _, suite, names = GROUPS[group]
        for name in names:
            task = load_task(suite, name, Folders(args.curves))
            truth = Truth(*kept(args.out / f"{name}.pickle", partial(_truth, suite, name, args)))
            top = [name for name in truth.ranking if name in truth.optimum][:1]
            for repeat in range(args.first_seed, args.first_seed + args.seeds):
                for cut in (None, *(cut for each in top for cut in cuts(truth, each))):
                    run = partial(
                        search,
                        task if cut is None else CutTask(task, cut),
                        args.tuner,
                        seed_for(suite, name, repeat),
                        SUITES[suite].budget,
                    )
                    stem = f"{name}-{args.tuner}-{cut.side if cut else 'whole'}-{repeat}"
                    yield Case(group, name, truth, cut, kept(args.out / f"{stem}.pickle", run))


def _truth(suite: str, name: str, args: argparse.Namespace) -> tuple[Any, ...]:
    if suite == "generated":
        return tuple(find_truth(load_task(suite, name, Folders()), _SAMPLE[suite], _REFINEMENTS))
    table = recorded_table(args.curves, name)
    if name in RECORDED["rl"]:
        # A search sees one seed's runs. The truth is the mean of what each seed's runs return.
        with np.load(args.curves / f"{name}.npz") as arrays:
            means = np.nanmean(np.fmax.reduce(arrays["seeds"].astype(float), axis=2), axis=0)
        table._scores, table._costs = list(means[:, None]), list(np.ones((len(means), 1)))
    axes, importance, optimum = find_truth(table, _SAMPLE[suite], refinements=0)
    # On a grid of a few values, the table cannot say where between them the optimum lies.
    counts = dict(zip(table._space, (len(np.unique(x)) for x in table._x.T), strict=True))
    return axes, importance, {name: at for name, at in optimum.items() if counts[name] > _BINS}


def judge(case: Case) -> Iterator[tuple[str, bool]]:
    """Each claim that the search puts to the test, and whether the table made it."""
    study = optuna.create_study(direction="maximize")
    study.add_trials(case.trials)
    table = analysis.parameter_table(study).set_index("parameter")
    if case.cut is not None:
        yield "`widen` names the bound that was cut", table.widen[case.cut.name] == case.cut.side
        return
    top = table.importance.idxmax() if table.importance.notna().any() else None
    yield "The most important parameter is the true one", top == case.truth.ranking[0]
    for name in table.index.intersection(case.truth.well_inside):
        yield "`widen` names a parameter whose optimum is well inside", bool(table.widen[name])


def claims_on_noise() -> Iterator[bool]:
    """For studies whose scores are pure noise, whether the table says that an effect stands out."""
    random = np.random.default_rng(0)

    def objective(trial: optuna.Trial, parameters: int) -> float:
        trial.suggest_categorical("choice", ["a", "b", "c"])
        for number in range(1, parameters):
            trial.suggest_float(f"x{number}", 1, 2)
        return random.normal()

    samplers = (optuna.samplers.RandomSampler, optuna.samplers.TPESampler)
    designs = itertools.product(samplers, (2, 3, 6), (12, 20, 30, 50), range(10))
    for seed, (sampler, parameters, trials, _) in enumerate(designs):
        study = optuna.create_study(sampler=sampler(seed=seed))
        study.optimize(partial(objective, parameters=parameters), n_trials=trials)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "optuna-caboil: No parameter's effect")
            note = analysis.parameter_table(study).attrs["note"]
        yield note is None


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--curves", type=Path, help="the folder of the recorded runs")
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--tuner", choices=["pruned", "default", "tpe-median"], default="pruned")
    parser.add_argument("--seeds", type=int, default=4, help="for each task and range")
    parser.add_argument("--first-seed", type=int, default=9, help="0 to 8 chose the rules")
    parser.add_argument("--out", type=Path, default=Path("results/parameter-claims"))
    args = parser.parse_args()
    for group in args.groups:
        require_data(parser, Folders(args.curves), GROUPS[group][1])
    return args


def main() -> None:
    args = parse()
    args.out.mkdir(parents=True, exist_ok=True)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    torch.set_num_threads(1)
    made: defaultdict[str, defaultdict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for case in cases(args):
        for claim, was_made in judge(case):
            made[claim][case.group].append(was_made)
    print("| Claim |", " | ".join(GROUPS[group][0] for group in args.groups), "|")
    print("|---" * (1 + len(args.groups)) + "|")
    for claim, by_group in made.items():
        found = [by_group[group] for group in args.groups]
        cells = [f"{np.mean(each):.0%} ({sum(each)} of {len(each)})" for each in found]
        print(f"| {claim} |", " | ".join(cells), "|")
    claims = list(claims_on_noise())
    print(f"\nAn effect is claimed in {sum(claims)} of {len(claims)} studies of pure noise.")


if __name__ == "__main__":
    main()
