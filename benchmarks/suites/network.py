"""A NumPy network, small enough for whole searches to really train it."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from benchmarks.suites.datasets import Data
from benchmarks.suites.drawn import Config

Schedule = Callable[[Config, float], float]  # The share of the rate, by the share of the run done.


def constant(config: Config, progress: float) -> float:
    return 1.0


def drops(config: Config, progress: float) -> float:
    return config["drop"] ** math.floor(progress / config["drop_every"])


def cosine(config: Config, progress: float) -> float:
    return math.sin(math.pi / 2 * linear(config, progress)) ** 2


def linear(config: Config, progress: float) -> float:
    warm_up = config["warm_up"]
    return progress / warm_up if progress < warm_up else (1 - progress) / (1 - warm_up)


class SGD:
    def __init__(self, config: Config, weights: np.ndarray) -> None:
        self._config, self._weights, self._velocity = config, weights, np.zeros_like(weights)

    def step(self, gradient: np.ndarray, rate: float | np.ndarray) -> None:
        self._velocity *= self._config["momentum"]
        self._velocity += gradient + self._config["weight_decay"] * self._weights
        self._weights -= rate * self._velocity


class AdamW:
    def __init__(self, config: Config, weights: np.ndarray) -> None:
        self._config, self._weights, self._count = config, weights, 0
        self._mean, self._square = np.zeros_like(weights), np.zeros_like(weights)

    def step(self, gradient: np.ndarray, rate: float | np.ndarray) -> None:
        first, second = 1 - self._config["momentum"], self._config["one_minus_beta2"]
        self._count += 1
        self._mean += first * (gradient - self._mean)
        self._square += second * (gradient * gradient - self._square)
        size = np.sqrt(self._square / (1 - (1 - second) ** self._count)) + 1e-8
        self._weights *= 1 - rate * self._config["weight_decay"]
        self._weights -= rate / (1 - (1 - first) ** self._count) * self._mean / size


class Network:
    """ReLU layers that are views of one vector, so that an optimiser's step is a few operations."""

    def __init__(self, sizes: Sequence[int], scale: float, rng: np.random.Generator) -> None:
        # A layer's last row is its bias.
        shapes = [(inputs + 1, outputs) for inputs, outputs in itertools.pairwise(sizes)]
        counts = [math.prod(shape) for shape in shapes]
        self.weights, self._gradient = np.zeros((2, sum(counts)), dtype=np.float32)
        self.depths = np.repeat(np.arange(len(counts), dtype=np.float32)[::-1], counts)
        self.layers, self._slopes = (
            list(map(np.reshape, np.split(flat, np.cumsum(counts)[:-1]), shapes))
            for flat in (self.weights, self._gradient)
        )
        for layer in self.layers:
            layer[:-1] = rng.normal(0, scale / math.sqrt(len(layer) - 1), layer[:-1].shape)

    def train(
        self,
        data: Data,
        config: Config,
        optimiser: type[SGD | AdamW],
        schedule: Schedule,
        report_after: Sequence[int],
        rng: np.random.Generator,
    ) -> Iterator[float]:
        """Yield the validation loss after each of these numbers of updates."""
        (inputs, targets), updates = data.train, report_after[-1]
        update = optimiser(config, self.weights)
        by_layer = config["layer_decay"] ** self.depths if config["layer_decay"] < 1 else 1.0
        batches = rng.integers(len(inputs), size=(updates, int(config["batch_size"])))
        kept = 1 - config["dropout"]
        masks = (rng.random((200, len(self.layers[-1]) - 1), np.float32) < kept) / np.float32(kept)
        for start, end in itertools.pairwise([0, *report_after]):
            with np.errstate(all="ignore"):
                for done, rows in enumerate(batches[start:end], start):
                    rate = config["learning_rate"] * schedule(config, (done + 0.5) / updates)
                    mask = masks[(rows + done) % len(masks)] if kept < 1 else None
                    activations = self._forward(inputs[rows], data.classes, mask)
                    self._backward(activations, targets[rows], kept)
                    update.step(self._gradient, rate * by_layer)
                loss = self._loss(data)
            yield loss

    def _backward(self, activations: list[np.ndarray], targets: np.ndarray, kept: float) -> None:
        error = (activations.pop() - targets) / len(targets)
        for layer, slope in zip(self.layers[::-1], self._slopes[::-1], strict=True):
            below = activations.pop()
            slope[:-1], slope[-1] = below.T @ error, error.sum(0)
            if activations:
                error = error @ layer[:-1].T * (below > 0)
        if kept < 1:
            self._gradient[: -self.layers[-1].size] /= kept

    def _loss(self, data: Data) -> float:
        inputs, targets = data.validation
        outputs = self._forward(inputs, data.classes, None)[-1]
        if data.classes:
            return float(-np.log((outputs * targets).sum(1) + 1e-30).mean())
        return float(np.square(outputs - targets).mean())

    def _forward(
        self, inputs: np.ndarray, classes: bool, mask: np.ndarray | None
    ) -> list[np.ndarray]:
        *body, head = self.layers
        activations = [inputs]
        for layer in body:
            activations.append(np.maximum(activations[-1] @ layer[:-1] + layer[-1], 0))
        if mask is not None:
            activations[-1] *= mask
        outputs = activations[-1] @ head[:-1] + head[-1]
        if classes:
            outputs = np.exp(outputs - outputs.max(1, keepdims=True))
            outputs /= outputs.sum(1, keepdims=True)
        return [*activations, outputs]
