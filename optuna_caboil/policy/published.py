"""BOIL as published: the acquisition function picks a run's length along with its configuration."""

from optuna_caboil.models.run import Role
from optuna_caboil.models.runs import Runs
from optuna_caboil.policy.plans import Plan, Request

_START = 2
START_LENGTHS = 0.3  # By default, start points keep to this share of the fidelity's range.
_SHORT_RUNS_PER_FULL_RUN = 7
_SHORT_COST = 1.0  # In full runs.


def next_run(request: Request, n_startup_trials: int | None) -> Plan:
    forecast, runs = request.forecast, request.forecast.runs
    n_start = _START if n_startup_trials is None else n_startup_trials
    if request.number < n_start or len(runs.scored) < 2:
        point = request.sobol_point()
        if runs.space.fidelity and n_startup_trials is None:
            point[runs.space.names.index(runs.space.fidelity)] *= START_LENGTHS
        return Plan(Role.START, request.candidates().at(point))
    if runs.space.fidelity and _full_run_is_due(runs):
        predicted_best = request.at_full_length().candidates().maximise(forecast.promise)
        if not predicted_best.is_repeat:
            return Plan(Role.LEADER, predicted_best)
    favourites = forecast.scores.trust.favourites()
    best = request.candidates().maximise(lambda u: forecast.assess(u).acquisition, favourites)
    return Plan(Role.SEARCH, best)


def _full_run_is_due(runs: Runs) -> bool:
    """Short runs only estimate; after a full run's worth of them, cash the estimate in."""
    lengths = []
    for run in reversed(runs.all):
        if runs.planned(run) == 1:
            break
        lengths.append(runs.planned(run))
    return len(lengths) >= _SHORT_RUNS_PER_FULL_RUN or sum(lengths) >= _SHORT_COST
