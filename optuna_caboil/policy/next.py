"""What to run next, unless the sampler chooses run lengths."""

import numpy as np

from optuna_caboil.models.candidates import Candidate
from optuna_caboil.models.endings import Endings
from optuna_caboil.models.forecast import Forecast
from optuna_caboil.models.run import Outcome, Role, Run
from optuna_caboil.policy.plans import Plan, Request
from optuna_caboil.policy.settings import Settings
from optuna_caboil.policy.start import first_point
from optuna_caboil.policy.stop import can_judge, may_learn_late, verdict

_RECONSIDERED = 5  # Of the paused runs, the most promising.
_RUNS_TO_SHOW_SKILL = 6  # Fewer are often predicted by chance.
_PROOF_OF_LENGTH = 24  # Finished runs. With four hedges among them, they show how long runs are.


def next_run(
    request: Request, settings: Settings, n_startup_trials: int | None, stops_runs: bool
) -> Plan:
    """The first of these that applies.

    Args:
        stops_runs: Whether our pruner is there to end the runs that fall short.
    """
    request = request.at_full_length()
    forecast, candidates = request.forecast, request.candidates()
    endings, runs = forecast.endings, forecast.runs

    starts = sum(run.role is Role.START for run in runs.all)
    # One other run may be the user's own values. With more to go by, the model can begin.
    is_new = len(runs.all) <= starts + 1 and not forecast.has_earlier_studies
    if n_startup_trials is None and is_new and starts < settings.start_runs:
        point = first_point(request.seed, starts, runs.space, settings.start_reach)
        return Plan(Role.START, candidates.at(point))

    has_rivals = endings.lead is not None or len(runs.all) >= settings.start_runs
    if stops_runs and has_rivals and (best := _best_if_stopped(endings)):
        return Plan(Role.LEADER, candidates.repeat(best.config), repeats=best.number)

    paused = _no_longer_behind(forecast, settings) if request.may_resume and has_rivals else None
    # With other values, as in a narrower range, it would have to be trained again.
    if paused and (same := candidates.repeat(paused.config)).is_at(paused.config):
        return Plan(Role.SEARCH, same, repeats=paused.number)

    is_starting = len(runs.informative) < 2 or request.number < (n_startup_trials or 0)
    if is_starting or (stops_runs and may_learn_late(endings, settings)):
        return Plan(Role.START, candidates.at(request.sobol_point()))

    can_stop = stops_runs and can_judge(endings, settings) and endings.lengths.have_steps
    if can_stop and _hedge_is_due(endings, settings):
        return Plan(Role.HEDGE, _far_from_the_finished(request, settings))
    return Plan(Role.SEARCH, _most_promising(request, settings, can_stop))


def _most_promising(request: Request, settings: Settings, can_stop: bool) -> Candidate:
    """By expected improvement for its cost. The model is trusted as far as it has predicted."""
    forecast, candidates = request.forecast, request.candidates()
    has_skill = forecast.scores.skill > settings.trusted_skill
    is_trusted = has_skill and len(forecast.runs.informative) >= _RUNS_TO_SHOW_SKILL
    margin = can_stop * settings.margin

    def acquisition(units: np.ndarray) -> np.ndarray:
        return forecast.assess(units, margin).acquisition

    if is_trusted or (forecast.has_earlier_studies and forecast.scores.trust.weights):
        favourites = [*forecast.scores.trust.favourites(), *(run.config for run in forecast.front)]
        return candidates.maximise(acquisition, favourites, quickly=True)
    return candidates.best_of_few(acquisition, settings.candidates)


def _no_longer_behind(forecast: Forecast, settings: Settings) -> Run | None:
    """A paused run that would not be stopped now, as the lead or its rivals have changed."""
    whole = {run.number: run for run in forecast.objectives[0].runs.all}
    stopped = forecast.endings.stopped_by_promise()
    paused = [whole[run.number] for run in stopped if run.is_paused and not run.violates]
    return next((r for r in paused[:_RECONSIDERED] if not verdict(forecast, r, settings)), None)


def _best_if_stopped(endings: Endings) -> Run | None:
    """The run with the best report, if it was stopped, as when the run that it lost to failed."""
    runs = endings.runs
    if any(run.repeats is not None and run.is_exempt for run in runs.pending):
        return None
    # A run that could not be stopped and still ended early would do so again.
    reports = {
        run: run.curve.peak
        for run in runs.informative
        if run.curve and runs.is_feasible(run) and not runs.is_dead(run)
        if run.outcome is not Outcome.STOPPED or run.is_paused or not run.is_exempt
    }
    best = max(reports, key=lambda r: (reports[r], r.outcome is not Outcome.STOPPED), default=None)
    return best if best and best.outcome is Outcome.STOPPED else None


def _hedge_is_due(endings: Endings, settings: Settings) -> bool:
    """Slow runs are stopped before they can show that they last longer, so some are let finish."""
    runs, lengths = endings.runs, endings.lengths
    if not lengths.may_be_longer or len(runs.finished) >= _PROOF_OF_LENGTH:
        return False
    if not any(run.outcome is Outcome.STOPPED for run in runs.ended):
        return False
    hedges = sum(run.role is Role.HEDGE for run in runs.all)
    return hedges + 1 <= settings.hedge_share * sum(map(lengths.reached, runs.ended))


def _far_from_the_finished(request: Request, settings: Settings) -> Candidate:
    runs = request.forecast.runs
    seen = runs.space.features(runs.units([*runs.finished, *runs.pending]))

    def distance(units: np.ndarray) -> np.ndarray:
        return np.square(runs.space.features(units)[:, None] - seen).sum(2).min(1)

    return request.candidates().best_of_few(distance, settings.candidates)
