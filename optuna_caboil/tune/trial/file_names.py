"""What a file's path suggests that it holds. Within the project, its folders' names count too."""

import re
from enum import Enum, auto
from pathlib import Path

KEPT = "project_files"  # In a run's folder: what it saved outside.

_TOOLS = re.compile(r"(^|/)(\.|(wandb|mlruns)/)|tfevents|\.(lock|pyc)$")
_FETCHED = re.compile(r"cache|download|pretrained")
_DATA = re.compile(r"(?<!meta)data|corpus|vocab|token|feature|(^|/)(train|test|val|valid)\.(?!log)")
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
    SHARED = auto()  # A download, a cache, or what a tool keeps for itself.
    REPORT = auto()  # A log, a table or a figure. No run goes on from one.
    MODEL = auto()
    TENSORS = auto()  # They may be a model, or a download.
    UNKNOWN = auto()


def holds(path: Path, home: Path) -> Holds:
    is_within = path.is_relative_to(home)
    text = (path.relative_to(home) if is_within else Path(*path.parts[-2:])).as_posix().lower()
    name = path.name.lower()
    is_hidden = not is_within and re.search(r"/\.|cache", str(path))
    if is_hidden or _TOOLS.search(text) or _FETCHED.search(text):
        return Holds.SHARED
    is_tensors = bool(_TENSORS.search(name))
    if _MODEL.search(name) and (is_tensors or not _REPORT.search(name)):
        return Holds.MODEL
    if _DATA.search(text if is_within else name):
        return Holds.SHARED
    if _REPORT.search(name) and not is_tensors:
        return Holds.REPORT if is_within else Holds.SHARED
    if _MODEL.search(text) and (is_within or is_tensors):
        return Holds.MODEL
    if is_tensors:
        return Holds.TENSORS
    return Holds.UNKNOWN if is_within else Holds.SHARED
