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
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study import costs, keys, storage
from optuna_caboil.study.trials import best_trial, params_of
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.execution.checkpoints import checkpoint_path, remove_beaten
from optuna_caboil.tune.execution.failures import describe
from optuna_caboil.tune.execution.limits import Limits
from optuna_caboil.tune.execution.pool import run_test
from optuna_caboil.tune.execution.reporter import CONSTRAINED
from optuna_caboil.tune.execution.training import Training
from optuna_caboil.tune.start.baseline import against_baseline


def conclude(study: optuna.Study, training: Training) -> str:
    """Write ``best.yaml`` and ``best.json``, and return the summary to print."""
    settings, task, folder = training.settings, training.settings.task, training.folder
    remove_beaten(study, folder)
    if (best := best_trial(study)) is None:
        raise TuneError(_why_there_is_no_best(study, training))
    folder.mkdir(parents=True, exist_ok=True)
    seed = best.user_attrs.get("training_seed", training.seed_of(best.number))
    export = training.project.export(params_of(best), seed, folder, settings.devices)
    name = f"{task.name}-best" if task.space.parameters else task.name
    config = folder / "best.yaml"
    _write(config, OmegaConf.to_yaml(export.task | {"name": name, "seed": seed}))
    for path, content in export.files.items():
        _write(path, content)
    checkpoint = checkpoint_path(folder, best.number)
    tested = _test_metrics(study, best, training, checkpoint)
    record = {
        "trial": best.number,
        "params": params_of(best),
        "metric": task.metric,
        "value": best.value,
        "checkpoint": checkpoint.name if checkpoint.exists() else None,
        "test": tested,
        **({CONSTRAINED: best.user_attrs.get(CONSTRAINED)} if task.constraints else {}),
        **({"command": export.command} if export.command else {}),
    }
    _write(folder / "best.json", json.dumps(record, indent=2) + "\n")

    trials = storage.all_trials(study)
    states = Counter(trial.state.name.lower() for trial in trials if trial.state.is_finished())
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    missing = "not in this results_dir: another machine has it, or it was removed"
    devices = [f"devices={settings.devices}"] if settings.devices > 1 else []
    gain = against_baseline(study, best, task.metric)
    places = {
        **({"Baseline": gain} if gain else {}),
        "Study": f"{study.study_name} in {settings.storage}",
        "Trials": f"{counts}; cost {costs.total_cost(trials):.1f} s",
        "Checkpoint": _near(checkpoint) if checkpoint.exists() else missing,
        **({"In your project": export.command} if export.command else {}),
        "Train again": shlex.join(["caboil-tune", f"task={_near(config)}", *devices]),
        "Dashboard": shlex.join(["optuna-dashboard", settings.storage]),
        "Report": shlex.join(["caboil-report", settings.storage]),
    }
    if settings.trial_mode:
        places["Note"] = "trial_mode cuts every run short, so these scores mean nothing."
    return f"Best trial: {best.number}\n{_trial_table(best, task.metric, tested)}\n{_table(places)}"


def _why_there_is_no_best(study: optuna.Study, training: Training) -> str:
    task, trials = training.settings.task, storage.all_trials(study)
    finished = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    if finished and task.constraints:

        def distance(trial: FrozenTrial) -> float:
            return sum(
                max(trial.system_attrs.get(f"{keys.CONSTRAINT}{c}", 0), 0) / (abs(c.bound) or 1)
                for c in task.constraints
            )

        nearest = min((t for t in trials if t.value is not None and distance(t)), key=distance)
        return (
            f"No finished trial meets {' and '.join(map(str, task.constraints))}. The nearest is "
            f"trial {nearest.number}:\n{_trial_table(nearest, task.metric, {})}\n"
            "Loosen the constraints, widen the search space, or raise the limit and go on."
        )
    if training.settings.timeout is not None:
        if not trials:
            return "Loading the libraries, the project and its data took all the timeout. Raise it."
        seconds = Limits(training, study).seconds_of_a_full_run(trials)
        length = f" A full run takes about {seconds:,.0f} s." if seconds else ""
        return f"No trial finished within the timeout.{length} Raise it, and the study goes on."
    return f"No trial of {study.study_name} finished. Raise n_trials or budget."


def _trial_table(trial: FrozenTrial, metric: str, tested: dict[str, float]) -> str:
    scores = {metric: trial.value} | trial.user_attrs.get(CONSTRAINED, {}) | tested
    rows = params_of(trial) | scores
    return _table({name: _show(value) for name, value in rows.items()}, "  ")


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
        metrics = run_test(training, params_of(best), best.number)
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


def _table(rows: dict[str, str], indent: str = "") -> str:
    width = max(map(len, rows))
    return "\n".join(f"{indent}{name:<{width}}  {value}" for name, value in rows.items())
