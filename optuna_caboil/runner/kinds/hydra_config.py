"""Reading a Hydra project's config, as its script would compose it."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from lightning.pytorch import seed_everything
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import (
    InterpolationToMissingValueError,
    OmegaConfBaseException,
    UnsupportedInterpolationType,
)
from yaml import YAMLError

from optuna_caboil.runner.kinds import reading
from optuna_caboil.runner.kinds.targets import check_targets, instantiate, named_in, values_in
from optuna_caboil.runner.mistakes import MistakeError
from optuna_caboil.runner.protocol import Job, Program
from optuna_caboil.runner.wrapping import listed

_MODULE_KEYS, _DATA_KEYS = ("model", "module"), ("data", "datamodule")
_BUILT = (*_MODULE_KEYS, *_DATA_KEYS, "callbacks", "trainer")
_COMPOSING_ERRORS = (HydraException, OmegaConfBaseException, YAMLError, ValueError)
_KEY_IN_SCRIPT = re.compile(r"""[."'](\w+)""")
_KEY_ELSEWHERE = re.compile(r"""(?:cfg|conf|config)(?:\.get\(|\[|\.)["']?(\w+)""")


class HydraConfigs:
    def __init__(self, program: Program) -> None:
        self._program, self._script = program, program["script"]
        self._root, self._file = Path(program["folder"]), Path(program["configs"][0])
        if self._script:
            # It sets what the configs rely on: variables, resolvers, structured configs.
            reading.load_script(program, "caboil_project_script")
        os.environ.setdefault("PROJECT_ROOT", str(self._root))

    def recipe(self, searched: dict[str, str]) -> dict[str, Any]:
        cfg = self._checked(searched)
        config = OmegaConf.to_container(cfg, enum_to_str=True)
        has_sections = _first_of(cfg, _MODULE_KEYS) is not None and "trainer" in cfg
        if not has_sections and not self._script:
            raise self._blame("no script was found for it. Add script: PATH to the task.")
        nodes = {key: self._resolved(cfg, key) for key in _BUILT if key in cfg}
        try:
            check_targets(nodes, searched, is_whole=not self._script)
        except MistakeError as error:
            is_searched = error.key.startswith("search_space")
            raise error if is_searched else self._blame(str(error)) from None
        classes, seed = list(named_in(nodes, "_target_")), self._resolved(cfg, "seed")
        if not any(name.lstrip("+") == "seed" for name in searched):
            seed = seed or None  # The template skips a 0.
        others = {str(key) for key in cfg} - {*_BUILT, "logger", "seed"}
        for key in sorted(others & self._read_by_main() if has_sections else others):
            nodes[key] = self._resolved(cfg, key, is_needed=False)
        trainer = nodes.pop("trainer") if isinstance(nodes.get("trainer"), dict) else {}
        return reading.recipe(nodes, trainer, seed, classes) | {"config": reading.plain(config)}

    def own_values(self, choices: dict[str, list[str]]) -> dict[str, Any]:
        cfg, names = self._checked({}), list(choices)
        chosen = HydraConfig.get().runtime.choices
        groups = {name: chosen[name.lstrip("+")] for name in names if name.lstrip("+") in chosen}
        values = values_in(cfg, (name for name in names if name not in groups))
        # No override can choose a group's null.
        return reading.storable(values | {k: v for k, v in groups.items() if v is not None})

    def fit(self, job: Job) -> None:
        """For a config without a script, do what lightning-hydra-template's does."""
        cfg = self._checked({}, job.folder)
        seed_everything(job.seed, workers=True, verbose=False)
        data_key = _first_of(cfg, _DATA_KEYS)
        datamodule = instantiate(cfg[data_key]) if data_key else None
        module = instantiate(cfg[str(_first_of(cfg, _MODULE_KEYS))])
        trainer = {"_target_": "lightning.pytorch.Trainer"} | self._resolved(cfg, "trainer")
        more = listed(self._resolved(cfg, "callbacks"))
        named = [each for each in more if isinstance(each, dict) and "_target_" in each]
        trainer["callbacks"] = listed(trainer.get("callbacks")) + named
        instantiate(trainer, _convert_="all").fit(module, datamodule=datamodule)

    def _read_by_main(self) -> set[str]:
        """The words that may be keys, in the script and in the project's code that is loaded."""
        if not self._script:
            return set()
        files = {Path(str(vars(module).get("__file__"))) for module in list(sys.modules.values())}
        own = (f for f in files if f.is_relative_to(self._root) and "site-packages" not in f.parts)
        words = {w for f in own if f.suffix == ".py" for w in _KEY_ELSEWHERE.findall(_source(f))}
        return words | set(_KEY_IN_SCRIPT.findall(_source(Path(self._script))))

    def _compose(self, overrides: Sequence[str]) -> DictConfig:
        name = Path(self._script or self._file).stem
        with hydra.initialize_config_dir(str(self._file.parent), name, version_base="1.3"):
            given = [*self._program["arguments"], *overrides]
            return hydra.compose(self._file.stem, given, return_hydra_config=True)

    def _checked(self, searched: dict[str, str], folder: str | None = None) -> DictConfig:
        """The config, with ``${hydra:...}`` as in a run of its own in that folder."""
        try:
            cfg = self._compose(list(searched.values()))
        except _COMPOSING_ERRORS as error:
            raise self._fault(searched, error) from None
        with open_dict(cfg):
            cfg.hydra.runtime.output_dir = folder or str(self._root)
            HydraConfig.instance().set_config(cfg)
            del cfg["hydra"]
        return cfg

    def _fault(self, searched: dict[str, str], error: Exception) -> MistakeError:
        problem = " ".join(str(error).partition("Config search path")[0].split())
        if (fault := reading.first_at_fault(searched, self._compose)) is None:
            return self._blame(problem)
        name, cfg = fault
        config: Any = OmegaConf.to_container(cfg)
        is_known = name in [*reading.keys_in(config), *cfg.hydra.runtime.choices]
        if not is_known and not name.startswith("+"):
            near = reading.nearest_key(name, config)
            problem = f"has no such key. {near} To add it, search +{name}."
        return MistakeError(f"search_space.{name}", self._blame(problem).problem)

    def _resolved(self, cfg: DictConfig, key: str, *, is_needed: bool = True) -> Any:
        try:
            node = cfg.get(key)
            if key == "trainer" and isinstance(node, DictConfig) and node.get("logger"):
                with open_dict(node):
                    del node["logger"]  # Trials build none.
            if not OmegaConf.is_config(node):
                return node
            return OmegaConf.to_container(node, resolve=True, throw_on_missing=not self._script)
        except OmegaConfBaseException as error:
            is_for_main = InterpolationToMissingValueError | UnsupportedInterpolationType
            if not is_needed or (self._script and isinstance(error, is_for_main)):
                return OmegaConf.to_container(cfg)[key]  # type: ignore[index,call-overload]
            raise self._blame(f"{error.full_key}: {str(error).splitlines()[0]}") from None

    def _blame(self, problem: str) -> MistakeError:
        return MistakeError("hydra_config", f"{os.path.relpath(self._file)}: {problem}")


def _first_of(cfg: DictConfig, keys: Sequence[str]) -> str | None:
    nodes = ((key, cfg.get(key)) for key in keys)
    return next((key for key, n in nodes if isinstance(n, DictConfig) and "_target_" in n), None)


def _source(path: Path) -> str:
    return path.read_text("utf-8", errors="replace")
