"""The mathematics of the search, free of Optuna and Lightning. `forecast` joins its parts.

Scores are oriented so that higher is better. *Progress* is the share of a run that has been
trained, in (0, 1]. The GPs are in float64 torch, which only their own modules import.

Shapes: ``n`` observations, ``m`` candidates, ``p`` parameters, ``d`` features (a categorical
parameter has one for each choice).
"""
