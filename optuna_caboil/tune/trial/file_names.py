"""What a file's path suggests that it holds. Within the project, its folders' names count too."""

import re
from enum import Enum, auto
from pathlib import Path

KEPT = "project_files"  # In a run's folder: what it saved outside.

_TOOLS = re.compile(r"(^|/)(\.git|wandb|mlruns)/|tfevents|\.(lock|pyc)$")
_FETCHED = re.compile(r"cache|(^|/)(downloads?|pretrained)/")
_DATA = re.compile(r"(^|/)((data|datasets?)/|(data|corpus|vocab|features|train|test|val)\.)")
_REPORT = re.compile(
    r"\.(log|out|err|csv|tsv|jsonl|png|jpe?g|svg|pdf|gif|mp4|html|md|ya?ml)$"
    r"|(?<![a-z])(log|result|metric|score|summary|history|report|config|arg|hparam)s?(?![a-z])"
)
_MODEL = re.compile(
    r"model|checkpoint|ckpt|weight|snapshot"
    r"|(?<![a-z])(best|last|latest|final|state|epoch|step|iter|policy|agent|net|saved?)(?![a-z])"
)
_TENSORS = re.compile(r"\.(pt|pth|tar|h5|hdf5|keras|safetensors|pkl|pickle|joblib|rds|jld2|bson)$")


class Holds(Enum):
    OTHERS = auto()  # What a tool keeps for itself, and all outside the project but models.
    DATA = auto()  # A download or a cache.
    REPORT = auto()  # A log, a table or a figure. No run goes on from one.
    MODEL = auto()
    TENSORS = auto()  # They may be a model, or a download.
    UNKNOWN = auto()


MODELS = (Holds.MODEL, Holds.TENSORS)


def holds(path: Path, home: Path) -> Holds:
    if path.is_relative_to(home):
        return _by_name(path.relative_to(home).as_posix().lower())
    kind = _by_name(path.name.lower())
    is_model = kind in MODELS and not re.search(r"/\.|cache", str(path))
    return kind if is_model else Holds.OTHERS


def _by_name(path: str) -> Holds:
    name = path.rpartition("/")[2]
    if _TOOLS.search(path):
        return Holds.OTHERS
    if _FETCHED.search(path):
        return Holds.DATA
    if _REPORT.search(name) and not _TENSORS.search(name):
        return Holds.REPORT
    if _DATA.search(path) and not _MODEL.search(name):
        return Holds.DATA
    if _MODEL.search(path):
        return Holds.MODEL
    return Holds.TENSORS if _TENSORS.search(name) else Holds.UNKNOWN
