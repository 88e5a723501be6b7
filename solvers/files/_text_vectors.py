"""Vectors in a text or CSV file: a single one, or the columns of a table."""

import io
import re
from typing import IO

import numpy as np

from ipusim.errors import InputError

from ._cells import COMMAS, Dialect
from ._checks import at_line, require_columns_shape
from ._hints import Hints, settle_with
from ._lines import decode_lines, read_blocks
from ._numbers import Spelling, find_spelling, join_complex, quote, respell
from ._table_matrix import Table
from ._text_column import content, is_heading, parse_column
from ._text_table import read_table
from ._titles import find_roles, titles_numbers
from ._variables import choose

_DECIMAL_COMMA = r"(\d*|\d{1,3}([.\s]\d{3})+),\d+([eEdD][+-]?\d+)?"  # 2,5 and 1.234,5
_GROUPED = r"\d{1,3}([, \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]\d{3})+(\.\d*)?"  # 1,234.5 and 1 234.5
_ONE_NUMBER = re.compile(rf"[+-]?({_DECIMAL_COMMA}|{_GROUPED})")
_SPARE_LINES = 100_000  # for headings and comments
_SAMPLE_LINES = 1000


def read_vectors(
    stream: IO[bytes], name: str, rows: int, wanted: str | None, hints: Hints, joint: str = ":"
) -> np.ndarray:
    """One vector if the file can be read as one, and otherwise a table with a vector in each column.

    `wanted` chooses one column, by its title or its number. The user writes it after the `name` and the `joint`.
    """
    lines = _read_lines(stream, name, rows, hints)
    if wanted is None:
        try:
            return parse_column(lines, name, rows)
        except InputError:
            if not _is_table(lines, rows):
                raise
        _refuse_split_numbers(lines, name)
    table = _parse_table(lines, name, rows)
    vectors = _all_columns(table, f"{name}{joint}2") if wanted is None else _one_column(table, wanted)
    if len(vectors) == rows + 1 and vectors.shape[1] != rows:
        raise InputError(
            f"{name}: the table has {len(vectors)} rows, where {rows} are needed. "
            f"If line {table.line_of(0)} is a heading or gives the size, remove it."
        )
    require_columns_shape(name, vectors.shape, rows)
    return vectors if vectors.shape[1] > 1 and len(vectors) == rows else vectors.ravel()


def _read_lines(stream: IO[bytes], name: str, rows: int, hints: Hints) -> list[str]:
    """The lines, with their numbers spelt as C spells them."""
    lines: list[str] = []
    for block in read_blocks(stream, name):
        lines += decode_lines(block)
        if len(lines) > 2 * rows + _SPARE_LINES:
            raise InputError(
                f"{name}: the vector has the wrong length: over {len(lines) - 1:,} lines for {rows} values."
            )
    spelling = _find_spelling(lines, hints)
    return ["" if line.startswith("```") else respell(join_complex(line), spelling) for line in lines]


def _find_spelling(lines: list[str], hints: Hints) -> Spelling:
    """Without a hint, a comma counts as part of a number only if something else clearly separates the cells."""
    sample = [line for line in lines[:_SAMPLE_LINES] if content(line)]
    separator = next((mark for mark in ";\t" if all(mark in line for line in sample[-2:])), None)
    if separator is None and all(len(Dialect(COMMAS).split(line)) == 1 for line in sample):
        separator = COMMAS  # any comma is inside quotes
    cells = [cell for line in sample for cell in Dialect(separator).split(line)] if separator else []
    return find_spelling(cells, hints)


def _is_table(lines: list[str], rows: int) -> bool:
    """Whether most lines hold several cells. If only a few do, they are the faults of a single column."""
    filled = [text for text in map(content, lines) if text]
    body = [text for text in filled if not is_heading(text)] or filled[1:]  # each line may start with a label
    if len(body) == 1 and rows > 1:
        return False
    wide = [text for text in body if re.search(r"[\s,;]", text)]
    return 2 * len(wide) > len(body)


def _refuse_split_numbers(lines: list[str], name: str) -> None:
    """Refuse a table in which each line, such as '2,5' or '1 234.5', could also be a single number."""
    texts = {number: text for number, line in enumerate(lines, 1) if (text := content(line))}
    headings = [lines[number - 1] for number, text in texts.items() if is_heading(text)]
    if headings and re.search(r",\s*\"?\w", headings[-1]):  # a comma separates the titles
        return
    wide = {number: text for number, text in texts.items() if re.search(r"[\s,;]", text) and not is_heading(text)}
    if wide and all(_ONE_NUMBER.fullmatch(text) for text in wide.values()):
        number = min(wide)
        raise InputError(
            f"{at_line(name, number)}: {quote(wide[number])} is ambiguous: it could be several columns, or one number "
            "with a decimal comma or grouped thousands. Separate columns by semicolons or tabs. Is it one number? "
            f"{settle_with('decimal-comma', 'decimal-point')}"
        )


def _parse_table(lines: list[str], name: str, rows: int) -> Table:
    filled = [text for text in map(content, lines) if text]
    # pandas gives unnamed columns the titles 0, 1, 2. The number of lines tells them from values.
    numbered = re.findall(r"[^\s,;]+", filled[0]) if filled else []
    has_header = len(filled) == rows + 1 and numbered == [str(k) for k in range(len(numbered))]
    text = io.BytesIO("\n".join(lines).encode())
    return read_table(text, name, frozenset({"header" if has_header else "no-header"}))


def _one_column(table: Table, wanted: str) -> np.ndarray:
    by_number = {str(position + 1): k for k, position in enumerate(table.positions)}
    columns = by_number | {title: k for k, title in enumerate(table.titles) if title}
    key = choose({key: f"column {key!r}" for key in columns}, wanted, [], "column", table.name)
    return table.numbers[:, [columns[key]]]


def _all_columns(table: Table, example: str) -> np.ndarray:
    if table.ends_in_extra_column("b", "rhs"):
        return table.numbers[:, -1:]
    labels = table.numbers[:, 0]
    first = labels.real.min()
    counting = first + np.arange(len(labels))
    holds_each_row = table.positions[0] == 0 and first in (0, 1) and np.array_equal(np.sort(labels), counting)
    if table.width > 1 and (holds_each_row or titles_numbers(table.titles[0])):
        is_in_order = holds_each_row and np.array_equal(labels, counting)
        if find_roles(table.titles[:1], table.name) != {"row": 0} or not is_in_order:
            raise InputError(
                f"{table.name}: the table is ambiguous: its first column could number the rows, or be a vector. "
                f"Choose one column, as in {example}, or save the table as .npy or Matrix Market."
            )
        table = table.without_first_column()
    if table.width == 2 and find_roles(table.titles, table.name) == {"value": 0, "imaginary": 1}:
        return table.numbers[:, :1] + 1j * table.numbers[:, 1:]
    return table.numbers
