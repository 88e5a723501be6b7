"""Several vectors as the columns of a table in a text or CSV file."""

import re
from itertools import zip_longest
from typing import IO

import numpy as np

from ipusim.errors import InputError

from ._checks import at_line, require_columns_shape
from ._numbers import parse_real, quote
from ._text_column import COMMENT, content, is_heading, parse_column, read_lines, separator_of

_DECIMAL_COMMA = r"(\d*|\d{1,3}([.\s]\d{3})+),\d+([eEdD][+-]?\d+)?"  # 2,5 and 1.234,5
_GROUPED = r"\d{1,3}([, \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]\d{3})+(\.\d*)?"  # 1,234.5 and 1 234.5
_ONE_NUMBER = re.compile(rf"[+-]?({_DECIMAL_COMMA}|{_GROUPED})")
_BRACKETS = re.compile(r"^\s*\[+|\]+[,;]?\s*$")
_UNNAMED_FIRST_COLUMN = re.compile(r'(""|)[,;\t][^,;\t]')
_OTHER_FORMATS = "save the table as .npy or Matrix Market"


def read_vectors(stream: IO[bytes], name: str, rows: int) -> np.ndarray:
    """One vector if the file can be read as one, and otherwise a table with a vector in each column."""
    raw_lines = read_lines(stream)
    try:
        return parse_column(raw_lines, name, rows)
    except InputError:
        lines = {number: line for number, line in enumerate(raw_lines, 1) if content(line)}
        if not _is_table(lines, rows):
            raise
    return _parse_table(lines, name, rows)


def _is_table(lines: dict[int, str], rows: int) -> bool:
    """Whether most lines hold several cells. If only a few do, they are the faults of a single column."""
    body = [text for text in map(content, lines.values()) if not is_heading(text)]
    if len(body) == 1 and rows > 1:
        return False
    wide = [text for text in body if re.search(r"[\s,;]", text)]
    return 2 * len(wide) > len(body)


def _parse_table(lines: dict[int, str], name: str, rows: int) -> np.ndarray:
    heading, body = _split_heading(lines)
    has_row_labels = bool(_UNNAMED_FIRST_COLUMN.match(heading))
    commas_part_columns = has_row_labels and heading.count(",") > 1
    if not commas_part_columns:
        _refuse_split_numbers(body, name)
    columns = _parse_columns(heading, body, name)
    if len(columns) > 1 and _numbers_the_rows(columns[0]):
        if not has_row_labels:
            raise InputError(
                f"{name}: the table is ambiguous: its first column could number the rows, or be a vector. "
                f"If it numbers the rows, remove it; otherwise {_OTHER_FORMATS}."
            )
        del columns[0]
    table = np.column_stack(columns)
    if len(table) == rows + 1 and table.shape[1] != rows:
        raise InputError(
            f"{name}: the table has {len(table)} rows, where {rows} are needed. "
            f"If line {min(body)} is a heading or gives the size, remove it."
        )
    require_columns_shape(name, table.shape, rows)
    return table if table.shape[1] > 1 else table.ravel()


def _split_heading(lines: dict[int, str]) -> tuple[str, dict[int, str]]:
    """The last line of the headings, and the lines below it."""
    heading = ""
    body = dict(lines)
    for number, line in lines.items():
        if not is_heading(content(line)):
            break
        heading = body.pop(number)
    # pandas heads its columns with numbers, as in ",0,1", and gives only that line no row number.
    unnamed = [number for number, line in body.items() if _UNNAMED_FIRST_COLUMN.match(line)]
    if not heading and unnamed == [min(body)] and len(body) > 1:
        heading = body.pop(unnamed[0])
    return heading, body


def _refuse_split_numbers(body: dict[int, str], name: str) -> None:
    """Refuse a table in which each line, such as '2,5' or '1 234.5', could also be a single number."""
    texts = {number: content(line) for number, line in body.items()}
    wide = {number: text for number, text in texts.items() if re.search(r"[\s,;]", text)}
    if wide and all(_ONE_NUMBER.fullmatch(text) for text in wide.values()):
        number = min(wide)
        raise InputError(
            f"{at_line(name, number)}: {quote(wide[number])} is ambiguous: it could be several columns, or one number "
            "with a decimal comma or grouped thousands. Write numbers with a decimal point and no grouping, as in "
            "1234.5, and separate columns by semicolons or tabs."
        )


def _parse_columns(heading: str, body: dict[int, str], name: str) -> list[np.ndarray]:
    """The columns of values. One that is empty from top to bottom is skipped, unless it has a title."""
    separator = separator_of("".join(map(content, body.values())))
    cells = [_split_cells(line, separator) for line in body.values()]
    titles = _split_cells(heading, separator)
    columns = []
    for position, column in enumerate(zip_longest(*cells, fillvalue=""), 1):
        if not any(column):
            title = titles[position - 1] if position <= len(titles) else ""
            if title:
                raise InputError(f"{name}: the column {quote(title)} is empty. Fill it in, or remove it.")
            continue
        values = [_parse_cell(cell, name, number, position) for number, cell in zip(body, column, strict=True)]
        columns.append(np.array(values))
    return columns


def _split_cells(line: str, separator: str) -> list[str]:
    text = _BRACKETS.sub("", COMMENT.sub("", line))
    if separator == r"\s+":
        text = text.strip()
    return [cell.strip().strip("\"'") for cell in re.split(separator, text)]


def _parse_cell(cell: str, name: str, line: int, position: int) -> float:
    if not cell:
        raise InputError(f"{at_line(name, line)}: column {position} has no value here, but has one on other lines.")
    return parse_real(cell, name, line)


def _numbers_the_rows(column: np.ndarray) -> bool:
    """Whether these are the numbers 0 to n - 1, or 1 to n, in any order."""
    first = column.min()
    return first in (0, 1) and np.array_equal(np.sort(column), first + np.arange(len(column)))
