import dataclasses
import json

from benchmarks.record_curves import GRIDS, record


def test_recording_resumes_with_the_rows_of_an_unbroken_run(tmp_path):
    grid = dataclasses.replace(GRIDS["modular"], epochs=2)
    resumed, unbroken = tmp_path / "resumed.json", tmp_path / "unbroken.json"
    record(grid, resumed, 1)
    (first,) = json.loads(resumed.read_text())["rows"]
    record(grid, resumed, 2)
    record(grid, unbroken, 2)

    rows, expected = (json.loads(path.read_text())["rows"] for path in (resumed, unbroken))
    assert rows[0] == first
    assert 0 < rows[1]["costs"][0] < rows[1]["costs"][1]
    assert [(r["params"], r["scores"]) for r in rows] == [
        (r["params"], r["scores"]) for r in expected
    ]
