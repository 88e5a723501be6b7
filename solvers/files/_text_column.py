"""A vector as a column, or one row, of numbers in a text or CSV file."""

import re
from itertools import takewhile

import numpy as np

from ipusim.errors import InputError

from ._cells import COMMENT, counts_up
from ._checks import at_line
from ._numbers import parse_number, quote, to_float, to_number

_PADDING = " \t\N{NO-BREAK SPACE},;\"'[]\x1a"
_SEPARATOR = re.compile(r"""["']?(?:\s*[,;]\s*|\s+)["']?""")
_UNNAMED_FIRST_COLUMN = re.compile(r'(""|)[,;\t][^,;\t]+[,;\t]*')
_BARE_FRACTION = re.compile(r'[ "]*,0*[1-9]\d*[ "]*')
_UNIT = re.compile(r"-|\(\D.*\)")
_MISSING = {"na", "n/a", "null", "none"}

_Lines = list[tuple[int, str]]  # each with its number in the file


def parse_column(raw_lines: list[str], name: str, rows: int) -> np.ndarray:
    headings, body = _split_headings(raw_lines, name)
    if len(body) == 1 < rows or _is_wrapped(body, rows):
        body = [(number, field) for number, row in body for field in _split_row(row)]
    elif len(body) == rows + 1 and body[0][1] == "0" and all("." in text for _, text in body[1:]):
        del body[0]  # the title that pandas gives to a series without a name
    elif len(body) == rows + 1 and headings and _UNIT.fullmatch(body[0][1]):
        del body[0]
    values = [_parse_cell(text, name, number) for number, text in body]
    if len(values) == rows:
        return np.array(values)
    hint = ""
    if headings:
        number, heading = headings[-1]
        hint = f" Line {number}, {quote(heading)}, was taken as a heading."
    elif len(values) == rows + 1:
        hint = f" If line {body[0][0]} is a heading or a count, remove it."
    raise InputError(f"{name}: the vector has the wrong length: {len(values)} values, where {rows} are needed.{hint}")


def _is_wrapped(body: _Lines, rows: int) -> bool:
    """Whether the values fill line after line and stop short in the last, as R's `write` and Fortran print them."""
    counts = [len(text.split()) for _, text in body]
    return sum(counts) == rows and len(set(counts[:-1])) == 1 and counts[-1] < counts[0]


def _split_headings(raw_lines: list[str], name: str) -> tuple[_Lines, _Lines]:
    """The headings, and the lines below them without their row numbers."""
    lines = [(number, text) for number, line in enumerate(raw_lines, 1) if (text := content(line))]
    headings = list(takewhile(lambda line: is_heading(line[1]), lines))
    # Above numbered rows, the first line is a heading even if it is a number, as in the ",0" of pandas.
    start = max(len(headings), 1)
    if len(lines) > start and _has_row_labels(raw_lines, lines[start - 1 :]):
        return lines[:start], [(number, _without_label(text, name, number)) for number, text in lines[start:]]
    if len(lines) > 1 and raw_lines[0].strip() == '""' and counts_up([text for _, text in lines]):
        raise InputError(f"{name}: the file has only the row numbers of pandas or R. The column of values is missing.")
    body = lines[len(headings) :]
    has_titles = bool(headings) and re.search(r"[,;\t]", headings[-1][1])
    if has_titles and len(body) > 1 and counts_up([text for _, text in body]):
        raise InputError(
            f"{name}: under the titles {quote(headings[-1][1])}, only the row numbers are filled in. "
            "Fill in the column of values, or remove its title."
        )
    return headings, body


def content(line: str) -> str:
    """A line without its comment, quotes and empty cells. The comma of ',5' may be a decimal one, so it stays."""
    if _BARE_FRACTION.fullmatch(line):
        return line.strip(' "')
    return COMMENT.sub("", line).strip(_PADDING)


def is_heading(text: str) -> bool:
    return text[0].isalpha() and to_float(text) is None and text.lower() not in _MISSING


def _has_row_labels(raw_lines: list[str], lines: _Lines) -> bool:
    """Whether this is what pandas and R write: a heading with an empty first cell, over rows that are numbered."""
    heading, *rows = (raw_lines[number - 1] for number, _ in lines)
    widest = max(len(_SEPARATOR.split(text)) for _, text in lines[1:])
    # Row numbers alone are no values, however many columns the heading names.
    matches = _UNNAMED_FIRST_COLUMN.match if widest == 1 else _UNNAMED_FIRST_COLUMN.fullmatch
    if widest > 2 or not matches(heading):
        return False
    labels = [_SEPARATOR.split(row.lstrip(" \"'"))[0] for row in rows]
    return counts_up(labels)


def _without_label(text: str, name: str, line: int) -> str:
    _, *values = _SEPARATOR.split(text)
    if not values:
        raise InputError(f"{at_line(name, line)}: the row has its number, but the cell of its value is empty.")
    return values[0]


def _separator_of(text: str) -> str:
    """The pattern between cells. It is of one kind only, so that the decimal commas of '1,5 2,5' are seen as such."""
    return next((pattern for pattern in (";", "\t", r",\s+", r"\s+") if re.search(pattern, text)), ",")


def _split_row(text: str) -> list[str]:
    return [field.strip(" \"'") for field in re.split(_separator_of(text), text)]


def _parse_cell(text: str, name: str, line: int) -> float | complex:
    if to_number(text) is None and re.search(r"[\s;]|,[^\d]|[^\d+-],|\.\d+,", text):
        raise InputError(
            f"{at_line(name, line)}: expected one number on a line, but found {quote(text)}. "
            "Keep only the column of values, with no spaces inside a number."
        )
    return parse_number(text, name, line)
