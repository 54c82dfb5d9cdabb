"""Finding the named numbers in a line of text."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from optuna_caboil.tune.trial.reading import names

_FACTORS = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "G": 1e9, "T": 1e12}
# The units of one group can be converted into each other.
UNITS = (
    {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "min": 60, "h": 3600},
    {"bytes": 1, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
    | {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40},
)

_NUMBER = r"[-+]?(?:(?:\d++(?:\.\d*+)?+|\.\d++)(?:[eE][-+]?\d++)?+|(?i:nan|inf(?:inity)?)\b)"
_UNIT = "|".join([*_FACTORS, *UNITS[0], *UNITS[1]])
_VALUE = re.compile(
    rf"""
    (?<![\w.@/]) (?<!\w[-+]) (?<![Tt]op\ )  # Not within a name, such as Acc@1 or top-5.
    (?P<number> (?P<grouped> [-+]?[1-9]\d{{0,2}} (?:,\d{{3}})++ (?P<decimals> \.\d++)?+ )
                | [-+]?\d++,\d++ (?!,\d) | {_NUMBER} )
    (?: \ ?/\ * (?P<total> {_NUMBER} ) )?
    # In "loss 0.3 T 12", T is the next name.
    (?: (?: \ (?!\w+\ \d) )? (?P<unit> {_UNIT} ) (?![\w-] | \ ?[:=]) | % (?:\ ?\(\d+/\d+\))? )?
    (?!\w | \.\d)
    (?: \ * \(\ * (?P<aside> {_NUMBER} ) \ ? (?P<percent> %)? \) )?
    """,
    re.VERBOSE,
)
_CLUTTER = re.compile(
    r"""
    \d{4}[-/]\d\d[-/]\d\d T? | (?<![\w.@]) \d+:\d\d (?: :\d\d (?:[.,]\d+)? )? (?![.\d])  # Times.
    | (?<![^\s'"=\[(|]) (?: [.~]{0,2}/[^\W\d]  # Paths.
                        | [^\s'"=\[(|]*? \.(?:py|pth?|ckpt|jsonl?|csv|ya?ml|txt)\b ) [^\s'",\]]*
    | \d+%\|[^|]*\|  # A bar.
    | \([^()]*-->[^()]*\) | @\[[^\]]*\]  # An old and a new best, or COCO's thresholds.
    | \[\ *-?\d+\.\d* (?:[,\ ]+-?[\d.]+(?:e-?\d+)?)++ \ *\]  # A list, of which no one item counts.
    """,
    re.VERBOSE,
)
_MAY_BE_CLUTTERED = re.compile(r"[-:]\d\d|[/|\[>]|\.[a-z]")  # Far quicker to tell.
# Between a name and its number, as in "loss': tensor(" or "accuracy is ".
_JOINT = re.compile(r"""(?:(?<=[:=])\s*[\w.]+\(|\s(?:is|was|of)\b|[\s"':=|│\[(])*+$""")
_BORDER = re.compile(r"""[,;:=|│{}\[\]\t"*]|(?<!\w)'|'(?!s\b)|\s\s|(?<!\S)-+\s|\((?![^(]*\))""")
_APPENDIX = re.compile(r"\s(?:\(|(?:on|of|for|at|in|over|across|after)\s).*")
_LEADS_ON = re.compile(r"\b(?:the|from|to|on|for|at|in|over|across|after|by)$")
_TAG = re.compile(
    r"(?i)\b(?:split|phase|mode|stage|subset)['\"]?\s*[:=]\s*['\"]?([a-z]+)"
)  # As in "phase=val".
_SAID_AFTER = re.compile(r"^\s*(?:\(\w+\)|(?:on|for) (?:the )?\w+)")  # As in "0.3 (val)".
# As in "55.1 K Total params", "The model has 128 parameters" or "0.84 accuracy with ...".
_LACKS_A_NAME = re.compile(r"^\s*$|\b(?:has|with|achieved)\s+$")
_NAME_AFTER = re.compile(r"\s+((?:[\w-]+ ){0,2}?(?:param(?:eter)?s|accuracy))(?:\W*$| with )")
_WORD = re.compile(r"(?<![\w@-])[^\W\d]\w*")
_NO_TITLES = re.compile(r"=|\s\d")
_CELL_BORDER = re.compile(r"\s*[|│┃,\t]\s*|\s\s+")
_LONGEST_NAME, _MOST_WORDS = 100, 40


class Field(NamedTuple):
    name: str  # As it is printed. It may be empty.
    value: float
    before: tuple[str, ...] = ()  # The line's words up to the number, in lower case.
    role: str = ""
    unit: str = ""
    total: float | None = None  # As in "3/10".
    aside: float | None = None  # As in "100.0 (72.3)".


def fields_in(text: str) -> list[Field]:
    if _MAY_BE_CLUTTERED.search(text):
        text = _CLUTTER.sub(" ; ", text)
    matches = list(_VALUE.finditer(text))
    edges = [0, *(edge for match in matches for edge in match.span()), len(text)]
    gaps = tuple(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    return [field for pair in zip(matches, _named(gaps), strict=True) for field in _read(*pair)]


@functools.lru_cache(maxsize=256)
def _named(gaps: tuple[str, ...]) -> list[Field]:
    """Given the texts around a line's numbers, a field without its value for each number."""
    fields: list[Field] = []
    before: tuple[str, ...] = ()
    own_names = list(_names(gaps))
    for name, role, gap in zip(own_names, _roles(gaps, own_names), gaps, strict=False):
        before = (before + words_in(gap))[-_MOST_WORDS:]
        fields.append(Field(name, 0, before, role))
    after = fields and _LACKS_A_NAME.search(gaps[0]) and _NAME_AFTER.match(gaps[1])
    if after and (len(fields) == 1 or after[0].endswith(" with ")):
        words = words_in(after[1])
        fields[0] = Field(after[1], 0, words, names.role_in(words) or fields[0].role)
    return fields


def _names(gaps: Sequence[str]) -> Iterator[str]:
    unfinished = subject = ""
    for gap in gaps[:-1]:
        name = _name_ending(gap)
        if unfinished and not names.sign_of(name):
            name = unfinished
        last = name.rpartition(" ")[2]
        if len(names.tokens(last)) == 1 and names.role_of(last):
            # As in "loss: train 0.1, val 0.3".
            subject = next(filter(names.sign_of, reversed(words_in(gap))), subject)
            name = f"{subject} {name}".strip() if name == last else name
        else:
            subject = ""
        # As in "Accuracy after epoch 3: 0.9", or "Accuracy on the 500 test images: 0.9".
        is_detail = _LEADS_ON.search(name) or names.is_counter(last)
        unfinished = without_appendix(name) if is_detail and _APPENDIX.search(name) else ""
        yield (last if names.is_counter(last) else "") if is_detail else name


def _roles(gaps: Sequence[str], own_names: Sequence[str]) -> Iterator[str]:
    tag = _TAG.search(" ".join(gaps))
    role = names.role_of(tag[1]) if tag else ""
    for name, gap, after in zip(own_names, gaps, gaps[1:], strict=False):
        gap, label = _SAID_AFTER.sub("", gap), label_of(name)
        # "val loss: 1 acc: 2" says of both which data they are on, and "val_loss: 1 acc: 2" not.
        role = names.role_of(gap.replace(label, "") if "_" in label else gap) or role
        said_after = _SAID_AFTER.match(after)
        yield names.role_of(name) or names.role_of(said_after[0] if said_after else "") or role


def pattern_for(name: str) -> re.Pattern[str] | None:
    """If the name is too odd to be told from the text around it, such as "mAP@.5:.95"."""
    if [names.tokens(field.name) for field in fields_in(f"{name}: 1")] == [names.tokens(name)]:
        return None
    return re.compile(rf"""(?<![\w/@-]){re.escape(name)}["']?\s*[:=]\s*["']?({_NUMBER})""")


def words_in(text: str) -> tuple[str, ...]:
    """Without those that change from line to line, such as dates and hashes."""
    words = _WORD.findall(text.lower())
    return tuple(w for w in words if w not in names.DATES and sum(map(str.isdigit, w)) <= 2)


@functools.lru_cache(maxsize=4096)
def label_of(name: str) -> str:
    """The word that names the number itself: "loss" of "Average loss on the test set"."""
    return without_appendix(name).rpartition(" ")[2]


def without_appendix(name: str) -> str:
    return _APPENDIX.sub("", name)


class Tables:
    """Names the numbers in a table's rows by the titles above them."""

    def __init__(self) -> None:
        self._titles: dict[int, list[str]] = {}  # By their count, as two tables may take turns.

    def take_titles(self, text: str) -> int:
        """Returns how many the line has, if it is a table's first."""
        for cells in () if _NO_TITLES.search(text.partition("%")[0][:-5]) else _splits(text):
            if len(cells) > 1 and all(map(_is_title, cells)) and any(map(names.sign_of, cells)):
                self._titles[len(cells)] = cells
                return len(cells)
        return 0

    def fields_in(self, text: str) -> list[Field]:
        """None unless it is a row."""
        for cells in _splits(text) if self._titles else ():
            matches = [_VALUE.fullmatch(cell) for cell in cells]
            if len(cells) in self._titles and 2 * sum(map(bool, matches)) > len(cells):
                before = words_in(" ".join(c for c, m in zip(cells, matches, strict=True) if not m))
                titled = zip(self._titles[len(cells)], matches, strict=True)
                return [
                    field
                    for title, match in titled
                    if match
                    for words in [before + words_in(title)]
                    for field in _read(
                        match, Field(title, 0, words, names.role_of(" ".join(words)))
                    )
                ]
        return []


def _is_title(cell: str) -> bool:
    return len(cell.split()) <= 3 and not re.search(r"[:=]|(?<!\S)[-+.]?\d", cell)


def _splits(text: str) -> list[list[str]]:
    text = re.sub(r":? +\d+%[|\s━─╸].*\d+/\d+.*", "", text).strip(" \t|│┃")  # Less a bar.
    return [_CELL_BORDER.split(text), text.split()]


def _name_ending(gap: str) -> str:
    gap = gap[-_LONGEST_NAME:]
    joint = _JOINT.search(gap)
    name = _BORDER.split(gap[: joint.start()] if joint else gap)[-1].strip(" .)%<>#-")
    return name if _WORD.search(name) and not name.startswith("--") else ""


def _read(match: re.Match[str], field: Field) -> list[Field]:
    number, unit = match["number"], match["unit"] or ""
    is_grouped = match["decimals"] or (match["grouped"] and not names.sign_of(field.name))
    if number.count(",") == 1 and not is_grouped:
        return []  # Its comma may be a decimal point.
    value = float(number.replace(",", ""))
    total, aside = (float(text) if text else None for text in match.group("total", "aside"))
    if unit in _FACTORS:
        value, unit = float(f"{value * _FACTORS[unit]:.15g}"), ""
    if total is None:
        return [Field(field.name, value, field.before, field.role, unit, None, aside)]
    roles = [role for word in names.tokens(field.name) if (role := names.role_in([word]))]
    if len(labels := label_of(field.name).split("/")) == 2 and all(map(names.sign_of, labels)):
        both = zip(labels, (value, total), strict=True)  # As in "loss/acc: 0.3/0.9".
        return [field._replace(name=label, value=v) for label, v in both]
    if len(roles) == 2:  # As in "loss (train/val): 0.1/0.3".
        pairs = zip(roles, (value, total), strict=True)
        return [field._replace(name=label_of(field.name), role=r, value=v) for r, v in pairs]
    is_share = match["percent"] and not names.is_counter(field.name) and field.name
    if total and (names.sign_of(field.name) or is_share) and "." not in number + match["total"]:
        value, total, aside = (100 if match["percent"] else 1) * value / total, None, None
    return [field._replace(value=value, unit=unit, total=total, aside=aside)]
