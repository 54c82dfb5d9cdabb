"""Fit the score model's prior, by likelihood, to random runs of the tasks that are for tuning."""

import numpy as np
from scipy.optimize import minimize

from benchmarks.references import corpus, final_scores
from benchmarks.suites.drawn import TUNING_SEEDS
from benchmarks.suites.generated import Generated
from optuna_caboil.models.ensemble import Ensemble, Prior
from optuna_caboil.models.scores import normal_ranks, standardised
from optuna_caboil.models.space import Axis, Space

_FITTED = (
    "importance_spread",
    "rate_importance",
    "lengthscale",
    "slope",
    "bowl",
    "curvature",
    "noise",
)
_SIZES = (8, 16, 32)  # Of the small studies that are cut from each task's runs.

Study = tuple[Space, np.ndarray, np.ndarray]


def small_studies() -> list[Study]:
    studies, rng = [], np.random.default_rng(0)
    for seed in TUNING_SEEDS:
        runs, space = corpus(seed), Space(dict.fromkeys(Generated(seed).space, Axis(0, 1)))
        for size in _SIZES:
            rows = rng.choice(len(runs["points"]), size, replace=False)
            ranks = standardised(normal_ranks(final_scores(runs["curves"][rows])))
            studies.append((space, runs["points"][rows], ranks))
    return studies


def log_odds(prior: Prior, studies: list[Study]) -> float:
    """For each run, how much likelier the studies are under the prior than as noise."""
    return float(np.mean([Ensemble(*s, prior=prior).log_odds / len(s[2]) for s in studies]))


def main() -> None:
    studies = small_studies()

    def prior_at(logs: np.ndarray) -> Prior:
        return Prior(**dict(zip(_FITTED, np.exp(logs).round(8).tolist(), strict=True)))

    start = np.log([getattr(Prior(), name) for name in _FITTED])
    options = {"maxiter": 12, "eps": 1e-4}
    found = minimize(lambda logs: -log_odds(prior_at(logs), studies), start, options=options)
    print(f"Log odds a run: {log_odds(Prior(), studies):.3f} as set, {-found.fun:.3f} fitted")
    print(*(f"{name}={value:.2g}" for name, value in zip(_FITTED, np.exp(found.x), strict=True)))


if __name__ == "__main__":
    main()
