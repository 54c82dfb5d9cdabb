"""What has changed in a graph of Python objects, and the same changes made to a fresh copy.

Two processes that build a run alike find the same objects along the same paths, so a path can name
an object in both. Only what differs from that start is stored: not the data, nor an open file or a
password. It is put back in place, so whatever refers to an object goes on doing so.
"""

import io
import operator
import pickle
import random
import sys
import types
import zlib
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from optuna_caboil.processes.environment import unresolved

_VALUES = {type(None), bool, int, float, complex, str, bytes}
_MOST_ITEMS = 1000  # A longer container holds data: its items are watched, but not their insides.
_MOST_NUMBERS = 2**18  # Of an array, that are compared.
_CONTENT = "[content]"  # Stands among an object's attributes for its items, numbers or stream.
# These keep the state of a process, such as threads, files and caches, and none of a run.
_SERVICES = {
    *sys.stdlib_module_names - {"argparse", "builtins", "collections", "functools", "types"},
    *("mlflow", "optuna", "optuna_caboil", "rich", "tensorboard", "tensorboardX", "tqdm", "wandb"),
}
_TORCH_SERVICES = ("torch._", "torch.distributed", "torch.utils.tensorboard")
_LIBRARIES = {*sys.stdlib_module_names, "lightning", "torch", "torchmetrics"}
_HIDDEN_ATTRIBUTES = {
    "cell": ("cell_contents",),
    "function": ("__closure__", "__defaults__"),
    "method": ("__self__", "__func__"),
    "partial": ("func", "args", "keywords"),
}
# How to read and to set each kind of random stream.
_STREAMS: dict[type, tuple[Callable[[Any], Any], Callable[[Any, Any], object]]] = {
    random.Random: (random.Random.getstate, random.Random.setstate),
    np.random.RandomState: (lambda s: s.get_state(), lambda s, state: s.set_state(state)),
    np.random.Generator: (
        lambda s: s.bit_generator.state,
        lambda s, state: setattr(s.bit_generator, "state", state),
    ),
    torch.Generator: (
        lambda s: s.get_state().numpy(),
        lambda s, state: s.set_state(torch.from_numpy(state)),
    ),
}


class Changes(NamedTuple):
    pickled: bytes
    # Apart, so that a checkpoint stores each once, though its state_dict has the same.
    tensors: list[Tensor]


class Objects:
    """All that can be reached from ``roots``, as it is now.

    Args:
        is_closed: Whether an object is only referred to, and not looked into.
        ignored: Classes, each with an attribute that is left alone.
        folder: The trial's own. Paths in it follow the run to its next trial.
    """

    def __init__(
        self,
        roots: Mapping[str, Any],
        is_closed: Callable[[Any], bool],
        ignored: Collection[tuple[type, str]],
        folder: Path,
    ) -> None:
        self._ignored, self._folder = ignored, folder
        self._objects: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._start: dict[str, dict[str, Any]] = {}
        queue = deque(roots.items())
        while queue:
            path, found = queue.popleft()
            if type(found) in _VALUES or id(found) in self._names or _is_iterator(found):
                continue
            name = f"{path} ({type(found).__name__})"
            self._objects[name], self._names[id(found)] = found, name
            if not is_closed(found) and not _is_service(found):
                parts = self._start[name] = self._parts(found)
                if not isinstance(found, set):  # Its order differs between processes.
                    queue.extend((f"{path}.{key}", part) for key, part in _children(parts))

    def __contains__(self, found: object) -> bool:
        return id(found) in self._names

    def changes(self, extra: Any = None, whole: Collection[Tensor] = ()) -> Changes:
        """Raises if a change cannot be stored. Tensors in ``whole`` are stored in any case."""
        changed, always = {}, set(map(id, whole))
        for name, start in self._start.items():
            found = self._objects[name]
            parts = self._parts(found)
            new = {k: v for k, v in parts.items() if k not in start or not _is_same(start[k], v)}
            if isinstance(new.get(_CONTENT), _Checksum) or id(found) in always:
                new[_CONTENT] = found.detach() if isinstance(found, Tensor) else found.copy()
            if (gone := start.keys() - parts.keys()) or new:
                changed[name] = new, gone
        file = io.BytesIO()
        pickler = _Pickler(file, self._names, self._folder)
        pickler.dump((changed, extra))
        if unresolved(texts := list(pickler.texts)) is not texts:
            raise pickle.PicklingError("the run's state holds a secret")
        return Changes(file.getvalue(), pickler.tensors)

    def restore(self, changes: Changes, device: torch.device, but: "Objects | None" = None) -> Any:
        """Return the ``extra`` that was stored with them."""
        tensors: dict[int, Tensor] = {}

        def load(reference: tuple[Any, ...]) -> Any:
            match reference:
                case "object", name:
                    return self._find(name)
                case "path", kind, rest:
                    return kind(self._folder / rest)
            _, index, is_on_cpu, requires_grad = reference
            if index not in tensors:
                tensor = changes.tensors[index].to("cpu" if is_on_cpu else device)
                tensors[index] = tensor.detach().requires_grad_(requires_grad)
            return tensors[index]

        class Unpickler(pickle.Unpickler):
            persistent_load = staticmethod(load)

        changed, extra = Unpickler(io.BytesIO(changes.pickled)).load()
        for name, (new, gone) in changed.items():
            if but is None or self._find(name) not in but:
                _put(self._find(name), new, gone)
        return extra

    def _find(self, name: str) -> Any:
        if name not in self._objects:
            raise LookupError(f"there is no {name} any more")
        return self._objects[name]

    def _parts(self, found: Any) -> dict[str, Any]:
        parts = _attributes(found)
        for kind, attribute in self._ignored:
            if attribute in parts and isinstance(found, kind):
                del parts[attribute]
        if (content := _content(found)) is not None:
            parts[_CONTENT] = content
        return parts


class _Items(list[Any]):
    """A container's items; of a dict, the keys and then the values."""


class _Checksum(int):
    """Of an array's numbers."""


class _Stream(bytes):
    """A generator's state. It is always stored, as taking a run up may draw from it."""


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, names: Mapping[int, str], folder: Path) -> None:
        super().__init__(file)
        self._names, self._folder = names, str(folder)
        self._indices: dict[int, int] = {}
        self.tensors: list[Tensor] = []
        self.texts: set[str] = set()

    def persistent_id(self, found: Any) -> tuple[Any, ...] | None:
        if id(found) in self._names:
            return "object", self._names[id(found)]
        if type(found) is Tensor:
            index = self._indices.setdefault(id(found), len(self.tensors))
            if index == len(self.tensors):
                self.tensors.append(found)
            return "tensor", index, found.is_cpu, found.requires_grad
        if type(found) is str or isinstance(found, Path):
            self.texts.add(text := str(found))
            if text.startswith(self._folder) and Path(text).is_relative_to(self._folder):
                kind = str if type(found) is str else Path
                return "path", kind, str(Path(text).relative_to(self._folder))
        return None


def checksum(array: Tensor | np.ndarray, most: int | None = None) -> int:
    """Of all its numbers, or of about ``most`` at even distances."""
    flat = array.detach().reshape(-1) if isinstance(array, Tensor) else array.reshape(-1)
    flat = flat[:: len(flat) // most | 1] if most else flat
    if isinstance(flat, Tensor):
        flat = flat.cpu().clone(memory_format=torch.contiguous_format)
        flat = flat.view(torch.uint8).numpy()
    return zlib.crc32(flat.tobytes())


def is_dense(tensor: Tensor) -> bool:
    is_special = tensor.is_meta or tensor.is_quantized or tensor.is_nested
    return tensor.layout == torch.strided and not is_special


def _is_iterator(found: Any) -> bool:
    """Such as a generator: nothing shows whether it has moved, so it is always stored anew."""
    return issubclass(type(found), Iterator) and not hasattr(found, "__dict__")


def _is_service(found: Any) -> bool:
    kind = type(found)
    if issubclass(kind, (*_STREAMS, torch.nn.Module, torch.optim.Optimizer)):
        return kind is random.SystemRandom
    if kind is types.FunctionType:
        return str(found.__globals__.get("__name__")).partition(".")[0] in _LIBRARIES
    module = str(kind.__module__)
    is_listed = module.partition(".")[0] in _SERVICES or module.startswith(_TORCH_SERVICES)
    return is_listed or issubclass(kind, type | types.ModuleType)


def _attributes(found: Any) -> dict[str, Any]:
    if type(found) in (dict, list, tuple, set):
        return {}
    state: Any = object.__getstate__(found)  # With __slots__, two dicts.
    own, slots = state if isinstance(state, tuple) else (state, {})
    attributes = {"__class__": type(found), **(own or {}), **slots}
    for name in _HIDDEN_ATTRIBUTES.get(type(found).__name__, ()):
        with suppress(AttributeError, ValueError):  # A cell may be empty.
            attributes[name] = getattr(found, name)
    if isinstance(found, Tensor) and found.is_leaf:
        attributes["requires_grad"] = found.requires_grad
    return attributes


def _content(found: Any) -> Any:
    if isinstance(found, dict):
        return _Items([*found.keys(), *found.values()])
    if isinstance(found, list | tuple | set | deque):
        return _Items(found)
    if isinstance(found, Tensor) and not is_lazy(found):
        # Changes through .data leave the version as it is.
        version = 0 if found.is_inference() else found._version
        return _Checksum(version + (checksum(found, _MOST_NUMBERS) if is_dense(found) else 0))
    if isinstance(found, np.ndarray) and found.flags.writeable:
        return _Checksum(checksum(np.asarray(found), _MOST_NUMBERS))
    for kind, (read, _) in _STREAMS.items():
        if isinstance(found, kind):
            return _Stream(pickle.dumps(read(found)))
    return None


def _children(parts: Mapping[str, Any]) -> Iterator[tuple[Any, Any]]:
    for key, part in parts.items():
        if key != _CONTENT:
            yield key, part
        elif isinstance(part, _Items) and len(part) <= _MOST_ITEMS:
            yield from enumerate(part)


def _is_same(old: Any, new: Any) -> bool:
    if type(old) is not type(new):
        return False
    if type(new) is _Items:
        is_same = len(old) == len(new) and all(map(operator.is_, old, new))
        return is_same and not (len(new) <= _MOST_ITEMS and any(map(_is_iterator, new)))
    if type(new) in (*_VALUES, _Checksum):
        return bool(old == new)
    return old is new and not _is_iterator(new)


def _put(found: Any, new: dict[str, Any], gone: Collection[str]) -> None:
    if _CONTENT in new:
        _fill(found, new.pop(_CONTENT))
    # Past __setattr__, which in a torch module would register what its dicts already hold.
    for name in gone:
        with suppress(AttributeError):
            object.__delattr__(found, name)
    for name, value in new.items():
        object.__setattr__(found, name, value)


def _fill(found: Any, content: Any) -> None:
    if isinstance(found, dict):
        found.clear()
        half = len(content) // 2
        for key, value in zip(content[:half], content[half:], strict=True):
            found[key] = value
    elif isinstance(found, list | set | deque):
        found.clear()
        (found.update if isinstance(found, set) else found.extend)(content)
    elif isinstance(found, Tensor):
        if is_lazy(found):
            found.materialize(content.shape)
        if (found.shape, found.type()) == (content.shape, content.type()):
            found.detach().copy_(content)
        else:
            found.data = content
    elif isinstance(found, np.ndarray):
        found[...] = content
    elif isinstance(found, tuple):
        raise TypeError("a tuple holds an iterator")
    else:
        put = next(put for kind, (_, put) in _STREAMS.items() if isinstance(found, kind))
        put(found, pickle.loads(content))
