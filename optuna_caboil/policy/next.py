"""What to run next, unless the sampler chooses run lengths."""

from dataclasses import replace
from functools import partial

import numpy as np

from optuna_caboil.models.candidates import Candidate
from optuna_caboil.models.forecast import Forecast
from optuna_caboil.models.run import Outcome, Role, Run
from optuna_caboil.models.scores import CloseUp
from optuna_caboil.models.space import Axis
from optuna_caboil.policy.plans import Plan, Request
from optuna_caboil.policy.settings import Settings
from optuna_caboil.policy.start import opening_point
from optuna_caboil.policy.stop import can_judge, is_opening, may_learn_late, verdict

_RECONSIDERED = 5  # Of the paused runs, the most promising.
_RUNS_TO_SHOW_SKILL = 6  # Fewer are often predicted by chance.
_FAR_HEDGES, _PROOF_OF_LENGTH = 4, 40  # So many hedges, or finished runs, show how long runs are.
_REMEMBERED = 500  # Runs. So many have trained for longer than a search stays bold.


def next_run(
    request: Request, settings: Settings, n_startup_trials: int | None, stops_runs: bool
) -> Plan:
    """The first of these that applies. ``stops_runs`` says whether our pruner is there."""
    request = request.at_full_length()
    forecast, candidates = request.forecast, request.candidates()
    endings, runs = forecast.endings, forecast.runs

    opens = n_startup_trials is None and not forecast.has_earlier_studies
    if opens and (point := opening_point(endings, request.seed, settings)) is not None:
        return Plan(Role.START, candidates.at(point))

    # A stopped run that is ahead of all finished ones would be the answer, so it is finished.
    if stops_runs and not is_opening(endings, settings) and (best := runs.best_if_stopped()):
        return Plan(Role.LEADER, candidates.repeat(best.config), repeats=best.number)

    paused = _no_longer_behind(forecast, settings) if request.may_resume else None
    # With other values, as in a narrower range, it would have to be trained again.
    if paused and (same := candidates.repeat(paused.config)).is_at(paused.config):
        return Plan(Role.SEARCH, same, repeats=paused.number)

    is_starting = len(runs.informative) < 2 or request.number < (n_startup_trials or 0)
    if is_starting or (stops_runs and may_learn_late(endings, settings)):
        return Plan(Role.START, candidates.at(request.sobol_point()))

    can_stop = stops_runs and can_judge(endings, settings) and endings.lengths.have_steps
    if can_stop and (hedge := _hedge(request, settings)):
        return Plan(Role.HEDGE, hedge)

    # A young search aims well above the best run. An old one also refines among the best runs.
    age = sum(map(endings.lengths.reached, runs.ended[-_REMEMBERED:])) / settings.bold_for
    may_refine = age >= 1 and not forecast.front and runs.best(1)
    if may_refine and request.rng.random() < settings.refining_share:
        return Plan(Role.SEARCH, _among_the_best(request))
    margin = can_stop * settings.margin * max(1 - age, 0)
    return Plan(Role.SEARCH, _most_promising(request, settings, margin))


def _most_promising(request: Request, settings: Settings, margin: float) -> Candidate:
    """By expected improvement for its cost. The model is trusted as far as it has predicted."""
    forecast, candidates = request.forecast, request.candidates()
    has_skill = forecast.scores.skill > settings.trusted_skill
    is_trusted = has_skill and len(forecast.runs.informative) >= _RUNS_TO_SHOW_SKILL

    def acquisition(units: np.ndarray) -> np.ndarray:
        return forecast.assess(units, margin).acquisition

    if is_trusted or (forecast.has_earlier_studies and forecast.scores.trust.weights):
        favourites = [*forecast.scores.trust.favourites(), *(run.config for run in forecast.front)]
        return candidates.maximise(acquisition, favourites, quickly=True)
    if forecast.front or not (best := forecast.runs.best(1)):
        return candidates.best_of_few(acquisition, settings.candidates)
    reach = settings.reach * len(forecast.runs.all)
    return candidates.best_near(best[0].config, reach, acquisition, settings.candidates)


def _among_the_best(request: Request) -> Candidate:
    close_up = CloseUp(request.forecast.endings)
    acquisition = partial(request.forecast.assess_among_the_best, close_up=close_up)
    narrowed = replace(request, limits={**close_up.space.axes, **request.limits})
    best = narrowed.candidates().maximise(acquisition, quickly=True)
    return request.candidates().maximise(acquisition) if best.is_repeat else best


def _no_longer_behind(forecast: Forecast, settings: Settings) -> Run | None:
    """A paused run that would not be stopped now, as the lead or its rivals have changed."""
    whole = {run.number: run for run in forecast.objectives[0].runs.all}
    stopped = forecast.endings.stopped_by_promise()
    paused = [whole[run.number] for run in stopped if run.is_paused and not run.violates]
    return next((r for r in paused[:_RECONSIDERED] if not verdict(forecast, r, settings)), None)


def _hedge(request: Request, settings: Settings) -> Candidate | None:
    """A run that is let finish, if one is due. Only such runs can show that stops were wrong."""
    endings, runs = request.forecast.endings, request.forecast.runs
    hedges = [run.number for run in runs.all if run.role is Role.HEDGE]
    since_lead = sum(not endings.lead or number > endings.lead.number for number in hedges)
    wait = settings.hedge_after * (1 + since_lead)
    if len(runs.all) <= wait or any(run.role is Role.HEDGE for run in runs.all[-wait:]):
        return None
    is_open = len(hedges) < _FAR_HEDGES and len(runs.finished) < _PROOF_OF_LENGTH
    if is_open and (endings.lengths.may_be_longer or runs.space.has_slow_starts):
        # If names tell what makes a run slow or long, all else stays as in the best run.
        slow, best = runs.space.may_slow_a_run, endings.lead.config if endings.lead else {}
        held = {name: Axis(v, v) for name, v in best.items() if slow and name not in slow}
        far = replace(request, limits=held | dict(request.limits)).candidates()
        return far.best_of_few(runs.distance_from_finished, settings.candidates)
    outcomes = {run.outcome for run in runs.all[-settings.hedge_after :]}
    is_stalled = Outcome.STOPPED in outcomes and Outcome.FINISHED not in outcomes
    return _most_promising(request, settings, margin=0.0) if is_stalled else None
