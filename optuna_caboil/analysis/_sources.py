"""From whatever a user names to the studies that can be reported, with a note for each gap."""

import difflib
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from optuna.study import Study

from optuna_caboil.analysis._table import read_csv
from optuna_caboil.analysis.records import RUNNING, STOPPED, StudyRecord, record_study
from optuna_caboil.study import keys
from optuna_caboil.study.activity import Activity
from optuna_caboil.study.databases import load_studies, local_path

Source: TypeAlias = str | os.PathLike[str] | Study | Iterable[Study]

UNFINISHED = {
    Activity.RUNNING: "is still running",
    Activity.KILLED: "was killed before its end",
    Activity.RUNNING_OR_KILLED: "is still running, or was killed in a trial",
}


class Reading(NamedTuple):
    studies: list[StudyRecord]
    notes: list[str]


def read_source(source: Source, names: Sequence[str] = ()) -> Reading:
    """Read the studies with these names, or all. Raise ``ValueError`` if none has a trial."""
    found, studies, notes = _by_name(source), [], []
    for name in (name for name in names if name not in found):
        nearest = ", ".join(map(repr, difflib.get_close_matches(name, found, n=5, cutoff=0)))
        raise ValueError(f"There is no study {name!r}. The nearest names: {nearest or 'none'}.")
    for name in dict.fromkeys(names or found):
        if isinstance(study := found[name], Study) and keys.CONFIRMS in study.user_attrs:
            if names or len(found) == 1:
                search = study.user_attrs[keys.CONFIRMS]
                notes.append(f"Study {name!r} only confirms {search!r}, so report on that one.")
            continue
        try:
            record = record_study(study) if isinstance(study, Study) else study
        except ValueError as error:
            notes.append(f"{error} It is skipped.")
            continue
        if any(trial.state != RUNNING for trial in record.trials):
            studies.append(record)
        else:
            notes.append(f"Study {name!r} has no trial that has ended, and is skipped.")
        notes += _gaps(record)
    if not studies:
        raise ValueError(" ".join(["The source holds no study to report.", *notes]))
    return Reading(studies, notes)


def _by_name(source: Source) -> dict[str, Study | StudyRecord]:
    if isinstance(source, str | os.PathLike):
        path = local_path(os.fspath(source))
        if path is not None and path.name.lower().endswith((".csv", ".csv.gz")):
            return {record.name: record for record in read_csv(path)}
        source = load_studies(source)
    studies = [source] if isinstance(source, Study) else list(source)
    if len({study.study_name for study in studies}) < len(studies):
        raise ValueError("Two studies have the same name, so a report cannot tell them apart.")
    return {study.study_name: study for study in studies}


def _gaps(study: StudyRecord) -> Iterator[str]:
    subject = f"Study {study.name!r}"
    if state := UNFINISHED.get(study.activity):
        yield f"The search of study {study.name!r} {state}, so nothing here is final."
    if study.cost_unit == "trials" and study.scored:
        yield f"{subject} has neither costs nor durations, so each trial counts as 1."
    if unknown := sum(math.isnan(t.cost) and t.state != RUNNING for t in study.trials):
        yield f"{subject} has no cost for {unknown} of its trials, so those count as free."
    if not study.curve_is_score and any(run.state == STOPPED for run in study.runs):
        yield f"{subject} reports another metric than it returns, so stopped trials have no score."
