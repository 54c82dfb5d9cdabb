"""The application's only use of Lightning's private loops: where a fit can be saved and rejoined.

No public hook runs after the plateau schedulers and before the next batch is drawn. And Lightning
goes on within an epoch by drawing that epoch's first batches again.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from lightning.pytorch import Trainer

_Around = Callable[[], AbstractContextManager[object]]


class Place(NamedTuple):
    """Where a fit stands, beyond what Lightning restores."""

    batches: int  # Trained in the epoch that is under way; 0 between epochs.
    loaders_made_in: float  # The epoch, for reload_dataloaders_every_n_epochs.


@contextmanager
def following(
    trainer: Trainer,
    before_epoch: Callable[[], None],
    before_batches: Callable[[], None],
    at_rest: Callable[[Place], None],
) -> Iterator[None]:
    """``at_rest`` is called between batches and between epochs, once all else is done."""
    fit, epoch = trainer.fit_loop, trainer.fit_loop.epoch_loop

    def after_batch() -> None:
        if not epoch._num_ready_batches_reached():
            at_rest(Place(epoch.batch_progress.current.ready, fit._last_train_dl_reload_epoch))

    def after_epoch() -> None:
        at_rest(Place(0, fit._last_train_dl_reload_epoch))

    with (
        _wrapped(fit, "on_advance_start", lambda: _first(before_epoch)),
        _wrapped(epoch, "on_run_start", lambda: _then(before_batches)),
        _wrapped(epoch, "on_advance_end", lambda: _then(after_batch)),
        _wrapped(fit, "on_advance_end", lambda: _then(after_epoch)),
    ):
        yield


@contextmanager
def restoring_within(trainer: Trainer, around: _Around) -> Iterator[None]:
    """Lightning loads a checkpoint in two goes, and each is run within that context."""
    connector = trainer._checkpoint_connector
    with (
        _wrapped(connector, "_restore_modules_and_callbacks", around),
        _wrapped(connector, "restore_training_state", around),
    ):
        yield


def is_worth_saving(trainer: Trainer, place: Place) -> bool:
    """Not once training is over, nor while gradients accumulate: no checkpoint holds those."""
    fit = trainer.fit_loop
    return not fit.done and not (place.batches and fit._should_accumulate())


def dump(trainer: Trainer) -> dict[str, Any]:
    return trainer._checkpoint_connector.dump_checkpoint(weights_only=False)


def train_loaders(trainer: Trainer) -> list[Any]:
    combined = trainer.fit_loop._combined_loader
    return [] if combined is None else combined.flattened


def rewind_to_epoch_start(trainer: Trainer, place: Place) -> None:
    """Have a restored fit begin its epoch as an unbroken one does, with all its hooks."""
    fit = trainer.fit_loop
    fit.epoch_progress.total.reset_on_restart()
    fit.epoch_progress.current.reset_on_restart()
    fit._last_train_dl_reload_epoch = place.loaders_made_in
    for loop in (fit, fit.epoch_loop, fit.epoch_loop.val_loop):
        loop.on_iteration_done()


def skip_batches(trainer: Trainer, count: int, *, loaders_know: bool) -> None:
    """Pass over an epoch's first batches, by drawing them unless the loaders know their place."""
    fetcher = trainer.fit_loop._data_fetcher
    assert fetcher is not None
    if loaders_know:
        iter(fetcher)
        fetcher.fetched += count
    else:
        for _ in range(count):
            next(fetcher, None)
    trainer.fit_loop.epoch_loop.batch_progress.current.increment_by(count)


@contextmanager
def _first(action: Callable[[], None]) -> Iterator[None]:
    action()
    yield


@contextmanager
def _then(action: Callable[[], None]) -> Iterator[None]:
    yield
    action()


@contextmanager
def _wrapped(owner: object, method: str, around: _Around) -> Iterator[None]:
    original = getattr(owner, method)

    def wrapper(*arguments: Any, **options: Any) -> None:
        with around():
            original(*arguments, **options)

    setattr(owner, method, wrapper)
    try:
        yield
    finally:
        delattr(owner, method)
