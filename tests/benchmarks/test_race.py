import json
import sys

import numpy as np
import pytest

from benchmarks import parallel, race, standings
from benchmarks.protocol import Meter, regret_at
from benchmarks.suites import Folders, load_task
from benchmarks.tuners import TUNERS

TASK = load_task("fmnist", "fmnist", Folders())


def test_regret_follows_the_best_score_so_far():
    halfway = (TASK.best + TASK.median) / 2
    events = [(0.15, 0.1), (0.3, halfway), (0.4, 0.1), (0.55, TASK.best)]
    regret = regret_at(TASK, np.arange(1, 7) / 10, events)
    np.testing.assert_allclose(regret, [1, 1, 0.5, 0.5, 0.5, 0])


def test_a_speed_up_is_the_first_moment_at_the_peers_regret():
    curve, moments = np.array([0.9, 0.3, 0.2]), np.array([1, 2, 3])
    assert standings.cost_to_reach(curve, moments, 0.3) == 2
    assert standings.cost_to_reach(curve, moments, 0.1) == np.inf


@pytest.mark.parametrize("name", [name for name in TUNERS if "gp" not in name])
def test_every_tuner_spends_its_budget_and_no_more(name):
    meter = Meter(TASK, budget=3)
    TUNERS[name].build(0, TASK).search(meter)
    assert 3 <= meter.spent < 3.5
    assert len(meter.regret()) == 30


def test_simulated_workers_run_side_by_side():
    alone, eight = (parallel.simulate(TASK, n, seed=0, horizon=1.5, pruned=False) for n in (1, 8))
    assert eight[-1] < alone[-1]


@pytest.mark.slow
def test_a_race_resumes_after_a_cut_line_and_draws_its_figure(tmp_path, monkeypatch, capsys):
    kept = race.run_one(("late", "random", "modular", 0), Folders()) | {"trials": 1000}
    (tmp_path / "searches.jsonl").write_text(json.dumps(kept) + '\n{"suite": "la')
    arguments = f"race --suites late --tuners random --seeds 2 --out {tmp_path}"
    monkeypatch.setattr(sys, "argv", arguments.split())
    race.main()
    first, second = race.read(tmp_path / "searches.jsonl")
    assert (first, second["seed"]) == (kept, 1)
    assert "| Random search | 2 |" in capsys.readouterr().out
    assert (tmp_path / "late.png").stat().st_size > 10_000
