"""Cutting a line of a table into its cells."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ._hints import Hints
from ._numbers import Spelling, find_spelling, join_complex, respell, to_number

SPACES, COMMAS = " ", ","
_SEPARATORS = (";", "\t", "|", SPACES, COMMAS)  # on a tie the earlier wins, as in "1,5;2,5"

# Cells such as 5%, #DIV/0!, #N/A and 1.#INF are not comments: they stay, to be refused.
COMMENT = re.compile(r"^\s*%.*|\s%\s*\w.*|(?<!\S)#(?![A-Z/0]+[!?]|N/A).*")
_DECORATION = re.compile(r"^\s*(```.*|\[+)|\]+[,;]?\s*$|\x1a")
_MATLAB_POSITION = re.compile(r"^\s*\((\d+),\s*(\d+)\)")  # how MATLAB displays a sparse entry: (2,1)  -0.5
_GROUPING_SPACE = re.compile(r"\d[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]\d{3}")
_WORD = re.compile(r'"[^"]*"|\S+')


@dataclass(frozen=True)
class Dialect:
    """How a file writes its cells. The separator `SPACES` stands for any run of white space."""

    separator: str
    spelling: Spelling = None

    def split(self, line: str) -> list[str]:
        """The cells of a line, without quotes, padding, a comment, or empty cells at the end."""
        text = _DECORATION.sub("", COMMENT.sub("", line))
        text = join_complex(text).rstrip().removesuffix(";")
        if self.separator == SPACES:
            cells = _WORD.findall(_MATLAB_POSITION.sub(r"\1 \2", text))
        elif '"' in text and len(text) < csv.field_size_limit():
            cells = next(csv.reader([text], delimiter=self.separator, skipinitialspace=True))
        else:
            cells = text.split(self.separator)
        cells = [cell.strip().strip("\"'").strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        return [respell(cell, self.spelling) for cell in cells] if self.spelling else cells


def find_dialect(lines: Sequence[str], hints: Hints) -> Dialect:
    """The dialect in which these lines hold the most numbers."""

    def cells(separator: str) -> list[str]:
        return [cell for line in lines for cell in Dialect(separator).split(line)]

    # Between tabs, a space that does not break groups thousands.
    only_tabs = any("\t" in line for line in lines) and not any(" " in line for line in lines if line[:1].isdigit())
    has_grouping = only_tabs and any(_GROUPING_SPACE.search(line) for line in lines)
    candidates = ["\t"] if has_grouping else _SEPARATORS
    separator = max(candidates, key=lambda separator: sum(map(is_number, cells(separator))))
    return Dialect(separator, find_spelling(cells(separator), hints))


def counts_up(cells: list[str]) -> bool:
    """Whether the cells are 0, 1, 2 and so on, or 1, 2, 3."""
    counting = [str(k) for k in range(len(cells) + 1)]
    return cells in (counting[:-1], counting[1:])


def is_number(cell: str) -> bool:
    """Whether a cell is a number in any spelling."""
    if to_number(cell) is not None:
        return True
    return any(to_number(respell(cell, spelling)) is not None for spelling in ("decimal-comma", "decimal-point"))
