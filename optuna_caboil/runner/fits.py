"""What happens when a program calls ``Trainer.fit``: the job is done, around it or in its place."""

import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from lightning.pytorch import Callback, LightningDataModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.utilities.model_helpers import is_overridden

from optuna_caboil.lightning import internals
from optuna_caboil.runner import talk
from optuna_caboil.runner.outputs import stand_in
from optuna_caboil.runner.protocol import Ended, Job
from optuna_caboil.runner.reporter import Reporter, Rows
from optuna_caboil.runner.saver import FirstBatchTrained, MisfitError, Saver
from optuna_caboil.runner.writing import SaveNoSecrets


class Fits:
    """The fits of one job.

    Attributes:
        ending: Why the program was ended early. It may have swallowed the exit.
    """

    def __init__(self, job: Job, predict: Any = None) -> None:
        self.job, self.clock = job, talk.Clock()
        self.count = 0
        self.ending: Ended | None = None
        if job.metrics:
            self._reporter = Reporter(job, self.clock)
            self._saver = Saver(self._reporter, job)
            self._callbacks = [self._reporter, Rows(job, predict), SaveNoSecrets(), self._saver]

    def fit(self, trainer: Trainer, fit: Callable[..., None], arguments: dict[str, Any]) -> None:
        """``arguments`` are those of ``Trainer.fit``, by name."""
        job, model = self.job, arguments["model"]
        given = (arguments.get("datamodule"), arguments.get("train_dataloaders"))
        data = next((each for each in given if isinstance(each, LightningDataModule)), None)
        if self.ending is not None:
            raise SystemExit
        if job.action == "fetch":
            if data is not None:
                data.trainer = trainer
                data.prepare_data()
            self._end(trainer, Ended("finished"))
        if internals.is_tuning(trainer) or not self._can_follow(trainer):
            return _until_told_to_end(trainer, fit, arguments)
        if job.action == "test":
            self._end(trainer, Ended("finished", answer=self._test(trainer, model, data)))
        if not self.count and not self._may_begin_from(arguments.get("ckpt_path")):
            arguments["ckpt_path"] = None
        self.count += 1
        self._follow(trainer, fit, arguments)

    def _may_begin_from(self, checkpoint: Any) -> bool:
        """A command may begin every run from one, but not go on with an earlier run by itself."""
        if self.job.program is not None or checkpoint in (None, "last", "hpc"):
            return False
        own = stand_in(checkpoint) or Path(checkpoint).absolute()
        return not (
            own.is_relative_to(self.job.folder) and (self.job.resumes or "last" in own.name)
        )

    def _can_follow(self, trainer: Trainer) -> bool:
        """A command's ranks may be where our callbacks cannot be. Its logged values count then."""
        is_here = trainer.num_nodes == 1 and not internals.spawns_ranks(trainer)
        return bool(self.job.metrics) and (is_here or self.job.program is not None)

    def _follow(
        self, trainer: Trainer, fit: Callable[..., None], arguments: dict[str, Any]
    ) -> None:
        internals.set_callbacks(trainer, _with(internals.callbacks(trainer), self._callbacks))
        try:
            with self._saver.guarding(trainer):
                _until_told_to_end(trainer, fit, arguments)
        except FirstBatchTrained:
            self._end(trainer, Ended("finished"))
        except MisfitError as misfit:
            cause = f"{type(misfit.__cause__).__name__}: {misfit.__cause__}"
            self._end(trainer, Ended("misfit", error=cause, in_training=misfit.in_training))
        finally:  # A test or another fit may follow.
            others = [c for c in internals.callbacks(trainer) if c not in self._callbacks]
            internals.set_callbacks(trainer, others)
        if self._reporter.is_stopped:
            self._end(trainer, Ended("stopped"))

    def _test(self, trainer: Trainer, model: Any, data: Any) -> dict[str, float]:
        has_data = any(is_overridden("test_dataloader", each) for each in (model, data))
        if not has_data or not is_overridden("test_step", model):
            return {}
        results = trainer.test(
            model, datamodule=data, ckpt_path=self.job.best, verbose=False, **internals.TRUSTED
        )
        return {name: float(value) for result in results for name, value in result.items()}

    def _end(self, trainer: Trainer, ending: Ended) -> NoReturn:
        """By an exit, so that the program tidies up but neither goes on nor reports an error."""
        self.ending = ending
        if self.job.program is None and trainer.is_global_zero:  # No runner will say it.
            talk.send(ending)
        raise SystemExit


def _until_told_to_end(
    trainer: Trainer, fit: Callable[..., None], arguments: dict[str, Any]
) -> None:
    """After SIGTERM Lightning would exit with 0, as if the run had finished."""
    try:
        fit(**arguments)
    except SystemExit as exit:
        if isinstance(exit.__context__, KeyboardInterrupt):
            raise SystemExit(128 + signal.SIGINT) from None
        if not trainer.received_sigterm:
            raise
    if trainer.received_sigterm:
        raise SystemExit(talk.INTERRUPTED)


def _with(own: list[Callback], ours: list[Callback]) -> list[Callback]:
    """Lightning keeps the callbacks that save checkpoints last."""
    place = next((at for at, each in enumerate(own) if isinstance(each, Checkpoint)), len(own))
    return [*own[:place], *ours, *own[place:]]
