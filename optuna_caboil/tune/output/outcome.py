"""The summary that a search ends with: the answer, the winner's test, and where things are."""

import os
import re
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.analysis.answer import Answer
from optuna_caboil.analysis.front_answer import FrontAnswer
from optuna_caboil.analysis.records import STATES, state_of, values_of
from optuna_caboil.analysis.text import aligned, counted, listed
from optuna_caboil.study import keys, storage
from optuna_caboil.study.table import read_table
from optuna_caboil.study.trials import broken_by, has_score, history_of, params_of
from optuna_caboil.study.winner import best_trial
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.interrupts import is_interrupted
from optuna_caboil.tune.output import words
from optuna_caboil.tune.output.best_files import Winner, write_answer
from optuna_caboil.tune.output.widen import offer_widening
from optuna_caboil.tune.search.checkpoints import remove_unneeded
from optuna_caboil.tune.search.confirm.runs import ConfirmingRuns
from optuna_caboil.tune.search.limits import Limits
from optuna_caboil.tune.search.start.enqueued import is_users
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.retries import counted_trials
from optuna_caboil.tune.trial.file_names import KEPT

_Rows = dict[str, str]
_MOST_SAVED = 5
_MISSING = "It is not in this results_dir. Another machine has it, or it was removed or not saved."
_MAY_DIFFER = (
    "This run went on from a checkpoint that lacked its data loaders' random state. Trained again, "
    "it may get another score."
)


def conclude(study: optuna.Study, training: Training, confirming: ConfirmingRuns | None) -> str:
    """Write the answer's files, and return the summary. An interrupted search tests nothing."""
    remove_unneeded(study, training.folder, training.settings)
    if best_trial(study) is not None:
        return _Summary(study, training, confirming).text()
    if is_interrupted():
        return "No trial has finished with a score that counts, so there is no answer yet."
    raise TuneError(_why_there_is_no_best(study, training))


class _Summary:
    def __init__(
        self, study: optuna.Study, training: Training, confirming: ConfirmingRuns | None
    ) -> None:
        self._study, self._training, self._confirming = study, training, confirming
        self._settings, self._task = training.settings, training.settings.task

    def text(self) -> str:
        found = FrontAnswer(self._study) if self._task.has_front else Answer(self._study)
        head, handover = self._front(found) if isinstance(found, FrontAnswer) else self._best(found)
        sentences = found.sentences() if self._task.space.parameters else found.confirmation()
        trials, url = storage.all_trials(self._study), self._settings.storage
        counts = Counter(state_of(trial) for trial in trials if trial.state.is_finished())
        ended = ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state])
        rows = {
            "Study": f"{self._study.study_name} in {url}",
            "Trials": f"{ended}; {_cost(self._study)}",
            **dict(self._on_confirming()),
            **handover,
            "Dashboard": shlex.join(["optuna-dashboard", url]),
            "Report": shlex.join(["caboil-report", url]),
        }
        if any(trial.state == TrialState.WAITING and is_users(trial) for trial in trials):
            rows["Still queued"] = "Some enqueued values are not trained. Run the command again."
        if self._settings.trial_mode:
            rows["Note"] = "trial_mode cuts every run short, so these scores mean nothing."
        return "\n\n".join(filter(None, [head, "\n".join(sentences), words.table_text(rows)]))

    def _best(self, found: Answer) -> tuple[str, _Rows]:
        assert found.trial is not None
        ((winner, handover),) = self._hand_over([found.trial], [found.trial])
        offer_widening(self._study, self._training, found)
        score = {self._task.metric: f"{words.value_text(found.score)} {found.score_source}".strip()}
        table = _values_table(found.params | score | self._other_metrics(winner))
        return f"Best trial{' so far' * is_interrupted()}: {found.trial.number}\n{table}", handover

    def _front(self, found: FrontAnswer) -> tuple[str, _Rows]:
        trials = [row.trial for row in found.rows]
        column = ["Configuration", *(words.searched_text(self._task, params_of(t)) for t in trials)]
        table = aligned([[*row, cell] for row, cell in zip(found.table(), column, strict=True)])
        lines = [f"The front{' so far' * is_interrupted()}: {found.extent}"]
        lines += [textwrap.indent(table, "  "), ""]
        for winner, handover in self._hand_over(found.members, trials):
            rows = {"Other metrics": words.params_text(self._other_metrics(winner)), **handover}
            lines += [f"Trial {winner.trial.number}", words.table_text(rows, "  ")]
        whole = words.path_text(self._training.folder / "best.json")
        return "\n".join(lines), {"Whole front": whole}

    def _hand_over(
        self, members: list[FrozenTrial], shown: list[FrozenTrial]
    ) -> list[tuple[Winner, _Rows]]:
        """Write the files of all members. Those that are shown are tested first, and returned."""
        winners = {trial.number: self._winner(trial) for trial in members}
        chosen = [winners[trial.number] for trial in shown if trial.number in winners]
        for winner in chosen:
            if not is_interrupted():
                winner.test()
        write_answer(self._study, self._training, winners)
        handovers = {str(winner.trial.number): self._how_to_get(winner) for winner in chosen}
        storage.set_study_attr(self._study, keys.STUDY_HANDOVER, handovers)  # For the report.
        return list(zip(chosen, handovers.values(), strict=True))

    def _winner(self, trial: FrozenTrial) -> Winner:
        """By a confirming run, if the search's own is gone or is below their mean."""
        own, confirming = Winner(self._study, self._training, trial), self._confirming
        if confirming is None or trial.number not in confirming.contenders:
            return own
        runs, sign = confirming.best_first(trial.number), self._task.signs[0]
        was_unlucky = sum(sign * (run.values[0] - trial.values[0]) for run in runs) > 0
        if own.files.exists() and not was_unlucky:
            return own
        others = (Winner(self._study, self._training, trial, run) for run in runs)
        return next((other for other in others if other.files.exists()), own)

    def _how_to_get(self, winner: Winner) -> _Rows:
        is_command, command = self._task.is_command, winner.exported.get("command", "")
        files = words.path_text(winner.files) if winner.files.exists() else _MISSING
        rows = {"Its folder" if is_command else "Checkpoint": files}
        if winner.checkpoint.exists():
            rows["Checkpoint"] = words.path_text(winner.checkpoint)
        if winner.run is not winner.trial:
            score = words.value_text(winner.run.values[0])
            rows["Which run"] = f"Its best confirming run, which scored {score}."
        if command:
            rows["Command" if is_command else "In your project"] = command
        if saved := sorted(path.name for path in winner.files.glob(f"{KEPT}/*")):
            rows["Saved"] = (
                f"{listed(saved[:_MOST_SAVED])}, under {KEPT}/ in its folder. Run by hand, the "
                "command saves over your own, as your script always does."
            )
        if unset := [name for name in re.findall(r'"\$(\w+)"', command) if name not in os.environ]:
            rows["Set first"] = f"{', '.join(dict.fromkeys(unset))}, which the command reads"
        if not (command and self._task.has_front):
            again = ["caboil-tune", f"task={words.path_text(winner.task_file)}"]
            devices = self._settings.devices
            rows["Train again"] = shlex.join(again + [f"devices={devices}"] * (devices > 1))
        rerun = None if winner.run is winner.trial else self._confirming
        pieces = history_of(rerun.study if rerun else self._study, winner.run).trials
        if any(keys.MAY_DRAW_OTHERWISE in piece.system_attrs for piece in pieces):
            rows["Resumed"] = _MAY_DIFFER
        return rows

    def _other_metrics(self, winner: Winner) -> dict[str, Any]:
        others = winner.run.user_attrs.get(keys.CONSTRAINED, {}) | winner.exported["test"]
        return {name: value for name, value in others.items() if name not in self._task.metrics}

    def _on_confirming(self) -> Iterator[tuple[str, str]]:
        if (confirming := self._confirming) is None:
            return
        runs = sum(trial.state.is_finished() for trial in storage.all_trials(confirming.study))
        yield "Confirming runs", f"{runs} besides the trials; {_cost(confirming.study)}"
        if missing := len(confirming.wanted(self._settings.confirm)):
            cause = "interruption" if is_interrupted() else "timeout"
            left = f"The {cause} left up to {counted(missing, 'run')}."
            trials = len(counted_trials(storage.all_trials(self._study)))
            yield "Unfinished", f"{left} To only finish confirming, rerun with n_trials={trials}."
        elif not self._study.user_attrs.get(keys.CONFIRMED):
            errors = "; ".join(dict.fromkeys(failure["error"] for failure in confirming.failures()))
            untried = "Some of the best trials were not trained again. Add confirm=N."
            failed = f"The confirming runs failed: {errors}"
            yield "Not confirmed", untried if confirming.wanted(1) else failed


def _cost(study: optuna.Study) -> str:
    return f"cost {words.time_text(read_table(study).tally.total)}"


def _values_table(values: dict[str, Any]) -> str:
    return words.table_text({name: words.value_text(values[name]) for name in values}, "  ")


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
        limited = nearest.user_attrs.get(keys.CONSTRAINED, {})
        return (
            f"No finished trial meets {' and '.join(map(str, task.constraints))}. The nearest is "
            f"trial {nearest.number}:\n{_values_table(params_of(nearest) | scores | limited)}\n"
            "Loosen the constraints, widen the search space, or go on with more trials."
        )
    if finished:
        return "No finished trial has a finite score."
    if training.settings.timeout is None:
        return f"No trial of {study.study_name} finished. Raise n_trials or budget."
    if not trials:
        return "Loading the libraries, the project and its data took all the timeout. Raise it."
    seconds = Limits(training, study).seconds_of_a_full_run(trials)
    length = f" A full run takes about {seconds:,.0f} s." if seconds else ""
    return f"No trial finished within the timeout.{length} Raise it, and the study goes on."
