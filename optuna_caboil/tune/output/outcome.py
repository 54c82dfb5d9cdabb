"""What the user leaves with: the answer, and the winner's checkpoint, test metrics and config."""

import json
import shlex
import sys
import uuid
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from omegaconf import OmegaConf
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.analysis.answer import answer
from optuna_caboil.study import costs, keys, storage
from optuna_caboil.study.trials import params_of, span_in
from optuna_caboil.tune.confirm.reruns import Reruns
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.execution.checkpoints import checkpoint_path, remove_unneeded, trial_folder
from optuna_caboil.tune.execution.failures import describe
from optuna_caboil.tune.execution.limits import Limits
from optuna_caboil.tune.execution.pool import run_test
from optuna_caboil.tune.execution.training import Training
from optuna_caboil.tune.output.means import their_means
from optuna_caboil.tune.output.widen import offer_widening
from optuna_caboil.tune.projects.project import CONSTRAINED, MAY_DRAW_OTHERWISE
from optuna_caboil.tune.storage.retries import counted_trials


class _Model(NamedTuple):
    """The one run of the winner that its seed, checkpoint and test metrics all describe."""

    run: FrozenTrial
    training: Training

    @property
    def seed(self) -> int:
        return self.training.seed_of(self.run)

    @property
    def checkpoint(self) -> Path:
        return checkpoint_path(self.training.folder, self.run.number)

    @property
    def files(self) -> Path:
        """A command leaves no checkpoint of ours, but its output and whatever it saved."""
        if self.training.settings.task.is_command:
            return trial_folder(self.training.folder, self.run.number)
        return self.checkpoint


def conclude(study: optuna.Study, training: Training, reruns: Reruns | None) -> str:
    """Write ``best.yaml`` and ``best.json``, and return the summary to print."""
    settings, task, folder = training.settings, training.settings.task, training.folder
    remove_unneeded(study, folder, settings)
    found = answer(study)
    if (best := found.trial) is None:
        raise TuneError(_why_there_is_no_best(study, training))
    folder.mkdir(parents=True, exist_ok=True)
    confirmed, model = study.user_attrs.get(keys.CONFIRMED), _model_of(best, training, reruns)
    seed, checkpoint = model.seed, model.checkpoint
    export = training.project.export(params_of(best), seed, folder, settings.devices)
    name = f"{task.name}-best" if task.space.parameters else task.name
    config = folder / "best.yaml"
    _write(config, OmegaConf.to_yaml(export.task | {"name": name, "seed": seed}))
    for path, content in export.files.items():
        _write(path, content)
    tested = _test_metrics(study, best, model)
    record = {
        "trial": best.number,
        "params": params_of(best),
        "metric": task.metric,
        "value": found.score,
        "checkpoint": checkpoint.relative_to(folder).as_posix() if checkpoint.exists() else None,
        "checkpoint_value": model.run.value,
        "test": tested,
        **({CONSTRAINED: model.run.user_attrs.get(CONSTRAINED)} if task.constraints else {}),
        **({keys.CONFIRMED: confirmed} if confirmed else {}),
        **({"command": export.command} if export.command else {}),
    }
    _write(folder / "best.json", json.dumps(record, indent=2) + "\n")

    trials = storage.all_trials(study)
    states = Counter(trial.state.name.lower() for trial in trials if trial.state.is_finished())
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    devices = [f"devices={settings.devices}"] if settings.devices > 1 else []
    places = {
        "Study": f"{study.study_name} in {settings.storage}",
        "Trials": f"{counts}; cost {costs.total_cost(trials):.1f} s",
        **({} if reruns is None else _on_reruns(reruns, confirmed, settings.confirm)),
        **_on_old_code(model, reruns if confirmed else None),
        **_on_files(model),
        **(
            {"Command" if task.is_command else "In your project": export.command}
            if export.command
            else {}
        ),
        "Train again": shlex.join(["caboil-tune", f"task={_near(config)}", *devices]),
        **_on_lost_streams(model.run, study if model.run is best or not reruns else reruns.study),
        "Dashboard": shlex.join(["optuna-dashboard", settings.storage]),
        "Report": shlex.join(["caboil-report", settings.storage]),
    }
    if settings.trial_mode:
        places["Note"] = "trial_mode cuts every run short, so these scores mean nothing."
    offer_widening(study, training, found)
    sentences = found.sentences() if task.space.parameters else found.confirmation()
    score = f"{_show(found.score)} {found.score_source}".rstrip()
    table = _trial_table(params_of(best), model.run, task.metric, score, tested)
    parts = [f"Best trial: {best.number}\n{table}", "\n".join(sentences), _table(places)]
    return "\n\n".join(filter(None, parts))


def _model_of(best: FrozenTrial, training: Training, reruns: Reruns | None) -> _Model:
    """A rerun, if the search kept no checkpoint of the winner, or only a rerun has today's code."""
    own = _Model(best, training)
    if reruns is None or best.number not in reruns.contenders:
        return own
    is_outdated = training.had_other_code(best) and reruns.code == training.code
    if own.files.exists() and not is_outdated:
        return own
    rerun = reruns.best_kept(best.number)
    return own if rerun is None else _Model(rerun, training.for_reruns())


def _on_files(model: _Model) -> dict[str, str]:
    is_command = model.training.settings.task.is_command
    missing = "not in this results_dir: another machine has it, or it was removed or not written"
    place = _near(model.files) if model.files.exists() else missing
    return {"Its folder" if is_command else "Checkpoint": place}


def _on_old_code(model: _Model, confirming: Reruns | None) -> dict[str, str]:
    if model.training.had_other_code(model.run):
        done = "trained"
    elif confirming is not None and confirming.code not in (None, model.training.code):
        done = "confirmed"
    else:
        return {}
    seeds = "N" if confirming is None else confirming.standings().rounds + 1
    fact = f"The winner was {done} before the code last changed."
    return {"Old code": f"{fact} confirm={seeds} trains the best few again."}


def _on_lost_streams(run: FrozenTrial, study: optuna.Study) -> dict[str, str]:
    pieces = span_in(study, run).trials
    if not any(MAY_DRAW_OTHERWISE in piece.system_attrs for piece in pieces):
        return {}
    cause = "This run went on from a checkpoint, without any random stream in its loaders."
    return {"Resumed": f"{cause} Trained again, it may get another score."}


def _on_reruns(reruns: Reruns, confirmed: dict[str, Any] | None, seeds: int) -> dict[str, str]:
    trials = storage.all_trials(reruns.study)
    runs = sum(trial.state.is_finished() for trial in trials)
    rows = {"Confirming runs": f"{runs} besides those; cost {costs.total_cost(trials):.1f} s"}
    if confirmed:
        rows["Their means"] = their_means(reruns.values(), reruns.standings())
    if missing := len(reruns.wanted(seeds)):
        only_those = f"n_trials={len(counted_trials(storage.all_trials(reruns.search)))}"
        rows["Unfinished"] = f"The timeout left up to {missing} runs. Go on with {only_those}."
    elif not confirmed and reruns.wanted(1):
        rows["Not confirmed"] = "Some of the best trials have had no fresh seed. Add confirm=N."
    elif not confirmed:
        errors = dict.fromkeys(failure["error"] for failure in reruns.failures())
        rows["Not confirmed"] = f"The confirming runs failed: {'; '.join(errors)}"
    return rows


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
        table = _trial_table(params_of(nearest), nearest, task.metric, nearest.value, {})
        return (
            f"No finished trial meets {' and '.join(map(str, task.constraints))}. The nearest is "
            f"trial {nearest.number}:\n{table}\n"
            "Loosen the constraints, widen the search space, or raise the limit and go on."
        )
    if training.settings.timeout is not None:
        if not trials:
            return "Loading the libraries, the project and its data took all the timeout. Raise it."
        seconds = Limits(training, study).seconds_of_a_full_run(trials)
        length = f" A full run takes about {seconds:,.0f} s." if seconds else ""
        return f"No trial finished within the timeout.{length} Raise it, and the study goes on."
    return f"No trial of {study.study_name} finished. Raise n_trials or budget."


def _trial_table(
    params: dict[str, Any], run: FrozenTrial, metric: str, score: object, tested: dict[str, float]
) -> str:
    others = run.user_attrs.get(CONSTRAINED, {}) | tested
    rows = params | {metric: score} | {name: others[name] for name in others if name != metric}
    return _table({name: _show(value) for name, value in rows.items()}, "  ")


def _test_metrics(study: optuna.Study, best: FrozenTrial, model: _Model) -> dict[str, float]:
    """Tested once for each best trial, and kept in the study for other machines and reruns."""
    known = study.user_attrs.get("test", {})
    tested = {"trial": best.number} | ({} if model.run is best else {"rerun": model.run.number})
    if {key: value for key, value in known.items() if key != "metrics"} == tested:
        return dict(known["metrics"])
    if not model.checkpoint.exists():
        return {}
    try:
        metrics = run_test(model.training, params_of(best), model.run.number, model.seed)
    except Exception as error:
        print(f"Testing the best trial failed: {describe(error)}", file=sys.stderr)
        return {}
    study.set_user_attr("test", tested | {"metrics": metrics})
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
