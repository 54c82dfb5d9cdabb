"""Very large outputs are cheap to read."""

import pytest

from optuna_caboil.tune.trial.reading import points, sieve
from tests.reading.runs import epochs


def test_a_flood_of_steps_is_thinned_and_keeps_its_best(study):
    output = "".join(f"val_loss: {abs(step - 4321)}\n" for step in range(1, 5001))
    assert study.read([output], "val_loss").values == {"val_loss": 0}
    assert len(study.steps) < 1200
    assert (min(study.curve), study.steps[-1].number) == (0, 5000)


def test_of_a_greater_flood_only_some_lines_are_read_but_the_last_is_among_them(study, monkeypatch):
    monkeypatch.setattr(sieve, "_ALL_READ", 100)
    output = "".join(f"val_loss: {1 / step}\n" for step in range(1, 5001))
    assert study.read([output + "Done\n"], "val_loss").values == {"val_loss": 1 / 5000}
    assert study.steps[-1].number < 2000


@pytest.mark.parametrize(
    "line", ["step {0} loss {0}.5 lr 1e-{0}\n", "sample {0:x}z{1}\n", "{1} {0}\n"]
)
def test_a_flood_of_other_lines_is_not_parsed(study, line, monkeypatch):
    parsed, fields_in = [], points.fields_in
    monkeypatch.setattr(points, "fields_in", lambda text: parsed.append(text) or fields_in(text))
    letters = str.maketrans("0123456789", "ghijkmnopq")
    flood = "".join(line.format(i, str(i).translate(letters)) for i in range(10_000))
    assert study.read([flood, epochs("val_loss: {v}")], "val_loss").values == {"val_loss": 0.4}
    assert len(parsed) < 4000


def test_rows_are_read_to_the_end_beside_a_flood_of_another_tables(study):
    rows = "".join(f"{step} {1 / step:.6f}\n{step} 1 0.5\n" for step in range(1, 2001))
    output = "step val_loss\nstep worker reward\n" + rows
    assert study.read([output], "val_loss").values == {"val_loss": 0.0005}


def test_a_later_run_passes_over_the_training_lines_of_the_same_name(study, monkeypatch):
    output = ["step 1 loss 0.5\n" * 3000, epochs("val loss {v}")]
    study.read(output, "val loss")
    parsed, fields_in = [], points.fields_in
    monkeypatch.setattr(points, "fields_in", lambda text: parsed.append(text) or fields_in(text))
    assert study.read(output, "val loss").values == {"val loss": 0.4}
    assert len(parsed) < 20
