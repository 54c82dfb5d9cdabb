"""What a search and a trial's process say to each other: one JSON line a message.

The process says `Ready` and is given a `Job`. It then sends each `Step` and waits for the
`Verdict`. A runner closes every job with `Ended`, and is then ready for the next.
"""

import dataclasses
from dataclasses import field
from typing import Any, Literal, TypedDict, dataclass_transform

SMOKE_EPOCHS = 2  # The most that a run has under trial_mode.
PARAMETERS, INFERENCE_SECONDS = "parameters", "inference_seconds"
MEASURED = frozenset([PARAMETERS, INFERENCE_SECONDS])  # The metrics that need no code.
# The Trainer's arguments that never reach it as a project gives them.
HARDWARE = ("accelerator", "devices", "num_nodes")
OUTPUT = ("logger", "default_root_dir", "enable_progress_bar", "enable_model_summary")


@dataclass_transform()
class Message:
    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True)

    def as_json(self: Any) -> dict[str, Any]:
        return {"kind": type(self).__name__.lower(), **dataclasses.asdict(self)}


def from_json(fields: dict[str, Any]) -> Message | None:
    """None for a message of another part of the tap, such as a logged value."""
    for kind in Message.__subclasses__():
        if kind.__name__.lower() == fields["kind"]:
            return kind(**{name: value for name, value in fields.items() if name != "kind"})
    return None


# From the search.


class Program(TypedDict, total=False):
    kind: str  # The task's: module, lightning_cli or hydra_config.
    folder: str  # It runs there.
    path: list[str]  # Folders from which its code is imported.
    config: str  # A module task's, as YAML.
    configs: list[str]  # The project's own files.
    script: str | None
    module: str | None  # The script's dotted name, if only ``python -m`` can run it.
    arguments: list[str]
    questions: list[tuple[str, dict[str, Any]]]  # Methods of the kind's reader, with arguments.


class Job(Message):
    """
    Attributes:
        action: ``train`` runs the program to its end. ``fetch`` and ``test`` run it until it would
            fit, and then prepare its data or test ``best``. ``read`` builds nothing, and answers
            the program's questions about its config.
        program: What the runner is to run. None for a command, which is running already and keeps
            its own devices, loggers and progress bar.
    """

    action: Literal["train", "fetch", "test", "read"] = "train"
    program: Program | None = None
    environment: dict[str, str] = field(default_factory=dict)
    seed: int = 0
    folder: str = ""  # The run's own, for all that the project writes.
    accelerator: str = "cpu"
    devices: int = 1
    is_smoke_test: bool = False
    slurm_step: str | None = None  # The search's own, whose ranks are not the run's.
    metrics: list[str] = field(default_factory=list)  # The first makes the steps.
    maximizes: bool = False
    measures: list[str] = field(default_factory=list)  # Those of them that we measure.
    predict: str | None = None
    best: str | None = None  # The checkpoint of the best step.
    latest: str | None = None  # The checkpoint to go on from.
    every: float | None = None  # Seconds between two saves of the latest.
    resumes: bool = False
    keeps_stopped_run: bool = False
    only_first_batch: bool = False  # The run is only to show that it can train.


class Verdict(Message):
    stop: bool = False
    save_best: bool = False
    memo: Any = None  # The latest is saved with the run, and comes back in `Resumed`.


# From the trial's process. Of several ranks, only the first sends.


class Ready(Message):
    """Lightning is imported, and the process waits for a job."""


class Following(Message):
    """Whether a command's steps are to be expected as `Step`, and not read from its output."""

    is_on: bool


class Length(Message):
    """A fit has begun, and the run has no step yet."""

    steps: int | None  # The ``done`` of its last step, if it has a known end.


class Step(Message):
    """The first metric has a new value. Later fits of the same program count on from the first."""

    done: int  # Epochs, batches if it validates within epochs, or updates if only they end it.
    metrics: dict[str, float]  # The latest value of each of the job's metrics that is known.
    measured: list[str]  # Those of them that are ours, as the module has not logged them.
    seconds: float  # Since the job began, without the waits for verdicts.
    is_last: bool  # The fit ends here anyway, so stopping it saves nothing.
    fit: int = 0  # Which of the program's fits it belongs to. Each has a best step of its own.
    folds: list[int] = field(default_factory=list)  # The earlier fits to average with this one.


class Final(Message):
    """A fit has ended. This is no step."""

    metrics: dict[str, float]
    measured: list[str]
    seconds: float
    logged: list[str]  # The names of all that the module has logged.
    obstacle: str | None = None  # Why a metric could not be measured.


class Row(Message):
    """One epoch, for whoever follows the search."""

    row: dict[str, Any]


class Attribute(Message):
    """A system attribute to store with the trial: its epochs' rows, or its confusion matrix."""

    key: str
    value: Any


class Saved(Message):
    """The run can now go on from ``latest``."""

    seconds: float


class Resumed(Message):
    """The run has trained a batch since ``latest``. It comes before the next step."""

    memo: Any
    is_exact: bool  # False if a loader's random stream may go on differently.


class Unwritable(Message):
    """A checkpoint could not be written. The run goes on."""

    error: str


class Notice(Message):
    """A warning, to be shown once in a search."""

    text: str


class Ended(Message):
    """The last word. A command says it only if it is stopped, or cannot use its checkpoint.

    Attributes:
        state: ``failed`` blames the configuration. ``lost`` blames none: a process was killed.
            ``refused`` is a mistake in the task's ``key``, which would fail every trial.
            ``disk_full`` would fail them too.
            ``misfit`` says that the run cannot go on from ``latest``, and has reported nothing.
        where: The innermost frames of the user's own code.
        in_training: Of a misfit: the checkpoint loaded, so the fault may be the code's or data's.
        is_spent: The runner takes no more jobs, as its device is broken or its state is unknown.
    """

    state: Literal["finished", "stopped", "failed", "lost", "refused", "misfit", "disk_full"]
    seconds: float = 0.0
    error: str = ""
    where: str = ""
    key: str = ""
    in_training: bool = False
    is_spent: bool = False
    answer: Any = None  # Of ``read`` and ``test``.
