"""The mathematics of the search, free of Optuna and Lightning.

Scores are oriented so that higher is better. A *position* is the share of a full run that has
been trained, in (0, 1]. The models are in float64 torch.

Shapes: ``n`` observations, ``m`` candidates, ``p`` parameters, ``d`` features (a categorical
parameter has one for each choice).
"""

import warnings

# GPyTorch changes the warning filters when imported, and warns of its own use of TorchScript.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", message=".*torch.jit.script")
    import botorch  # noqa: F401
