"""What a study keeps of the reading, so that all its runs are read alike."""

import optuna

from optuna_caboil.study import keys, storage
from optuna_caboil.tune.output.quiet import say_once
from optuna_caboil.tune.trial.reading.run_reading import Choice, Result


def choice_of(study: optuna.Study) -> Choice | None:
    """Confirming runs are read as those of their search were."""
    choice = storage.study_attrs(study).get(keys.STUDY_SERIES)
    if choice is None and (search := study.user_attrs.get(keys.CONFIRMS)):
        return choice_of(optuna.load_study(study_name=search, storage=storage.storage_of(study)))
    return choice


def keep(trial: optuna.Trial, result: Result) -> None:
    if result.choice is not None:
        storage.set_study_attr(trial.study, keys.STUDY_SERIES, result.choice)
        print("\n".join(result.notice), flush=True)
    if result.remark:
        say_once(f"In trial {trial.number}, {result.remark}", topic="noise")
