"""Whether a search is worth going on with: the one rule for callback, application and report."""

from weakref import WeakKeyDictionary

from optuna.study import Study

from optuna_caboil.policy.outlook import Outlook, foresee
from optuna_caboil.policy.runs import Run
from optuna_caboil.study import storage
from optuna_caboil.study.spans import Span, continued
from optuna_caboil.study.trials import numbered, sign_of, to_run

__all__ = ["Outlook", "is_settled", "outlook"]

# By trial number. An ended trial never changes, and reading thousands after each one is slow.
_READ: WeakKeyDictionary[Study, dict[int, Run]] = WeakKeyDictionary()


def outlook(study: Study) -> Outlook | None:
    """What spending as much again is expected to add to the study's best score.

    None if the study is too small to tell, has no best trial, or nothing in it has learnt yet.
    """
    ended = [trial for trial in storage.all_trials(study) if trial.state.is_finished()]
    sign, read = sign_of(study), _READ.setdefault(study, {})
    by_number, gone_on = numbered(ended), set(map(continued, ended))
    for trial in ended:
        if trial.number not in read:
            read[trial.number] = to_run(Span.of(trial, by_number), sign)
    return foresee([read[number] for number in by_number if number not in gone_on])


def is_settled(study: Study, tolerance: float) -> bool:
    """Whether spending as much again is unlikely to gain more than the tolerance."""
    ahead = outlook(study)
    return ahead is not None and ahead.likely_most <= tolerance
