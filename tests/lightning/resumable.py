"""A search that the real policy pauses and resumes, and the count of what it trained."""

from collections import defaultdict
from unittest import mock

import optuna

from optuna_caboil import CABOILPruner, CABOILSampler, resumed_from
from optuna_caboil.lightning import CABOILCallback
from optuna_caboil.policy import stop
from optuna_caboil.study.trials import span_in
from tests.lightning.toys import BATCHES, Counted

LENGTH = 8


def first_run_stopped():
    """The pruner stops trial 0. That run has the best report so far, so it goes on next."""
    rule = stop.reason_to_stop

    def reason_to_stop(endings, run, settings):
        return rule(endings, run, settings) if run.number else "it is the first"

    return mock.patch.object(stop, "reason_to_stop", reason_to_stop)


def resumable_study():
    pruner = CABOILPruner(max_steps=LENGTH, resumable=True)
    return optuna.create_study(direction="maximize", sampler=CABOILSampler(seed=0), pruner=pruner)


def resumable_objective(trial, folder, make_trainer, note):
    model = Counted(peak=trial.suggest_float("peak", LENGTH * BATCHES, 100))
    earlier = resumed_from(trial)
    callback = CABOILCallback(trial, "score")
    trainer = make_trainer(callback)
    try:
        with first_run_stopped():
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
        trained[span_in(study, trial).trials[0].number] += map(tuple, note["trained"])
    whole = [(epoch, index) for epoch in range(LENGTH) for index in range(BATCHES)]
    assert all(batches == whole[: len(batches)] for batches in trained.values())
    assert whole in trained.values()
    assert resumed_from(study.trials[1]) == 0
