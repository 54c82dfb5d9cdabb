"""One trial, as each rank of ``optimize_ddp`` sees it."""

import datetime
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from optuna.study import StudyDirection
from optuna.trial import BaseTrial, FixedTrial, Trial

from optuna_caboil.adapters import reporting
from optuna_caboil.lightning.distributed.group import Group
from optuna_caboil.study import storage
from optuna_caboil.study.resumption import paused_trial_of
from optuna_caboil.study.trials import earlier_attempts

_Answer = TypeVar("_Answer")


class TrialHeader(NamedTuple):
    """What rank 0 tells the others when a trial begins."""

    number: int
    datetime_start: datetime.datetime | None
    user_attrs: dict[str, Any]
    directions: list[StudyDirection]


class RankTrial(FixedTrial):
    """Rank 0 holds the real trial and shares its answers; what other ranks write is dropped.

    Every rank must make the same calls of ``suggest_*``, ``should_prune`` and ``resumed_from``, in
    one order.
    """

    def __init__(self, group: Group, header: TrialHeader, real: Trial | None) -> None:
        super().__init__({}, header.number)
        self.user_attrs.update(header.user_attrs)
        self.real = real
        self.directions = header.directions
        self.world_size = group.size
        self.told_to_prune = False
        self._group = group
        self._header = header

    def __getattr__(self, name: str) -> Any:
        real = self.__dict__.get("real")
        if real is None:
            raise AttributeError(f"Under optimize_ddp, only rank 0's trial can have {name!r}.")
        return getattr(real, name)

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> float:
        return self._shared(name, lambda t: t.suggest_float(name, low, high, step=step, log=log))

    def suggest_int(
        self, name: str, low: int, high: int, *, step: int = 1, log: bool = False
    ) -> int:
        return self._shared(name, lambda t: t.suggest_int(name, low, high, step=step, log=log))

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        return self._shared(name, lambda trial: trial.suggest_categorical(name, choices))

    def should_prune(self) -> bool:
        self.told_to_prune = self.ask_rank_zero(reporting.should_prune)
        return self.told_to_prune

    def report(self, value: float, step: int) -> None:
        if self.real is not None:
            reporting.report(self.real, value, step)

    def set_user_attr(self, key: str, value: Any) -> None:
        super().set_user_attr(key, value)
        if self.real is not None:
            self.real.set_user_attr(key, value)

    def set_constraint(self, key: str, value: float) -> None:
        super().set_constraint(key, value)
        if self.real is not None:
            self.real.set_constraint(key, value)

    def set_system_attr(self, key: str, value: Any) -> None:
        set_system_attr(self, key, value)

    @property
    def system_attrs(self) -> dict[str, Any]:
        if self.real is None:
            return super().system_attrs
        return storage.stored_trial(self.real.study, self.real).system_attrs

    @property
    def datetime_start(self) -> datetime.datetime | None:
        return self._header.datetime_start

    def ask_rank_zero(self, question: Callable[[Trial], _Answer]) -> _Answer:
        return self._group.ask_rank_zero(cast(Trial, self.real), question)

    def _shared(self, name: str, suggest: Callable[[Trial], Any]) -> Any:
        self.params[name], self.distributions[name] = self.ask_rank_zero(
            lambda trial: (suggest(trial), trial.distributions[name])
        )
        return self.params[name]


@paused_trial_of.register
def _paused_trial_of(trial: RankTrial) -> int | None:
    return trial.ask_rank_zero(paused_trial_of)


def real_trial(trial: BaseTrial) -> Trial | None:
    """The trial that is stored, if this process holds its study."""
    real = trial.real if isinstance(trial, RankTrial) else trial
    return cast(Trial, real) if hasattr(real, "study") else None


def is_retry(trial: BaseTrial) -> bool:
    """Whether the trial repeats one whose worker died."""
    if (real := real_trial(trial)) is None:
        return False
    return bool(earlier_attempts(storage.stored_trial(real.study, real)))


def set_system_attr(trial: BaseTrial, key: str, value: Any) -> None:
    if (real := real_trial(trial)) is not None:
        storage.set_system_attr(real.study, real, key, value)
