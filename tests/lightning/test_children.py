"""Children that are new interpreters, as in use."""

import subprocess
import sys

SCRIPT = """
import multiprocessing, pickle
from pathlib import Path
from typing import NamedTuple
from optuna_caboil.processes.children import Job, run_together

class Batch(NamedTuple):
    value: int

class Data:
    def __getitem__(self, index):
        return Batch(2 * index)

def load(data, pipe):
    pipe.send(data[21])

def run():
    print(input(), type(pickle.loads(pickle.dumps(Data()))) is Data)
    for method in multiprocessing.get_all_start_methods():
        context = multiprocessing.get_context(method)
        reader, writer = context.Pipe(duplex=False)
        with writer:  # As a DataLoader starts a worker.
            context.Process(target=load, args=(Data(), writer)).start()
        assert type(batch := reader.recv()) is Batch
    return batch

print("once", flush=True)
print(run_together([Job("The child", {}, run, print)], Path(__file__).parent))
"""


def test_a_child_can_ask_the_user_and_send_the_scripts_classes_to_its_own_workers(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, script], input="key\n", capture_output=True, text=True, timeout=200
    )
    assert done.stdout.splitlines() == ["once", "key True", "Batch(value=42)"], done.stderr
