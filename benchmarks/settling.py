"""Whether ``StopWhenSettled`` ends the searches that it should, and how right its outlook is.

Each search runs to twice its budget. The rule is asked after each trial of the first half, and is
compared with what going on to twice the cost then gained. Gains and tolerances are shares of the
way from the task's median score to its best. The same command again resumes.
"""

import argparse
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks._searches import Searches, parse
from benchmarks.suites import SUITES, Folders, load_task
from benchmarks.tuners import TUNERS
from optuna_caboil.models.endings import Endings
from optuna_caboil.policy.settled import foresee
from optuna_caboil.study.table import Reader

_TOLERANCES = (0.02, 0.05, 0.1, 0.2)
_LEARNT = (0.05, 0.5)  # For late learners: clear of chance, and half of the way.
_WAIT = SUITES["late"].budget / 2


class Moment(NamedTuple):
    spent: float  # In mean full runs.
    best: float
    gained: float  # By twice the cost.
    likely_most: float  # NaN while the rule makes no claim.


Search = Sequence[Moment]


def moments(searches: Searches, suite: str, name: str, repeat: int) -> Iterator[Moment]:
    task = load_task(suite, name, searches.folders)
    trials, reader = searches.trials(suite, name, repeat), Reader(1)
    costs, scores = zip(*((r.cost, r.score) for r in reader.read(trials).rows), strict=True)
    span, spent = task.best - task.median, np.cumsum(costs) / task.unit
    best = (np.fmax.accumulate(scores) - task.median) / span
    for last in np.flatnonzero(2 * spent <= spent[-1]):
        later = best[np.searchsorted(spent, 2 * spent[last], "right") - 1]
        ahead = foresee(Endings(reader.read(trials[: last + 1]).runs()))
        most = math.nan if ahead is None else ahead / span
        yield Moment(spent[last], best[last], later - best[last], most)


def end_of(search: Search, tolerance: float) -> Moment | None:
    return next((moment for moment in search if moment.likely_most <= tolerance), None)


def _share(outcomes: Sequence[bool]) -> str:
    return f"{np.mean(outcomes):.0%} of {len(outcomes)}" if outcomes else "none"


def stopping_row(searches: Sequence[Search], tolerance: float) -> str:
    ends = [end for search in searches if (end := end_of(search, tolerance))]
    right = [end.gained < tolerance for end in ends]
    settled = [search for search in searches if search[-1].gained < tolerance]
    ended = [end_of(search, tolerance) is not None for search in settled]
    cost = f"{np.mean([end.spent for end in ends]):.1f}" if ends else ""
    return f"{tolerance} | {_share(right)} | {_share(ended)} | {cost}"


def outlook_row(searches: Sequence[Search]) -> str:
    """Each search counts once, with its mean over the moments at which there was a claim."""
    holds = [
        [m.gained <= m.likely_most for m in search if not math.isnan(m.likely_most)]
        for search in searches
    ]
    shares = [np.mean(own) for own in holds if own]
    return f"{len(shares)} of {len(searches)} | {np.mean(shares):.0%}"


def late_row(searches: Sequence[Search], level: float) -> str:
    """Any claim counts as an end, as some tolerance would make it one."""
    waiting = [s for s in searches if any(m.best < level and m.spent >= _WAIT for m in s)]
    ends = [end_of(search, math.inf) for search in searches]
    return f"{level} | {len(waiting)} | {sum(end.best < level for end in ends if end)}"


def _print_table(heading: str, rows: Sequence[str]) -> None:
    if rows:
        rule = "---|" * (heading.count("|") + 1)
        print(f"| {heading} |", f"|{rule}", *(f"| {row} |" for row in rows), "", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuner", choices=TUNERS, default="pruned", metavar="NAME")
    args = parse(parser, ["generated", "generated-tuning", "recorded", "late"])
    searches = Searches(args.out, Folders(args.curves), args.tuner)
    repeats = range(args.seeds)
    found = {
        suite: [
            list(moments(searches, suite, name, repeat))
            for repeat, name in itertools.product(repeats, SUITES[suite].tasks)
        ]
        for suite in args.suites
    }
    late = found.pop("late", None)
    _print_table(
        "Suite | Tolerance | Ended rightly | Settled and ended | Cost at the end",
        [f"{suite} | {stopping_row(found[suite], t)}" for suite in found for t in _TOLERANCES],
    )
    _print_table(
        "Suite | Searches with a claim | Within the likely most",
        [f"{suite} | {outlook_row(found[suite])}" for suite in found],
    )
    _print_table(
        "Late learners, best below | Searches still there at half of the budget | Ended there",
        [late_row(late, level) for level in _LEARNT] if late else [],
    )


if __name__ == "__main__":
    main()
