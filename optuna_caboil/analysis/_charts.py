"""What a study's two charts hold. The report and the dashboard both draw them, so they agree."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from optuna_caboil.analysis.records import STATES, StudyRecord, TrialRecord
from optuna_caboil.analysis.text import show

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
BLUE, ORANGE, PINK, SKY, GREY = "#0072B2", "#E69F00", "#CC79A7", "#56B4E9", "#707070"
RED, GREEN, YELLOW = "#D55E00", "#009E73", "#F0E442"


class Group(NamedTuple):
    """Runs that share an entry in the legend."""

    name: str
    colour: str
    runs: list[TrialRecord]

    def against_cost(self, study: StudyRecord) -> tuple[list[float], list[float]]:
        """What the study had spent when each run ended, and its score."""
        spent = dict(zip((t.number for t in study.trials), study.cumulative_cost, strict=True))
        return [float(spent[run.number]) for run in self.runs], [run.score for run in self.runs]


def by_state(runs: Sequence[TrialRecord]) -> Iterator[Group]:
    for state, colour in zip(STATES, (BLUE, ORANGE, PINK, SKY, GREY), strict=True):
        if own := [run for run in runs if run.state == state]:
            yield Group(state.capitalize(), colour, own)


def winner_group(study: StudyRecord) -> Group:
    winner = study.winner
    assert winner is not None
    kind = "Best run" if study.chosen is None else "Winner"
    return Group(f"{kind}: {show(winner.score)} (trial {winner.number})", YELLOW, [winner])
