"""A trial's files, and which of them are kept: the answer's, and those of runs that may go on."""

import math
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.models.endings import Endings
from optuna_caboil.study import keys, storage
from optuna_caboil.study.table import read_table
from optuna_caboil.study.trials import baseline_of, has_score
from optuna_caboil.study.winner import front_trials
from optuna_caboil.tune.config.settings import Settings
from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.storage.retries import awaited, could_not_go_on, forerunners


def trial_folder(folder: Path, number: int) -> Path:
    """For whatever the user's project writes in that trial."""
    return folder / f"trial-{number}"


def checkpoint_path(folder: Path, number: int) -> Path:
    """The run's best epoch."""
    return folder / f"trial-{number}.ckpt"


def resume_path(folder: Path, number: int) -> Path:
    """Where the run goes on from."""
    return folder / f"trial-{number}.resume"


def hand_over(folder: Path, earlier: int, later: int) -> None:
    """A run's files are named after its latest trial."""
    for path_of in (trial_folder, checkpoint_path, resume_path):
        with suppress(OSError):  # Most runs have only some.
            path_of(folder, earlier).rename(path_of(folder, later))


def set_aside(folder: Path, number: int) -> None:
    """Make way for a new trial. A copy of the database may have had one of the same number."""
    if found := _files_by_trial(folder).get(number):
        (folder / "earlier").mkdir(exist_ok=True)
        aside = Path(tempfile.mkdtemp(prefix=f"trial-{number}-", dir=folder / "earlier"))
        for path in found:
            path.rename(aside / path.name)


def remove_unneeded(study: optuna.Study, folder: Path, settings: Settings) -> None:
    trials = storage.all_trials(study)
    front = front_trials(study, trials)  # With one objective, the best trial.
    kept = _paused_within(study, trials, folder, settings)
    baseline = baseline_of(trials)
    if baseline is not None and baseline.state == TrialState.PRUNED:
        kept.append(baseline.number)  # A timeout cut it short, and the next command goes on.
    keep_only(trials, folder, settings.task, [trial.number for trial in front], resumable=kept)


def keep_only(
    trials: Sequence[FrozenTrial],
    folder: Path,
    task: Task,
    answers: Collection[int],
    resumable: Collection[int] = (),
) -> None:
    """The files of trials that are running, or that one is about to go on with, stay too."""
    ended = {trial.number for trial in trials if trial.state.is_finished()}
    unneeded = ended - awaited(trials) - {*answers, *resumable}
    for number, paths in _files_by_trial(folder).items():
        # A command's folders are the user's, and hold the output of every run.
        ours = (path for path in paths if path.suffix or not task.is_command)
        for path in ours if number in unneeded else ():
            _remove(path)
    for number in answers:
        _remove(resume_path(folder, number))


def remove_files(folder: Path, number: int) -> None:
    for path in _files_by_trial(folder).get(number, ()):
        _remove(path)


def _paused_within(
    study: optuna.Study, trials: Sequence[FrozenTrial], folder: Path, settings: Settings
) -> list[int]:
    """The runs that are likeliest to go on, for as long as their files fit, the project's too."""
    gone_on = {number for trial in trials for number in forerunners(trial, trials)}
    stopped = {
        trial.number
        for trial in trials
        if trial.state == TrialState.PRUNED and has_score(trial)
        if settings.pause or keys.PAUSED in trial.system_attrs  # By an earlier command.
    }
    stuck = [trial.number for trial in trials if could_not_go_on(trial)]
    space = settings.checkpoint_space
    sizes = {
        number: sum(map(_size, paths))
        for number, paths in _files_by_trial(folder).items()
        if number in {*stopped, *stuck} - gone_on and resume_path(folder, number) in paths
    }
    if sum(sizes.values()) <= space:
        return list(sizes)  # Ranking them reads the whole study.
    kept, paused = [], Endings(read_table(study, trials).runs()).stopped_by_promise()
    for number in [*stuck, *(run.number for run in paused)]:
        if sizes.get(number, math.inf) <= space:
            kept.append(number)
            space -= sizes[number]
    return kept


def _files_by_trial(folder: Path) -> dict[int, list[Path]]:
    files = defaultdict(list)
    for path in folder.glob("trial-*"):
        if match := re.fullmatch(r"trial-(\d+)((\.ckpt|\.resume)(\.draft)?)?", path.name):
            files[int(match[1])].append(path)
    return files


def _size(path: Path) -> int:
    try:
        return sum(map(_size, path.iterdir())) if path.is_dir() else path.stat().st_size
    except OSError:  # Another worker has just taken it.
        return 0


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
