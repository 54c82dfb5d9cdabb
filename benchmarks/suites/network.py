"""A NumPy network of one hidden layer, small enough for whole searches to really train it."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

UPDATES = 160
REPORTS = 40
_BATCH = 32

Config = Mapping[str, float]


class Data(NamedTuple):
    """Inputs and ``(n, outputs)`` targets, which are one-hot for classes."""

    train: tuple[np.ndarray, np.ndarray]
    validation: tuple[np.ndarray, np.ndarray]
    classes: bool


def constant(config: Config, progress: float) -> float:
    return 1.0


def step_drops(config: Config, progress: float) -> float:
    return config["drop"] ** math.floor(progress / config["drop_every"])


def warm_up_and_cosine(config: Config, progress: float) -> float:
    warm_up = config["warm_up"]
    if progress < warm_up:
        return (progress + 1 / UPDATES) / warm_up
    return math.cos(math.pi / 2 * (progress - warm_up) / (1 - warm_up)) ** 2


class SGD:
    def __init__(self, config: Config, weights: np.ndarray) -> None:
        self._config, self._weights, self._velocity = config, weights, np.zeros_like(weights)

    def step(self, gradient: np.ndarray, rate: float) -> None:
        self._velocity *= 1 - self._config["one_minus_momentum"]
        self._velocity += gradient + self._config["weight_decay"] * self._weights
        self._weights -= rate * self._velocity


class AdamW:
    def __init__(self, config: Config, weights: np.ndarray) -> None:
        self._config, self._weights, self._count = config, weights, 0
        self._mean, self._square = np.zeros_like(weights), np.zeros_like(weights)

    def step(self, gradient: np.ndarray, rate: float) -> None:
        first, second = self._config["one_minus_beta1"], self._config["one_minus_beta2"]
        self._count += 1
        self._mean += first * (gradient - self._mean)
        self._square += second * (gradient * gradient - self._square)
        size = np.sqrt(self._square / (1 - (1 - second) ** self._count)) + 1e-8
        self._weights *= 1 - rate * self._config["weight_decay"]
        self._weights -= rate / (1 - (1 - first) ** self._count) * self._mean / size


def validation_losses(
    data: Data,
    config: Config,
    optimiser: type[SGD | AdamW],
    schedule: Callable[[Config, float], float],
    seed: int | None = None,
) -> Iterator[float]:
    """Train, and yield the loss `REPORTS` times. By default the configuration decides the seed."""
    if seed is None:
        # Rounded, so that a configuration that has been through a storage keeps its seed.
        seed = zlib.crc32(np.array(list(config.values()), np.float32).tobytes())
    rng = np.random.default_rng(seed)
    inputs, targets = data.train
    network = _Network(inputs.shape[1], int(config["width"]), targets.shape[1], data.classes)
    network.initialise(rng, config["init_scale"])
    update = optimiser(config, network.weights)
    batches = rng.integers(len(inputs), size=(REPORTS, UPDATES // REPORTS, _BATCH))
    for report, some_batches in enumerate(batches):
        with np.errstate(all="ignore"):
            for done, rows in enumerate(some_batches, report * len(some_batches)):
                rate = config["learning_rate"] * schedule(config, done / UPDATES)
                update.step(network.gradient(inputs[rows], targets[rows]), rate)
            loss = network.loss(*data.validation)
        yield loss


class _Network:
    """Its layers are views of one vector, so that an optimiser's step is a few operations."""

    def __init__(self, inputs: int, width: int, outputs: int, classes: bool) -> None:
        self._classes = classes
        shapes = [(inputs, width), (1, width), (width, outputs), (1, outputs)]
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        self.weights, self._gradient = np.zeros((2, ends[-1]), dtype=np.float32)
        self._layers, self._slopes = (
            [part.reshape(s) for part, s in zip(np.split(flat, ends[:-1]), shapes, strict=True)]
            for flat in (self.weights, self._gradient)
        )

    def initialise(self, rng: np.random.Generator, scale: float) -> None:
        for matrix in self._layers[::2]:
            matrix[:] = rng.normal(0, scale / math.sqrt(len(matrix)), matrix.shape)

    def gradient(self, inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        hidden, outputs = self._forward(inputs)
        at_output = (outputs - targets) / len(inputs)
        at_hidden = at_output @ self._layers[2].T * (hidden > 0)
        self._slopes[0][:], self._slopes[1][:] = inputs.T @ at_hidden, at_hidden.sum(0)
        self._slopes[2][:], self._slopes[3][:] = hidden.T @ at_output, at_output.sum(0)
        return self._gradient

    def loss(self, inputs: np.ndarray, targets: np.ndarray) -> float:
        outputs = self._forward(inputs)[1]
        if self._classes:
            return float(-np.log((outputs * targets).sum(1) + 1e-30).mean())
        return float(np.square(outputs - targets).mean())

    def _forward(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, first_bias, second, second_bias = self._layers
        hidden = np.maximum(inputs @ first + first_bias, 0)
        outputs = hidden @ second + second_bias
        if self._classes:
            outputs = np.exp(outputs - outputs.max(1, keepdims=True))
            outputs /= outputs.sum(1, keepdims=True)
        return hidden, outputs
