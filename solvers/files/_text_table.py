"""A table in a text or CSV file: finding the headings, and the columns that hold numbers."""

import re
from dataclasses import dataclass, replace
from itertools import chain, islice
from statistics import median_high
from typing import IO

from ipusim.errors import InputError

from ._cells import COMMAS, SPACES, Dialect, counts_up, find_dialect, is_number
from ._checks import at_line
from ._hints import Hints, settle_with
from ._lines import read_blocks
from ._numbers import parse_integer, quote
from ._table_matrix import Table
from ._text_grid import Columns, parse_columns
from ._titles import find_roles, titles_labels

_SAMPLE_LINES = 200
_SAMPLE_BYTES = 1 << 16
_NO_TEXT = re.compile(r"[-+(.#\d\N{MINUS SIGN}].*|na|n/a|null|none", re.IGNORECASE)  # but a failed number


@dataclass(frozen=True)
class _Line:
    number: int
    text: str
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def numbers(self) -> int:
        return sum(map(is_number, self.cells))

    @property
    def label_position(self) -> int | None:
        """That of the first filled cell, unless it is a number."""
        first = next(position for position, cell in enumerate(self.cells) if cell)
        return None if is_number(self.cells[first]) else first


def read_table(stream: IO[bytes], name: str, hints: Hints) -> Table:
    blocks = read_blocks(stream, name)
    lines = b"".join(islice(blocks, 2)).splitlines(keepends=True)
    sample = _sample(lines)
    dialect = find_dialect(list(sample.values()), hints)
    filled = [_Line(number, text, cells) for number, text in sample.items() if (cells := dialect.split(text))]
    headings, body = _split_headings(filled, name, hints)
    sizes: list[int] = []
    if _is_short_size_line(body, hints):
        size_line = body.pop(0)
        sizes = [parse_integer(cell, name, size_line.number) for cell in size_line.cells]
    comments = [text for number, text in sample.items() if number < body[0].number and not dialect.split(text)]
    titles = _find_titles([line.cells for line in headings], comments, body, dialect, name)
    columns = _choose_columns(titles, body, dialect, name, hints)

    rest = chain([b"".join(lines[body[0].number - 1 :])], blocks)
    numbers, line_of = parse_columns(rest, dialect, columns, name, body[0].number)
    return Table(
        name,
        [titles[position] if position < len(titles) else "" for position in columns.read],
        columns.read,
        numbers,
        line_of,
        sizes=sizes,
        may_hide_decimal_commas=dialect.separator == COMMAS and all(line.cells[-1].isdigit() for line in body),
    )


def _sample(lines: list[bytes]) -> dict[int, str]:
    """The first lines by their numbers. Comments do not count towards the limits."""
    sample = {}
    count = size = 0
    for number, line in enumerate(lines, 1):
        sample[number] = line.decode(errors="replace").rstrip("\r\n")
        if line.strip()[:1] not in b"%#":
            count += 1
            size += len(line)
        if count >= _SAMPLE_LINES or (size > _SAMPLE_BYTES and count > 4):
            break
    return sample


def _split_headings(lines: list[_Line], name: str, hints: Hints) -> tuple[list[_Line], list[_Line]]:
    """The lines above the table, and those of the table."""
    with_numbers = [line for line in lines if line.numbers]
    if not with_numbers:
        found = f"starts with {quote(lines[0].text.strip())} and has" if lines else "has"
        raise InputError(
            f"{name}: the file {found} no lines of numbers, so it is empty. Expected a table, "
            "a Matrix Market banner or a Harwell-Boeing header."
        )
    usual_numbers = median_high(line.numbers for line in with_numbers)
    usual_filled = median_high(line.filled for line in with_numbers)

    def is_heading(line: _Line) -> bool:
        """A title such as 'Case 7' is one. A first entry with a typing error is not."""
        words = line.filled - line.numbers
        has_other_shape = line.filled != usual_filled and line.numbers < usual_numbers
        starts_with_word = next(filter(None, line.cells))[0].isalpha()
        return not line.numbers or (has_other_shape and (starts_with_word or words > line.numbers))

    start = next(position for position, line in enumerate(lines) if not is_heading(line))
    while start > 0 and _is_labelled_like(lines[start - 1], lines[start]):
        start -= 1
    has_titles = start > 0 and lines[start - 1].filled >= usual_filled - 1
    if len(lines) > start + 1 and not has_titles and _numbers_the_columns(lines[start:], name, hints):
        start += 1
    return lines[:start], lines[start:]


def _is_labelled_like(line: _Line, below: _Line) -> bool:
    """Whether both have numbers, and a label in the same place. The upper is then a row with gaps, and no caption."""
    return bool(line.numbers) and line.label_position is not None and line.label_position == below.label_position


def _numbers_the_columns(lines: list[_Line], name: str, hints: Hints) -> bool:
    """Whether the first line is a heading such as ',0,1,2' or '0,1,2', which pandas gives to unnamed columns."""
    first, *others = lines
    titles = [cell for cell in first.cells if cell]
    if not first.cells[0] and all(line.cells[0] for line in others) and counts_up(titles):
        return True
    if hints & {"header", "no-header"}:
        return "header" in hints
    counts_from_0 = len(titles) > 1 and titles[0] == "0" and counts_up(titles)
    has_corner = first.label_position is not None and len(titles) > 2 and counts_up(titles[1:])  # K,1,2,3
    are_labels = all(map(str.isdigit, titles)) and len(set(titles)) > 1
    mirrors_labels = are_labels and not first.cells[0] and titles == [line.cells[0] for line in others]  # ,10,20
    if not (counts_from_0 or has_corner or mirrors_labels):
        return False
    if all("." in cell for cell in others[0].cells):  # the values have points, and this line has none
        return True
    raise InputError(
        f"{at_line(name, first.number)}: {quote(first.text)} is ambiguous: it could number the columns, or be part of "
        f"the matrix. {settle_with('header', 'no-header')}"
    )


def _is_short_size_line(body: list[_Line], hints: Hints) -> bool:
    """Whether the first line is 'n' or 'rows columns' or 'n entries', above a wider table."""
    first = body[0]
    if len(body) < 2 or hints & {"no-header", "blank-is-zero"} or not all(cell.isdigit() for cell in first.cells):
        return False
    return len(first.cells) <= 2 and all(len(line.cells) == len(body[1].cells) > len(first.cells) for line in body[1:])


def _find_titles(
    headings: list[list[str]], comments: list[str], body: list[_Line], dialect: Dialect, name: str
) -> list[str]:
    """The title of each column, or an empty list. They may stand above a line of units, or in a comment."""
    commented = [dialect.split(comment.lstrip("#% \t")) for comment in comments]  # as numpy.savetxt writes them
    width = median_high(len(line.cells) for line in body)
    commented = [cells for cells in commented if len(cells) == width]
    naming = [cells for cells in commented + headings if {"row", "column"} <= find_roles(cells, name).keys()]
    fitting = [cells for cells in headings if len(cells) >= width - 1 and sum(map(bool, cells)) >= min(2, width - 1)]
    # Of several lines, the fullest has the titles. The others give a caption, groups or units.
    titles = naming[-1] if naming else max(reversed(fitting), key=_count_words, default=[])
    return ["", *titles] if _lacks_title_of_labels(titles, body, dialect) else titles


def _count_words(cells: list[str]) -> int:
    return sum(any(map(str.isalnum, cell)) for cell in cells)


def _lacks_title_of_labels(titles: list[str], body: list[_Line], dialect: Dialect) -> bool:
    """Whether each line starts with a label that has no title, as R's write.table and pandas' display have it."""
    if not titles or not titles[0] or any(len(line.cells) != len(titles) + 1 for line in body):
        return False
    labels = [line.cells[0] for line in body]
    if body[0].text.lstrip().startswith('"'):
        return len(set(labels)) == len(labels) and not body[0].text.rstrip().endswith('"')
    is_numbered = counts_up(labels) and len(titles) > 1
    return dialect.separator != COMMAS and (is_numbered or not any(map(is_number, labels)))


def _choose_columns(titles: list[str], body: list[_Line], dialect: Dialect, name: str, hints: Hints) -> Columns:
    usual_width = median_high(len(line.cells) for line in body)
    may_be_caption = dialect.separator == SPACES or any(map(is_number, titles))
    lacks_last_title = bool(titles) and not may_be_caption and usual_width == len(titles) + 1
    if lacks_last_title and len(body) > 2 and counts_up(_column(body, len(titles))):
        named = [_Line(line.number, line.text, line.cells[: len(titles)]) for line in body]
        columns = _choose_columns(titles, named, dialect, name, hints)  # the last column numbers the lines
        return replace(columns, ignored=[*columns.ignored, len(titles)], width=usual_width)
    roles = find_roles(titles, name)
    if {"row", "column", "value"} <= roles.keys() and "dense" not in hints:
        read = sorted(roles.values())
        others = [position for position in range(len(titles)) if position not in read]
        # Text beside the table is a remark. A number there would be the fraction after a decimal comma.
        remarks = [position for position in range(len(titles), usual_width) if _is_text(_column(body, position))]
        return Columns(read, others + remarks, max(len(titles), usual_width))

    width = max(len(titles), *(len(line.cells) for line in body))
    used = [position for position in range(width) if _column(body, position) or any(titles[position : position + 1])]
    ignored = [position for position in used if _is_text(_column(body, position))]
    is_labelled = bool(titles) and used[0] < len(titles) and titles_labels(titles[used[0]])
    if (is_labelled or "row-numbers" in hints) and used[0] not in ignored:
        ignored.insert(0, used[0])
    read = [position for position in used if position not in ignored]
    if not read:
        raise InputError(f"{name}: the table has no column of values, so it is empty.")
    for position in read:
        if not _column(body, position) and "blank-is-zero" not in hints:
            raise InputError(f"{name}: the column {quote(titles[position])} is empty. Fill it in, or remove it.")
    if "blank-is-zero" in hints:
        read = [position for position in range(read[0], width) if position not in ignored]
    elif not titles and len(body[0].cells) == usual_width:
        read = [position for position in read if position < usual_width]  # so that the odd line gets the blame
    return Columns(read, ignored, width, "blank-is-zero" in hints)


def _column(body: list[_Line], position: int) -> list[str]:
    """The cells of a column that are not empty."""
    return [line.cells[position] for line in body if position < len(line.cells) and line.cells[position]]


def _is_text(cells: list[str]) -> bool:
    return bool(cells) and not any(is_number(cell) or _NO_TEXT.fullmatch(cell) for cell in cells)
