"""How near its timeout the command ends, with one worker and with several.

    python -m benchmarks.deadline

Time runs from the start of the process to its end, so it holds the imports and the final test.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.stand_in import run_search


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--timeout", type=float, default=120, help="in seconds")
    parser.add_argument("--epoch-seconds", type=float, default=2, help="a full run has eight")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 3])
    options = parser.parse_args()
    overrides = f"timeout={options.timeout}", f"task.module.epoch_seconds={options.epoch_seconds}"
    is_missed = False
    for workers in options.workers:
        with tempfile.TemporaryDirectory() as folder:
            began = time.monotonic()
            run_search(Path(folder), f"workers={workers}", *overrides)
            seconds = time.monotonic() - began
            (best,) = Path(folder).glob("*/best.json")
            checkpoint = json.loads(best.read_text())["checkpoint"]
        print(
            f"{workers} worker(s): ended after {seconds:.1f} s, {seconds / options.timeout:.2f} of "
            f"the timeout, with the checkpoint {checkpoint}",
            flush=True,
        )
        is_missed |= seconds > options.timeout + options.epoch_seconds or checkpoint is None
    sys.exit(is_missed)


if __name__ == "__main__":
    main()
