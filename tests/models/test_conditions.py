import numpy as np

from optuna_caboil.models.conditions import Conditions
from optuna_caboil.models.run import Outcome, Run
from optuna_caboil.models.runs import Runs
from optuna_caboil.models.space import Axis, Space

SPACE = Space(
    {
        "kind": Axis(0, 2, step=1, categorical=True),
        "layers": Axis(1, 3, step=1),
        "width_3": Axis(0, 1),
        "old": Axis(0, 1),
    }
)


def test_nested_choices_thresholds_and_removed_parameters_are_learnt():
    trials = [
        {"kind": 1, "layers": 2, "old": 0.5},
        {"kind": 0},
        {"kind": 1, "layers": 3, "width_3": 0.2},
        {"kind": 1, "layers": 2},
        {"kind": 2, "layers": 1},
        {"kind": 2, "layers": 3, "width_3": 0.9},
    ]
    candidates = [
        {"kind": kind, "layers": layers, "width_3": 0.5, "old": 0.5}
        for kind, layers in [(0, 3), (1, 1), (2, 3)]
    ]
    runs = [Run(n, config, Outcome.FINISHED, value=0.0) for n, config in enumerate(trials)]
    blanked = Conditions(Runs(SPACE, runs, {})).blank_inactive(SPACE.to_units(candidates))
    assert (~np.isnan(blanked)).astype(int).tolist() == [[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0]]
