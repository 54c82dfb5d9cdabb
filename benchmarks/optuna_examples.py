"""Optuna's own LightGBM and Lightning examples, as they are and with our sampler and pruner.

It needs `optuna-integration`, and a clone of optuna/optuna-examples. The objectives are the
scripts' own. Both draw a new validation set for each trial, so their best value is partly luck, and
each search's winner is trained again. The same command again resumes.
"""

import argparse
import contextlib
import importlib.util
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import lightning.pytorch as pl
import numpy as np
import optuna
from optuna.pruners import MedianPruner
from optuna.trial import TrialState
from torch.utils.data import TensorDataset, random_split

from benchmarks import race
from benchmarks._training import quieten_lightning
from benchmarks.standings import markdown, standard_error
from benchmarks.suites.datasets import fashion_images
from optuna_caboil import CABOILPruner, CABOILSampler

_TRAINED_IMAGES, _HELD_OUT_IMAGES = 1280, 4720  # The script validates on a tenth of the latter.


def _with_less_data(script: Any) -> None:
    images, labels = fashion_images(_TRAINED_IMAGES + _HELD_OUT_IMAGES)
    data = TensorDataset((images - images.min()) / (images.max() - images.min()), labels)
    script.datasets = SimpleNamespace(FashionMNIST=lambda *_, **__: data)
    script.random_split = lambda data, _: random_split(data, [_TRAINED_IMAGES, _HELD_OUT_IMAGES])
    silent = partial(pl.Trainer, enable_progress_bar=False, enable_model_summary=False)
    script.pl = SimpleNamespace(Trainer=silent)
    quieten_lightning()


class Example(NamedTuple):
    script: str
    stock_pruner: MedianPruner
    trials: int
    reruns: int
    prepare: Callable[[ModuleType], None] = lambda script: None


EXAMPLES = {
    "lightgbm": Example(
        "lightgbm/lightgbm_integration.py", MedianPruner(n_warmup_steps=10), 100, 20
    ),
    "lightning": Example(
        "pytorch/pytorch_lightning_simple.py", MedianPruner(), 20, 2, _with_less_data
    ),
}


def load(example: Example, folder: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("example", folder / example.script)
    assert spec
    assert spec.loader
    script = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    example.prepare(script)
    return script


def search(example: Example, script: ModuleType, swapped: bool, seed: int) -> dict[str, Any]:
    sampler = CABOILSampler(seed=seed) if swapped else optuna.samplers.TPESampler(seed=seed)
    pruner = CABOILPruner() if swapped else example.stock_pruner
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    pl.seed_everything(seed, verbose=False)
    study.optimize(script.objective, n_trials=example.trials)
    again = optuna.create_study(direction="maximize", pruner=optuna.pruners.NopPruner())
    for _ in range(example.reruns):
        again.enqueue_trial(study.best_params)
    again.optimize(script.objective, n_trials=example.reruns)
    return {
        "steps": [len(trial.intermediate_values) for trial in study.trials],
        "values": [t.value if t.state == TrialState.COMPLETE else 0 for t in study.trials],
        "again": np.mean([trial.values[0] for trial in again.trials]),
    }


def row(label: str, searches: list[dict[str, Any]], goals: list[float]) -> list[str]:
    """A goal is the best value of the stock search with the same seed."""
    figures = np.array([[[sum(s["steps"]), max(s["values"]), s["again"]] for s in searches]])
    means, errors = figures.mean(axis=(0, 1)), standard_error(figures)
    cells = [f"{m:.{d}f} ± {e:.{d}f}" for m, e, d in zip(means, errors, (0, 4, 4), strict=True)]
    steps_to_goal = [
        np.cumsum(s["steps"])[np.array(s["values"]) >= goal].astype(float).min(initial=np.inf)
        for s, goal in zip(searches, goals, strict=True)
    ]
    reached = f"{np.isfinite(steps_to_goal).sum()} of {len(goals)}"
    return [label, *cells, reached, f"{np.median(steps_to_goal):.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="of optuna/optuna-examples")
    parser.add_argument("--examples", nargs="+", choices=EXAMPLES, default=list(EXAMPLES))
    parser.add_argument("--stock-only", action="store_true")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("results/optuna_examples"))
    args = parser.parse_args()
    race.quieten()
    (out := args.out.resolve()).mkdir(parents=True, exist_ok=True)
    for name in args.examples:
        script, found = load(EXAMPLES[name], args.clone), dict[str, list[dict[str, Any]]]()
        for label in ("stock",) if args.stock_only else ("stock", "swapped"):
            for seed in range(args.seeds):
                if not (path := out / f"{name}-{label}-{seed}.json").exists():
                    with tempfile.TemporaryDirectory() as logs, contextlib.chdir(logs):
                        result = search(EXAMPLES[name], script, label == "swapped", seed)
                    path.write_text(json.dumps(result))
                found.setdefault(label, []).append(json.loads(path.read_text()))
        head = ["Set-up", "Steps trained", "Best value", "Its winner, trained again"]
        head += ["Reach the stock's best", "Median steps to it"]
        goals = [max(stock["values"]) for stock in found["stock"]]
        rows = [row(label, searches, goals) for label, searches in found.items()]
        print(f"\n## {name}\n\n{markdown([head, *rows])}")


if __name__ == "__main__":
    main()
