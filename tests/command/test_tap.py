"""The tap in a program's own Python, and the channel from there to the search."""

import os
import select
import subprocess
import sys
from contextlib import closing

import pytest

from optuna_caboil.tune.trial.channel import Channel, keeping_the_tap

ASKS = """
from caboil_tap.channel import connection
connection().send({"kind": "step", "text": "é" * 300_000})
print(connection().receive()["kind"], connection().receive())
"""


@pytest.fixture
def channel():
    with closing(Channel()) as opened:
        yield opened


def run(channel, code, *before):
    """What it printed, and what it sent."""
    arguments = keeping_the_tap(["env", *before, sys.executable, "-c", code])
    done = subprocess.run(
        arguments, env=os.environ | channel.environment, capture_output=True, text=True, check=True
    )
    return done.stdout + done.stderr, [message for _, message in channel.receive()]


def test_messages_of_any_length_go_both_ways(channel):
    environment = os.environ | channel.environment
    with subprocess.Popen(
        [sys.executable, "-c", ASKS], env=environment, stdout=subprocess.PIPE, text=True
    ) as child:
        while not (received := channel.receive()):
            assert select.select([channel], [], [], 60)[0]
        ((sender, message),) = received
        channel.send(sender, {"kind": "verdict"})
        channel.close()
        assert child.stdout.read() == "verdict None\n"
    assert message == {"kind": "step", "text": "é" * 300_000}


def test_the_programs_path_and_its_own_sitecustomize_stay(channel, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("mark = 'own'")
    code = "import sys, sitecustomize as s; print(s.mark, sys.path[1], 'caboil_tap' in sys.modules)"
    assert run(channel, code, f"PYTHONPATH={tmp_path}") == (f"own {tmp_path} True\n", [])


def test_only_the_first_rank_tells_and_nobody_has_to_listen(channel):
    code = "from caboil_tap.channel import tell; tell({'kind': 'logged'})"
    assert run(channel, code, "RANK=0") == ("", [{"kind": "logged"}])
    assert run(channel, code, "RANK=1") == ("", [])
    assert run(channel, code, "CABOIL_CHANNEL=") == ("", [])


def test_a_flood_is_buffered_while_it_lasts_and_arrives_whole(channel):
    code = """
import os, sys, time
number = 0
while sys.stdout.write_through or number % 1000:
    print(number := number + 1)
while not sys.stdout.write_through:
    time.sleep(0.01)
print("end", number)
os._exit(0)
"""
    *numbers, _, count = run(channel, code, "PYTHONUNBUFFERED=1")[0].split()
    assert numbers == [str(number) for number in range(1, int(count) + 1)]
