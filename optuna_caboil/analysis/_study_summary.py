"""What one study found, and where its cost went."""

import math
from typing import Any

from optuna_caboil.analysis.records import RUNNING, STATES, StudyRecord, TrialRecord

NEAR_BEST = 0.01


def front(study: StudyRecord) -> list[TrialRecord]:
    """The trials that no other beats in both score and cost, from the cheapest to the best."""
    costed = [trial for trial in study.scored if not math.isnan(trial.cost)]
    unbeaten: list[TrialRecord] = []
    for trial in sorted(costed, key=lambda t: (t.cost, -study.sign * t.score)):
        if not unbeaten or study.sign * (trial.score - unbeaten[-1].score) > 0:
            unbeaten.append(trial)
    return unbeaten


def cheapest_near_best(study: StudyRecord) -> TrialRecord | None:
    best = study.final_best
    return next((t for t in front(study) if abs(t.score - best) <= NEAR_BEST * abs(best)), None)


def cost_by_state(study: StudyRecord) -> dict[str, dict[str, float]]:
    spent: dict[str, dict[str, float]] = {}
    for state in STATES.values():
        costs = [trial.cost for trial in study.trials if trial.state == state]
        if costs or state != RUNNING:
            known = math.fsum(cost for cost in costs if not math.isnan(cost))
            spent[state] = {"trials": len(costs), "cost": known}
    return spent


def summarise_study(study: StudyRecord) -> dict[str, Any]:
    labels = ("task", "method", "seed", "metric", "direction", "cost_unit")
    return {
        "study": study.name,
        **{label: getattr(study, label) for label in labels},
        "trials": len(study.trials),
        "total_cost": study.total_cost,
        "think_seconds": study.think_seconds,
        "cost_by_state": cost_by_state(study),
        "best": _brief(study.best_of(study.scored)),
        "cheapest_near_best": _brief(cheapest_near_best(study)),
        "front": [trial.number for trial in front(study)],
    }


def _brief(trial: TrialRecord | None) -> dict[str, Any] | None:
    if trial is None:
        return None
    fields = ("state", "score", "cost", "params")
    return {"trial": trial.number, **{name: getattr(trial, name) for name in fields}}
