"""Fortran format specifications, such as (16I5) or (1P,4(1X,E19.12)), as the places of the fields on a line."""

import re
from dataclasses import dataclass

_ITEM = re.compile(
    r"(?P<scale>[+-]?\d{1,3})P"
    r"|(?P<skip>\d{0,4})X"
    r"|(?P<group>\d{0,4})\("
    r"|(?P<repeat>\d{0,4})(?:I|ES|EN|[EDFG])(?P<width>[1-9]\d{0,3})(?:\.(?P<decimals>\d{1,3}))?(?:E\d)?"
    r"|[,:)]|S[PS]?|B[NZ]"
)
_MAX_ITEMS = 10_000


@dataclass(frozen=True)
class Field:
    """The characters `start` to `end` of a line. `decimals` is the d of Ew.d, and `scale` the k of kP."""

    start: int
    end: int
    decimals: int
    scale: int


@dataclass(frozen=True)
class Format:
    """The fields of the first line, and of each later one. Those start again at the last group in parentheses."""

    first: list[Field]
    later: list[Field]

    def line_of(self, position: int) -> int:
        """The line that holds a number, both counting from 0."""
        beyond = position - len(self.first)
        return 0 if beyond < 0 else 1 + beyond // len(self.later)


def split_formats(line: str) -> list[str]:
    """What each outermost pair of parentheses holds."""
    text = line.replace(" ", "").upper()
    formats = []
    depth = start = 0
    for position, character in enumerate(text):
        if character == "(":
            start = start if depth else position + 1
            depth += 1
        elif character == ")" and depth:
            depth -= 1
            if depth == 0:
                formats.append(text[start:position])
    return formats


def parse_format(text: str) -> Format | None:
    """The format for one result of `split_formats`, or None if it is not a format of numbers."""
    items: list[re.Match[str]] = []  # with every group and repeat written out
    open_groups: list[tuple[int, int]] = []  # the first item of each, and its repeat count
    restart = position = 0
    while position < len(text):
        item = _ITEM.match(text, position)
        if item is None:
            return None
        position = item.end()
        if item["group"] is not None:
            restart = restart if open_groups else len(items)
            open_groups.append((len(items), int(item["group"] or 1)))
        elif item[0] == ")":
            start, count = open_groups.pop()
            if (len(items) - start) * count > _MAX_ITEMS:
                return None
            items[start:] *= count
        else:
            items += [item] * int(item["repeat"] or 1)
    first = _place_fields(items, scale=0)
    later = _place_fields(items[restart:], first[-1].scale) if first else []
    return Format(first, later) if later else None


def _place_fields(items: list[re.Match[str]], scale: int) -> list[Field]:
    fields = []
    column = 0
    for item in items:
        if item["scale"]:
            scale = int(item["scale"])
        elif item["skip"] is not None:
            column += int(item["skip"] or 1)
        elif item["width"]:
            end = column + int(item["width"])
            fields.append(Field(column, end, int(item["decimals"] or 0), scale))
            column = end
    return fields
