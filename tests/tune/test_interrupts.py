"""A signal that arrives inside a finaliser, where Python ignores every exception."""

import signal
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from optuna_caboil.tune.interrupts import Interrupted, raising_on_signals
from optuna_caboil.tune.search import pool


class Finalised:
    def __init__(self, action):
        self._action = action

    def __del__(self):
        self._action()


def interrupt_a_finaliser():
    Finalised(lambda: signal.raise_signal(signal.SIGINT))


def test_it_stops_the_command_and_only_other_errors_are_shown(monkeypatch):
    shown = []
    monkeypatch.setattr(sys, "unraisablehook", shown.append)

    @raising_on_signals()
    def command():
        interrupt_a_finaliser()
        Finalised(lambda: 1 / 0)

    with pytest.raises(Interrupted):
        command()
    assert [ignored.exc_type for ignored in shown] == [ZeroDivisionError]
    assert sys.unraisablehook == shown.append


def test_the_pool_does_not_wait_for_workers_that_never_heard_of_it(monkeypatch):
    naps = []

    def sleep(seconds):
        naps.append(seconds)
        interrupt_a_finaliser()
        worker.has_ended = len(naps) > 1

    worker = SimpleNamespace(has_ended=False, result=lambda: None)
    children = SimpleNamespace(start=lambda *_: worker, close=lambda: None)
    monkeypatch.setattr(pool, "Children", lambda: children)
    monkeypatch.setattr(pool, "time", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(pool, "showing_progress", lambda *_: nullcontext())
    training = SimpleNamespace(settings=SimpleNamespace(trial_timeout=None))
    with pytest.raises(Interrupted), raising_on_signals():
        pool.run_workers(training, [{}, {}], None)
    assert len(naps) == 1
