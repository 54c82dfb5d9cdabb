"""Searches that are run once and kept, for the benchmarks that only read their trials."""

import argparse
import pickle
from collections.abc import Sequence
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial

from benchmarks import race
from benchmarks.protocol import Meter
from benchmarks.suites import SUITES, Folders, load_task, require_data, seed_for
from benchmarks.tuners import TUNERS


class Searches:
    """Each goes on to twice its suite's budget, which shows what going on would have bought."""

    def __init__(self, out: Path, folders: Folders, tuner: str = "pruned") -> None:
        self.out, self.folders, self._tuner = out, folders, tuner

    def trials(self, suite: str, name: str, repeat: int) -> list[FrozenTrial]:
        path = self.out / f"{self._tuner}-{name}-{repeat}.pickle"
        if not path.exists():
            task = load_task(suite, name, self.folders)
            tuner = TUNERS[self._tuner].build(seed_for(suite, name, repeat), task)
            meter = Meter(task, 2 * SUITES[suite].budget)
            study = tuner.search(meter)
            assert isinstance(study, optuna.Study)
            # The budget cuts the last trial short.
            keep(path, study.trials[:-1] if meter.is_spent else study.trials)
        return pickle.loads(path.read_bytes())


def keep(path: Path, content: object) -> None:
    """Write all of it or nothing, so that the same command again resumes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".part")
    draft.write_bytes(pickle.dumps(content))
    draft.replace(path)


def parse(parser: argparse.ArgumentParser, suites: Sequence[str]) -> argparse.Namespace:
    parser.add_argument("--curves", type=Path, help="the folder of the recorded runs")
    parser.add_argument("--suites", nargs="+", choices=suites, default=list(suites))
    parser.add_argument("--seeds", type=int, default=3, help="searches of each task")
    parser.add_argument("--out", type=Path, default=Path("results/answers"))
    args = parser.parse_args()
    for suite in args.suites:
        require_data(parser, Folders(args.curves), suite)
    race.quieten()
    return args
