"""The numbers of the search policy. ``benchmarks.race --ablations`` changes each in turn."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    # The first rung, as a share of a full run. Earlier scores mostly tell who starts fastest.
    first_rung: float = 1 / 16

    # The share of the runs at a rung that may go on. Over half, as early ranks are rough.
    kept_share: float = 0.62

    # Among this many long runs, the best one's early rank shows how far ranks can be trusted.
    proven_among: float = 4

    # A run may gain this many times its latest gain with each doubling of its steps. Above 1 it
    # allows for schedules that pay late.
    optimism: float = 2.5

    # A gain this many times the one before it has no end in sight, so the run's pace is not judged.
    taking_off: float = 1.5

    # A best run that had come less than this share of its way at a rung is a late learner, and
    # nothing is stopped there.
    head_start: float = 0.08

    # The share of the compute that goes to hedges while no run has learnt anything.
    hedge_share: float = 0.9

    # An explorer is the best of this many random points. So few cannot reach into the corners.
    explorer_candidates: int = 96

    # The share of new runs that are challengers. With no pruner it is higher, as every explorer
    # is then paid in full.
    challengers: float = 0.33
    challengers_unpruned: float = 0.8

    # By how many standard deviations an explorer should beat the best, if runs can be stopped. A
    # bold try that fails is stopped early, while one that leads by a hair is paid in full.
    margin: float = 1.0

    # The rest count only where runs can be resumed.

    # In the opening round, the leader is paused at this share of a full run to let others try.
    opening_rung: float = 1 / 8

    # The opening round's points fill this middle share of each numeric range. There are too few
    # to fill all of it, and the edges are where real training fails.
    opening_spread: float = 0.5

    # In place of `kept_share`, if a pause costs nothing: a wrong stop can then be undone.
    paused_share: float = 0.45

    # The dearer a pause, the more runs are kept and the fewer resumed. At this share of a full run,
    # the policy is that for runs that cannot be resumed.
    dearest_pause: float = 0.3
