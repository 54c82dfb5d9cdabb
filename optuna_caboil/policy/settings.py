"""The numbers of the search policy. ``benchmarks.ablations`` measures what each earns."""

from dataclasses import dataclass, field

from optuna_caboil.models.ensemble import Prior


@dataclass(frozen=True)
class Settings:
    # No run is judged before this progress. Earlier scores mostly tell who starts fastest.
    first_check: float = 1 / 16

    # A run is stopped if it would not catch up even by gaining this many standard deviations more
    # than is expected of it.
    optimism: float = 0.8

    # Early ranks are rough, so until that progress a run in this best share goes on anyway.
    spared_share: float = 0.4
    spared_until: float = 0.5

    # Noise alone spreads scores by fewer wobbles than this. Below it, no run is stopped.
    clear_signal: float = 4.0

    # So many first runs give way to others if they have gained nothing after a quarter of a run.
    false_starts: int = 2

    # After this many runs in a row were stopped, one is let finish. While some runs may be longer
    # or slower than any seen, so is a far one. The wait grows as such hedges fail to take the lead.
    hedge_after: int = 7

    # The user's values may be poor. If they lie this many ranges from the usual start, it is next.
    far_start: float = 0.55

    # The first runs after the start move only the learning rate, as it matters most. There are at
    # most this many, and each moves it by this share of its range.
    opening_runs: int = 3
    rate_step: float = 0.25

    # A new run is the best of this many random points near the best run, as a poor model's maximum
    # lies in the corners. "Near" widens by this share of each range with every run.
    candidates: int = 96
    reach: float = 0.06

    # Once the model explains this share of the variance of runs that it was not shown, the
    # acquisition function is maximised instead.
    trusted_skill: float = 0.15

    # Improvement counts from this many standard deviations above the best, where runs can be
    # stopped. A bold try that fails is stopped early, while a narrow win is paid in full.
    margin: float = 0.8

    # The margin fades over this many full runs' worth of training, when only narrow wins are left.
    bold_for: float = 30

    # From then on, this share of the runs is chosen among the best ones, by a model of those alone.
    refining_share: float = 0.6

    prior: Prior = field(default_factory=Prior)
