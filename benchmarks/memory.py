"""Resident memory after many trials of a large model, against that after ten.

python -m benchmarks.memory
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.stand_in import run_search
from optuna_caboil.study import keys
from optuna_caboil.study.databases import load_studies

_EARLY = 10
_ALLOWED_GROWTH = 1.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--megabytes", type=int, default=100, help="of the model")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        size = f"task.module.megabytes={options.megabytes}"
        run_search(Path(folder), f"n_trials={options.trials}", size)
        (study,) = load_studies(folder)
        sizes = [trial.system_attrs[keys.EPOCHS][0]["val_megabytes"] for trial in study.trials]
    early, late = sizes[_EARLY - 1], sizes[-1]
    print(f"In trial {_EARLY}: {early:.0f} MB. In trial {len(sizes)}: {late:.0f} MB.")
    print(f"Ratio: {late / early:.2f}, and at most {max(sizes) / early:.2f} on the way.")
    sys.exit(late > _ALLOWED_GROWTH * early)


if __name__ == "__main__":
    main()
