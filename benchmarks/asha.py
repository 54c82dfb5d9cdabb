"""Random search with asynchronous successive halving that resumes paused runs.

Li et al., "A System for Massively Parallel Hyperparameter Tuning", MLSys 2020. Optuna cannot resume
a trial, so this peer has a loop of its own.
"""

from dataclasses import dataclass

import optuna

from benchmarks.protocol import MAX_TRIALS, Meter, Run

_RATE = 3
_RUNGS = 4


@dataclass(frozen=True)
class ResumingHalving:
    seed: int

    def search(self, meter: Meter) -> None:
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(self.seed))
        lengths = sorted({max(1, round(meter.task.steps / _RATE**k)) for k in range(_RUNGS)})
        rungs: dict[int, list[tuple[float, Run]]] = {length: [] for length in lengths}
        last = None
        while not meter.is_spent:
            run = _promotable(rungs) or Run(meter.task.train(study.ask()))
            if run is not last:  # A run that goes straight on has not been paused.
                if meter.trials == MAX_TRIALS:
                    return
                meter.start_trial()
            length = next(length for length in lengths if length > run.steps)
            while run.steps < length and not run.has_ended and not meter.is_spent:
                run.take_step(meter)
            rungs[length].append((run.best, run))
            last = run


def _promotable(rungs: dict[int, list[tuple[float, Run]]]) -> Run | None:
    """A paused run in the top third of its rung, from the highest rung that has one."""
    for length, entries in reversed(rungs.items()):
        for _, run in sorted(entries, key=lambda entry: -entry[0])[: len(entries) // _RATE]:
            if run.steps == length and not run.has_ended:
                return run
    return None
