"""From whatever a user names to the studies that can be reported, with a note for each gap."""

import difflib
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from optuna.study import Study

from optuna_caboil.analysis._table import is_csv, read_csv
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


@dataclass
class Reading:
    studies: list[StudyRecord] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    stored: dict[str, Study] = field(default_factory=dict)  # By name; none for a trials.csv.


def read_source(source: Source, names: Sequence[str] = ()) -> Reading:
    """Read the studies with these names, or all. Raise ``ValueError`` if none has a trial."""
    if isinstance(source, str | os.PathLike):
        path = local_path(os.fspath(source))
        if path is not None and is_csv(path):
            records = {study.name: study for study in read_csv(path)}
            reading = Reading([records[name] for name in _chosen(records, names)])
        else:
            reading = _read_studies(load_studies(source), names)
    else:
        reading = _read_studies([source] if isinstance(source, Study) else list(source), names)
    if not reading.studies:
        raise ValueError(" ".join(["The source holds no study to report.", *reading.notes]))
    reading.notes += [note for study in reading.studies for note in _gaps(study)]
    return reading


def _chosen(known: Iterable[str], names: Sequence[str]) -> list[str]:
    known = list(known)
    for name in names:
        if name not in known:
            nearest = ", ".join(map(repr, difflib.get_close_matches(name, known, n=5, cutoff=0)))
            raise ValueError(f"There is no study {name!r}. The nearest names: {nearest or 'none'}.")
    return list(dict.fromkeys(names)) or known


def _read_studies(studies: Sequence[Study], names: Sequence[str]) -> Reading:
    by_name = {study.study_name: study for study in studies}
    if len(by_name) < len(studies):
        raise ValueError(
            "Two of the studies have the same name, so a report cannot tell them apart."
        )
    reading = Reading()
    for name in _chosen(by_name, names):
        if keys.CONFIRMS in (attrs := by_name[name].user_attrs):
            if names or len(by_name) == 1:
                search = attrs[keys.CONFIRMS]
                reading.notes.append(f"Study {name!r} only confirms {search!r}: report on that.")
            continue
        try:
            record = record_study(by_name[name])
        except ValueError as error:
            reading.notes.append(f"{error} It is skipped.")
            continue
        if any(trial.state != RUNNING for trial in record.trials):
            reading.studies.append(record)
            reading.stored[name] = by_name[name]
        else:
            reading.notes.append(f"Study {name!r} has no trial that has ended, and is skipped.")
            reading.notes += _if_unfinished(record)
    return reading


def _if_unfinished(study: StudyRecord) -> Iterable[str]:
    if state := UNFINISHED.get(study.activity):
        yield f"The search of study {study.name!r} {state}, so nothing here is final."


def _gaps(study: StudyRecord) -> Iterable[str]:
    yield from _if_unfinished(study)
    subject = f"Study {study.name!r}"
    if study.cost_unit == "trials":
        yield f"{subject} has neither costs nor durations, so each trial counts as 1."
    if unknown := sum(math.isnan(t.cost) and t.state != RUNNING for t in study.trials):
        yield f"{subject}: the cost of {unknown} of its trials is unknown and counts as 0."
    if not study.scored:
        yield f"{subject} has no valid score."
    if not study.curve_is_score and any(run.state == STOPPED for run in study.runs):
        yield f"{subject} reports another metric than it returns, so stopped trials have no score."
