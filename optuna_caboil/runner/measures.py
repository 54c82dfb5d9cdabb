"""The metrics that need no code: a module's size, and the time that it takes for an example."""

import math
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.data import extract_batch_size
from lightning.pytorch.utilities.seed import isolate_rng
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torchmetrics import Metric, MetricCollection

from optuna_caboil.runner.protocol import INFERENCE_SECONDS, PARAMETERS
from optuna_caboil.runner.writing import is_sharded

# The batch that is timed, whatever the run's own. A larger one may not fit a large model's device.
_EXAMPLES = 16
_WARM_UPS, _FEWEST_LAPS, _TIMING_SECONDS = 3, 5, 0.2


class _Call(NamedTuple):
    forward: Callable[..., Any]
    inputs: tuple[tuple[Any, ...], dict[str, Any]]


class Measures:
    """Notes how one step calls the model, and times those calls again.

    The step itself cannot be repeated, as it logs and updates metrics. And only it knows which
    part of a batch the model takes.

    Attributes:
        seconds: For an example, once the run has been timed.
        obstacle: Why a metric cannot be measured.
    """

    def __init__(self, wanted: Collection[str]) -> None:
        self.seconds: float | None = None
        self.obstacle: str | None = None
        self._is_due = INFERENCE_SECONDS in wanted
        self._watching = ExitStack()
        self._calls: list[_Call] | None = None
        self._batch: Any = None
        self._is_in_call = False

    def watch(self, trainer: Trainer, batch: Any) -> None:
        """Before a step, which `stop_watching` follows."""
        if self._is_due and self.seconds is None:
            self._is_due, self._calls, self._batch = False, [], batch
            for module in _models_in(trainer.lightning_module):
                self._watching.enter_context(self._noting_calls(module, self._calls))

    def stop_watching(self) -> None:
        self._watching.close()

    def value_of(self, trainer: Trainer, name: str) -> float | None:
        """All ranks call it together. None if it is not known."""
        if is_sharded(trainer.strategy):
            self.obstacle = "each device holds only a part of the model"
            return None
        if name == PARAMETERS:
            weights = trainer.lightning_module.parameters()
            return float(sum(weight.numel() for weight in weights if not is_lazy(weight)))
        if self._calls is not None:
            if trainer.is_global_zero:
                try:
                    self.seconds = _seconds_an_example(trainer, self._calls, self._batch)
                except Exception as error:  # The module may yet log it.
                    self.obstacle = str(error).partition("\n")[0].rstrip(".") or repr(error)
            self._calls = self._batch = None
            self.seconds, self.obstacle = trainer.strategy.broadcast((self.seconds, self.obstacle))
        return self.seconds

    @contextmanager
    def _noting_calls(self, module: nn.Module, calls: list[_Call]) -> Iterator[None]:
        """A hook would miss ``self.forward(x)``, and under DDP take the step for the model."""
        had_own, forward = "forward" in vars(module), module.forward

        def noting(*args: Any, **kwargs: Any) -> Any:
            if self._is_in_call:
                return forward(*args, **kwargs)
            calls.append(_Call(forward, _mapped((args, kwargs), lambda t: t.detach().clone())))
            self._is_in_call = True
            try:
                return forward(*args, **kwargs)
            finally:
                self._is_in_call = False

        vars(module)["forward"] = noting
        try:
            yield
        finally:
            vars(module)["forward"] = forward
            if not had_own:
                del vars(module)["forward"]


def _models_in(module: nn.Module) -> list[nn.Module]:
    """The modules that have weights and serve no metric. So a loss is not among them."""
    metrics = (each for each in module.modules() if isinstance(each, Metric | MetricCollection))
    scoring = {part for metric in metrics for part in metric.modules()}
    return [
        m for m in module.modules() if m not in scoring and next(m.parameters(), None) is not None
    ]


def _seconds_an_example(trainer: Trainer, calls: list[_Call], batch: Any) -> float:
    if not calls:
        raise ValueError("its step calls neither forward nor a submodule with weights")
    size, device = extract_batch_size(batch), trainer.strategy.root_device
    with (
        isolate_rng(include_cuda=device.type == "cuda"),
        _untouched(trainer.lightning_module),
        torch.no_grad(),
        trainer.precision_plugin.val_step_context(),
    ):
        trainer.lightning_module.eval()
        try:
            return _fastest([_resized(call, size) for call in calls], device) / _EXAMPLES
        except Exception:  # The examples are not rows, as in a batch of graphs.
            seconds = _fastest(calls, device) / size
    warnings.warn(
        f"{INFERENCE_SECONDS} is timed at the validation's own batch size, as the model's inputs "
        f"cannot be made a batch of {_EXAMPLES}. If you search that size, log the metric yourself.",
        stacklevel=1,
    )
    return seconds


def _resized(call: _Call, size: int) -> _Call:
    """With its examples cut short or repeated. They lie along the first axis of their number."""
    resized = []

    def resize(tensor: Tensor) -> Tensor:
        if size not in tensor.shape:
            return tensor
        resized.append(tensor)
        rows = torch.arange(_EXAMPLES, device=tensor.device) % size
        return tensor.index_select(tensor.shape.index(size), rows)

    inputs = _mapped(call.inputs, resize)
    if not resized:
        raise ValueError("none of its inputs has a batch dimension")
    return _Call(call.forward, inputs)


def _fastest(calls: list[_Call], device: torch.device) -> float:
    """The least of many laps, as other work on the machine only ever adds to one."""

    def lap() -> float:
        began = time.perf_counter()
        for forward, (args, kwargs) in calls:
            forward(*args, **kwargs)
        if device.type != "cpu":
            getattr(torch, device.type).synchronize()
        return time.perf_counter() - began

    for _ in range(_WARM_UPS):
        latest = lap()
    return min(lap() for _ in range(max(_FEWEST_LAPS, math.ceil(_TIMING_SECONDS / latest))))


@contextmanager
def _untouched(model: nn.Module) -> Iterator[None]:
    """The run goes on with the modes, attributes and buffers that it had."""
    modules = [(module, dict(vars(module)), module.training) for module in model.modules()]
    buffers = [
        (module, name, buffer, buffer.clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
        if not is_lazy(buffer)
    ]
    vars(model)["log"] = lambda *args, **kwargs: None  # Lightning refuses it outside a step.
    try:
        yield
    finally:
        for module, was, mode in modules:
            vars(module).clear()
            vars(module).update(was)
            module.training = mode  # A scripted module's is no attribute.
        for module, name, buffer, was_tensor in buffers:
            buffer.data.copy_(was_tensor)
            setattr(module, name, buffer)


def _mapped(inputs: Any, function: Callable[[Tensor], Tensor]) -> Any:
    return apply_to_collection(inputs, Tensor, function, allow_frozen=True)
