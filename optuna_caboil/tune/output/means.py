"""The contenders' means under fresh seeds, each beside the winner's under the same ones."""

import statistics
from collections.abc import Mapping

from optuna_caboil.analysis.confirmation import Standings


def their_means(values: Mapping[int, Mapping[int, float]], standings: Standings) -> str:
    """The winner first. ``values`` holds each contender's scores by round, without failures."""
    winner = standings.remaining[0]
    best = [seed for seed in range(standings.rounds) if seed in values[winner]]

    def mean(contender: int, seeds: list[int]) -> str:
        return f"{statistics.fmean(values[contender][seed] for seed in seeds):.4g}"

    def describe(contender: int) -> str:
        rounds, leader = standings.dropped.get(contender, (standings.rounds, winner))
        own = [seed for seed in range(rounds) if seed in values[contender]]
        if not own:
            return "failed"
        shared = [seed for seed in own if seed in best]
        notes = [f"n={len(shared or own)}"]
        if len(own) < rounds:
            notes.append(f"{rounds - len(own)} failed")
        if rounds < standings.rounds:
            notes.append("dropped" if leader == winner else f"dropped behind trial {leader}")
        if not shared:
            notes.append("the winner failed on those seeds")
        elif shared != best:
            notes.append(f"the winner has {mean(winner, shared)} on those seeds")
        return f"{mean(contender, shared or own)} ({', '.join(notes)})"

    contenders = [*standings.remaining, *reversed(standings.dropped)]
    return ", ".join(f"trial {contender}: {describe(contender)}" for contender in contenders)
