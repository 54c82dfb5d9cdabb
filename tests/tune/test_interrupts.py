"""A signal that arrives inside a finaliser, where Python ignores every exception."""

import signal
import sys

import pytest

from optuna_caboil.tune.interrupts import (
    Interrupted,
    deferred,
    raise_if_interrupted,
    raising_on_signals,
)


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


def test_the_loop_hears_of_it_only_when_it_asks():
    steps = []

    @raising_on_signals()
    @deferred()
    def loop():
        signal.raise_signal(signal.SIGINT)
        steps.append("not cut off")
        raise_if_interrupted()
        steps.append("went on")

    with pytest.raises(Interrupted):
        loop()
    assert steps == ["not cut off"]
