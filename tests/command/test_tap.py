"""The tap in a program's own Python, and the channel from there to the search."""

import os
import select
import subprocess
import sys
import tempfile
from contextlib import closing

import pytest

from optuna_caboil.tune.trial.channel import Channel, keeping_the_tap

ASKS = """
from caboil_tap.channel import connection
connection().send({"kind": "step", "text": "é" * 300_000})
print(connection().receive()["kind"])
"""


@pytest.fixture
def channel():
    with closing(Channel()) as opened:
        yield opened


def run(channel, code, *before):
    """What it printed, and what it sent of its own. Every message is answered."""
    arguments = keeping_the_tap(["env", *before, sys.executable, "-c", code])
    messages = []
    with tempfile.TemporaryFile("w+") as output:
        environment = os.environ | channel.environment
        child = subprocess.Popen(arguments, env=environment, stdout=output, stderr=output)
        status = None
        while status is None:
            status = child.poll()
            select.select([channel], [], [], 0.01)
            for sender, message in channel.receive():
                channel.send(sender, {"kind": "verdict"})
                messages.append(message)
        output.seek(0)
        printed = output.read()
    assert status == 0, printed
    return printed, [message for message in messages if message["kind"] in ("step", "logged")]


def test_messages_of_any_length_go_both_ways(channel):
    assert run(channel, ASKS) == ("verdict\n", [{"kind": "step", "text": "é" * 300_000}])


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
