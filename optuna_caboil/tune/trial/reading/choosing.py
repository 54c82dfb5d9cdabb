"""Which of a run's curves a name means, and which is the validation score."""

import math
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from optuna_caboil.tune.trial.reading import names
from optuna_caboil.tune.trial.reading.fields import without_appendix
from optuna_caboil.tune.trial.reading.points import BAR, PATTERN, PRINTED
from optuna_caboil.tune.trial.reading.series import BATCHES, FOLDS, LINES, Curve

_NUMBERED = re.compile(r"(.+) #(\d+)")
_EXACT, _LOOSE = 2, 1  # How a name fits: "loss" fits "val loss" exactly, and "val_loss" loosely.
_UNNAMED, _HELD_OUT = 2, 3  # Of `_rank_of_role`.


def meant_by(name: str, curves: Sequence[Curve]) -> list[Curve]:
    """The likeliest of those that the name fits. Several if nothing speaks for one of them."""
    if numbered := _NUMBERED.fullmatch(name):
        return fitting(numbered[1], curves)[int(numbered[2]) - 1 :][:1]
    found = fitting(name, curves)
    exact = [c for c in found if _fit(name, c) == _EXACT]
    # Beside val_loss, "loss" is the name of another number, unless that is said to be training's.
    is_exact = any(_rank_of_role(c) >= _UNNAMED and not c.key.marks for c in exact)
    best = _likeliest(exact if is_exact else found, curves, name)
    rivals = _rivals(best[0], name, found, curves) if len(best) == 1 else []
    return _as_exact_as_given(best, exact if is_exact else found, curves) + rivals


def fitting(name: str, curves: Sequence[Curve]) -> list[Curve]:
    return [curve for curve in curves if _fit(name, curve)]


def validation_score(curves: Sequence[Curve]) -> tuple[list[Curve], bool]:
    """The likeliest scores if no name is given, and whether they are plainly not of training."""
    scores = [
        c
        for c in curves
        if (names.sign_of(c.name) or _is_held_out(c) or "score" in names.tokens(c.name))
        and not (names.is_no_score(c.key.label) or c.series.unit or names.SPREAD in c.key.marks)
    ]

    def rank(c: Curve) -> tuple[object, ...]:
        is_own, is_known = not (c.key.marks or _is_recap(c, curves)), bool(names.sign_of(c.name))
        return is_own, is_known, _is_return(c), _rank_of_role(c), len(c.values) > 1

    held_out = _highest([c for c in scores if _is_held_out(c) or _is_return(c)], rank)
    best = _highest(
        held_out or [c for c in scores if not c.role], lambda c: names.standing_of(c.name)
    )
    best = _as_exact_as_given(_likeliest(best, curves), best, curves)
    # A lone accuracy or score is what the script is for. A lone loss is likely training's.
    has_loss = any(names.LOSSES.intersection(names.tokens(c.name)) for c in best)
    if held_out or (best and not has_loss and all(c.role != names.TEST for c in scores)):
        return best, True
    return scores, False


def is_plain(curve: Curve) -> bool:
    """Whether one that has only begun is surely what its name is meant for."""
    point, is_of_lines = curve.point, curve.series.made_of == LINES
    if curve.key.marks or curve.key.source == BAR or "fold" in dict(point.fold):
        return False
    if curve.key.source == PATTERN:
        return True
    if is_of_lines and point.may_be_of_a_batch:
        return False
    if len(curve.values) > 1:
        return _is_held_out(curve) or _is_return(curve)
    # A first line may be an echo of the settings, or of one batch.
    is_bare = len(point.shape) <= 2 and names.SETTINGS.isdisjoint(point.shape)
    is_step = is_of_lines and not point.is_blank and (point.is_counted or is_bare)
    return is_step and names.role_of(curve.name) == names.VALIDATION


def name_for(curve: Curve, curves: Sequence[Curve]) -> str:
    """The plainest name that means it and no other."""
    name = without_appendix(curve.name)
    short = " ".join(name.split()[-2:]) if curve.role else curve.key.label
    words = [word for word in dict.fromkeys([*curve.point.field.before, curve.role]) if word]
    with_role = [f"{word} {short}" for word in words if names.role_in([word]) == curve.role != ""]
    options = [short, name, *with_role] if names.role_of(short) else [*with_role, short, name]
    for option in [*options, *(f"{word} {short}" for word in words)]:
        meant = meant_by(option, curves)
        if len(meant) == 1 and are_twins(meant[0], curve):
            return option
    return f"{name} #{[*fitting(name, curves), curve].index(curve) + 1}"


def are_twins(one: Curve, other: Curve) -> bool:
    """Whether they have the same values, but for rounding."""
    if len(one.values) != len(other.values):
        return False
    places = min(max(map(_decimals, curve.values)) for curve in (one, other))
    pairs = zip(one.values, other.values, strict=True)
    return all(abs(a - b) <= 0.51 * 10.0**-places or str(a) == str(b) for a, b in pairs)


def _likeliest(found: Sequence[Curve], curves: Sequence[Curve], name: str = "") -> list[Curve]:
    def rank(c: Curve) -> tuple[object, ...]:
        key, is_curve = c.key, len(c.values) > 1
        # Rows that nothing counts are likelier to be a file's predictions than its epochs.
        is_of_rows = names.is_file(key.source) and is_curve and not c.point.place
        return (
            not {names.BEST, names.INITIAL} & {*key.marks},
            not _is_recap(c, curves),
            _rank_of_role(c),
            is_curve,
            not (key.source == BAR or is_of_rows),
            names.COPY not in key.marks,
            key.role in ("", c.role),
            c.series.made_of != BATCHES,
            key.is_logged and key.source != "wandb summary",
            "epoch" in c.point.shape and not {"step", "iter", "batch"} & {*c.point.shape},
            c.name.lower() == name.lower(),
        )

    def repeats(c: Curve, other: Curve) -> bool:
        if are_twins(c, other):
            return best.index(c) > best.index(other)
        return len(c.values) < len(other.values) and set(c.values) <= set(other.values)

    best = _highest(found, rank)
    return [c for c in best if not any(repeats(c, other) for other in best if other is not c)]


def _rivals(best: Curve, name: str, found: Sequence[Curve], curves: Sequence[Curve]) -> list[Curve]:
    """Those that rank lower, and yet may be meant, as the best may be of the training data."""
    if best.role == names.TRAINING and not names.role_of(name):
        # Beside tr_acc, an unknown word as in ho_acc may well name the held-out data.
        return [
            c for c in curves if not c.role and names.tokens(c.name)[1:] == names.tokens(name)[-1:]
        ]
    # Beside a closing test of another shape, a curve that names no data may be either.
    tests = [c for c in found if c.role == names.TEST]
    is_open = not best.role and best.series.made_of != FOLDS
    is_open = is_open and {c.role for c in found} <= {"", names.TEST}
    return tests if is_open and any("" in c.series.headings for c in tests) else []


def _as_exact_as_given(
    best: Sequence[Curve], found: Sequence[Curve], curves: Sequence[Curve]
) -> list[Curve]:
    """In place of each: the script's own summary of it, or its values as they are logged."""

    def logged(curve: Curve) -> Curve:
        is_telling = not curve.key.is_logged and len(set(curve.values)) >= 3
        return next(
            (c for c in curves if is_telling and c.key.is_logged and are_twins(c, curve)), curve
        )

    summed_up = (next((c for c in found if _sums_up(c, curve)), curve) for curve in best)
    return [*dict.fromkeys(map(logged, summed_up))]


def _sums_up(summary: Curve, curve: Curve) -> bool:
    """Whether it is the script's own line for all the batches, or for all the folds."""
    lines_later, made_of = summary.point.order - curve.point.order, curve.series.made_of
    if (
        lines_later <= 0
        or summary.key.marks
        or summary.role not in ("", curve.role, names.VALIDATION)
    ):
        return False
    if made_of == BATCHES and summary.series.made_of != BATCHES:
        return abs(len(summary.values) - len(curve.values)) <= 1 and lines_later <= 2
    words = {*names.tokens(" ".join(summary.point.shape))}
    is_of_all = len(summary.values) == 1 and words & (names.MEANS | {"cv", "folds"})
    return bool(is_of_all) and made_of != FOLDS and _is_mean(summary.values[0], curve.values)


def _is_mean(value: float, values: Sequence[float]) -> bool:
    """As far as rounding lets one tell, and not merely because they all are the same."""
    if len(values) < 3 or not all(map(math.isfinite, values)) or min(values) == max(values):
        return False
    return abs(value - statistics.fmean(values)) <= (max(values) - min(values)) / 100


def _is_recap(curve: Curve, curves: Sequence[Curve]) -> bool:
    """Whether it lists a curve's values again once that has ended, perhaps in another order."""
    if len(curve.values) < 2 or curve.key.source != PRINTED:
        return False
    return any(
        all(any(math.isclose(a, b, rel_tol=1e-3) for a in c.values) for b in curve.values[:5])
        for c in curves
        if c.key.source == PRINTED and c.orders[0] < c.orders[-1] < curve.orders[0]
        if _is_held_out(c)
    )


def _highest(curves: Sequence[Curve], rank: Callable[[Curve], Any]) -> list[Curve]:
    highest = max(map(rank, curves), default=None)
    return [curve for curve in curves if rank(curve) == highest]


def _rank_of_role(curve: Curve) -> int:
    """A script that tests in each epoch uses its test set for validation."""
    test = _HELD_OUT if len(curve.values) > 1 else 1
    return {names.TRAINING: 0, "": _UNNAMED, names.TEST: test, names.VALIDATION: 4}[curve.role]


def _is_held_out(curve: Curve) -> bool:
    return _rank_of_role(curve) >= _HELD_OUT or curve.series.made_of == FOLDS


def _is_return(curve: Curve) -> bool:
    return not names.RETURNS.isdisjoint(names.tokens(curve.name)) and names.sign_of(curve.name) > 0


def _fit(wanted: str, curve: Curve) -> int:
    own, name, key = names.tokens(wanted), curve.name, curve.key
    if key.source == PATTERN or (names.SPREAD in key.marks and not names.marks_in(wanted, ())):
        return 0
    endings, words = set(_endings(name)), wanted.split()
    around = {*names.tokens(" ".join(curve.point.field.before)), *names.tokens(name)}

    def is_around(word: str) -> bool:
        return role == curve.role if (role := names.role_in([word])) else word in around

    for cut in range(len(words)):  # The first words may be anywhere before the number.
        first, ending = names.tokens(" ".join(words[:cut])), names.tokens(" ".join(words[cut:]))
        if ending in endings and all(map(is_around, first)):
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
    return (
        bool(names.role_in([word])) or word.isdigit() or word in {*names.MEANS, "epoch", "s", "b"}
    )


def _decimals(value: float) -> int:
    """Up to the sixth digit, which is as far as float32 goes."""
    digits, _, exponent = f"{value:.6g}".partition("e")
    return len(digits.partition(".")[2]) - int(exponent or 0)
