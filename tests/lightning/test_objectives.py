import optuna
import pytest

from optuna_caboil import CABOILPruner, CABOILSampler
from optuna_caboil.lightning import CABOILCallback, optimize_ddp
from optuna_caboil.study.reports import reports_of
from tests.lightning.ddp_searches import ddp_trainer
from tests.lightning.toys import Counted, Scripted, going_on, make_trainer

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
BOTH = ["score", "epochs_done"]


def new_study(**options):
    pruner, sampler = CABOILPruner(max_steps=4), CABOILSampler(seed=0)
    directions = ["maximize", "minimize"]
    return optuna.create_study(directions=directions, sampler=sampler, pruner=pruner, **options)


def fit(trial, scores, monitor=BOTH, trainer=make_trainer):
    trial.suggest_float("x", 0, 1)
    callback = CABOILCallback(trial, monitor)
    trainer(callback).fit(Scripted(scores))
    return callback.best_score


def lead_and_loser(trial, trainer=make_trainer):
    return fit(trial, [[1, 2, 4, 3], [-9, -8, -7, -6]][trial.number], trainer=trainer)


def assert_the_loser_was_stopped(study):
    lead, loser = study.trials
    assert lead.values == [4, 3]
    assert reports_of(lead, 1) == {1: 1, 2: 2, 3: 3, 4: 4}
    assert (loser.state.name, reports_of(loser)) == ("PRUNED", {1: -9})


def test_all_values_are_of_the_first_metrics_best_epoch_and_a_loser_is_stopped():
    study = new_study()
    study.optimize(lead_and_loser, n_trials=2)
    assert_the_loser_was_stopped(study)


@pytest.mark.slow
@pytest.mark.usefixtures("forked_ranks")
def test_the_same_on_two_ranks(tmp_path):
    def open_study():
        return new_study(storage=f"sqlite:///{tmp_path}/s.db", study_name="s", load_if_exists=True)

    def objective(trial):
        return lead_and_loser(trial, ddp_trainer)

    assert_the_loser_was_stopped(optimize_ddp(open_study, objective, n_trials=2, devices=2))


def test_an_objective_that_is_not_monitored_is_unknown_until_the_end():
    study = new_study()
    study.optimize(lambda trial: (fit(trial, [1, 2, 4, 3], "score"), 0.5), n_trials=1)
    assert (study.trials[0].values, reports_of(study.trials[0], 1)) == ([4, 0.5], {})


def test_a_second_metric_that_is_never_logged_is_named():
    with pytest.raises(ValueError, match="monitors 'size', which has not been logged"):
        fit(new_study().ask(), range(4), ["score", "size"])


def test_a_resumed_run_keeps_the_values_of_its_best_epoch(tmp_path):
    study, path = new_study(), tmp_path / "run.ckpt"
    trainer = make_trainer(CABOILCallback(study.ask(), BOTH), max_epochs=3)
    trainer.fit(Counted())
    trainer.save_checkpoint(path)
    study.tell(0, state=optuna.trial.TrialState.PRUNED)
    callback = CABOILCallback(going_on(study, 0), BOTH)
    make_trainer(callback).fit(Counted(), ckpt_path=path)
    assert callback.best_score == (0, 2)


def test_more_metrics_than_directions_are_refused():
    with pytest.raises(ValueError, match="names 2 metrics, but the study has 1"):
        CABOILCallback(optuna.create_study().ask(), BOTH)
