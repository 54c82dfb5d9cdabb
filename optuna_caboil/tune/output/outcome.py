"""The summary that a search ends with: the answer, the winner's test, and where things are."""

import os
import re
import shlex
import sys
import textwrap
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.analysis.answer import answer
from optuna_caboil.analysis.front_answer import FrontAnswer
from optuna_caboil.analysis.records import STATES, state_of, values_of
from optuna_caboil.analysis.text import aligned
from optuna_caboil.study import keys, storage
from optuna_caboil.study.table import read_table
from optuna_caboil.study.trials import broken_by, has_score, history_of, params_of
from optuna_caboil.study.winner import best_trial
from optuna_caboil.tune.config.settings import Settings
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.interrupts import is_interrupted
from optuna_caboil.tune.output.best_files import (
    CONFIG,
    Winner,
    write_best,
    write_front,
    write_member,
)
from optuna_caboil.tune.output.widen import offer_widening
from optuna_caboil.tune.output.words import params_text, path_text, table_text, value_text
from optuna_caboil.tune.search.checkpoints import remove_unneeded
from optuna_caboil.tune.search.confirm.runs import ConfirmingRuns
from optuna_caboil.tune.search.failures import describe
from optuna_caboil.tune.search.limits import Limits
from optuna_caboil.tune.search.start.enqueued import is_users
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.retries import counted_trials


class _Answer(NamedTuple):
    text: str
    sentences: list[str]
    places: dict[str, str]  # Its rows among those that say where things are.


def conclude(study: optuna.Study, training: Training, confirming: ConfirmingRuns | None) -> str:
    """Write the answer's files, and return the summary. An interrupted search tests nothing."""
    settings = training.settings
    remove_unneeded(study, training.folder, settings)
    if best_trial(study) is None:
        if is_interrupted():
            return "No trial has finished with a score that counts, so there is no answer yet."
        raise TuneError(_why_there_is_no_best(study, training))
    text, sentences, own = (_front if settings.task.has_front else _best)(
        study, training, confirming
    )
    confirmed = study.user_attrs.get(keys.CONFIRMED)
    places = {
        "Study": f"{study.study_name} in {settings.storage}",
        "Trials": f"{_counts(storage.all_trials(study))}; {_cost(study)}",
        **({} if confirming is None else _on_confirming(confirming, confirmed, settings)),
        **own,
        "Dashboard": shlex.join(["optuna-dashboard", settings.storage]),
        "Report": shlex.join(["caboil-report", settings.storage]),
    }
    if any(t.state == TrialState.WAITING and is_users(t) for t in storage.all_trials(study)):
        places["Still queued"] = "Not all that was enqueued is trained. Run the command again."
    if settings.trial_mode:
        places["Note"] = "trial_mode cuts every run short, so these scores mean nothing."
    return "\n\n".join(filter(None, [text, "\n".join(sentences), table_text(places)]))


def _best(study: optuna.Study, training: Training, confirming: ConfirmingRuns | None) -> _Answer:
    task, found = training.settings.task, answer(study)
    best = found.trial
    assert best is not None
    confirmed, winner = study.user_attrs.get(keys.CONFIRMED), _winner(best, training, confirming)
    _test(study, winner)
    record = write_best(study, training, winner, confirmed)
    handover = _files_and_command(winner, record)
    handover |= _train_again(training.folder / CONFIG, training.settings)
    storage.set_study_attr(study, keys.STUDY_HANDOVER, {str(best.number): handover})
    places = handover | _on_lost_streams(study, winner, confirming)
    offer_widening(study, training, found)
    sentences = found.sentences() if task.space.parameters else found.confirmation()
    score = f"{value_text(found.score)} {found.score_source}".rstrip()
    table = _trial_table(params_of(best), winner.run, {task.metric: score}, record["test"])
    title = f"Best trial{' so far' * is_interrupted()}: {best.number}"
    return _Answer(f"{title}\n{table}", sentences, places)


def _front(study: optuna.Study, training: Training, confirming: ConfirmingRuns | None) -> _Answer:
    settings, folder, found = training.settings, training.folder, FrontAnswer(study)
    winners = {trial.number: _winner(trial, training, confirming) for trial in found.members}
    shown = [winners[row.trial.number] for row in found.rows if row.trial.number in winners]
    for winner in shown:
        _test(study, winner)
    records = {number: write_member(study, training, winner) for number, winner in winners.items()}
    write_front(training, found, records)

    header, *cells = found.table()
    rows = [[*header, "Configuration"]]
    for own, row in zip(cells, found.rows, strict=True):
        rows.append([*own, params_text(params_of(row.trial))])
    details, handovers = [], {}
    for winner in shown:
        record = records[winner.trial.number]
        again = {} if "command" in record else _train_again(folder / record["task"], settings)
        handovers[str(winner.trial.number)] = handover = _files_and_command(winner, record) | again
        others = _other_metrics(winner.run, record["test"], settings.task.metrics)
        places = {
            **({"Other metrics": params_text(others)} if others else {}),
            **handover,
            **_on_lost_streams(study, winner, confirming),
        }
        details.append(f"Trial {winner.trial.number}\n{table_text(places, '  ')}")
    storage.set_study_attr(study, keys.STUDY_HANDOVER, handovers)
    title = f"The front{' so far' * is_interrupted()}: {found.extent}"
    places = {"Whole front": path_text(folder / "best.json")}
    text = f"{title}\n{textwrap.indent(aligned(rows), '  ')}\n\n" + "\n".join(details)
    sentences = found.sentences() if settings.task.space.parameters else found.confirmation()
    return _Answer(text, sentences, places)


def _files_and_command(winner: Winner, record: dict[str, Any]) -> dict[str, str]:
    is_command = winner.training.settings.task.is_command
    files, command = ("Its folder", "Command") if is_command else ("Checkpoint", "In your project")
    read = dict.fromkeys(re.findall(r'"\$(\w+)"', record.get("command", "")))
    unset = ", ".join(name for name in read if name not in os.environ)
    missing = "not in this results_dir: another machine has it, or it was removed or not written"
    return {
        files: path_text(winner.files) if winner.files.exists() else missing,
        **({"Checkpoint": path_text(winner.checkpoint)} if winner.checkpoint.exists() else {}),
        **({command: record["command"]} if "command" in record else {}),
        **({"Set first": f"{unset}, which the command reads"} if unset else {}),
    }


def _train_again(task: Path, settings: Settings) -> dict[str, str]:
    devices = [f"devices={settings.devices}"] if settings.devices > 1 else []
    return {"Train again": shlex.join(["caboil-tune", f"task={path_text(task)}", *devices])}


def _winner(best: FrozenTrial, training: Training, confirming: ConfirmingRuns | None) -> Winner:
    """By a confirming run, if the search's own is gone or is below their mean."""
    own = Winner(best, best, training)
    if confirming is None or best.number not in confirming.contenders:
        return own
    runs, sign = confirming.best_first(best.number), training.settings.task.signs[0]
    was_unlucky = sum(sign * (run.values[0] - best.values[0]) for run in runs) > 0
    if own.files.exists() and not was_unlucky:
        return own
    others = (Winner(best, run, training.for_confirming()) for run in runs)
    return next((other for other in others if other.files.exists()), own)


def _test(study: optuna.Study, winner: Winner) -> None:
    if is_interrupted() or winner.test_metrics(study) is not None or not winner.checkpoint.exists():
        return
    try:
        metrics = winner.training.test(params_of(winner.trial), winner.run.number, winner.seed)
    except Exception as error:
        has_front = winner.training.settings.task.has_front
        subject = f"trial {winner.trial.number}" if has_front else "the best trial"
        print(f"Testing {subject} failed: {describe(error)}", file=sys.stderr)
    else:
        winner.store_test(study, metrics)


def _counts(trials: Sequence[FrozenTrial]) -> str:
    counts = Counter(state_of(trial) for trial in trials if trial.state.is_finished())
    return ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state])


def _cost(study: optuna.Study) -> str:
    return f"cost {read_table(study).tally.total:.1f} s"


def _on_lost_streams(
    search: optuna.Study, winner: Winner, confirming: ConfirmingRuns | None
) -> dict[str, str]:
    study = search if winner.run is winner.trial or confirming is None else confirming.study
    pieces = history_of(study, winner.run).trials
    if not any(keys.MAY_DRAW_OTHERWISE in piece.system_attrs for piece in pieces):
        return {}
    cause = "This run went on from a checkpoint, without any random stream in its loaders."
    return {"Resumed": f"{cause} Trained again, it may get another score."}


def _on_confirming(
    confirming: ConfirmingRuns, confirmed: dict[str, Any] | None, settings: Settings
) -> dict[str, str]:
    trials = storage.all_trials(confirming.study)
    runs = sum(trial.state.is_finished() for trial in trials)
    rows = {"Confirming runs": f"{runs} besides those; {_cost(confirming.study)}"}
    if missing := len(confirming.wanted(settings.confirm)):
        only_those = f"n_trials={len(counted_trials(storage.all_trials(confirming.search)))}"
        cause = "interruption" if is_interrupted() else "timeout"
        rows["Unfinished"] = f"The {cause} left up to {missing} runs. Go on with {only_those}."
    elif not confirmed and confirming.wanted(1):
        rows["Not confirmed"] = "Some of the best trials were not trained again. Add confirm=N."
    elif not confirmed:
        errors = dict.fromkeys(failure["error"] for failure in confirming.failures())
        rows["Not confirmed"] = f"The confirming runs failed: {'; '.join(errors)}"
    return rows


def _why_there_is_no_best(study: optuna.Study, training: Training) -> str:
    task, trials = training.settings.task, storage.all_trials(study)
    finished = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    if any(map(broken_by, finished)):

        def distance(trial: FrozenTrial) -> float:
            return sum(
                max(trial.system_attrs.get(f"{keys.CONSTRAINT}{c}", 0), 0) / (abs(c.bound) or 1)
                for c in task.constraints
            )

        nearest = min((t for t in trials if has_score(t) and distance(t)), key=distance)
        values = nearest.values or values_of(history_of(study, nearest), task.signs)
        scores = dict(zip(task.metrics, values, strict=True))
        table = _trial_table(params_of(nearest), nearest, scores, {})
        return (
            f"No finished trial meets {' and '.join(map(str, task.constraints))}. The nearest is "
            f"trial {nearest.number}:\n{table}\n"
            "Loosen the constraints, widen the search space, or raise the limit and go on."
        )
    if finished:
        return "No finished trial has a finite score."
    if training.settings.timeout is not None:
        if not trials:
            return "Loading the libraries, the project and its data took all the timeout. Raise it."
        seconds = Limits(training, study).seconds_of_a_full_run(trials)
        length = f" A full run takes about {seconds:,.0f} s." if seconds else ""
        return f"No trial finished within the timeout.{length} Raise it, and the study goes on."
    return f"No trial of {study.study_name} finished. Raise n_trials or budget."


def _other_metrics(
    run: FrozenTrial, tested: dict[str, float], objectives: Collection[str]
) -> dict[str, Any]:
    others = run.user_attrs.get(keys.CONSTRAINED, {}) | tested
    return {name: value for name, value in others.items() if name not in objectives}


def _trial_table(
    params: dict[str, Any], run: FrozenTrial, scores: dict[str, Any], tested: dict[str, float]
) -> str:
    rows = params | scores | _other_metrics(run, tested, scores)
    return table_text({name: value_text(value) for name, value in rows.items()}, "  ")
