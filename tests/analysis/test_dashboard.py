import json
import subprocess
import sys
import threading
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIServer, make_server

import optuna
import optuna_dashboard
import pytest
from optuna_dashboard._custom_plot_data import get_plotly_graph_objects

from optuna_caboil import CABOILSampler
from optuna_caboil.analysis.dashboard import publish_figures
from optuna_caboil.study.storage import study_attrs
from tests.analysis.studies import resumed_study, stopped, study, trial


class Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


def stored_figures(study):
    figures = get_plotly_graph_objects(study_attrs(study))
    return {name: json.loads(text) for name, text in figures.items()}


def test_figures_are_replaced_and_empty_ones_left_out():
    searched = study("s", [], metric="<b>acc</b>")
    publish_figures(searched)
    assert stored_figures(searched) == {}
    searched.add_trial(trial(0.5, 2))
    publish_figures(searched)
    assert list(stored_figures(searched)) == ["caboil-best"]

    searched.add_trial(trial(0.4, 3))
    publish_figures(searched)
    best = stored_figures(searched)["caboil-best"]
    assert (best["data"][-1]["x"], best["data"][-1]["y"]) == ([2, 5], [0.5, 0.5])
    assert best["layout"]["yaxis"]["title"]["text"] == "&lt;b&gt;acc&lt;/b&gt;"


def test_a_colour_means_the_same_in_every_study():
    def colours(trials):
        publish_figures(searched := study("s", trials))
        drawn = stored_figures(searched)["caboil-best"]["data"]
        return {each["name"]: each["marker"]["color"] for each in drawn[:-2]}

    both = colours([stopped([1], 1), trial(3, 2)])
    assert both == colours([trial(3, 2)]) | colours([stopped([1], 1)])
    assert both["Finished"] != both["Stopped"]


def test_it_is_found_as_the_manual_spells_it_and_loads_no_heavy_library():
    code = (
        "import sys, optuna_caboil; optuna_caboil.analysis.dashboard.publish_figures;"
        "import optuna_caboil.analysis.answer, optuna_caboil.analysis.front_answer;"
        "sys.exit(' '.join({'pandas', 'matplotlib', 'torch'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_resumed_run_is_one_curve_and_one_point():
    searched = resumed_study()
    publish_figures(searched)
    figures = stored_figures(searched)
    finished, paused = figures["caboil-runs"]["data"]
    assert (paused["name"], finished["y"]) == ("Stopped", [0.5, 0.7, 0.8, 0.9, None])
    points = [(each["text"], each["x"]) for each in figures["caboil-best"]["data"][:2]]
    assert points == [(["Trials 0, 2 and 3"], [15]), (["Trial 1"], [3])]


def objective(trial):
    width = trial.suggest_float("width", 1, 100, log=True)
    trial.set_user_attr("cost", round(3 * width, 2))
    for epoch in range(1, 4):
        trial.report(width / (width + 9 / epoch), epoch)
    return width / (width + 3)


@pytest.fixture
def served():
    """A study that the real sampler made, and its page in a real optuna-dashboard."""
    storage = optuna.storages.InMemoryStorage()
    sampler = CABOILSampler(seed=0)
    searched = optuna.create_study(storage=storage, direction="maximize", sampler=sampler)
    searched.set_metric_names(["val_accuracy"])
    searched.optimize(objective, n_trials=6)
    publish_figures(searched)
    with make_server("127.0.0.1", 0, optuna_dashboard.wsgi(storage), Server) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield searched, f"http://127.0.0.1:{server.server_port}/dashboard/studies/0"
        server.shutdown()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_optuna_dashboard_shows_figures_curves_and_sortable_costs(served, page):
    searched, address = served
    page.goto(address)
    page.locator(".gtitle", has_text="Best score against cost").wait_for()
    page.get_by_role("combobox").filter(has_text="val_accuracy").wait_for()
    curves = page.locator("#graph-intermediate-values .scatterlayer .trace")
    curves.first.wait_for()
    assert curves.count() == 6

    page.goto(f"{address}/smartSelection")
    page.locator("td").first.wait_for()
    titles = [text.splitlines()[0] for text in page.locator("thead th").all_inner_texts()]
    assert {"UserAttribute predicted_cost", "UserAttribute think_seconds"} < set(titles)
    column = titles.index("UserAttribute cost")
    page.locator("thead th").nth(column).locator(".MuiTableSortLabel-root").click()
    cells = page.locator(f"td:nth-child({column + 1})").all_inner_texts()
    costs = sorted(trial.user_attrs["cost"] for trial in searched.trials)
    assert list(map(float, cells)) in (costs, costs[::-1])
