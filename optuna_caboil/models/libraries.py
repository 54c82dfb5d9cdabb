"""What the models take from BoTorch and GPyTorch."""

import warnings

# GPyTorch changes the warning filters when imported, and warns of its own use of TorchScript.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", message=".*torch.jit.script")
    from botorch.acquisition import LogExpectedImprovement
    from botorch.models.model import Model
    from botorch.utils.multi_objective.box_decompositions import FastNondominatedPartitioning
    from gpytorch.kernels import MaternKernel
    from gpytorch.priors import NormalPrior
    from linear_operator.utils.cholesky import psd_safe_cholesky

__all__ = [
    "FastNondominatedPartitioning",
    "LogExpectedImprovement",
    "MaternKernel",
    "Model",
    "NormalPrior",
    "psd_safe_cholesky",
]
