"""The live table, on a pseudo-terminal."""

import os
import re
import select
import sys
import termios
from contextlib import suppress
from pathlib import Path

from optuna_caboil.tune.cli import main
from tests.lightning import forked

CHATTY = """
import os, warnings
from toy_model import Line

class Chatty(Line):
    def on_train_end(self):
        warnings.warn("[bold]from the model")
        os.write(2, b"from C \\xff\\n")
"""


def tune_on(terminal, arguments):
    opened = os.open(terminal, os.O_RDWR | os.O_NOCTTY)
    for number in (1, 2):
        os.dup2(opened, number)
    sys.stdout, sys.stderr = (open(n, "w", buffering=1, closefd=False) for n in (1, 2))  # noqa: SIM115
    os.environ["TERM"] = "xterm"
    os.environ.pop("NO_COLOR", None)
    main(arguments)


def screen_of(output):
    """Its lines. To take a table away, Rich goes up a line at a time and erases each."""
    lines = [""]
    for piece in re.split(r"(\n|\x1b\[[\d;?]*[A-Za-z])", output.decode(errors="replace")):
        if piece == "\n":
            lines.append("")
        elif piece == "\x1b[1A":
            lines.pop()
        elif piece == "\x1b[2K":
            lines[-1] = ""
        elif not piece.startswith("\x1b"):
            lines[-1] += piece.replace("\r", "")
    return [line.rstrip() for line in lines]


def test_a_table_shows_the_search_below_all_other_output_and_then_goes(project):
    Path("chatty.py").write_text(CHATTY)
    project.edit("toy_model.Line", "chatty.Chatty\n  accident: wait\n  at: [1]")
    choices = "\n  module.note: ['[/red]:x:', other]\n  module.shape: [constant]"
    project.edit("search_space:", f"search_space:{choices}")
    queue = "enqueue=[{module.lr: 0.1}, {module.lr: 0.2, module.note: '[/red]:x:'}]"
    arguments = ["task=line.yaml", "method=random", "n_trials=2", "budget=1h", "timeout=2h"]
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 110))
    search = forked.CONTEXT.Process(target=tune_on, args=(os.ttyname(theirs), [*arguments, queue]))
    output = b""

    def read_until(is_done):
        nonlocal output
        while not is_done() and search.is_alive():
            if select.select([ours], [], [], 0.05)[0]:
                output += os.read(ours, 2**16)
        return screen_of(output)

    search.start()
    try:
        screen = read_until(
            lambda: re.search(rb"\n0 +1 +1/3 .* 1 of 2 trials.*timeout *$", output, re.DOTALL)
        )
    finally:
        Path("leave").touch()
        read_until(lambda: False)
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as rest:
            while more := rest.read(2**16):
                output += more

    first, second = project.study().trials
    assert search.exitcode == 0
    header, row, best, left = screen[-4:]
    assert header.split() == ["Worker", "Trial", "Step", "val_loss", "Time", "Parameters"]
    assert row.split()[:4] == ["0", "1", "1/3", f"{second.intermediate_values[1]:.4g}"]
    assert "module.note=[/red]:x:" in row
    assert "constant" not in row + best
    assert best.startswith(f"Best so far: val_loss {first.value:.4g} in trial 0, ")
    assert re.search(r"Left: 1 of 2 trials, .* of the budget, \dh \d\dm until the timeout", left)

    screen = screen_of(output)
    assert "".join(screen).count("UserWarning: [bold]from the model") == 1
    assert not [line for line in screen if "from C" in line]
    assert not [line for line in screen if re.search("Worker|Left: |so far", line)]
    assert b"\x1b[1;32mTrial 0 finished: " in output
    assert "Best trial: " in "".join(screen)
    assert output.rindex(b"\x1b[?25h") > output.rindex(b"\x1b[?25l")  # The cursor is back.
