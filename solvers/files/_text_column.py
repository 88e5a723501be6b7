"""A vector as a column, or one row, of numbers in a text or CSV file."""

import re
from typing import IO

import numpy as np

from ipusim.errors import InputError

from ._checks import at_line
from ._numbers import parse_real, quote, to_float

# Cells such as 5%, #DIV/0!, #N/A and 1.#INF are not comments: they stay, to be refused.
_COMMENT = re.compile(r"^\s*%.*|\s%\s*\w.*|(?<!\S)#(?![A-Z/0]+[!?]|N/A).*")
_PADDING = " \t\N{NO-BREAK SPACE},;\"'[]\x1a"
_SEPARATOR = re.compile(r"""["']?(?:\s*[,;]\s*|\s+)["']?""")
_UNNAMED_FIRST_COLUMN = re.compile(r'(""|)[,;\t][^,;\t]+')
_BARE_FRACTION = re.compile(r'[ "]*,0*[1-9]\d*[ "]*')
_MISSING = {"na", "n/a", "null", "none"}


def read_vector(stream: IO[bytes], name: str, rows: int) -> np.ndarray:
    raw_lines = stream.read().decode("utf-8-sig", errors="replace").splitlines()
    lines = [(number, text) for number, line in enumerate(raw_lines, 1) if (text := _content(line))]
    headings = next((k for k, (_, text) in enumerate(lines) if not _is_heading(text)), len(lines))
    if len(lines) > max(headings, 1) and _has_row_labels(raw_lines, lines[max(headings - 1, 0) :]):
        headings = max(headings, 1)
        lines[headings:] = [(number, _SEPARATOR.split(text)[1]) for number, text in lines[headings:]]
    body = lines[headings:]
    if len(body) == 1 and rows > 1:
        body = [(body[0][0], field) for field in _split_row(body[0][1])]
    values = [_parse_cell(text, name, number) for number, text in body]
    if len(values) != rows:
        hint = ""
        if headings:
            hint = f" Line {lines[headings - 1][0]}, {quote(lines[headings - 1][1])}, was taken as a heading."
        elif len(values) == rows + 1:
            hint = f" If line {body[0][0]} is a heading or a count, remove it."
        raise InputError(
            f"{name}: the vector has the wrong length: {len(values)} values, where {rows} are needed.{hint}"
        )
    return np.array(values)


def _content(line: str) -> str:
    """A line without its comment, quotes and empty cells. The comma of ',5' may be a decimal one, so it stays."""
    if _BARE_FRACTION.fullmatch(line):
        return line.strip(' "')
    return _COMMENT.sub("", line).strip(_PADDING)


def _is_heading(text: str) -> bool:
    return text[0].isalpha() and to_float(text) is None and text.lower() not in _MISSING


def _has_row_labels(raw_lines: list[str], lines: list[tuple[int, str]]) -> bool:
    """Whether this is what pandas and R write: a heading with an empty first cell, over rows that are numbered."""
    if not _UNNAMED_FIRST_COLUMN.fullmatch(raw_lines[lines[0][0] - 1]):
        return False
    cells = [_SEPARATOR.split(text) for _, text in lines[1:]]
    return any(all(len(row) == 2 and row[0] == str(k) for k, row in enumerate(cells, first)) for first in (0, 1))


def _split_row(text: str) -> list[str]:
    """Split at one kind of separator only, so that the decimal commas of '1,5 2,5' are seen as such."""
    separator = next((s for s in (";", "\t", r",\s+", r"\s+") if re.search(s, text)), ",")
    return [field.strip(" \"'") for field in re.split(separator, text)]


def _parse_cell(text: str, name: str, line: int) -> float:
    if to_float(text) is None and re.search(r"[\s;]|,[^\d]|[^\d+-],|\.\d+,", text):
        raise InputError(
            f"{at_line(name, line)}: expected one number on a line, but found {quote(text)}. "
            "Keep only the column of values, with no spaces inside a number."
        )
    return parse_real(text, name, line)
