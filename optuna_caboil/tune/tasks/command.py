"""A project that is any command: how it is checked, started and written out for the winner."""

import functools
import json
import netrc
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from optuna_caboil.processes.environment import variables_read_by, with_public_names
from optuna_caboil.runner.tap.files import CONFIGS
from optuna_caboil.runner.tap.files import VARIABLE as NAMED_FILES
from optuna_caboil.runner.user_code import hash_source
from optuna_caboil.tune.config.command_line import SOURCES
from optuna_caboil.tune.config.secret_values import in_study_name
from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.tasks import template
from optuna_caboil.tune.tasks.output_options import output_options, with_own_outputs
from optuna_caboil.tune.tasks.project import (
    Export,
    Launch,
    Params,
    Project,
    Run,
    RunSpec,
    fingerprint_of,
    identity_of,
    relative,
)
from optuna_caboil.tune.tasks.template import JSON_FILE, SEED, Template
from optuna_caboil.tune.trial.reading import wanted

_REPORT = re.compile(r"(?<![a-z])(out|output|save|log|result|metric|summary|history)s?(?![a-z])")
_SHUTS_OUT_TAP = re.compile(
    r"python[\d.]* (-\w+ )*-[a-zA-Z]*[EIS]|\b(docker|podman|singularity|apptainer|env -i) "
)
_LARGEST = 1_000_000  # Bytes of a config.
_SEEDS = 2**31  # R, Java and many libraries take no larger one.
_SWEEP_CONFIG = "WANDB_SWEEP_PARAM_PATH"  # Names the file from which wandb.config is filled.


class CommandProject(Project):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._template = Template(task)
        wanted(task)  # A pattern that cannot work is refused before any run.
        self._home = self._find_home()

    def check(self) -> RunSpec:
        task, words = self.task, self._template.words
        self._require_executable()
        for point in task.space.examples():
            for word in self._fixed(point, 0, Path())[0]:
                template.resolved(word)
        seeds = frozenset(map(self.seed_at, task.space.examples())) - {None}
        if seeds and task.keys.seed is not None:
            raise BadKeyError("seed", "would replace the seed that the search sets. Remove it.")
        # A sweep's words depend on where Python is.
        command: Any = task.keys.command if task.is_sweep else words
        parts = [list(map(in_study_name, command)) if isinstance(command, list) else command]
        parts += [task.keys.program, task.keys.pattern, task.config.get("search_space")]
        identity = identity_of(task, parts, passes_groups=self._template.passes_groups)
        unused = ", ".join(task.unused_keys)
        remarks = [f"These keys of the sweep file are not used: {unused}."] * bool(unused)
        if not template.takes_folder(words) and (options := output_options(words, self._home)):
            remarks.append(f"For {', '.join(options)}, each run gets a path in its own folder.")
        return RunSpec(
            fingerprint=fingerprint_of(identity),
            seed=task.keys.seed,  # Without {seed}, it still seeds a Lightning script.
            searched_seeds=seeds,
            seed_limit=_SEEDS,
            takes_seed=self._template.takes_seed,
            overrides="\n".join(remarks),
            variables=variables_read_by(identity + json.dumps(words)),
            code={path.name: hash_source(path) for path in self._named_files(SOURCES)},
            files=tuple(self._named_files(SOURCES + CONFIGS)),
        )

    def own_values(self) -> dict[str, Any]:
        """Those that the command spells out, and the search space's constants."""
        parameters = self.task.space.parameters
        constants = (p for p in parameters if len(p.extremes()) == 1 and not p.when)
        values = self._template.written | {p.name: p.argument(p.extremes()[0]) for p in constants}
        self._template.with_values(values, "")  # Raises if the command needs another value.
        return values

    def seed_at(self, params: Params) -> int | None:
        seed = self.task.space.arguments(params).get(SEED)
        return seed if type(seed) is int and 0 <= seed < 2**32 else None

    def rehearse(self, run: Run) -> None:
        """A command fetches its own data."""

    def launch(self, run: Run) -> Launch:
        """A value fills its ``{lr}``, replaces a typed one, or else is appended as ``--lr=0.1``."""
        run.folder.mkdir(parents=True, exist_ok=True)
        words, files = self._fixed(run.params, run.seed, run.folder, is_run=True)
        for path, content in files.items():
            path.write_text(content, encoding="utf-8")
        arguments = list(map(template.resolved, self._for_run(words, run.seed, run.folder)))
        is_python = any(re.search(r"python[\d.]*$|\.py$", word) for word in arguments)
        is_python &= all(path.suffix == ".py" for path in self._named_files(SOURCES))
        untapped = [] if is_python and not _SHUTS_OUT_TAP.search(" ".join(arguments)) else arguments
        named = {NAMED_FILES: os.pathsep.join(map(str, self._named_files(SOURCES + CONFIGS)))}
        return Launch(arguments, self._home, named, self.job(run), untapped=untapped)

    def test(self, run: Run, checkpoint: Path) -> dict[str, float]:
        return {}

    def export(self, params: Params, seed: int, folder: Path, devices: int) -> Export:
        words, files = self._fixed(params, seed, folder)
        searching = ("search_space", "program", "run_cap")
        task = {key: value for key, value in self.task.config.items() if key not in searching}
        task |= {"command": with_public_names(words), "code_dir": relative(self._home, folder)}
        again = folder / "again"  # The winner's own folder keeps the run that won.
        if template.takes_folder(words):
            again.mkdir(parents=True, exist_ok=True)
        command = template.for_shell(self._for_run(words, seed, again))
        if self._home != Path.cwd().resolve():
            command = f"cd {shlex.quote(str(self._home))} && {command}"
        return Export(task, files, command)

    def _for_run(self, words: list[str], seed: int, folder: Path) -> list[str]:
        """Whoever writes ``{folder}`` has said which places are the run's own."""
        filled = template.for_run(words, seed, str(folder))
        return (
            filled if template.takes_folder(words) else with_own_outputs(filled, self._home, folder)
        )

    def _named_files(self, suffixes: tuple[str, ...]) -> Iterator[Path]:
        """Those that the command names, but no config that is really data or a report."""
        words = self._template.words
        for before, word in zip(["", *words], words, strict=False):
            path = self._home / os.path.expanduser(word.rpartition("=")[2].removeprefix("@"))
            if not word.lower().endswith(suffixes) or not os.path.isfile(path):
                continue
            is_report = _REPORT.search(word if "=" in word else f"{before} {word}")
            if word.lower().endswith(SOURCES) or not (is_report or path.stat().st_size > _LARGEST):
                yield path

    def _fixed(
        self, params: Params, seed: int, folder: Path, *, is_run: bool = False
    ) -> tuple[list[str], dict[Path, str]]:
        """A configuration's words, which still have ``{seed}`` and ``{folder}``, and its files."""
        values = self.task.space.arguments(params)
        if self.seed_at(params) is not None:
            values[SEED] = seed  # A confirming run has a fresh one.
        config = self._template.nested(values)
        if is_run and (plain := template.resolved(config)) != config:
            # A file with a secret lies where only the user can read it, until we end.
            config, folder = plain, Path(tempfile.mkdtemp(dir=self._private.name))
        json_file, sweep_file = folder / "args.json", folder / "wandb-config.yaml"
        words = self._template.with_values(values, str(json_file))
        files = {json_file: json.dumps(config)} if JSON_FILE in self._template.words else {}
        if self.task.is_sweep:
            entries = {name: {"value": value} for name, value in config.items()}
            files[sweep_file] = yaml.safe_dump({"wandb_version": 1, **entries})
            words[:0] = [template.escaped(f"{_SWEEP_CONFIG}={sweep_file}"), *_without_account()]
        return words, files

    @functools.cached_property
    def _private(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="caboil-")

    def _find_home(self) -> Path:
        """Where it runs: in ``code_dir``, or in the folder with the first file that it names."""
        folders = self.task.folders
        if (code_dir := self.task.keys.code_dir) and Path(code_dir).resolve() != folders[0]:
            if not os.path.isdir(code_dir):
                raise BadKeyError("code_dir", f"there is no folder {code_dir}.")
            return Path(code_dir).resolve()
        homes = (f for name in self._paths() for f in folders if os.path.isfile(f / name))
        return next(homes, folders[-1])

    def _paths(self) -> Iterator[str]:
        words = self._template.words
        for before, word in zip(["", *words], words, strict=False):
            if before == "-m":
                yield from (word.replace(".", "/") + end for end in (".py", "/__main__.py"))
            elif not os.path.isabs(word):
                yield word

    def _require_executable(self) -> None:
        if (name := template.executable_in(self._template.words)) is None:
            return
        if shutil.which(str(self._home / name) if "/" in name else name) is None:
            is_file = os.path.isfile(self._home / name)
            remedy = f"Put its interpreter first, as in python {name}." if is_file else ""
            problem = f"there is no program {name} that can be run from {self._home}. {remedy}"
            raise BadKeyError("command", problem.rstrip())


def _without_account() -> list[str]:
    """The assignment with which ``wandb.init()`` works, for a user who has not logged in."""
    if any(f"WANDB_{name}" in os.environ for name in ("MODE", "API_KEY", "IDENTITY_TOKEN_FILE")):
        return []
    server = os.environ.get("WANDB_BASE_URL", "")
    with suppress(OSError, netrc.NetrcParseError):
        if any("wandb" in h or h in server for h in netrc.netrc(os.environ.get("NETRC")).hosts):
            return []
    return ["WANDB_MODE=offline"]
