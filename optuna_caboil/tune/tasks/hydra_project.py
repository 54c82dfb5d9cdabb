"""A project that Hydra configures, laid out as lightning-hydra-template is."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import env_override
from hydra.errors import HydraException
from lightning.pytorch import Callback, LightningModule, seed_everything
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from optuna_caboil.runner.targets import (
    check_targets,
    instantiate,
    listed,
    named_in,
    values_in,
)
from optuna_caboil.runner.trainer import instantiate_trainer
from optuna_caboil.tune.config.hydra_grammar import written
from optuna_caboil.tune.config.task import Task, blaming
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.tasks.lightning_project import Parts, Recipe, require
from optuna_caboil.tune.tasks.project import Export, Params, Run, relative
from optuna_caboil.tune.tasks.script_project import (
    USUAL_SCRIPTS,
    ScriptProject,
    first_at_fault,
    nearest_key,
    paths_in,
)

_MODULE_KEYS, _DATA_KEYS = ("model", "module"), ("data", "datamodule")
_CONFIG_NAME = re.compile(r"""config_name\s*=\s*["']([\w.-]+)["']""")
_COMPOSING_ERRORS = (HydraException, OmegaConfBaseException, YAMLError, ValueError)


class HydraProject(ScriptProject):
    def __init__(self, task: Task) -> None:
        self._name = Path(str(task.keys.hydra_config)).stem
        super().__init__(task, [str(task.keys.hydra_config)])

    def _recipe(self, params: Params) -> Recipe:
        with self._composed(params, self.root) as cfg:
            nodes = {key: self._resolved(cfg, key) for key in self._built_keys(cfg)}
            try:
                check_targets(nodes, searched=params)
            except BadKeyError as error:
                is_searched = error.key.startswith("search_space")
                raise error if is_searched else self._blame(str(error)) from None
            classes, seed = list(named_in(nodes, "_target_")), self._resolved(cfg, "seed")
        if not any(name.lstrip("+") == "seed" for name in params):
            seed = seed or None  # The template skips a 0.
        trainer = nodes.pop("trainer")
        return Recipe(nodes, trainer, seed, classes)

    def _identity(self) -> list[Any]:
        configs = []
        for params in self.task.space.examples():
            with self._composed(params, self.root) as cfg:
                # Loggers are left out of trials, and so are the variables that they read.
                configs.append({k: v for k, v in _plain(cfg).items() if k != "logger"})
        return [configs, self.task.keys.search_space]

    def own_values(self) -> dict[str, Any]:
        names = self.task.space.names
        with self._composed({}, self.root) as cfg:
            chosen = HydraConfig.get().runtime.choices
            groups = {
                name: chosen[name.lstrip("+")] for name in names if name.lstrip("+") in chosen
            }
            values = values_in(cfg, (name for name in names if name not in groups))
        # No override can choose a group's null.
        return values | {name: option for name, option in groups.items() if option is not None}

    @contextmanager
    def _built(self, run: Run, callbacks: Sequence[Callback] = ()) -> Iterator[Parts]:
        with self._composed(run.params, run.folder, run.seed) as cfg:
            # In the template's order, so that a seed gives the same weights as it does there.
            seed_everything(run.seed, workers=True, verbose=False)
            data_key, module_key = _first_of(cfg, _DATA_KEYS), _first_of(cfg, _MODULE_KEYS)
            datamodule = instantiate(cfg[data_key]) if data_key else None
            module = instantiate(cfg[str(module_key)])
            with blaming(self.task.source):
                require(str(module_key), module, LightningModule)
            node = self._resolved(cfg, "trainer")
            section = listed(self._resolved(cfg, "callbacks"))
            section = [
                entry for entry in section if isinstance(entry, dict) and "_target_" in entry
            ]
            trainer = instantiate_trainer(node, run, callbacks, section)
            yield Parts(trainer, module, datamodule)

    def export(self, params: Params, seed: int, folder: Path, devices: int) -> Export:
        overrides = self._overrides(params)
        with self._composed(params, folder) as cfg:
            config = _plain(cfg)
        own = [f"seed={seed}"] if config.get("seed", seed) != seed else []
        own += ["ckpt_path=null"] if config.get("ckpt_path") else []
        if config["trainer"].get("devices", devices) != devices:
            own.append(f"trainer.devices={devices}")
        source = self.script.read_text("utf-8", errors="replace") if self.script else ""
        flags = [] if self._name in _config_names(source) else [f"--config-name={self._name}"]
        command = self._command([*flags, *overrides, *own])
        return Export(self._task_with(overrides, folder), command=command)

    def _is_script(self, path: Path, source: str) -> bool:
        # Without the guard, loading it would train.
        is_entry = "hydra.main" in source and "__main__" in source
        return is_entry and (self._name in _config_names(source) or path.name in USUAL_SCRIPTS)

    @functools.cached_property
    def _script_module(self) -> ModuleType:
        """Loading it sets what the configs rely on: variables, resolvers, structured configs."""
        module = ModuleType("caboil_project_script")
        if self.script is not None:
            self._run_script(module)
        return module

    def _overrides(self, params: Params) -> list[str]:
        searched = [f"{name}={written(value)}" for name, value in self._arguments(params).items()]
        return [*self.task.keys.overrides, *searched]

    @contextmanager
    def _composed(
        self, params: Params, folder: Path, seed: int | None = None
    ) -> Iterator[DictConfig]:
        """The project's config, with ``${hydra:...}`` as in a run of its own in ``folder``."""
        with self._entered():
            _ = self._script_module
            root = {"PROJECT_ROOT": os.environ.get("PROJECT_ROOT", str(self.root))}
            current, ours = HydraConfig.instance(), HydraConfig.instance().cfg
            with env_override(root):
                cfg = self._compose_or_blame(params)
                with open_dict(cfg):
                    cfg.hydra.runtime.output_dir = str(folder)
                    current.set_config(cfg)
                    del cfg["hydra"]
                    if seed is not None and "seed" in cfg:
                        cfg.seed = seed
                try:
                    yield cfg
                finally:
                    current.cfg = ours

    def _compose(self, params: Params) -> DictConfig:
        shared, ours = GlobalHydra.instance(), GlobalHydra.instance().hydra
        shared.clear()  # This command is a Hydra application too.
        job = self.script.stem if self.script else self._name
        try:
            with hydra.initialize_config_dir(str(self.configs[0].parent), job, version_base="1.3"):
                return hydra.compose(self._name, self._overrides(params), return_hydra_config=True)
        finally:
            GlobalHydra.instance().hydra = ours

    def _compose_or_blame(self, params: Params) -> DictConfig:
        try:
            return self._compose(params)
        except _COMPOSING_ERRORS as error:
            problem = " ".join(str(error).partition("Config search path")[0].split())
        if (fault := first_at_fault(params, self._compose)) is None:
            raise self._blame(problem)
        name, cfg = fault
        config = _plain(cfg)
        is_known = name in [*paths_in(config), *cfg.hydra.runtime.choices]
        if not is_known and not name.startswith("+"):
            problem = f"has no such key. {nearest_key(name, config)} To add it, search +{name}."
        raise BadKeyError(f"search_space.{name}", self._blame(problem).problem)

    def _built_keys(self, cfg: DictConfig) -> list[str]:
        if _first_of(cfg, _MODULE_KEYS) is None or "trainer" not in cfg:
            raise self._blame("it needs the sections model and trainer, and may have data.")
        return [key for key in (*_MODULE_KEYS, *_DATA_KEYS, "callbacks", "trainer") if key in cfg]

    def _resolved(self, cfg: DictConfig, key: str) -> Any:
        try:
            node = cfg.get(key)
            if key == "trainer":  # A logger may read variables that only the user's own runs have.
                with open_dict(node):
                    if node.get("logger") is not False:
                        node.pop("logger", None)
            return _plain(node, resolve=True) if OmegaConf.is_config(node) else node
        except OmegaConfBaseException as error:
            raise self._blame(f"{error.full_key}: {str(error).splitlines()[0]}") from None

    def _blame(self, problem: str) -> BadKeyError:
        return BadKeyError("hydra_config", f"{relative(self.configs[0], self.root)}: {problem}")


def _plain(node: Any, *, resolve: bool = False) -> Any:
    return OmegaConf.to_container(
        node, resolve=resolve, throw_on_missing=resolve, enum_to_str=not resolve
    )


def _first_of(cfg: DictConfig, keys: Sequence[str]) -> str | None:
    nodes = ((key, cfg.get(key)) for key in keys)
    return next((key for key, n in nodes if isinstance(n, DictConfig) and "_target_" in n), None)


def _config_names(source: str) -> list[str]:
    return [Path(name).stem for name in _CONFIG_NAME.findall(source)]
