"""A command's options: those that are typed in it, and those that the tap saw in its program."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import PurePath
from typing import Any

_FLAG = re.compile(r"--?[A-Za-z][\w.-]*|[A-Z_]+(\.[A-Z_\d]+)+")  # Or as in "SOLVER.BASE_LR 0.1".
_SETTING = re.compile(r"([-+]*[A-Za-z_][\w./@-]*)=(.*)", re.DOTALL)
_NUMBERS = (int, float, type(None))
_OFF = ("none", "null", "off", "false")


@dataclass(frozen=True)
class Option:
    """
    Attributes:
        spelling: As a command has it, such as ``--weight-decay`` or ``optim.lr``.
        text: Its value as the command has it, or could have it. Empty if that is not known.
        is_number: Whether it can be given any one number. Its value is then None if it is off.
        is_whole: Whether the program reads it as an integer.
        place: If it is typed, the index of the argument that has its spelling.
        goes_at: If it is not, where it has to be added. None is at the end.
    """

    spelling: str
    text: str = ""
    value: Any = None
    is_number: bool = False
    is_whole: bool = False
    place: int | None = None
    goes_at: int | None = None

    @classmethod
    def holding(cls, spelling: str, value: Any) -> "Option":
        return cls(spelling, "" if value is None else str(value), value, type(value) in _NUMBERS)

    @property
    def is_typed(self) -> bool:
        return self.place is not None


Options = Mapping[str, Option]  # By name.


def name_of(spelling: str) -> str:
    """The parameter's name. Parsers differ on hyphens and underscores, and users mix them up."""
    return spelling.lstrip("-+").replace("-", "_")


def assignments(words: Sequence[str]) -> Iterator[tuple[str, int, int, str]]:
    """Each option's spelling, the indices of that and of its value, and the value's text."""
    for index, (word, after) in enumerate(zip_longest(words, words[1:], fillvalue="--")):
        if setting := _SETTING.fullmatch(word):
            yield setting[1], index, index, setting[2]
        elif _FLAG.fullmatch(word) and not re.match(r"-[-A-Za-z]", after):
            yield word, index, index + 1, after


def options_of(words: Sequence[str], messages: Iterable[dict[str, Any]] = ()) -> dict[str, Option]:
    """The messages are the tap's, from a run of this command."""
    options = {}
    for spelling, place, at, text in assignments(words):
        has_more = place < at < len(words) - 1 and number_in(words[at + 1]) is not None
        value = None if has_more else number_in(text)
        is_number = value is not None or text.lower() in _OFF
        options[name_of(spelling)] = Option(spelling, text, value, is_number, place=place)
    program, seen = _of_the_program(words, messages)
    for found in seen:
        spellings = sorted(found["spellings"], key=lambda spelling: len(spelling) <= 2)
        given = [s for s in spellings if name_of(s) in options and _follows(options, s, program)]
        if not given:
            option = Option.holding(spellings[0], found.get("value"))
            goes_at = program + 1 if found.get("leads") else None
            option = replace(option, is_number="value" in found, goes_at=goes_at)
        elif len((option := options.pop(name_of(given[0]))).spelling) <= 2:
            option = replace(option, spelling=spellings[0])  # Only "--batch-size" says what -b is.
        is_number = option.is_number and not found.get("has_choices")
        option = replace(option, is_number=is_number, is_whole=found.get("is_whole", False))
        options[name_of(option.spelling)] = option
    return options


def with_options(words: Sequence[str], options: Iterable[tuple[Option, str]]) -> list[str]:
    """The command with these options spelt out, each with its text as the value."""
    places = [[word] for word in words]
    for option, text in options:
        if option.place is None:
            places[(option.goes_at or len(words)) - 1].append(f"{option.spelling}={text}")
        elif "=" in words[option.place]:
            places[option.place][0] = f"{option.spelling}={text}"
        else:
            places[option.place][0], places[option.place + 1][0] = option.spelling, text
    return [word for place in places for word in place]


def number_in(text: str) -> float | None:
    for kind in (int, float):
        with suppress(ValueError):
            return number if math.isfinite(number := kind(text)) else None
    return None


def _follows(options: dict[str, Option], spelling: str, program: int) -> bool:
    """Whether it is typed for the program. Python's own -m is not the script's."""
    place = options[name_of(spelling)].place
    return place is not None and place > program


def _of_the_program(
    words: Sequence[str], messages: Iterable[dict[str, Any]]
) -> tuple[int, list[dict[str, Any]]]:
    """The index of the last argument that names a tapped program, and that program's options.

    A launcher comes before it. A program that a shell script starts may get none of our arguments.
    """
    by_index: dict[int, list[dict[str, Any]]] = {}
    for message in messages:
        path = PurePath(message["program"])
        module = ".".join(path.with_suffix("").parts).removesuffix(".__main__") if path.name else ""
        for index, word in enumerate(words):
            if PurePath(word).name == path.name or (
                words[index - 1] == "-m" and f".{module}".endswith(f".{word}")
            ):
                by_index.setdefault(index, []).extend(message["options"])
                break
    return max(by_index.items(), default=(0, []))
