"""What the user leaves with: the best trial's checkpoint, test metrics and config."""

import json
import shlex
import sys
import uuid
from collections import Counter
from pathlib import Path
from typing import Any

import optuna
from omegaconf import OmegaConf
from optuna.trial import FrozenTrial

from optuna_caboil.study import costs, storage
from optuna_caboil.study.trials import best_trial
from optuna_caboil.tune.checkpoints import checkpoint_path, remove_beaten
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.failures import describe
from optuna_caboil.tune.studies import study_folder
from optuna_caboil.tune.training import Training


def conclude(study: optuna.Study, training: Training) -> str:
    """Write ``best.yaml`` and ``best.json``, and return the summary to print."""
    settings, folder = training.settings, study_folder(training.settings)
    best = best_trial(study)
    if best is None:
        raise TuneError(f"No trial of {study.study_name} finished. Raise n_trials or budget.")
    remove_beaten(study, folder)
    folder.mkdir(parents=True, exist_ok=True)
    config = folder / "best.yaml"
    _write(config, OmegaConf.to_yaml(_task_of(best, training)))
    checkpoint = checkpoint_path(folder, best.number)
    tested = _test_metrics(study, best, training, checkpoint)
    record = {
        "trial": best.number,
        "params": best.params,
        "metric": settings.task.metric,
        "value": best.value,
        "checkpoint": checkpoint.name if checkpoint.exists() else None,
        "test": tested,
    }
    _write(folder / "best.json", json.dumps(record, indent=2) + "\n")

    trials = storage.all_trials(study)
    states = Counter(trial.state.name.lower() for trial in trials if trial.state.is_finished())
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    missing = "not in this results_dir: another machine has it, or it was removed"
    devices = [f"devices={settings.devices}"] if settings.devices > 1 else []
    rows = {
        **{name: _show(value) for name, value in best.params.items()},
        settings.task.metric: _show(best.value),
        **{name: _show(value) for name, value in tested.items()},
    }
    places = {
        "Study": f"{study.study_name} in {settings.storage}",
        "Trials": f"{counts}; cost {costs.total_cost(trials):.1f} s",
        "Checkpoint": _near(checkpoint) if checkpoint.exists() else missing,
        "Train again": shlex.join(["caboil-tune", f"task={_near(config)}", *devices]),
        "Dashboard": shlex.join(["optuna-dashboard", settings.storage]),
        "Report": shlex.join(["caboil-report", settings.storage]),
    }
    return f"Best trial: {best.number}\n{_table(rows, '  ')}\n{_table(places, '')}"


def _task_of(best: FrozenTrial, training: Training) -> dict[str, Any]:
    task = training.settings.task
    name = f"{task.name}-best" if task.space.parameters else task.name
    seed = best.user_attrs.get("training_seed", training.seed_of(best.number))
    return task.fixed_at(best.params) | {"name": name, "seed": seed}


def _test_metrics(
    study: optuna.Study, best: FrozenTrial, training: Training, checkpoint: Path
) -> dict[str, float]:
    """Tested once for each best trial, and kept in the study for other machines and reruns."""
    known = study.user_attrs.get("test", {})
    if known.get("trial") == best.number:
        return dict(known["metrics"])
    if not checkpoint.exists():
        return {}
    try:
        metrics = training.test(best.params, checkpoint)
    except Exception as error:
        print(f"Testing the best trial failed: {describe(error)}", file=sys.stderr)
        return {}
    study.set_user_attr("test", {"trial": best.number, "metrics": metrics})
    return metrics


def _write(path: Path, content: str) -> None:
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_text(content, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _near(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _show(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _table(rows: dict[str, str], indent: str) -> str:
    width = max(map(len, rows))
    return "\n".join(f"{indent}{name:<{width}}  {value}" for name, value in rows.items())
