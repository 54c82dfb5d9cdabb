"""A perceptron with two hidden layers, for Fashion-MNIST."""

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from lightning_modules.classifier import Classifier

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh}


class MLP(Classifier):
    """784 inputs, two hidden layers of one width and 10 classes, trained by Adam.

    The gradient norm is clipped at 1, unless the Trainer sets ``gradient_clip_val``.

    Args:
        decay: The factor by which the learning rate falls after each epoch.
    """

    def __init__(
        self,
        learning_rate: float = 1e-3,
        hidden_units: int = 200,
        activation: str = "relu",
        decay: float = 1.0,
    ) -> None:
        super().__init__()
        if activation.lower() not in _ACTIVATIONS:
            raise ValueError(f"activation must be one of {list(_ACTIVATIONS)}, not {activation!r}.")
        if not isinstance(hidden_units, int) or hidden_units < 1:
            raise ValueError(f"hidden_units must be a positive integer, not {hidden_units!r}.")
        self.save_hyperparameters()
        self.learning_rate, self.decay = learning_rate, decay
        make_activation = _ACTIVATIONS[activation.lower()]
        self.layers = nn.Sequential(
            nn.Flatten(),
            nn.Linear(784, hidden_units),
            make_activation(),
            nn.Linear(hidden_units, hidden_units),
            make_activation(),
            nn.Linear(hidden_units, 10),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        # Lightning cannot clip the scaled float16 gradients of a fused optimiser.
        fused = self._trainer is None or "mixed" not in self.trainer.precision
        optimizer = torch.optim.Adam(self.parameters(), lr=self.learning_rate, fused=fused)
        if self.decay == 1:
            return optimizer
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, self.decay)]

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        if gradient_clip_val is None:
            foreach = self.device.type != "mps"  # Faster, where it exists.
            nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1.0, foreach=foreach)
        else:
            self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)
