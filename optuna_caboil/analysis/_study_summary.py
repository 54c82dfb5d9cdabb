"""What one study found, and where its cost went."""

import math
from typing import Any

from optuna_caboil.analysis.records import INTERRUPTED, RUNNING, STATES, StudyRecord, TrialRecord

NEAR_BEST = 0.01


def cost_front(study: StudyRecord) -> list[TrialRecord]:
    """The runs that no other beats in both score and cost, from the cheapest to the best."""
    costed = [trial for trial in study.scored if not math.isnan(trial.cost)]
    unbeaten: list[TrialRecord] = []
    for trial in sorted(costed, key=lambda t: (t.cost, -study.sign * t.score)):
        if not unbeaten or study.sign * (trial.score - unbeaten[-1].score) > 0:
            unbeaten.append(trial)
    return unbeaten


def cheapest_near_best(study: StudyRecord) -> TrialRecord | None:
    """None once a winner is confirmed: one run's score is no match for a mean."""
    if study.winner is None or study.confirmed is not None:
        return None
    best = study.winner.score
    near = (t for t in cost_front(study) if study.sign * (best - t.score) <= NEAR_BEST * abs(best))
    return next(near, None)


def cost_by_state(study: StudyRecord) -> dict[str, dict[str, float]]:
    """By the state in which a run ended, with all that its earlier trials paid."""
    spent: dict[str, dict[str, float]] = {}
    for state in STATES:
        runs = [run for run in study.runs if run.state == state]
        if runs or state not in (INTERRUPTED, RUNNING):
            known = math.fsum(run.cost for run in runs if not math.isnan(run.cost))
            trials = sum(len(run.parts) for run in runs)
            spent[state] = {"runs": len(runs), "trials": trials, "cost": known}
    return spent


def summarise_study(study: StudyRecord) -> dict[str, Any]:
    labels = ("task", "method", "seed", "metric", "direction", "cost_unit")
    return {
        "study": study.name,
        **{label: getattr(study, label) for label in labels},
        "activity": str(study.activity),
        "trials": len(study.trials),
        "runs": len(study.runs),
        "total_cost": study.total_cost,
        "think_seconds": study.think_seconds,
        "cost_by_state": cost_by_state(study),
        "best": _brief(study.winner),
        "cheapest_near_best": _brief(cheapest_near_best(study)),
        "front": [trial.number for trial in cost_front(study)],
    }


def _brief(trial: TrialRecord | None) -> dict[str, Any] | None:
    if trial is None:
        return None
    fields = ("state", "score", "cost", "params")
    return {"trial": trial.number, **{name: getattr(trial, name) for name in fields}}
