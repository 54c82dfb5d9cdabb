"""A search that the real policy pauses and resumes, and the count of what it trained."""

from collections import defaultdict

import optuna

from optuna_caboil import CABOILPruner, CABOILSampler, resumed_from
from optuna_caboil.lightning import CABOILCallback
from optuna_caboil.study.trials import history_of
from tests.lightning.toys import BATCHES, Counted
from tests.tune.conftest import first_runs_stopped

LENGTH = 8


def resumable_study():
    pruner = CABOILPruner(max_steps=LENGTH, resumable=True)
    return optuna.create_study(direction="maximize", sampler=CABOILSampler(seed=0), pruner=pruner)


def resumable_objective(trial, folder, make_trainer, note):
    model = Counted(peak=trial.suggest_float("peak", LENGTH * BATCHES, 100))
    earlier = resumed_from(trial)
    callback = CABOILCallback(trial, "score")
    trainer = make_trainer(callback)
    try:
        with first_runs_stopped():
            trainer.fit(model, ckpt_path=None if earlier is None else folder / f"{earlier}.ckpt")
    except optuna.TrialPruned:
        trainer.save_checkpoint(folder / f"{trial.number}.ckpt")
        raise
    finally:
        note(trained=model.trained)
    return callback.best_score


def assert_trained_once(study, notes):
    trained = defaultdict(list)
    for trial, note in zip(study.trials, notes, strict=True):
        trained[history_of(study, trial).trials[0].number] += map(tuple, note["trained"])
    whole = [(epoch, index) for epoch in range(LENGTH) for index in range(BATCHES)]
    assert all(batches == whole[: len(batches)] for batches in trained.values())
    assert whole in trained.values()
    assert any(resumed_from(trial) is not None for trial in study.trials)
