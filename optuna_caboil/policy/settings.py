"""The numbers of the search policy. ``benchmarks.race --ablations`` changes each in turn."""

from dataclasses import dataclass, field

from optuna_caboil.models.ensemble import Prior


@dataclass(frozen=True)
class Settings:
    # No run is judged before this progress. Earlier scores mostly tell who starts fastest.
    first_check: float = 1 / 16

    # A run may be behind the lead by this share of what the lead still gained from there.
    catch_up: float = 0.35

    # Early ranks are rough, so until that progress a run in this best share goes on anyway.
    spared_share: float = 0.4
    spared_until: float = 0.5

    # A run with more than this share of the others ahead of it is stopped, however small its gap.
    # Behind a lead that gains slowly, even a run that learns nothing has a small one.
    stopped_share: float = 0.75

    # Noise alone spreads scores by fewer wobbles than this. Below it, no run is stopped.
    clear_signal: float = 4.0

    # While runs may last longer than any seen, this share of the training goes to finding out.
    hedge_share: float = 0.2

    # Before the model come the centre and two opposite points, which show every slope.
    start_runs: int = 3

    # They lie at least this share of each range from the centre. A nearer run differs too little
    # to be stopped early, or to teach much.
    start_reach: float = 0.18

    # A new run is the best of this many random points. So few cannot reach into the corners,
    # where a poor model's maximum lies and real training fails.
    candidates: int = 96

    # Once the model explains this share of the variance of runs that it was not shown, the
    # acquisition function is maximised instead.
    trusted_skill: float = 0.15

    # Improvement counts from this many standard deviations above the best, where runs can be
    # stopped. A bold try that fails is stopped early, while a narrow win is paid in full.
    margin: float = 1.0

    prior: Prior = field(default_factory=Prior)
