"""Random studies: spaces, curves, costs and trial states. Run it for a long soak."""

import argparse
import collections
import math
import tempfile
import warnings

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from optuna_caboil import (
    BOILSampler,
    CABOILPruner,
    CABOILSampler,
    CostBudget,
    report,
    resumed_from,
    should_prune,
)
from tests.core.problems import set_constraint

ODD_SCORES = [math.nan, math.inf, -math.inf, 1e308, -1e308, 1e-300, 0.0]
ODD_COSTS = [0, -1.0, math.nan, "slow", None, 1e300, 1e-300]
# Warnings about the input. Any other of ours means that a model was not used.
EXPECTED = (
    "optuna-caboil: (Trial . *.* has cost|The values given|fidelity=|Some trials ended early"
    "|CABOILPruner has max_steps|Trial .* was to go on|.* cannot judge several)"
)


def pick(rng, options):
    return options[rng.integers(len(options))]


def distribution(rng, kind):
    scale, low = 10.0 ** rng.integers(-8, 9), int(rng.integers(-5, 6))
    width = pick(rng, [0, 1, 2, 7, 1000])
    return [
        lambda: FloatDistribution(low * scale, (low + width) * scale),
        lambda: FloatDistribution(scale, scale * (1 + width), log=True),
        lambda: FloatDistribution(low, low + width, step=pick(rng, [0.1, 0.25, 1])),
        lambda: IntDistribution(low, low + 2 * width, step=pick(rng, [1, 2])),
        lambda: IntDistribution(abs(low) + 1, abs(low) + 1 + width, log=True),
        lambda: CategoricalDistribution([None, "a", 2.5, 7, *"bcdefg"][: 1 + min(width, 9)]),
    ][kind]()


class RandomStudy:
    def __init__(self, seed, storage=None):
        rng = self.rng = np.random.default_rng(seed)
        self.kinds = rng.integers(6, size=rng.integers(1, 6))
        self.space = {f"p{i}": distribution(rng, kind) for i, kind in enumerate(self.kinds)}
        self.steps, self.oddness = pick(rng, [0, 1, 4, 12]), pick(rng, [0, 0.05, 0.3])
        self.first_step, self.stride = rng.integers(2), pick(rng, [1, 1, 500])
        self.scale, self.offset = pick(rng, [0, 1, 1, 1e-9, 1e9]), pick(rng, [0, -1e3])
        self.conditional, self.constrained, self.costed = rng.random(3) < [0.4, 0.25, 0.7]
        self.others = [0, 0, 1, 0, 1, 3, 0][seed % 7]  # Further objectives.
        self.known = np.random.default_rng(seed).random(1 + self.others) < 0.7  # While training.
        sampler = pick(rng, [BOILSampler, CABOILSampler, CABOILSampler])(
            seed=seed,
            n_startup_trials=pick(rng, [None, 0, 3]),
            fidelity=pick(rng, [None, None, None if self.others else "p0"]),
        )
        pruner = pick(
            rng,
            [
                CABOILPruner(resumable=seed % 2 == 0),
                CABOILPruner(max_steps=max(1, self.steps * self.stride)),
                CABOILPruner(max_steps=max(1, self.steps * self.stride), resumable=True),
                optuna.pruners.MedianPruner(2),
                optuna.pruners.HyperbandPruner(),
            ],
        )
        self.paused = {}
        self.study = optuna.create_study(
            study_name=str(seed),
            storage=storage,
            directions=[pick(rng, ["minimize", "maximize"]) for _ in self.known],
            sampler=sampler,
            pruner=pruner,
        )

    def odd(self):
        return self.rng.random() < self.oddness

    def run(self, n_trials):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.filterwarnings("error", message="optuna-caboil")
            warnings.filterwarnings("ignore", message=EXPECTED)
            for _ in range(n_trials):
                self.disturb()
                self.one_trial()
        return self.study

    def disturb(self):
        rng = self.rng
        index = rng.integers(len(self.kinds))
        if self.odd() and self.kinds[index] != 5:
            self.space[f"p{index}"] = distribution(rng, self.kinds[index])
        if self.odd():
            CostBudget(10 * rng.random() + 0.1).is_spent(self.study)

    def values(self, score, level):
        """A size, a second score and a constant may follow the score."""
        others = [math.exp(level), math.cos(level) * score, 1.0][: self.others]
        return [score, *(pick(self.rng, ODD_SCORES) if self.odd() else other for other in others)]

    def one_trial(self):
        rng, trial, level = self.rng, self.study.ask(), 0.0
        for index, (name, allowed) in enumerate(self.space.items()):
            if self.conditional and index > 0 and math.sin(7 * level) < 0:
                continue
            value = allowed.to_internal_repr(trial._suggest(name, allowed))
            assert allowed._contains(value), (name, value, allowed)
            level += math.sin(value)
        if self.costed and not self.odd():
            trial.set_user_attr("cost", pick(rng, ODD_COSTS) if self.odd() else math.exp(level))
        if self.constrained and not self.odd():
            set_constraint(trial, "limit", pick(rng, ODD_SCORES[1:]) if self.odd() else level - 0.3)
        score = self.scale * level + self.offset
        earlier = resumed_from(trial)
        if earlier is not None:
            assert self.study.trials[earlier].params.items() <= trial.params.items()
        done = 0 if earlier is None else self.paused.pop(earlier)
        for step in range(0 if self.odd() else done, self.steps):
            if self.odd():
                continue
            score = self.scale * (level - 1 / (1 + step)) + self.offset
            score = pick(rng, ODD_SCORES) if self.odd() else score
            values = [
                v if known else None
                for v, known in zip(self.values(score, level), self.known, strict=True)
            ]
            report(trial, values if self.others else score, self.stride * (step + self.first_step))
            if should_prune(trial):
                self.paused[trial.number] = step + 1
                self.study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                return
        if not self.odd():
            self.study.tell(
                trial, self.values(pick(rng, ODD_SCORES) if self.odd() else score, level)
            )
        elif rng.random() < 0.7:  # Otherwise it is left running.
            self.study.tell(trial, state=optuna.trial.TrialState[pick(rng, ["FAIL", "PRUNED"])])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    states = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(math.ceil(parser.parse_args().trials / 25)):
            storage = f"sqlite:///{folder}/{seed}.db" if seed % 20 == 0 else None
            try:
                states.update(t.state.name for t in RandomStudy(seed, storage).run(25).trials)
            except Exception as error:
                error.add_note(f"In the study of seed {seed}.")
                raise
    print(f"{states.total()} trials in {seed + 1} studies, no fault: {dict(states)}")
