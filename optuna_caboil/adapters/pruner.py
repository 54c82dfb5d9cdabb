"""The pruner: it asks `policy.stop` about a running trial."""

import math
from dataclasses import dataclass, field

from optuna.logging import get_logger
from optuna.pruners import BasePruner
from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil.adapters.arguments import optional_count
from optuna_caboil.adapters.search import Search, SearchCache, Setup
from optuna_caboil.models.cost import RiskAdjustedCost
from optuna_caboil.policy import stop
from optuna_caboil.study import keys, storage
from optuna_caboil.study.notices import Notices
from optuna_caboil.study.reports import Values, last_report
from optuna_caboil.study.trials import history_of, to_run

_logger = get_logger("optuna.caboil")  # Under Optuna's own, so that it obeys `set_verbosity`.

_WATCHES_KEPT = 1024
_CHECK_GROWTH = 1.2  # A run is judged again when its steps have grown by this factor.


class SharesSearch:
    """A sampler whose reading of the study the pruner can use."""

    def _search(self, study: Study) -> Search:
        raise NotImplementedError


@dataclass
class _Watch:
    """What is remembered of a running trial, so that most calls return at once."""

    next_check: float = 0.0
    magnitudes: dict[int, float] = field(default_factory=dict)  # By objective.
    stopped: bool = False


class CABOILPruner(BasePruner):
    """Stops a run that is too far behind the best one to catch up.

    It works best with `CABOILSampler`, and also beside any other sampler. The trial's user
    attribute ``stop_reason`` says why it was stopped.

    Args:
        max_steps: The length of a full run, in the steps given to ``trial.report``. By default it
            is learnt from the runs that finish.
        min_steps: No run is stopped before it reports this step, unless it has had a finite
            score and then diverges.
        resumable: Whether the objective can go on with a stopped run, as `resumed_from` asks. It
            needs `CABOILSampler` or `BOILSampler`.
    """

    def __init__(
        self, *, max_steps: int | None = None, min_steps: int | None = None, resumable: bool = False
    ) -> None:
        if not isinstance(resumable, bool):
            raise TypeError(f"resumable must be True or False, but is {resumable!r}.")
        self._resumable = resumable
        self._max_steps = optional_count("max_steps", max_steps, minimum=1)
        self._min_steps = optional_count("min_steps", min_steps, minimum=0) or 0
        if self._min_steps > (self._max_steps or math.inf):
            raise ValueError(f"min_steps must be at most max_steps={max_steps}, not {min_steps}.")
        self._cache = SearchCache()
        self._watches: dict[object, _Watch] = {}

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        last = last_report(trial)
        return last is not None and self._stops(study, trial, last)

    def _stops(self, study: Study, trial: FrozenTrial, last: tuple[int, Values]) -> bool:
        search, watch = self._search(study), self._watch(study, trial)
        if watch.stopped:
            return True
        step, _ = last
        if cause := self._divergence(search, study, trial, watch, last):
            reason = f"diverged: {cause}"
        elif step < max(self._min_steps, watch.next_check):
            return False
        elif cause := _reason_to_stop(search, study, trial):
            reason = f"unpromising: {cause}"
            if search.setup.resumable:
                storage.set_system_attr(study, trial, keys.PAUSED, True)
        else:
            watch.next_check = _CHECK_GROWTH * step
            return False
        watch.stopped = True
        storage.set_user_attr(study, trial, keys.STOP_REASON, f"{reason} (step {step})")
        _logger.info("Trial %d is stopped at step %d (%s).", trial.number, step, reason)
        return True

    def _divergence(
        self,
        search: Search,
        study: Study,
        trial: FrozenTrial,
        watch: _Watch,
        last: tuple[int, Values],
    ) -> str | None:
        step, values = last
        for k, value in enumerate(values):
            if value is None:
                continue
            score, own = search.reader.signs[k] * value, watch.magnitudes.get(k, 0.0)
            if math.isfinite(score):
                watch.magnitudes[k] = max(own, abs(score))
            # Other runs can only acquit this one, so they are read only if it stands accused.
            if not stop.divergence(score, own, own):
                continue
            with search.thinking(trial):
                runs = search.forecast(study, trial).objectives[k].runs
                reports = history_of(study, trial).reports_of(k)
            never_finite = not any(map(math.isfinite, reports.values()))
            steps = step + (0 in reports)
            if never_finite and (step < self._min_steps or stop.may_become_finite(runs, steps)):
                continue
            if cause := stop.divergence(score, own, runs.usual_magnitude):
                return cause
        return None

    def _search(self, study: Study) -> Search:
        sampler, _ = storage.unwrap_sampler(study)
        if pruner_of(study) is self and isinstance(sampler, SharesSearch):
            return sampler._search(study)
        if self._resumable:
            Notices(study).warn_once(
                "other sampler",
                "resumable=True needs CABOILSampler or BOILSampler, which choose the run to go on "
                f"with. Under {type(sampler).__name__}, a stopped run stays stopped.",
            )
        setup = Setup(RiskAdjustedCost(1.0), stops_runs=True, max_steps=self._max_steps)
        return self._cache.get(study, setup)

    def _watch(self, study: Study, trial: FrozenTrial) -> _Watch:
        key = (study.study_name, trial.number, trial.datetime_start)
        if key not in self._watches:
            for old in list(self._watches)[:-_WATCHES_KEPT]:
                self._watches.pop(old, None)
            self._watches[key] = _Watch()
        return self._watches[key]


def pruner_of(study: Study) -> CABOILPruner | None:
    """The study's pruner if it is ours, also behind a ``PatientPruner``."""
    pruner = storage.unwrap_pruner(study)
    if not isinstance(pruner, CABOILPruner):
        return None
    if pruner is not study.pruner:
        Notices(study).warn_once(
            "patience",
            "PatientPruner asks CABOILPruner only about a run that has stopped improving, so poor "
            "runs that still improve are trained in full. Use CABOILPruner(min_steps=...) alone to "
            "give every run time.",
        )
    return pruner


def _reason_to_stop(search: Search, study: Study, trial: FrozenTrial) -> str | None:
    with search.thinking(trial):
        try:
            run = to_run(history_of(study, trial), search.reader.signs)
            return stop.verdict(search.forecast(study, trial), run, search.setup.settings)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            # A fault of ours must not end a study of days. The storage's faults pass.
            search.notices.warn_once(
                "no verdict",
                f"The pruner could not judge trial {trial.number} ({error!r}), so it runs on. "
                "Please report this.",
            )
            return None
