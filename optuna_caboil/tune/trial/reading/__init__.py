"""The one reading of a run's scores, from what it prints and what it logs.

`transcript` records a run, and `points` finds the numbers in it. `series` groups those into curves,
`choosing` picks the one that the user means, and `level` gives its score. `Reading` joins them.
"""

from optuna_caboil.tune.trial.reading.run_reading import Reading, suggest_metric
from optuna_caboil.tune.trial.reading.steps import Step
from optuna_caboil.tune.trial.reading.telling import UnclearScoreError
from optuna_caboil.tune.trial.reading.wanted import Wanted, wanted

__all__ = ["Reading", "Step", "UnclearScoreError", "Wanted", "suggest_metric", "wanted"]
