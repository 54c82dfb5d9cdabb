"""Which of a run's series the user means."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from optuna_caboil.tune.trial.reading import names
from optuna_caboil.tune.trial.reading.fields import without_appendix
from optuna_caboil.tune.trial.reading.points import BAR, PATTERN, PRINTED
from optuna_caboil.tune.trial.reading.series import BATCHES, FOLDS, Candidate, is_mean

_NUMBERED = re.compile(r"(.+) #(\d+)")
_EXACT, _LOOSE = 2, 1  # How a name fits: "loss" fits "val loss" exactly, and "val_loss" loosely.
_LOWEST_HELD_OUT = 3  # Of `_rank_of_role`.


def meant_by(name: str, candidates: Sequence[Candidate]) -> list[Candidate]:
    """The likeliest of those that the name fits. Several if nothing speaks for one of them."""
    if numbered := _NUMBERED.fullmatch(name):
        return fitting(numbered[1], candidates)[int(numbered[2]) - 1 :][:1]
    found = fitting(name, candidates)
    exact = [c for c in found if _fit(name, c) == _EXACT]
    # Beside val_loss, "loss" is the name of another number, unless that is said to be training's.
    if any(_rank_of_role(c) >= 2 and not c.series.key.marks for c in exact):
        best = _likeliest(exact, candidates, name)
    else:
        best = _likeliest(found, candidates, name)
    if len(best) == 1 and _may_be_training(best[0], found):
        best += [c for c in found if c.role == names.TEST]
    elif (
        len(best) == 1 and best[0].role == names.TRAINING and not names.role_in(names.tokens(name))
    ):
        # Beside tr_acc, an unknown word as in ho_acc may well name the held-out data.
        ending = names.tokens(name)[-1:]
        best += [c for c in candidates if not c.role and names.tokens(_name(c))[1:] == ending]
    return best


def fitting(name: str, candidates: Sequence[Candidate]) -> list[Candidate]:
    """In the order in which they came."""
    return [c for c in candidates if _fit(name, c) and not is_echo(c, candidates)]


def validation_score(candidates: Sequence[Candidate]) -> tuple[list[Candidate], bool]:
    """The likeliest scores if no name is given, and whether they are plainly not of training."""
    scores = [
        c
        for c in candidates
        if not names.is_no_score(c.series.key.label)
        and not c.point.field.unit
        and (names.sign_of(_name(c)) or is_held_out(c) or "score" in names.tokens(_name(c)))
        and names.SPREAD not in c.series.key.marks
        and not is_echo(c, candidates)
    ]
    held_out = [c for c in scores if is_held_out(c) or is_return(c)]
    if not held_out:
        # A lone accuracy or score is what the script is for. A lone loss is likely training's.
        unnamed = _highest([c for c in scores if not c.role], lambda c: names.standing_of(_name(c)))
        others = _likeliest(unnamed, candidates)
        is_plain = all(names.LOSSES.isdisjoint(names.tokens(_name(c))) for c in others)
        is_plain = is_plain and not any(c.role == names.TEST for c in scores)
        return (others, True) if others and is_plain else (scores, False)

    def rank(c: Candidate) -> tuple[object, ...]:
        is_known = bool(names.sign_of(_name(c)))
        is_own = not c.series.key.marks and not _is_recap(c, candidates)
        return is_own, is_known, is_return(c), _rank_of_role(c), len(c.values) > 1

    best = _highest(held_out, rank)
    return _likeliest(_highest(best, lambda c: names.standing_of(_name(c))), candidates), True


def name_for(candidate: Candidate, candidates: Sequence[Candidate]) -> str:
    """The plainest name that means it and no other."""
    name = without_appendix(_name(candidate))
    short = " ".join(name.split()[-2:]) if candidate.role else candidate.series.key.label
    words = [*dict.fromkeys([*candidate.point.field.before, candidate.role])]
    said = [word for word in words if names.role_in([word]) == candidate.role != ""]
    options = [short, name, *(f"{word} {short}" for word in [*said, *words] if word)]
    if candidate.role and not names.role_in(names.tokens(short)):
        options[:0] = [f"{word} {short}" for word in said]
    for option in options:
        meant = meant_by(option, candidates)
        if len(meant) == 1 and (meant[0] is candidate or are_twins(meant[0], candidate)):
            return option
    return f"{name} #{[*fitting(name, candidates), candidate].index(candidate) + 1}"


def are_twins(one: Candidate, other: Candidate) -> bool:
    """Whether they have the same values, but for rounding."""
    if len(one.values) != len(other.values):
        return False
    places = [max(_decimals(value) for value in c.values) for c in (one, other)]
    pairs = zip(one.values, other.values, strict=True)
    return all(abs(a - b) <= 0.51 * 10.0 ** -min(places) or str(a) == str(b) for a, b in pairs)


def _likeliest(
    found: Sequence[Candidate], candidates: Sequence[Candidate], name: str = ""
) -> list[Candidate]:
    def rank(c: Candidate) -> tuple[object, ...]:
        key, is_curve = c.series.key, len(c.values) > 1
        # Rows that nothing counts are likelier to be a file's predictions than its epochs.
        is_doubtful = key.source == BAR or (
            names.is_file(key.source) and is_curve and not c.point.place
        )
        return (
            not {names.BEST, names.INITIAL} & {*key.marks},
            not _is_recap(c, candidates),
            _rank_of_role(c),
            is_curve,
            not is_doubtful,
            names.COPY not in key.marks,
            key.role in ("", c.role),
            c.series.made_of != BATCHES,
            c.series.key.is_logged and key.source != "wandb summary",
            "epoch" in c.point.shape and not {"step", "iter", "batch"} & {*c.point.shape},
            _name(c).lower() == name.lower(),
        )

    best = [_summary_of(c, found) or c for c in _highest(found, rank)]
    best = [c for c in best if not any(_repeats(c, other, best) for other in best)]
    return [_logged_twin(c, candidates) or c for c in best]


def _highest(candidates: Sequence[Candidate], rank: Callable[[Candidate], Any]) -> list[Candidate]:
    highest = max(map(rank, candidates), default=None)
    return [candidate for candidate in candidates if rank(candidate) == highest]


def _rank_of_role(candidate: Candidate) -> int:
    """A script that tests in each epoch uses its test set for validation."""
    if candidate.role == names.TEST:
        return _LOWEST_HELD_OUT if len(candidate.values) > 1 else 1
    return {names.VALIDATION: 4, "": 2, names.TRAINING: 0}[candidate.role]


def is_held_out(candidate: Candidate) -> bool:
    return _rank_of_role(candidate) >= _LOWEST_HELD_OUT or candidate.series.made_of == FOLDS


def is_return(candidate: Candidate) -> bool:
    words = names.tokens(_name(candidate))
    return not names.RETURNS.isdisjoint(words) and names.sign_of(_name(candidate)) > 0


def _may_be_training(candidate: Candidate, found: Sequence[Candidate]) -> bool:
    """Beside a closing test of another shape, a curve that names no data may be either."""
    tests = [c for c in found if c.role == names.TEST and not c.series.heading]
    is_plain = candidate.role or candidate.series.made_of == FOLDS
    return bool(tests) and not is_plain and {c.role for c in found} <= {"", names.TEST}


def _summary_of(candidate: Candidate, found: Sequence[Candidate]) -> Candidate | None:
    """The script's own line for all the batches, or for all the folds."""
    made_of, values = candidate.series.made_of, candidate.values
    for other in found:
        is_later = other.point.order > candidate.point.order and not other.series.key.marks
        if not is_later or other.role not in ("", candidate.role, names.VALIDATION):
            continue
        if made_of == BATCHES and other.series.made_of != BATCHES:
            is_as_long = abs(len(other.values) - len(values)) <= 1
            if is_as_long and other.point.order <= candidate.point.order + 2:
                return other._replace(role=candidate.role)
        elif made_of != FOLDS and len(other.values) == 1 and is_mean(other.values[0], values):
            words = names.tokens(" ".join(other.point.shape))
            if not names.MEANS.union(["cv", "folds"]).isdisjoint(words):
                return other
    return None


def _repeats(candidate: Candidate, other: Candidate, ranked: list[Candidate]) -> bool:
    """Whether it only says again what the other has said."""
    if are_twins(candidate, other):
        return ranked.index(candidate) > ranked.index(other)
    is_shorter = len(candidate.values) < len(other.values)
    return is_shorter and set(candidate.values) <= set(other.values)


def _is_recap(candidate: Candidate, candidates: Sequence[Candidate]) -> bool:
    """Whether it lists a curve's values again once that has ended, perhaps in another order."""
    if len(candidate.values) < 2 or candidate.series.key.source != PRINTED:
        return False
    printed = (c for c in candidates if c.series.key.source == PRINTED and len(c.values) > 1)
    return any(
        all(any(math.isclose(a, b, rel_tol=1e-3) for a in c.values) for b in candidate.values[:5])
        for c in printed
        if c.orders[-1] < candidate.orders[0] and is_held_out(c)
    )


def _logged_twin(candidate: Candidate, candidates: Sequence[Candidate]) -> Candidate | None:
    """The same curve, logged under whatever name."""
    if candidate.series.key.is_logged or len(set(candidate.values)) < 3:
        return None
    twins = (c for c in candidates if c.series.key.is_logged and are_twins(c, candidate))
    return next((twin._replace(role=candidate.role) for twin in twins), None)


def is_echo(candidate: Candidate, candidates: Sequence[Candidate]) -> bool:
    """A setting that was printed before the run had any score."""
    point = candidate.point
    if len(candidate.values) > 1 or not names.sign_of(_name(candidate)):
        return False
    later = [c for c in candidates if c.point.order > point.order and names.sign_of(_name(c))]
    if point.is_blank and not point.is_counted:
        return bool(later)
    is_setting = not names.SETTINGS.isdisjoint(point.shape) and not point.is_counted
    return is_setting and any(c.series.key == point.key for c in later)


def _fit(wanted: str, candidate: Candidate) -> int:
    own, name = names.tokens(wanted), _name(candidate)
    key = candidate.series.key
    if key.source == PATTERN or (names.SPREAD in key.marks and not names.marks_in(wanted, ())):
        return 0
    endings = set(_endings(name))
    around = {*names.tokens(" ".join(candidate.point.field.before)), *names.tokens(name)}
    words = wanted.split()
    for cut in range(len(words)):  # The first words may be anywhere before the number.
        first, ending = names.tokens(" ".join(words[:cut])), names.tokens(" ".join(words[cut:]))
        roles = [names.role_in([word]) for word in first]
        is_around = (
            r == candidate.role if r else w in around for w, r in zip(first, roles, strict=True)
        )
        if ending in endings and all(is_around):
            return _EXACT
    for whole in (names.tokens(name), names.tokens(key.label)):
        extra = [word for word in whole if word not in own]
        if len(extra) + len(own) == len(whole) and all(map(_is_qualifier, extra)):
            is_other_data = names.role_in(own) and names.role_in(extra)
            return 0 if is_other_data else _LOOSE
    return 0


def _endings(name: str) -> Iterator[tuple[str, ...]]:
    """Of "charts/mean return (EMA)": from each space or slash on, with and without "(EMA)"."""
    for text in (name, without_appendix(name)):
        starts = [0, *(match.end() for match in re.finditer("[ /]", text))]
        yield from (names.tokens(text[start:]) for start in starts)
    if names.role_in(names.tokens(name)[-1:]) and re.search(r"[ /]\w+$", name):
        yield names.tokens(name)[:-1]  # As in "Loss/val".


def _is_qualifier(word: str) -> bool:
    is_role = bool(names.role_in([word]))
    return is_role or word.isdigit() or word in names.MEANS or word in ("epoch", "s", "b")


def _name(candidate: Candidate) -> str:
    return candidate.point.field.name


def _decimals(value: float) -> int:
    """Up to the sixth digit, which is as far as float32 goes."""
    digits, _, exponent = f"{value:.6g}".partition("e")
    return len(digits.partition(".")[2]) - int(exponent or 0)
